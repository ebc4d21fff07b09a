//! Guests talk on every type of network, and the physical network carries that type.

use std::net::Ipv4Addr;

use deuteron_tests::frame::{self, Station};
use deuteron_tests::{Guest, Lab, Link, Record, json};

const OUTSIDE: Station = Station { mac: [2, 0, 0, 0, 0, 1], ip: Ipv4Addr::new(203, 0, 113, 1) };

/// Shows that guests talk within a node and across two, and returns one from each node.
fn guests_talk(lab: &Lab, network: &Record, mtu: u32) -> (Guest, Guest) {
    let a = lab.guest("a", "node1", network);
    let near = lab.guest("near", "node1", network);
    let far = lab.guest("far", "node2", network);
    lab.settle();
    for guest in [&a, &near, &far] {
        assert_eq!(lab.lease(guest)["ip"], guest.ip().to_string());
        assert_eq!(lab.exec(&guest.name, "cat /sys/class/net/eth0/mtu").trim(), mtu.to_string());
    }
    for peer in [&near, &far] {
        a.ping(peer.ip());
        peer.ping(a.ip());
        a.exchange_tcp(peer, peer.ip());
    }
    (a, far)
}

fn segmentation_id(network: &Record) -> u32 {
    network["provider:segmentation_id"].as_u64().unwrap().try_into().unwrap()
}

/// Runs `guests_talk`, and returns an outer IP header and what follows it, off the underlay.
fn tunnelled_packet(network_type: &str, id: u32, mtu: u32) -> Vec<u8> {
    let lab = Lab::up("--nodes 2 --compute-only 1");
    let fields = json!({"provider:network_type": network_type, "provider:segmentation_id": id});
    let network = lab.api.create("network", fields);
    lab.api.subnet(&network, "10.0.0.0/24", json!({}));
    let (a, far) = guests_talk(&lab, &network, mtu);

    let mut underlay = lab.host("wire").link("node1-eth0");
    a.eth0().send(&frame::marked(a.station(), far.station(), "tunnelled"));
    let packet = underlay.expect("the tunnel", |frame| frame::has_mark(frame, "tunnelled"))[14..].to_vec();
    assert_eq!(packet[12..20], [192, 0, 2, 1, 192, 0, 2, 2]);
    packet
}

#[test]
fn vxlan() {
    let packet = tunnelled_packet("vxlan", 0x12_3456, 1450);
    assert_eq!((packet[9], &packet[22..24]), (17, &4789u16.to_be_bytes()[..]));
    assert_eq!(packet[32..35], [0x12, 0x34, 0x56]);
}

#[test]
fn geneve() {
    let packet = tunnelled_packet("geneve", 0x12_3456, 1450);
    assert_eq!((packet[9], &packet[22..24]), (17, &6081u16.to_be_bytes()[..]));
    assert_eq!(packet[32..35], [0x12, 0x34, 0x56]);
}

#[test]
fn gre() {
    let packet = tunnelled_packet("gre", 0x1234_5678, 1458);
    assert_eq!(packet[9], 47);
    assert_eq!(packet[24..28], [0x12, 0x34, 0x56, 0x78]);
}

#[test]
fn vlan() {
    let lab = Lab::up("--nodes 2");
    let network = lab.api.network("vlan", "203.0.113.0/24");
    let (a, far) = guests_talk(&lab, &network, 1500);
    assert!(!a.reaches(OUTSIDE.ip), "the VLAN is not tagged on the physical network");

    let id = u16::try_from(segmentation_id(&network)).unwrap();
    let (at_outside, mut at_a, mut at_far) = (lab.outside().eth0(), a.eth0(), far.eth0());
    let to_a = |mark| frame::marked(OUTSIDE, a.station(), mark);
    at_outside.send(&to_a("stray"));
    at_outside.send(&frame::with_vlan(&to_a("stray"), id % 4094 + 1));
    at_outside.send(&frame::with_vlan(&to_a("tagged"), id));
    Link::assert_delivered("tagged", &mut [&mut at_a], &mut [&mut at_far]);
    assert_eq!(at_a.count("stray"), 0);
}

#[test]
fn flat_reaches_outside() {
    let lab = Lab::up("--nodes 2");
    let network = lab.api.network("flat", "203.0.113.0/24");
    let (a, far) = guests_talk(&lab, &network, 1500);
    let outside = lab.outside();
    for guest in [&a, &far] {
        guest.ping(OUTSIDE.ip);
        guest.exchange_tcp(&outside, OUTSIDE.ip);
        outside.exchange_tcp(guest, guest.ip());
    }
}

#[test]
fn local_stays_on_its_node() {
    let lab = Lab::up("--nodes 2");
    let network = lab.api.network("local", "10.0.0.0/24");
    let a = lab.guest("a", "node1", &network);
    let near = lab.guest("near", "node1", &network);
    let far = lab.guest("far", "node2", &network);
    lab.settle();
    a.ping(near.ip());
    a.exchange_tcp(&near, near.ip());
    assert!(!a.reaches(far.ip()));

    let wire = lab.host("wire");
    let (mut at_near, mut underlay, mut physnet) =
        (near.eth0(), wire.link("node1-eth0"), wire.link("node1-eth1"));
    a.eth0().send(&frame::marked(a.station(), Station::EVERYONE, "local"));
    Link::assert_delivered("local", &mut [&mut at_near], &mut [&mut underlay, &mut physnet]);
}

#[test]
fn each_node_uses_the_first_segment_that_it_can_carry() {
    let lab = Lab::up_with("--nodes 4 --compute-only 2", "[ml2_type_flat]\nflat_networks = *");
    let segments = json!([
        {"provider:network_type": "flat", "provider:physical_network": "nowhere"},
        {"provider:network_type": "flat", "provider:physical_network": "physnet1"},
        {"provider:network_type": "vxlan", "provider:segmentation_id": 0x12_3456},
    ]);
    let network = lab.api.create("network", json!({"segments": segments}));
    lab.api.subnet(&network, "203.0.113.0/24", json!({}));
    let (_, on_flat) = guests_talk(&lab, &network, 1450);
    on_flat.ping(OUTSIDE.ip);

    let (c, d) = (lab.guest("c", "node3", &network), lab.guest("d", "node4", &network));
    lab.settle();
    c.ping(d.ip());
    let mut underlay = lab.host("wire").link("node3-eth0");
    c.eth0().send(&frame::marked(c.station(), d.station(), "tunnelled"));
    assert_eq!(
        underlay.expect("the tunnel", |frame| frame::has_mark(frame, "tunnelled"))[46..49],
        [0x12, 0x34, 0x56]
    );
    assert!(!c.reaches(OUTSIDE.ip), "a node bridges the segments");
}
