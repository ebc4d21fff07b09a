//! Flushes a connection whose DNAT backend has gone.

use std::net::{Ipv4Addr, Ipv6Addr};

use deuteron_openflow::{CtFlush, CtTuple, Field, Message, PacketIn};
use deuteron_topology::{Id, Node};

use super::Context;

pub fn flush(context: &mut Context, node: Id<Node>, packet: &PacketIn) -> Option<()> {
    // The switch leaves out a field that is zero.
    let field = |field| packet.metadata.get(field).unwrap_or_default();
    let address = |v4, v6| match packet.metadata.get(v4) {
        Some(number) => Some(Ipv4Addr::from_bits(number as u32).into()),
        None => Some(Ipv6Addr::from_bits(field(v6)).into()),
    };
    let original = CtTuple {
        src: address(Field::CtNwSrc, Field::CtIpv6Src),
        dst: address(Field::CtNwDst, Field::CtIpv6Dst),
        // For a port of zero, the switch would search its whole table.
        src_port: Some(packet.metadata.get(Field::CtTpSrc)? as u16),
        dst_port: Some(packet.metadata.get(Field::CtTpDst)? as u16),
        icmp: None,
    };
    let (zone, ip_proto) = (Some(packet.metadata.get(Field::CtZone)? as u16), field(Field::CtNwProto) as u8);
    context
        .outgoing
        .push((node, Message::CtFlush(CtFlush { zone, ip_proto, original, ..CtFlush::default() })));
    Some(())
}
