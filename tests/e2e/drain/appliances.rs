//! HAProxy and strongSwan leave a node while they are in use.

use std::net::{IpAddr, SocketAddr};

use deuteron_lab::Datapath;
use deuteron_tests::calls::Call;
use deuteron_tests::calls::Transport::Tcp;
use deuteron_tests::frame::parse_mac;
use deuteron_tests::packet::{End, TCP_ACK, TCP_SYN};
use deuteron_tests::site::{INTERNET, Site, UPSTREAM};
use deuteron_tests::{Conversation, Guest, Host, Lab, Repeater, json, merged, wait_for, wait_until};

use super::{Stream, site_on_a_switch};
use crate::appliance::{Appliance, appliance_namespaces};
use crate::features::load_balancer::{Balancer, MEMBER_PORT};
use crate::support::{dual_stack, floating_ip, v6};
use deuteron_tests::vpn::{self, HERE, PROTECTED, Peer};

/// Puts all work on one gateway, and returns that one and the other.
fn gather(site: &Site) -> [String; 2] {
    let [spare, busy] = site.gateways().try_into().unwrap();
    site.deuteron(&format!("node drain {spare}")).succeeds();
    site.deuteron(&format!("node undrain {spare}")).succeeds();
    site.settle();
    [busy, spare]
}

/// None on the userspace datapath, which can drop a tunnelled packet whenever any interface comes or goes.
fn streams_through_the_router(site: &Site, guest: &Guest) -> Vec<Stream> {
    if site.parts.datapath() == Datapath::Userspace {
        return Vec::new();
    }
    let (outside, floating) = (site.outside(), site.floating_ip(&guest.port).1);
    outside.wait_to_reach(floating);
    vec![Stream::start(&outside, floating, guest), Stream::start(guest, INTERNET, &outside)]
}

fn finishing(lab: &Lab, node: &str) -> u64 {
    lab.api.get(&format!("/deuteron/v1/nodes/{node}/drain"))["finishing"].as_u64().unwrap()
}

/// Each request has a connection of its own, and none may fail.
fn keep_fetching(client: &Host, address: SocketAddr) -> Repeater {
    let client = client.clone();
    wait_for(|| client.fetch(address, "/", &[]).map(|page| page.status), Some(200));
    Repeater::start(move |_| assert_eq!(client.call(Tcp, address).get("/", &[]).unwrap().status, 200))
}

fn is_closed_after_a_request(call: &Call) -> bool {
    let page = call.get("/", &[]).unwrap();
    assert_eq!(page.status, 200);
    page.header("connection") == Some("close")
}

/// As when a connection's first SYN has reached the old instance, and its repetition reaches the new one.
fn repeat_syn(client: &Guest, call: &Call, to_mac: &str) {
    let Call::Tcp(stream) = call else { panic!("it is not TCP") };
    let (from, to) = (stream.local_addr().unwrap(), stream.peer_addr().unwrap());
    let path =
        End { mac: client.station().mac, ip: from.ip() }.to(End { mac: parse_mac(to_mac), ip: to.ip() });
    let mut link = client.eth0();
    link.send(&path.tcp(from.port(), to.port(), TCP_SYN));
    link.expect("a SYN-ACK", |frame| {
        frame.get(36..38) == Some(&from.port().to_be_bytes()) && frame.get(47) == Some(&(TCP_SYN | TCP_ACK))
    });
}

#[test]
fn haproxy_leaves_and_no_request_or_connection_fails() {
    let site = site_on_a_switch();
    let ((network, subnet_v6), outside) = (dual_stack(&site, &site.router, "vxlan", 1), site.outside());
    let a = site.boot("a", "node1", &site.api.port(&network, json!({"port_security_enabled": false})));
    let [b, member] =
        [("b", "node2"), ("member", "node3")].map(|(name, node)| site.guest(name, node, &network));
    let neighbour = site.boot("neighbour", "node2", &site.api.port(&site.external, json!({})));
    let _responders = [member.respond(MEMBER_PORT), outside.respond(MEMBER_PORT)];
    let inner = Balancer::on(&site.api, &network["subnets"][0]);
    let public = floating_ip(&site, &inner.record["vip_port_id"]).1;
    let web = inner.serve("HTTP", 80, &[member.ip()]).address;
    let web_v6 = Balancer::on(&site.api, &subnet_v6["id"]).serve("HTTP", 80, &[v6(&member)]).address;
    // Hosts that have no port call this one at HAProxy's own MAC.
    let outer = Balancer::on(&site.api, &site.api.show(&site.external)["subnets"][0]);
    let tcp = outer.serve("TCP", 81, &[UPSTREAM]).address;
    let [busy, _] = gather(&site);

    let streams = streams_through_the_router(&site, &member);
    let routes = [(&*a, web), (&b, web_v6), (&member, web), (&outside, (IpAddr::from(public), 80).into())];
    let fetching = routes.into_iter().chain([(&outside, tcp)]).map(|(host, to)| keep_fetching(host, to));
    let fetching = Vec::from_iter(fetching);
    let mut kept = Vec::from(routes.map(|(host, to)| host.call(Tcp, to)));
    assert!(!kept.iter().any(is_closed_after_a_request));
    let long = [&outside, &neighbour].map(|host| host.call(Tcp, tcp));
    long.iter().for_each(|call| drop(call.ask()));

    std::thread::scope(|scope| {
        let drain = scope.spawn(|| site.deuteron(&format!("node drain {busy}")));
        wait_for(|| finishing(&site, &busy), 3);
        site.settle();
        repeat_syn(&a, &kept[0], &vip_mac(&site, &inner));
        wait_until("each client is asked to leave", || {
            kept.retain(|call| !is_closed_after_a_request(call));
            kept.is_empty()
        });
        wait_for(|| finishing(&site, &busy), 1);
        long.into_iter().for_each(|call| drop(call.ask()));
        let outcome = drain.join().unwrap();
        assert!(outcome.stderr.contains("finishing connections"), "{}", outcome.stderr);
        outcome.succeeds();
    });
    wait_until("its programs have ended", || appliance_namespaces(&site, &busy).is_empty());
    fetching.into_iter().for_each(|requests| _ = requests.finish());
    streams.into_iter().for_each(Stream::assert_none_lost);
    // Only the flows serve UDP, so the guest must not have taken HAProxy's announcement.
    assert!(
        site.exec("neighbour", &format!("ip neighbour show {}", outer.vip)).contains(&vip_mac(&site, &outer))
    );
}

fn vip_mac(lab: &Lab, balancer: &Balancer) -> String {
    let port = lab.api.get(&format!("/v2.0/ports/{}", balancer.record.text("vip_port_id")));
    port["port"]["mac_address"].as_str().unwrap().into()
}

#[test]
fn haproxy_keeps_its_address_and_no_endless_connection_holds_a_node() {
    let lab = Lab::up_with("--nodes 3 --compute-only 1", "[deuteron]\nconnection_drain_timeout = 3\n");
    let site = Site::on(lab, json!({}));
    let network = site.inside("vxlan", "10.1.0.0/24");
    let [client, member] = ["client", "member"].map(|name| site.guest(name, "node3", &network));
    let _responder = member.respond(MEMBER_PORT);
    let web = Balancer::on(&site.api, &network["subnets"][0]).serve("HTTP", 80, &[member.ip()]);
    site.api.update(&web.listener, json!({"timeout_client_data": 3_600_000}));
    let check = json!({"type": "HTTP", "delay": 1, "timeout": 1, "max_retries": 1, "max_retries_down": 2});
    site.api.create("healthmonitor", merged(check, json!({"pool_id": web.pool.id()})));
    let haproxy = Appliance { lab: &site, device_owner: "network:load_balancer", process: "haproxy" };
    let (fetching, addresses) = (keep_fetching(&client, web.address), haproxy.port()["fixed_ips"].clone());

    for _ in 0..2 {
        site.settle();
        let (node, idle) = (haproxy.node(), client.call(Tcp, web.address));
        assert!(!is_closed_after_a_request(&idle));
        let outcome = site.deuteron(&format!("node drain {node}"));
        assert!(outcome.stderr.contains("finishing connections"), "{}", outcome.stderr);
        outcome.succeeds();
        assert_eq!(haproxy.port()["fixed_ips"], addresses);
        assert_eq!(site.api.show(&web.members[0])["operating_status"], "ONLINE");
        site.deuteron(&format!("node undrain {node}")).succeeds();
    }
    fetching.finish();
}

#[test]
fn strongswan_leaves_only_when_its_successor_has_the_tunnel() {
    let site = site_on_a_switch();
    let (network, outside) = (site.inside("vxlan", HERE), site.outside());
    let guest = site.guest("guest", "node3", &network);
    let _peer = Peer::start(&site, 2);
    let (_, connection) = vpn::connect(&site, &network, 2);
    site.api.wait_for_status(&connection, "ACTIVE");
    let [busy, spare] = gather(&site);
    guest.ping(PROTECTED);
    let conversation = Conversation::open(&guest, &outside, PROTECTED, 0).keep_busy();
    let streams = streams_through_the_router(&site, &guest);

    site.control(&format!("freeze {spare}/agent"));
    site.deuteron(&format!("node drain --timeout 2 {busy}")).fails_with(&["not free yet"]);
    wait_for(|| site.gateways(), [&*spare]);
    guest.ping(PROTECTED);
    site.control(&format!("start {spare}/agent"));
    site.deuteron(&format!("node drain {busy}")).succeeds();
    assert_eq!(site.api.show(&connection)["status"], "ACTIVE");
    guest.ping(PROTECTED);
    wait_until("its program has ended", || appliance_namespaces(&site, &busy).is_empty());
    streams.into_iter().for_each(Stream::assert_none_lost);
    conversation.finish();
}
