//! `deuteron trace --live`. That it agrees with real traffic on random packets is for `differential` to show.

use deuteron_tests::frame::{Station, has_mark, marked};
use deuteron_tests::site::{INTERNET, Site, UPSTREAM, gateway_ip};
use deuteron_tests::{Guest, Lab, Link, Record, Repeater, Value, json};
use etherparse::{IpEcn, Ipv4Header};
use reqwest::Method;

use crate::features::load_balancer::Balancer;
use crate::support::dual_stack;

fn guest(lab: &Lab, name: &str, node: &str, network: &Record, mut fields: Value) -> Guest {
    fields["name"] = name.into();
    lab.boot(name, node, &lab.api.port(network, fields))
}

#[track_caller]
fn live(lab: &Lab, words: &str, code: i32, comparison: &str) -> Value {
    let mut answer: Value =
        lab.deuteron(&format!("trace --live --json {words}")).exits(code).parse().unwrap();
    assert_eq!(answer["live"]["comparison"], comparison, "{words}: {answer:#}");
    answer["live"].take()
}

/// The nodes that have reported the packet, in order.
fn nodes(steps: &Value) -> Vec<&str> {
    let seen = steps.as_array().unwrap().iter().filter(|step| step["seen"] == true);
    let mut names: Vec<_> = seen.map(|step| step["node"]["name"].as_str().unwrap()).collect();
    names.dedup();
    names
}

#[track_caller]
fn says(text: &Value, phrases: &[&str]) {
    let text = text.to_string();
    phrases.iter().for_each(|phrase| assert!(text.contains(phrase), "{phrase:?} is not in {text}"));
}

fn is_traced(frame: &[u8]) -> bool {
    frame.windows(14).any(|bytes| bytes == b"deuteron trace")
}

fn forged(from: Station, to: Station, ttl: u8) -> Vec<u8> {
    let mut frame = marked(from, to, "forged");
    let mut header = Ipv4Header::from_slice(&frame[14..]).unwrap().0;
    (header.ecn, header.time_to_live) = (IpEcn::THREE, ttl);
    header.header_checksum = header.calc_header_checksum();
    frame[14..34].copy_from_slice(&header.to_bytes());
    frame
}

/// Neither a trace's packet nor an answer to one has come.
#[track_caller]
fn assert_untouched<'a>(links: impl IntoIterator<Item = &'a mut Link>) {
    for link in links {
        let is_tcp = |frame: &[u8]| frame[12..14] == [8, 0] && frame[23] == 6;
        assert_eq!(link.received().iter().find(|frame| is_traced(frame) || is_tcp(frame)), None);
    }
}

#[test]
fn a_real_packet_is_seen_on_each_node_and_reaches_no_guest_unless_asked() {
    let site = Site::up();
    let (front, vlan) = (site.inside("vxlan", "10.1.0.0/24"), site.inside("vlan", "10.2.0.0/24"));
    let (both, _) = dual_stack(&site, &site.router, "geneve", 3);
    let closed = site.api.create("security_group", json!({"name": "closed"}));
    let open = json!({"port_security_enabled": false, "security_groups": []});
    let guests = [
        guest(&site, "a", "node3", &front, json!({})),
        guest(&site, "b", "node1", &front, json!({})),
        guest(&site, "shut", "node2", &front, json!({"security_groups": [closed.id()]})),
        guest(&site, "open", "node2", &front, open),
        guest(&site, "v1", "node1", &vlan, json!({})),
        guest(&site, "v2", "node2", &vlan, json!({})),
        guest(&site, "six1", "node1", &both, json!({})),
        guest(&site, "six3", "node3", &both, json!({})),
    ];
    let [a, b, _, analyser, v1, v2, ..] = &guests;
    site.floating_ip(&b.port);
    let service = json!({"port_id": analyser.port.id()});
    let service = site.api.create_at("/v2.0/taas/tap_services", "tap_service", service);
    let tap = json!({"tap_service_id": service.id(), "source_port": a.port.id(), "direction": "BOTH"});
    site.api.create_at("/v2.0/taas/tap_flows", "tap_flow", tap);
    Balancer::on(&site.api, &front["subnets"][0]).serve("tcp", 80, &[b.ip(), v1.ip(), v2.ip()]);
    let vip = site.api.list("loadbalancer")[0].text("vip_address").to_owned();
    site.settle();
    let gateway = site.gateways().remove(0);
    let mut links = guests.each_ref().map(|guest| guest.eth0());
    let mut outside = site.outside().eth0();

    let text = site.deuteron("trace a b --tcp 22 --live").succeeds();
    println!("{text}");
    assert!(text.contains("node1  seen      it reaches port b") && text.contains("Same path:"), "{text}");
    for (words, there) in [
        ("a b", vec!["node3", "node1"]),
        ("a open --udp 9", vec!["node3", "node2"]),
        ("v1 v2 --tcp 80", vec!["node1", "node2"]),
        ("10.2.0.99 v2 --tcp 80", vec!["node2"]),
        ("a v2 --udp 9", vec!["node3", "node2"]),
        ("six1 six3 -6", vec!["node1", "node3"]),
        ("six3 six1 -6 --tcp 22", vec!["node3", "node1"]),
        (&format!("a {INTERNET} --tcp 443"), vec!["node3", &gateway]),
        (&format!("b {INTERNET}"), vec!["node1"]),
        (&format!("{INTERNET} b --tcp 22"), vec!["node1"]),
    ] {
        let report = live(&site, words, 0, "same");
        let back = Vec::from_iter(there.iter().copied().rev());
        assert_eq!((nodes(&report["request"]), nodes(&report["reply"])), (there, back), "{words}");
    }
    says(&live(&site, "a shut --tcp 22", 1, "same")["summary"], &["dropped as NoRule"]);
    says(&live(&site, "a 10.1.0.1", 0, "same")["summary"], &["reaches port a"]);
    live(&site, &format!("a {}", gateway_ip(&site.router)), 0, "same");
    says(&live(&site, "a 10.1.0.1 --udp 9", 1, "same")["summary"], &["reaches a router"]);
    let dns = deuteron_lab::METADATA_ADDRESS;
    says(&live(&site, &format!("a {dns} --tcp 53"), 0, "same")["summary"], &["reaches the service"]);
    live(&site, "a 10.1.0.250", 1, "not_sent");

    // Each has another source port, and yet goes to the member that the computed trace follows.
    (0..8).for_each(|_| _ = live(&site, &format!("a {vip} --tcp 80"), 0, "same"));

    // A guest's packet with the mark arrives, and is mirrored.
    a.eth0().send(&forged(a.station(), b.station(), 175));
    for link in [1, 3] {
        assert_eq!(links[link].expect("the forged packet", |frame| has_mark(frame, "forged"))[15] & 3, 2);
    }
    a.ping(b.ip());
    a.ping(UPSTREAM);
    assert_untouched(&mut links);
    // The physical switch may flood what crosses it between nodes.
    let is_between_nodes = |frame: &&Vec<u8>| frame.starts_with(&[0xfa, 0x16]);
    assert!(outside.take().iter().filter(|frame| is_traced(frame)).all(|frame| is_between_nodes(&frame)));

    assert_eq!(live(&site, "a b --udp 9 --deliver", 0, "same")["released"], true);
    links[1].expect("the packet", is_traced);
    live(&site, &format!("a {INTERNET} --deliver"), 0, "same");
    outside.expect("the packet", is_traced);
    assert_eq!(live(&site, "a shut --deliver", 1, "same")["released"], false);
    assert_untouched([&mut links[2]]);
}

#[test]
fn where_the_real_packet_parts_from_the_computed_one_is_told_to_operators_alone() {
    let site = Site::up();
    let ours = site.api.in_project("ours");
    let (own, shared) = (ours.network("vxlan", "10.1.0.0/24"), site.api.network("vxlan", "10.2.0.0/24"));
    let vlan = site.inside("vlan", "10.3.0.0/24");
    site.api.update(&shared, json!({"shared": true}));
    let [_, b, _] = [("a", "node3", &own), ("b", "node2", &own), ("visitor", "node3", &shared)]
        .map(|(name, node, network)| site.boot(name, node, &ours.port(network, json!({"name": name}))));
    let secret = guest(&site, "secret", "node2", &shared, json!({}));
    guest(&site, "v1", "node1", &vlan, json!({}));
    guest(&site, "v2", "node2", &vlan, json!({}));
    site.settle();
    let ask = |roles: &str, to: &str, query: &str| {
        let from = if to == "b" { "a" } else { "visitor" };
        let url = format!("{}/deuteron/v1/trace/live{query}", site.api.url);
        let request = deuteron_lab::plain_http().build().unwrap().post(url).header("X-Project-Id", "ours");
        let response =
            request.header("X-Roles", roles).json(&json!({"from": from, "to": to})).send().unwrap();
        let (status, text) = (response.status().as_u16(), response.text().unwrap());
        ["node", "br-", "secret"]
            .iter()
            .for_each(|word| assert!(!text.replace("\"node\":null", "").contains(word), "{text}"));
        (status, text.parse::<Value>().unwrap()["live"].take())
    };
    let (_, report) = ask("member", "b", "");
    assert!(report["comparison"] == "same" && report["outcome"] == "delivered", "{report}");
    let mut link = secret.eth0();
    let (_, report) = ask("member", &secret.ip().to_string(), "?deliver=true");
    assert!(report["comparison"] == "not_sent" && report["outcome"] == "unknown", "{report}");
    assert_eq!(report, ask("member", "10.2.0.250", "?deliver=true").1);
    assert_eq!((ask("reader", "b", "").0, ask("member", "b", "?deliver=maybe").0), (403, 400));
    assert_untouched([&mut link]);

    says(&live(&site, "v1 10.3.0.99", 3, "same")["summary"], &["made-up reply", "still not known"]);
    site.deuteron("ofctl add-flow node2 br-int table=0,priority=60000,icmp,actions=drop").succeeds();
    says(&live(&site, "a b", 1, "same")["summary"], &["gets no further"]);
    site.deuteron("ofctl clear-overrides").succeeds();
    let tap = site.exec(
        "node2",
        &format!("ovs-vsctl --bare --columns=name find interface external_ids:iface-id={}", b.port.id()),
    );
    site.ovs_ofctl("node2", &format!("mod-port br-int {} no-forward", tap.trim()));
    let text = site.deuteron("trace a b --live").exits(1);
    assert!(text.contains("set to block the interface of port b"), "{text}");
    site.ovs_ofctl("node2", &format!("mod-port br-int {} forward", tap.trim()));

    // The flows are right in each of these, so the computed trace sees nothing wrong.
    let report = live(&site, "v1 203.0.113.250", 1, "differs");
    says(&report["summary"], &["waits for its next hop"]);
    site.set_upstream("node2", false);
    site.deuteron("trace v1 v2").succeeds();
    let text = site.deuteron("trace v1 v2 --live").exits(1);
    println!("{text}");
    assert!(text.contains("node2  NOT SEEN  it enters br-int") && text.contains("Differs:"), "{text}");

    // A host outside that floods a node with the mark must not make a lost report pass for a lost packet.
    let (link, from) = (site.outside().eth0(), Station { mac: [2, 0, 0, 0, 0, 9], ip: UPSTREAM });
    let flood =
        Repeater::start(move |_| (0..20).for_each(|_| link.send(&forged(from, Station::EVERYONE, 170))));
    site.deuteron("trace v1 v2 --live").fails_with(&["too many marked packets"]);
    flood.finish();

    // A link that passes BFD's packets, and none that is larger.
    site.set_upstream("node2", true);
    site.exec("wire", "ip link set node2-eth0 mtu 104");
    let report = live(&site, "a b", 1, "differs");
    says(&report["summary"], &["goes to br-tun on node3, and is not seen again", "on node2"]);
    let (_, report) = ask("member", "b", "");
    assert!(report["comparison"] == "differs" && report["outcome"] == "dropped", "{report}");

    site.deuteron(
        "ofctl del-flows node1 br-int table=70,priority=4000,metadata=0x2000000/0x2000000 --strict",
    )
    .succeeds();
    site.deuteron("trace v2 v1 --live").fails_with(&["node1 lacks flows"]);

    assert!((0..500).any(|_| ask("member", "nobody", "").0 == 429));
    let body = json!({"from": "a", "to": "10.1.0.250"});
    site.api.expect(200, Method::POST, "/deuteron/v1/trace/live", Some(body));
}
