//! HTTP listeners and health monitors, which run in HAProxy.

use std::collections::BTreeSet;

use deuteron_tests::calls::Transport::{Tcp, Udp};
use deuteron_tests::site::{Site, UPSTREAM};
use deuteron_tests::{Lab, Record, Value, json, merged, wait_for, wait_until};
use reqwest::Method;

use super::{Balancer, MEMBER_PORT, shares};
use crate::appliance::{Appliance, appliance_namespaces};
use crate::support::{apply, doctor_finds, floating_ip};

fn haproxy(lab: &Lab) -> Appliance<'_> {
    Appliance { lab, device_owner: "network:load_balancer", process: "haproxy" }
}

#[test]
fn http_follows_policies_in_order_and_cookies() {
    let site = Site::up();
    let (api, outside) = (&site.api, site.outside());
    let [front, back] = ["10.1.0.0/24", "10.2.0.0/24"].map(|cidr| site.inside("vxlan", cidr));
    let [a, b, c, client] =
        [("a", "node1", &front), ("b", "node3", &back), ("c", "node2", &back), ("client", "node3", &front)]
            .map(|(name, node, network)| site.guest(name, node, network));
    let _responders = [&a, &b, &c].map(|it| it.respond(MEMBER_PORT));
    let balancer = Balancer::on(api, &front["subnets"][0]);
    let public = floating_ip(&site, &balancer.record["vip_port_id"]).1;
    let (web, special) = (balancer.serve("HTTP", 80, &[a.ip()]), balancer.pool("HTTP"));
    balancer.member(&special, c.ip());
    api.update(&web.listener, json!({"insert_headers": {"X-Forwarded-For": "true"}}));
    site.settle();
    for (host, vip, caller) in [
        (&*client, balancer.vip, client.ip()),
        (&c, balancer.vip, c.ip()),
        (&outside, public.into(), UPSTREAM),
    ] {
        let forwarded =
            || host.fetch((vip, 80), "/", &[])?.request_header("x-forwarded-for").map(String::from);
        wait_for(forwarded, Some(caller.to_string()));
    }

    let policy = |fields: Value, rules: &[Value]| {
        let policy = api.create("l7policy", merged(json!({"listener_id": web.listener.id()}), fields));
        rules.iter().for_each(|rule| drop(api.create_in(&policy, "rule", rule.clone())));
        policy
    };
    let path = |value: &str| json!({"type": "PATH", "compare_type": "STARTS_WITH", "value": value});
    let header =
        |value: &str| json!({"type": "HEADER", "key": "X-Key", "compare_type": "EQUAL_TO", "value": value});
    let leads = |path: &str, headers: &[&str], outcome: &str| {
        eprintln!("GET {path} {headers:?}");
        wait_for(
            || client.fetch(web.address, path, headers).map(|page| page.outcome()),
            Some(outcome.into()),
        );
    };
    let to_pool = json!({"action": "REDIRECT_TO_POOL", "redirect_pool_id": special.id()});
    let url = "http://shop.test/a%20b?c='$HOME'#top";
    policy(to_pool.clone(), &[path("/api")]);
    policy(json!({"action": "REDIRECT_TO_URL", "redirect_url": url}), &[path("/old"), header("yes")]);
    let reject = policy(json!({"action": "REJECT", "position": 1}), &[path("/api/secret")]);
    leads("/api/secret", &[], "403");
    leads("/api/open", &[], "c");
    leads("/old", &["X-Key: yes"], &format!("302 {url}"));
    leads("/old", &[], "a");
    api.update(&reject, json!({"position": 3}));
    leads("/api/secret", &[], "c");
    leads("/", &[], "a");

    for hostile in [r#"a'b"c#${HOME}\x41%[src]"#, r#""' } || { always_true } # '""#, "-i"] {
        policy(to_pool.clone(), &[header(hostile)]);
        leads("/", &[&format!("X-Key: {hostile}")], "c");
        leads("/", &["X-Key: other"], "a");
    }
    let body = json!({"rule": header("x\n  http-request deny")});
    let (status, answer) = api.request(Method::POST, &format!("{}/rules", reject.path()), Some(body));
    assert!(status == 400 && answer["faultstring"].is_string(), "{status} {answer}");

    balancer.member(&web.pool, b.ip());
    let hosts = |headers: &[&str]| {
        let pages = (0..8).filter_map(|_| client.fetch(web.address, "/", headers));
        BTreeSet::from_iter(pages.map(|page| page.outcome()))
    };
    wait_for(|| Vec::from_iter(hosts(&[])), ["a", "b"]);
    api.update(&web.pool, json!({"session_persistence": {"type": "HTTP_COOKIE"}}));
    let get = || client.call(Tcp, web.address).get("/", &[]).unwrap();
    wait_until("a cookie is set", || (0..4).all(|_| get().header("set-cookie").is_some()));
    for page in [get(), get()] {
        let cookie = page.header("set-cookie").unwrap().split(';').next().unwrap();
        assert_eq!(hosts(&[&format!("Cookie: {cookie}")]), [page.outcome()].into());
    }
    assert_eq!(hosts(&[]).len(), 2);
    balancer.wait_to_count(16);

    let node = haproxy(&site).node();
    assert_eq!(appliance_namespaces(&site, &node).len(), 1);
    balancer.delete();
    wait_until("its namespace is gone", || appliance_namespaces(&site, &node).is_empty());
}

#[test]
fn monitors_take_members_out_and_haproxy_outlives_faults() {
    let site = Site::up();
    let (api, network) = (&site.api, site.inside("vxlan", "10.1.0.0/24"));
    let mut agents = api.list("agent");
    agents.retain(|agent| agent["agent_type"] == "Open vSwitch agent");
    let programs = Vec::from_iter(agents.iter().map(|agent| agent["configurations"]["programs"].clone()));
    assert_eq!(programs, vec![json!(["haproxy", "strongswan"]); 3]);

    // Both gateways will die.
    let [a, b, client] = ["a", "b", "client"].map(|name| site.guest(name, "node3", &network));
    let (_steady, frail) = (a.respond(MEMBER_PORT), b.respond(MEMBER_PORT));
    let balancer = Balancer::on(api, &network["subnets"][0]);
    let [web, tcp, udp] = [("HTTP", 80), ("TCP", 81), ("UDP", 81)]
        .map(|(kind, port)| balancer.serve(kind, port, &[a.ip(), b.ip()]));
    assert_eq!(api.show(&tcp.members[1])["operating_status"], "NO_MONITOR");
    for (service, check) in [
        (&web, json!({"type": "HTTP", "url_path": "/health"})),
        (&tcp, json!({"type": "TCP"})),
        (&udp, json!({"type": "UDP-CONNECT", "delay": 3})),
    ] {
        let pace = json!({"pool_id": service.pool.id(), "delay": 1, "timeout": 1, "max_retries": 1, "max_retries_down": 2});
        api.create("healthmonitor", merged(pace, check));
    }
    // Takes b's status in each pool, and sees who then answers.
    let shows = |statuses: [&str; 3]| {
        for (service, status) in [&web, &tcp, &udp].into_iter().zip(statuses) {
            let shown = |member: &Record| api.show(member)["operating_status"].clone();
            wait_for(|| Vec::from_iter(service.members.iter().map(shown)), ["ONLINE", status]);
            assert_eq!(balancer.status_of(&service.members[1]), status);
        }
        apply(&site);
        let pages = (0..8).map(|_| client.call(Tcp, web.address).get("/", &[]).unwrap().outcome());
        let hosts = [
            Vec::from_iter(BTreeSet::from_iter(pages)),
            shares(&client, Tcp, tcp.address, 30).into_keys().collect(),
            shares(&client, Udp, udp.address, 30).into_keys().collect(),
        ];
        assert_eq!(hosts, statuses.map(|status| if status == "ONLINE" { vec!["a", "b"] } else { vec!["a"] }));
        assert_eq!(doctor_finds(&site, "unhealthy-member"), statuses.contains(&"ERROR"));
    };
    site.settle();
    shows(["ONLINE"; 3]);
    frail.set_unhealthy(true);
    shows(["ERROR", "ONLINE", "ONLINE"]);
    drop(frail);
    shows(["ERROR"; 3]);
    let _revived = b.respond(MEMBER_PORT);
    shows(["ONLINE"; 3]);

    let haproxy = haproxy(&site);
    let wait_to_serve =
        || wait_for(|| client.fetch(web.address, "/", &[]).map(|page| page.status), Some(200));
    haproxy.crash();
    wait_to_serve();
    let kept = client.call(Tcp, web.address);
    haproxy.restart_agent(|| assert_eq!(kept.get("/", &[]).unwrap().status, 200));
    assert!(!doctor_finds(&site, "no-appliance"));
    haproxy.lose_node();
    wait_to_serve();
    site.control(&format!("kill {}", haproxy.node()));
    wait_until("the doctor misses it", || {
        site.deuteron("doctor").stdout.contains("No live node is left to run")
    });
    client.ask(Tcp, tcp.address);
}

#[test]
fn haproxy_leaves_a_dead_uplink_and_blames_no_member_for_it() {
    let site = Site::on(Lab::up("--nodes 3"), json!({}));
    site.deuteron("node drain node3").succeeds();
    let network = site.inside("vlan", "10.1.0.0/24");
    let [client, member] = ["client", "member"].map(|name| site.guest(name, "node3", &network));
    let _responder = member.respond(MEMBER_PORT);
    let balancer = Balancer::on(&site.api, &network["subnets"][0]);
    let [web, tcp] =
        [("HTTP", 80), ("TCP", 81)].map(|(kind, port)| balancer.serve(kind, port, &[member.ip()]));
    let check = json!({"type": "TCP", "delay": 2, "timeout": 1, "max_retries": 1, "max_retries_down": 4});
    site.api.create("healthmonitor", merged(check, json!({"pool_id": tcp.pool.id()})));
    let status = || site.api.show(&tcp.members[0])["operating_status"].clone();
    let wait_to_serve =
        || wait_for(|| client.fetch(web.address, "/", &[]).map(|page| page.status), Some(200));
    wait_to_serve();
    wait_for(status, "ONLINE");
    site.settle();

    let (haproxy, first) = (haproxy(&site), haproxy(&site).node());
    site.set_carrier(&first, false);
    wait_until("it moves", || haproxy.node() != first);
    wait_to_serve();

    // Now it has nowhere to go.
    let last = haproxy.node();
    site.set_carrier(&last, false);
    let log = format!("cat {}/{last}/keys/appliances/*/haproxy.log || true", site.dir().display());
    wait_until("its checks fail", || site.exec(&last, &log).contains("is DOWN, reason"));
    site.control(&format!("stop {last}/agent"));
    site.control(&format!("start {last}/agent"));
    Lab::settle(&site);
    assert_eq!(status(), "ONLINE");
    client.ask(Tcp, tcp.address);
}

#[test]
fn the_only_gateway_blames_no_member_for_its_dead_tunnels() {
    let site = Site::on(Lab::up("--nodes 2 --compute-only 1"), json!({}));
    let network = site.inside("vxlan", "10.1.0.0/24");
    let [client, member] = ["client", "member"].map(|name| site.guest(name, "node2", &network));
    let _responder = member.respond(MEMBER_PORT);
    let balancer = Balancer::on(&site.api, &network["subnets"][0]);
    let tcp = balancer.serve("TCP", 80, &[member.ip()]);
    // This fails before a server can notice the cause.
    let check = json!({"type": "TCP", "delay": 1, "timeout": 1, "max_retries": 1, "max_retries_down": 1});
    site.api.create("healthmonitor", merged(check, json!({"pool_id": tcp.pool.id()})));
    let status = || site.api.show(&tcp.members[0])["operating_status"].clone();
    wait_for(status, "ONLINE");
    site.settle();

    let log = format!("cat {}/node1/keys/appliances/*/haproxy.log", site.dir().display());
    let failures = || site.exec("node1", &log).matches("is DOWN, reason").count();
    let before = failures();
    site.set_tunnel_carrier("node1", false);
    wait_until("its check fails", || failures() > before);
    site.control("stop node1/agent");
    site.control("start node1/agent");
    Lab::settle(&site);
    wait_for(status, "ONLINE");
    Lab::settle(&site);
    client.ask(Tcp, tcp.address);
    assert!(!doctor_finds(&site, "missing-uplink"));
}
