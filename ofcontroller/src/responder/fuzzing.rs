//! The way in for `fuzz/`.

use deuteron_openflow::{Match, PacketIn};
use deuteron_packet::router_advertisement;
use deuteron_protocol::Leases;
use deuteron_topology::Port;
use tokio::time::Instant;

use super::sample::{MAC, addresses, plugged};
use super::{Context, Responder, icmp};
use crate::compiler::{Compiler, Cookie};
use crate::pipeline::Punt;
use crate::pipeline::register::{NETWORK, REASON};
use deuteron_packet::frame::FrameAddresses;

thread_local!(static CLOUD: (Compiler, Port) = plugged());

/// Punts a frame for every reason, and returns how many packets came back.
pub fn packet(input: &[u8]) -> usize {
    let Some(frame) = frame(input) else { return 0 };
    let mtu = input.last().map_or(0, |&byte| byte.into());
    for fragment in frame.get(14..).and_then(|packet| icmp::fragments(packet, mtu)).unwrap_or_default() {
        assert!(fragment.len() <= mtu.into());
    }
    // The cloud has no router that would listen to one.
    std::hint::black_box(router_advertisement::read(&frame));
    CLOUD.with(|(compiler, port)| {
        let mut context = Context {
            compiler,
            leases: &Leases::Sole,
            is_connected: &|_| true,
            now: Instant::now(),
            outgoing: Vec::new(),
        };
        let (mut responder, cookie) = (Responder::default(), Cookie::naming(port).0);
        // A router solicitation is answered unread.
        for &punt in Punt::ALL.iter().filter(|&&punt| punt != Punt::RouterSolicitation) {
            let metadata = Match::new().bits(NETWORK, 1u8).bits(REASON, punt as u8);
            let packet = PacketIn { packet: frame.clone().into(), cookie, metadata, ..PacketIn::default() };
            port.node().and_then(|node| responder.answer(&mut context, node, &packet));
        }
        context.outgoing.len()
    })
}

/// The first byte picks well-formed headers to put before the rest.
fn frame(input: &[u8]) -> Option<Vec<u8>> {
    let (kind, rest) = input.split_first()?;
    let (ipv4, ipv6) = (addresses("0.0.0.0", "255.255.255.255"), addresses("fe80::1", "ff02::1:2"));
    let bootp = [&[1, 1, 6][..], &[0; 25], &MAC.0, &[0; 202], &[99, 130, 83, 99]].concat();
    match kind % 8 {
        0 => ipv4.udp(68, 67, rest),
        1 => ipv4.udp(68, 67, &[&bootp, rest].concat()),
        2 => ipv6.udp(546, 547, rest),
        3 => FrameAddresses { hop_limit: 255, ..ipv6 }.icmp(*rest.first()?, 0, [0; 4], &rest[1..]),
        4 => Some([&MAC.0[..], &MAC.0, rest].concat()),
        _ => Some(rest.to_vec()),
    }
}

#[test]
fn input_reaches_the_dhcp_servers() {
    assert!(packet(b"\x01\x35\x01\x01\xff") > packet(b"\x01\xff"));
    let solicit = [&[2, 1, 0, 0, 7, 0, 1, 0, 1, 9, 0, 3, 0, 12][..], &[0; 12]].concat();
    assert!(packet(&solicit) > packet(b"\x02\xff"));
}

#[test]
fn input_reaches_the_readers_of_advertisements() {
    assert!(router_advertisement::read(&frame(b"\x03\x86timers..").unwrap()).is_some());
    assert!(
        deuteron_packet::frame::advertised_binding(&frame(b"\x03\x88target.address..").unwrap()).is_some()
    );
}
