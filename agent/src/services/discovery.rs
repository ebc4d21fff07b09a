//! Neighbour advertisements for routers and for the services' own address.
//!
//! The flows put all that an answer needs into the solicitation, so this works without a plan.

use std::convert::Infallible;
use std::net::Ipv6Addr;

use deuteron_topology::{Mac, service};
use etherparse::{Icmpv6Type, IpNumber, LinkSlice, NetSlice, PacketBuilder, SlicedPacket, TransportSlice};

use super::packet_socket::{Filter, MAX_FRAME, PacketSocket};

pub const FRAMES: Filter = Filter { destination: None, ipv6_next_header: Some(IpNumber::IPV6_ICMP) };
const SOLICITATION: u8 = 135;
const ADVERTISEMENT: u8 = 136;
const ROUTER: u8 = 0x80;
const SOLICITED: u8 = 0x40;
const OVERRIDE: u8 = 0x20;
/// The option's type, and its length in eights of bytes.
const TARGET_MAC_OPTION: [u8; 2] = [2, 1];
/// Shows that no router has forwarded a packet.
const HOP_LIMIT: u8 = 255;
const ALL_NODES: ([u8; 6], Ipv6Addr) = ([0x33, 0x33, 0, 0, 0, 1], Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1));

pub async fn serve(socket: PacketSocket) -> Infallible {
    let mut buffer = [0; MAX_FRAME];
    loop {
        if let Some(answer) = answer(socket.receive(&mut buffer).await) {
            socket.send(&answer).await;
        }
    }
}

pub(super) fn answer(frame: &[u8]) -> Option<Vec<u8>> {
    let packet = SlicedPacket::from_ethernet(frame).ok()?;
    let (LinkSlice::Ethernet2(ethernet), NetSlice::Ipv6(ip), TransportSlice::Icmpv6(icmp)) =
        (packet.link?, packet.net?, packet.transport?)
    else {
        return None;
    };
    let (ip, mac, target) = (ip.header(), ethernet.destination(), icmp.payload().first_chunk::<16>()?);
    let is_valid = (icmp.type_u8(), icmp.code_u8(), ip.hop_limit()) == (SOLICITATION, 0, HOP_LIMIT)
        && service::DISCOVERY.contains(&ip.destination_addr())
        // In a packet that was too big, that address is the guest's choice.
        && service::exceeded_mtu(Mac(ethernet.source())).is_none()
        && icmp.is_checksum_valid(ip.source(), ip.destination());
    if !is_valid {
        return None;
    }
    // A host that checks whether an address is free has none yet to be answered at.
    let ((to_mac, to), solicited) = match ip.source_addr() {
        Ipv6Addr::UNSPECIFIED => (ALL_NODES, 0),
        asker => ((ethernet.source(), asker), SOLICITED),
    };
    let flags = OVERRIDE | solicited | if mac == service::MAC.0 { 0 } else { ROUTER };
    let headers = PacketBuilder::ethernet2(mac, to_mac)
        .ipv6(ip.destination(), to.octets(), HOP_LIMIT)
        .icmpv6(Icmpv6Type::Unknown { type_u8: ADVERTISEMENT, code_u8: 0, bytes5to8: [flags, 0, 0, 0] });
    let mut answer = Vec::new();
    headers.write(&mut answer, &[&target[..], &TARGET_MAC_OPTION, &mac].concat()).ok()?;
    Some(answer)
}

#[cfg(test)]
mod tests {
    use super::*;

    const GUEST: [u8; 6] = [0xfa, 0x16, 0x3e, 0, 0, 1];
    const GATEWAY: [u8; 6] = [0xfa, 0x16, 0x3e, 0, 0, 2];
    const TARGET: [u8; 16] = [0x20; 16];
    const FLAGS: usize = 58;

    fn solicitation(from: &str, mac: [u8; 6], hop_limit: u8) -> Vec<u8> {
        let (from, to) = (from.parse::<Ipv6Addr>().unwrap(), service::DISCOVERY.network());
        let headers = PacketBuilder::ethernet2(GUEST, mac).ipv6(from.octets(), to.octets(), hop_limit);
        let mut frame = Vec::new();
        headers.icmpv6_raw(SOLICITATION, 0, [0; 4]).write(&mut frame, &TARGET).unwrap();
        frame
    }

    #[test]
    fn the_flags_say_who_answers_and_whether_it_was_asked() {
        let of_router = answer(&solicitation("fe80::1", GATEWAY, 255)).unwrap();
        assert_eq!((&of_router[..12], of_router[FLAGS]), (&[GUEST, GATEWAY].concat()[..], 0xe0));
        assert_eq!(of_router[FLAGS + 4..], [&TARGET[..], &[2, 1], &GATEWAY].concat());
        assert_eq!(answer(&solicitation("fe80::1", service::MAC.0, 255)).unwrap()[FLAGS], 0x60);
        let to_all = answer(&solicitation("::", GATEWAY, 255)).unwrap();
        assert_eq!((&to_all[..6], to_all[FLAGS]), (&ALL_NODES.0[..], 0xa0));
    }

    #[test]
    fn a_forwarded_cut_or_corrupt_solicitation_gets_no_answer() {
        assert_eq!(answer(&solicitation("fe80::1", GATEWAY, 254)), None);
        let mut frame = solicitation("fe80::1", GATEWAY, 255);
        assert!((0..frame.len()).all(|length| answer(&frame[..length]).is_none()));
        frame[FLAGS + 4] ^= 1;
        assert_eq!(answer(&frame), None);
    }

    #[test]
    fn a_packet_that_was_too_big_is_no_solicitation() {
        let mut frame = solicitation("fe80::1", GATEWAY, 255);
        frame[6..12].copy_from_slice(&service::too_big_mac(1450).0);
        assert_eq!(answer(&frame), None);
    }
}
