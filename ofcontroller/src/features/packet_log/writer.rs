//! Writes a line for each verdict that a log asks for.

use std::net::{IpAddr, SocketAddr};

use deuteron_openflow::PacketIn;
use deuteron_topology::features::packet_log::PACKET_LOG;
use deuteron_topology::{Id, Node};
use etherparse::{IpNumber, LaxIpSlice};

use crate::features::firewall::layout::{AT_FIREWALL, REJECTED};
use crate::pipeline::register::{ALLOWED, INBOUND, RULE, SUBJECT, Tag};
use crate::responder::Context;
use crate::responder::icmp::ETHERNET_HEADER;

pub fn write(context: &mut Context, node: Id<Node>, packet: &PacketIn) -> Option<()> {
    let (model, port) = (context.model(), context.filtering_port(node, packet)?);
    let has = |flag| packet.metadata.get_bits(flag) == 1;
    let named = |bits| Some(Tag(packet.metadata.get_bits(bits) as u32).record(model)?.uuid);
    let action = match (has(ALLOWED), has(REJECTED)) {
        (true, _) => "ACCEPT",
        (false, true) => "REJECT",
        (false, false) => "DROP",
    };
    // A security group drops for want of a rule.
    let rule = named(RULE).filter(|_| has(ALLOWED) || has(AT_FIREWALL));

    let (ip, _) = LaxIpSlice::from_slice(packet.packet.get(ETHERNET_HEADER..)?).ok()?;
    let (number, payload) = (ip.payload().ip_number, ip.payload());
    let has_ports = [IpNumber::TCP, IpNumber::UDP, IpNumber::SCTP].contains(&number) && !payload.fragmented;
    let end = |address: IpAddr, offset: usize| {
        let port = payload.payload.get(offset..).and_then(<[u8]>::first_chunk).filter(|_| has_ports);
        port.map_or(address.to_string(), |&port| {
            SocketAddr::new(address, u16::from_be_bytes(port)).to_string()
        })
    };
    let protocol = number.keyword_str().map_or(number.0.to_string(), str::to_lowercase);
    let (group, direction) = (named(SUBJECT)?, if has(INBOUND) { "ingress" } else { "egress" });
    tracing::info!(
        target: PACKET_LOG,
        action,
        project = port.meta.project_id,
        port = %port.id,
        direction,
        %group,
        rule = rule.map(display),
        protocol,
        source = end(ip.source_addr(), 0),
        destination = end(ip.destination_addr(), 2),
        "packet"
    );
    Some(())
}
