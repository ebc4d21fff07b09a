//! Tells a sender that a firewall has rejected its packet: by a reset for TCP, and otherwise by ICMP.

use deuteron_openflow::{Action, PacketIn};
use deuteron_packet::frame::FrameAddresses;
use deuteron_packet::icmp::{deserves_error, quote};
use deuteron_topology::{Family, Id, Mac, Node, Port, Router, service};
use etherparse::{Ethernet2Slice, IpNumber, LaxIpSlice, TcpSlice};

use crate::pipeline::matching::clear_in_port;
use crate::pipeline::register::{INBOUND, NETWORK, SENDER, SLOT};
use crate::pipeline::{Table, resubmit};
use crate::responder::Context;

pub fn answer(context: &mut Context, node: Id<Node>, packet: &PacketIn) -> Option<()> {
    let (port, frame) =
        (context.filtering_port(node, packet)?, Ethernet2Slice::from_slice_without_fcs(&packet.packet).ok()?);
    let (ip, _) = LaxIpSlice::from_slice(frame.payload_slice()).ok()?;
    deserves_error(&ip, false).then_some(())?;
    let from = (Mac(frame.destination()), ip.destination_addr());
    let addresses = FrameAddresses {
        from,
        to: (way_back(context, port, Mac(frame.source())), ip.source_addr()),
        hop_limit: 64,
    };
    let answer = if ip.payload().ip_number == IpNumber::TCP {
        reset(addresses, &TcpSlice::from_slice(ip.payload().payload).ok()?)?
    } else {
        let family = Family::from(ip.source_addr());
        let (kind, code) = family.pick((3, 3), (1, 4));
        addresses.icmp(kind, code, [0; 4], quote(frame.payload_slice(), family))?
    };
    if packet.metadata.get_bits(INBOUND) == 0 {
        return context.send_to_guest(port, answer);
    }
    // An open port also gets copies of what is for others.
    port.macs().find(|&mac| mac == from.0)?;
    // It goes as if the guest had sent it, and its groups had let it pass.
    let as_before = |bits| Action::load(bits, packet.metadata.get_bits(bits));
    context.send(
        node,
        answer,
        vec![
            clear_in_port(),
            as_before(NETWORK),
            as_before(SLOT),
            Action::copy(SLOT, SENDER),
            resubmit(Table::L2Lookup),
        ],
    );
    Some(())
}

/// What was routed over a provider network has a node's MAC as its source, and not its router's.
fn way_back(context: &Context, port: &Port, sender: Mac) -> Mac {
    let router = || context.model().referrers::<Port>(Router::interfaces_on(port.network)).next();
    let is_of_a_node = sender.0[..3] == service::MAC.0[..3];
    is_of_a_node.then(router).flatten().map_or(sender, |interface| interface.mac)
}

/// As RFC 9293 has a closed port answer.
fn reset(addresses: FrameAddresses, segment: &TcpSlice) -> Option<Vec<u8>> {
    (!segment.rst()).then_some(())?;
    let sequence = if segment.ack() { segment.acknowledgment_number() } else { 0 };
    let mut reset =
        addresses.builder()?.tcp(segment.destination_port(), segment.source_port(), sequence, 0).rst();
    if !segment.ack() {
        let length = segment.payload().len() as u32 + u32::from(segment.syn()) + u32::from(segment.fin());
        reset = reset.ack(segment.sequence_number().wrapping_add(length));
    }
    let mut frame = Vec::new();
    reset.write(&mut frame, &[]).ok()?;
    Some(frame)
}
