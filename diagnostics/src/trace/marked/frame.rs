//! The bytes of a marked packet.

use std::net::IpAddr;

use deuteron_openflow::{Field, VLAN_PRESENT};
use deuteron_topology::Mac;
use etherparse::{IpHeaders, NetSlice, PacketBuilder, SlicedPacket, TransportSlice, VlanId};
use uuid::Uuid;

use crate::trace::packet::{Headers, Packet, Transport};

/// For whoever captures one. It also makes the frame too long to be padded, so the token stays at its end.
const LABEL: &[u8] = b"deuteron trace --live ";
const SEQUENCE: u32 = 1_000_000;
const WINDOW: u16 = 65_535;

/// With the MACs and the VLAN of `packet`. `None` for what a trace never sends.
pub fn build(packet: &Packet, headers: Headers, token: Uuid) -> Option<Vec<u8>> {
    let ethernet = PacketBuilder::ethernet2(packet.mac(Field::EthSrc).0, packet.mac(Field::EthDst).0);
    let ip = match (headers.source, headers.destination) {
        (IpAddr::V4(from), IpAddr::V4(to)) => {
            let (source, destination) = (from.octets(), to.octets());
            IpHeaders::Ipv4(
                etherparse::Ipv4Header { source, destination, ..Default::default() },
                Default::default(),
            )
        }
        (IpAddr::V6(from), IpAddr::V6(to)) => {
            let (source, destination) = (from.octets(), to.octets());
            IpHeaders::Ipv6(
                etherparse::Ipv6Header { source, destination, ..Default::default() },
                Default::default(),
            )
        }
        _ => return None,
    };
    let tag = packet.get(Field::VlanTci) as u16;
    let ip = match tag & VLAN_PRESENT {
        0 => ethernet.ip(ip),
        _ => ethernet.single_vlan(VlanId::try_new(tag & 0xfff).ok()?).ip(ip),
    };
    let (payload, mut frame) = ([LABEL, token.as_bytes()].concat(), Vec::new());
    let out = &mut frame;
    match (headers.transport, headers.source.is_ipv4(), headers.is_opening()) {
        (Transport::Tcp { from, to, .. }, _, true) => {
            ip.tcp(from, to, SEQUENCE, WINDOW).syn().write(out, &payload)
        }
        (Transport::Tcp { from, to, .. }, _, false) => {
            ip.tcp(from, to, SEQUENCE, WINDOW).syn().ack(SEQUENCE + 1).write(out, &payload)
        }
        (Transport::Udp { from, to }, ..) => ip.udp(from, to).write(out, &payload),
        (Transport::Icmp { id, .. }, true, true) => ip.icmpv4_echo_request(id, 1).write(out, &payload),
        (Transport::Icmp { id, .. }, true, false) => ip.icmpv4_echo_reply(id, 1).write(out, &payload),
        (Transport::Icmp { id, .. }, false, true) => ip.icmpv6_echo_request(id, 1).write(out, &payload),
        (Transport::Icmp { id, .. }, false, false) => ip.icmpv6_echo_reply(id, 1).write(out, &payload),
        (Transport::Other { .. }, ..) => return None,
    }
    .ok()?;
    Some(frame)
}

/// The MACs and the headers of a frame that a switch has reported.
pub fn parse(frame: &[u8]) -> Option<Packet> {
    let sliced = SlicedPacket::from_ethernet(frame).ok()?;
    let (source, destination) = match sliced.net? {
        NetSlice::Ipv4(ip) => (ip.header().source_addr().into(), ip.header().destination_addr().into()),
        NetSlice::Ipv6(ip) => (ip.header().source_addr().into(), ip.header().destination_addr().into()),
        NetSlice::Arp(_) => return None,
    };
    let echo = |kind, [high, low, ..]: [u8; 4]| Transport::Icmp { kind, id: u16::from_be_bytes([high, low]) };
    let transport = match sliced.transport? {
        TransportSlice::Tcp(it) => {
            Transport::Tcp { from: it.source_port(), to: it.destination_port(), ack: it.ack() }
        }
        TransportSlice::Udp(it) => Transport::Udp { from: it.source_port(), to: it.destination_port() },
        TransportSlice::Icmpv4(it) => echo(it.type_u8(), it.bytes5to8()),
        TransportSlice::Icmpv6(it) => echo(it.type_u8(), it.bytes5to8()),
        _ => return None,
    };
    let mac = |at: usize| Some(Mac(*frame.get(at..)?.first_chunk()?));
    Some(Packet::ip(mac(6)?, mac(0)?, Headers { source, destination, transport }))
}
