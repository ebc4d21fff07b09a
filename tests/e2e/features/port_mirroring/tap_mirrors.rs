//! Copies to a collector, by GRE and ERSPAN.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, Ipv6Addr};

use deuteron_lab::Datapath;
use deuteron_tests::frame::{self, Arp, Station, marked};
use deuteron_tests::packet::End;
use deuteron_tests::site::Site;
use deuteron_tests::{Guest, Lab, Link, json, wait_for, wait_until};
use reqwest::Method;

use super::{BULK_BYTES, bulk_bytes, may_fragment, send_bulk};
use crate::support::{apply, assert_exported, doctor_finds, trace_delivers};

const COLLECTOR: Station = Station { mac: [2, 0, 0, 0, 0, 9], ip: Ipv4Addr::new(192, 0, 2, 200) };
const GRE: u8 = 47;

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

    let tunnel_ports = || lab.exec("node1", "ovs-vsctl show").matches("df_default").count();
    assert_eq!(tunnel_ports(), 2);
    api.delete(&mirrors[0]);
    apply(&lab);
    // The userspace datapath gives all GRE packets to the port that it opens first, which must not be ERSPAN's.
    lab.control("stop node1/vswitchd");
    lab.control("start node1/vswitchd");
    peer.wait_to_reach(web.ip());
    api.delete(&mirrors[1]);
    wait_for(tunnel_ports, 0);
    web.ping(peer.ip());
}

#[test]
fn a_collector_may_have_an_ipv6_address_and_gets_a_provider_networks_full_frames() {
    let lab = Lab::up("--nodes 2");
    let (api, network) = (&lab.api, lab.api.network("vlan", "10.1.0.0/24"));
    let (web, peer) = (lab.guest("web", "node1", &network), lab.guest("peer", "node1", &network));
    // The second node's host stands in for the collectors, and answers for their addresses.
    let v6: Ipv6Addr = "2001:db8:200::2".parse().unwrap();
    for (node, addresses) in
        [("node1", "2001:db8:200::1/64".into()), ("node2", format!("{v6}/64 {}/24", COLLECTOR.ip))]
    {
        let own = lab.parts.node(node).unwrap().tunnel_ip();
        let link = format!("$(ip -o address show to {own} | cut -d' ' -f2)");
        let enable = format!("echo 0 >/proc/sys/net/ipv6/conf/{link}/disable_ipv6");
        lab.exec(node, &format!("{enable}; for it in {addresses}; do ip address add $it dev {link}; done"));
    }
    for (kind, remote, id) in [
        ("gre", json!(v6), 1),
        ("erspanv1", json!(v6), 2),
        ("gre", json!(COLLECTOR.ip), 3),
        ("erspanv1", json!(COLLECTOR.ip), 4),
    ] {
        let fields = json!({"port_id": web.port.id(), "mirror_type": kind, "directions": {"OUT": id}, "remote_ip": remote});
        api.create_at("/v2.0/taas/tap_mirrors", "tap_mirror", fields);
    }

    let (mut cable, small) =
        (lab.host("wire").link("node1-eth0"), marked(web.station(), peer.station(), "small"));
    // GRE's flags and protocol, and then the key, or else the word of ERSPAN that holds the session id.
    for (header, id_at, id) in [([0x20, 0, 0x65, 0x58], 60, 1), ([0x10, 0, 0x88, 0xbe], 64, 2)] {
        let is_it = |it: &[u8]| it[38..54] == v6.octets() && it[54..58] == header && it[id_at + 1] == id;
        wait_until("a copy goes by IPv6", || {
            web.eth0().send(&small);
            cable.received().iter().any(|it| it.ends_with(&small) && is_it(it))
        });
    }
    let is_to_v4 = |it: &[u8]| it.get(30..34) == Some(&COLLECTOR.ip.octets()) && it[23] == GRE;
    wait_until("a copy may be fragmented", || {
        web.eth0().send(&small);
        cable.received().iter().any(|it| is_to_v4(it) && may_fragment(it))
    });

    let mut cable = lab.host("wire").link("node1-eth0");
    send_bulk(&web, &peer, peer.ip().into());
    if lab.parts.datapath() == Datapath::Kernel {
        let copied = |cable: &mut Link| bulk_bytes(cable.received().iter().filter(|it| is_to_v4(it)));
        wait_until("both mirrors copy every segment", || copied(&mut cable) >= 2 * BULK_BYTES);
    }
}
