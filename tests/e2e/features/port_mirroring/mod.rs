//! Tap flows and tap mirrors, with the copies counted where they arrive.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use deuteron_tests::frame::{self, Arp, Station, marked};
use deuteron_tests::packet::End;
use deuteron_tests::site::Site;
use deuteron_tests::{Guest, Lab, Link, QUIET, Record, json, wait_for, wait_until};
use reqwest::Method;

use crate::support::{apply, assert_exported, doctor_finds, trace_delivers, trace_drops};

const COLLECTOR: Station = Station { mac: [2, 0, 0, 0, 0, 9], ip: Ipv4Addr::new(192, 0, 2, 200) };
const GRE: u8 = 47;

fn tap_flow(lab: &Lab, service: &Record, source: &Guest, direction: &str) -> Record {
    let fields =
        json!({"tap_service_id": service.id(), "source_port": source.port.id(), "direction": direction});
    lab.api.create_at("/v2.0/taas/tap_flows", "tap_flow", fields)
}

#[test]
fn a_tap_service_gets_one_copy_of_each_frame_from_any_node_and_network() {
    let lab = Lab::up("--nodes 3");
    let api = &lab.api;
    let (network, apart) = (api.network("vlan", "10.1.0.0/24"), api.network("vxlan", "10.2.0.0/24"));
    let [web, near, far] = [("web", "node1"), ("near", "node1"), ("far", "node2")]
        .map(|(name, node)| lab.guest(name, node, &network));
    let closed = api.create("security_group", json!({}));
    let analyser = lab.boot("ids", "node2", &api.port(&apart, json!({"security_groups": [closed.id()]})));
    let bystander = lab.guest("bystander", "node2", &apart);
    let service =
        api.create_at("/v2.0/taas/tap_services", "tap_service", json!({"port_id": analyser.port.id()}));

    let mut round = 0;
    // How many copies the analyser gets of unicast and broadcast from `web`, the same to it, and a frame between others.
    let mut copies = || {
        apply(&lab);
        round += 1;
        let (mut at_analyser, mut at_bystander) = (analyser.eth0(), bystander.eth0());
        let (everyone, mark) = (Station::EVERYONE, |case| format!("case {round}.{case}"));
        let frames = [
            (&web, far.station(), &far),
            (&web, everyone, &far),
            (&far, web.station(), &web),
            (&near, everyone, &web),
            (&near, far.station(), &far),
        ];
        for (case, (from, to, receiver)) in frames.into_iter().enumerate() {
            let mut link = receiver.eth0();
            from.eth0().send(&marked(from.station(), to, &mark(case)));
            link.expect_mark(&mark(case));
        }
        std::thread::sleep(QUIET);
        assert_eq!([0, 1, 2, 3, 4].map(|case| at_bystander.count(&mark(case))), [0; 5]);
        [0, 1, 2, 3, 4].map(|case| at_analyser.count(&mark(case)))
    };
    let sent = tap_flow(&lab, &service, &web, "OUT");
    api.wait_for_status(&sent, "ACTIVE");
    assert_eq!(copies(), [1, 1, 0, 0, 0]);
    let both = tap_flow(&lab, &service, &web, "BOTH");
    assert_eq!(copies(), [1, 1, 1, 1, 0]);
    api.delete(&sent);

    let (mut at_analyser, frame) = (analyser.eth0(), marked(web.station(), far.station(), "whole"));
    web.eth0().send(&frame);
    assert_eq!(at_analyser.expect("the copy", |it| frame::has_mark(it, "whole")), frame);
    let words = format!("{} {}", web.port.id(), far.port.id());
    assert_eq!(trace_delivers(&lab, &words).matches("copies it to port").count(), 2);
    assert_exported(&lab, "tap_flow", &both);

    // The source comes to the analyser's node, and then the analyser leaves it.
    for (guest, node) in [(&web, "node2"), (&analyser, "node3")] {
        lab.control(&format!("migrate {} --node {node}", guest.name));
        api.wait_for_status(&guest.port, "ACTIVE");
        assert_eq!(copies(), [1, 1, 1, 1, 0], "with {} on {node}", guest.name);
    }

    // What a security group keeps from a port is not copied, but what it keeps in is.
    api.update(&web.port, json!({"security_groups": []}));
    apply(&lab);
    let mut at_analyser = analyser.eth0();
    far.eth0().send(&marked(far.station(), web.station(), "kept out"));
    web.eth0().send(&marked(web.station(), far.station(), "kept in"));
    Link::assert_delivered("kept in", &mut [&mut at_analyser], &mut []);
    assert_eq!(at_analyser.count("kept out"), 0);
    trace_drops(&lab, &words, "no_egress_rule");

    assert!(!doctor_finds(&lab, "mirror-down"));
    api.update(&analyser.port, json!({"admin_state_up": false}));
    api.wait_for_status(&both, "DOWN");
    assert!(doctor_finds(&lab, "mirror-down"));
    api.delete(&service);
    api.expect(404, Method::GET, &both.path(), None);
}

/// A collector on the underlay, which sees what one node sends.
struct Collector(Link);

impl Collector {
    fn copies(&mut self, mark: &str) -> Vec<(u16, u32, Vec<u8>)> {
        self.copies_where(|inner| frame::has_mark(inner, mark))
    }

    /// The protocol, the tunnel id and the inner frame of each such copy so far.
    fn copies_where(&mut self, is_wanted: impl Fn(&[u8]) -> bool) -> Vec<(u16, u32, Vec<u8>)> {
        let frames = self.0.received().to_vec();
        for request in frames.iter().filter_map(|it| Arp::parse(it)) {
            if !request.is_reply && request.target.ip == COLLECTOR.ip {
                self.0.send(&Arp { is_reply: true, sender: COLLECTOR, target: request.sender }.to_frame());
            }
        }
        let is_copy = |it: &&Vec<u8>| it.len() > 50 && it[23] == GRE && it[30..34] == COLLECTOR.ip.octets();
        let decode = |it: &Vec<u8>| {
            let word = |at: usize| u16::from_be_bytes([it[at], it[at + 1]]);
            match word(36) {
                // A sequence number, and then ERSPAN's own eight bytes.
                protocol @ 0x88be => (protocol, (word(44) & 0x3ff).into(), it[50..].to_vec()),
                protocol => (protocol, u32::from(word(38)) << 16 | u32::from(word(40)), it[42..].to_vec()),
            }
        };
        let mut copies =
            Vec::from_iter(frames.iter().filter(is_copy).map(decode).filter(|it| is_wanted(&it.2)));
        copies.sort();
        copies
    }
}

#[test]
fn tap_mirrors_send_gre_and_erspan_beside_a_gre_network() {
    let lab = Site::on(Lab::up_with("--nodes 2", "[agent]\ntunnel_types = gre"), json!({}));
    let (api, network) = (&lab.api, lab.inside("gre", "10.1.0.0/24"));
    let (web, peer) = (lab.guest("web", "node1", &network), lab.guest("peer", "node2", &network));
    let fields = |kind: &str, directions, remote: Ipv4Addr| json!({"port_id": web.port.id(), "mirror_type": kind, "directions": directions, "remote_ip": remote});
    let node2 = lab.parts.node("node2").unwrap().tunnel_ip();
    let to_node = fields("gre", json!({"OUT": 1}), node2);
    api.expect(400, Method::POST, "/v2.0/taas/tap_mirrors", Some(json!({"tap_mirror": to_node})));
    let mirrors =
        [("gre", json!({"IN": 70_000, "OUT": 4_000_000_000u32})), ("erspanv1", json!({"BOTH": 1000}))].map(
            |(kind, ids)| {
                api.create_at("/v2.0/taas/tap_mirrors", "tap_mirror", fields(kind, ids, COLLECTOR.ip))
            },
        );

    let mut collector = Collector(lab.host("wire").link("node1-eth0"));
    // The node has yet to add its ports, and to resolve the collector's address.
    wait_until("both mirrors send", || {
        web.eth0().send(&marked(web.station(), peer.station(), "first"));
        let copies = collector.copies("first");
        copies.first().zip(copies.last()).is_some_and(|(first, last)| first.0 != last.0)
    });
    apply(&lab);
    for (from, to, key, mark) in [(&web, &peer, 4_000_000_000, "sent"), (&peer, &web, 70_000, "received")] {
        let (frame, mut link) = (marked(from.station(), to.station(), mark), to.eth0());
        from.eth0().send(&frame);
        link.expect_mark(mark);
        wait_for(|| collector.copies(mark), [(0x6558, key, frame.clone()), (0x88be, 1000, frame)]);
    }

    // The answer to ARP is made within the request's own pass through the flows.
    web.eth0().send(&Arp::request(web.station(), peer.ip()).to_frame());
    let keys = |collector: &mut Collector, is_reply| {
        let copies = collector.copies_where(|it| Arp::parse(it).is_some_and(|arp| arp.is_reply == is_reply));
        BTreeSet::from_iter(copies.into_iter().map(|(_, id, _)| id))
    };
    wait_for(|| keys(&mut collector, true), BTreeSet::from([1000, 70_000]));

    // A mirror's port must not take BFD from the tunnels between gateways.
    let bfd = || lab.exec("node1", "ovs-appctl bfd/show");
    wait_until("BFD is up", || bfd().contains("Forwarding: true"));
    let is_from_peer = |it: &[u8]| it.get(23) == Some(&GRE) && it[26..30] == node2.octets();
    let mut cable = lab.host("wire").link("node2-eth0");
    wait_until("ten BFD intervals pass", || {
        cable.received().iter().filter(|it| is_from_peer(it)).count() > 10
    });
    assert!(!bfd().contains("Forwarding: false"), "{}", bfd());

    let end = |guest: &Guest| End { mac: guest.station().mac, ip: guest.ip().into() };
    let mut at_web = web.eth0();
    peer.eth0().send(&end(&peer).to(end(&web)).ip(GRE, b"\0\0\x08\0<looped>"));
    Link::assert_delivered("looped", &mut [&mut at_web], &mut []);
    assert_eq!(collector.copies("looped"), []);

    let trace = trace_delivers(&lab, &format!("{} {}", web.port.id(), peer.port.id()));
    for words in
        ["by GRE, with the tunnel id 4000000000", "by GRE, with the tunnel id 70000", "192.0.2.200 by ERSPAN"]
    {
        assert!(trace.contains(words), "{words}: {trace}");
    }
    assert!(!doctor_finds(&lab, "mirror-down"));
    assert_exported(&lab, "tap_mirror", &mirrors[0]);

    let tunnel_ports = || lab.exec("node1", "ovs-vsctl show").matches("out_key=flow").count();
    assert_eq!(tunnel_ports(), 2);
    mirrors.iter().for_each(|mirror| api.delete(mirror));
    wait_for(tunnel_ports, 0);
    web.ping(peer.ip());
}
