//! The entry point for `fuzz/`.

use std::sync::LazyLock;

use deuteron_protocol::LocalPort;
use deuteron_topology::{Mac, service};
use etherparse::PacketBuilder;

use super::{discovery, dns, requests, sample};
use crate::directory::Directory;

static NODE: LazyLock<(Directory, LocalPort)> =
    LazyLock::new(|| (sample::directory(), LocalPort { mac: Some(Mac([2; 6])), ..sample::port() }));

/// Takes the input for a frame, for the body of a solicitation, for a query, for a packet that is too big, and for a
/// request of each version of DHCP. Returns the answers.
pub fn packet(input: &[u8]) -> [Option<Vec<u8>>; 6] {
    let (directory, port) = &*NODE;
    let ethernet = || PacketBuilder::ethernet2([2; 6], [4; 6]);
    let ipv6 = |to| ethernet().ipv6([0; 16], to, 255);
    let [mut solicitation, mut request4, mut request6] = Default::default();
    drop(
        ipv6(service::DISCOVERY.network().octets())
            .icmpv6_raw(135, 0, [0; 4])
            .write::<Vec<u8>>(&mut solicitation, input),
    );
    drop(ethernet().ipv4([0; 4], [255; 4], 1).udp(68, 67).write(&mut request4, input));
    drop(ipv6([0xff; 16]).udp(546, 547).write(&mut request6, input));
    let too_big = [&[4; 6][..], &service::too_big_mac(1450).0, &[8, 0], input].concat();
    let reply = |request: &[u8]| requests::answers(port, request)?.pop();
    let resolved = dns::parse(input).and_then(|query| {
        Some(dns::datagram(&query, dns::encode(&dns::answer::answer(directory, port, &query)?)))
    });
    [
        discovery::answer(input),
        discovery::answer(&solicitation),
        resolved,
        reply(&too_big),
        reply(&request4),
        reply(&request6),
    ]
}

#[test]
fn input_reaches_the_directory() {
    let [_, advertisement, resolved, ..] = packet(b"id\0\0\0\x01\0\0\0\0\0\0\x02vm\x03lan\0\0\x01\0\x01");
    assert!(advertisement.is_some() && resolved.unwrap().ends_with(&[10, 0, 0, 5]));
    let [.., reply] = packet(b"\x0bxid");
    assert!(reply.is_some());
    let [.., error, _, _] = packet(b"\x45\0\x05\xdc\0\0\x40\0\x40\x11\0\0\x0a\0\0\x05\x0a\0\x01\x05");
    assert!(error.is_some());
}
