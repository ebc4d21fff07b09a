//! br-tun: which MAC lives on which node, and how to get there.

use std::net::IpAddr;

use deuteron_openflow::{Action, Field, Match, Subfield};
use deuteron_protocol::{Attachment, Bridge};
use deuteron_topology::{
    Family, Network, Node, Port, RESERVED_TUNNEL_IDS, Scope, Segment, TunnelType, address_number,
};

use super::TunnelTable::{Admit, Admitted, Classify, Decapsulate, Deliver, Encapsulate, Locate};
use super::matching::{actions, any, clear_mark, set_flag};
use super::register::{FROM_PEER, MARKED_RECORD, SENDERS, TUNNEL_TYPE};
use super::resubmit;
use super::tunnel_admission::is_revoked;
use crate::compiler::{Output, Rules, View};

pub fn register(rules: &mut Rules) {
    rules.each(node);
    rules.each(network);
    rules.each(bound_port);
}

fn type_number(kind: TunnelType) -> u8 {
    kind as u8 + 1
}

fn destination_field(address: IpAddr) -> Field {
    Family::from(address).pick(Field::TunDst, Field::TunIpv6Dst)
}

/// The tunnel by which `network` reaches `node`. A provider network has one too, under a reserved id, for what is
/// routed on a node that lacks its physnet.
fn tunnel(network: &Network, node: &Node) -> Option<(TunnelType, u32)> {
    match *network.segment_on(&node.facts).unwrap_or(&network.segment) {
        Segment::Local => None,
        Segment::Tunnel { kind, id } => Some((kind, id)),
        Segment::Flat { .. } | Segment::Vlan { .. } => {
            Some((*node.facts.tunnel_types.first()?, network.reserved_tunnel_id()))
        }
    }
}

/// Where a copy goes, and by which tunnel.
#[derive(Clone, Copy)]
pub(super) struct Hop {
    pub kind: TunnelType,
    pub id: u32,
    pub address: IpAddr,
}

impl Hop {
    pub fn to(network: &Network, node: &Node) -> Option<Self> {
        let (kind, id) = tunnel(network, node)?;
        Some(Self { kind, id, address: node.facts.local_ip? })
    }

    /// Sends by a tunnel port other than the node's usual one.
    pub fn through(self, ofport: u32) -> Vec<Action> {
        let destination = Action::set(destination_field(self.address), address_number(self.address));
        vec![Action::set(Field::TunId, self.id), destination, clear_mark(), Action::Output(ofport)]
    }
}

pub(super) fn choose(kind: TunnelType, id: u32) -> [Action; 2] {
    [Action::load(TUNNEL_TYPE, type_number(kind)), Action::set(Field::TunId, id)]
}

/// By the tunnel that was chosen.
pub(super) fn send_to(address: IpAddr) -> [Action; 2] {
    [Action::set(destination_field(address), address_number(address)), resubmit(Encapsulate)]
}

/// Sends a copy on each of `hops`.
pub(super) fn send(hops: impl IntoIterator<Item = Hop>) -> Vec<Action> {
    let (mut actions, mut chosen) = (Vec::new(), None);
    for Hop { kind, id, address } in hops {
        if chosen.replace((kind, id)) != Some((kind, id)) {
            actions.extend(choose(kind, id));
        }
        actions.extend(send_to(address));
    }
    actions
}

pub(super) fn marked(network: &Network) -> Match {
    any().bits(MARKED_RECORD, network.key)
}

fn node(view: &View, node: &Node, out: &mut Output) -> Option<()> {
    let mut flows = out.br_tun(Scope::of(node.id));
    flows.flow(Classify, 0, any(), []);
    let carried = Subfield::new(Field::TunId, 0, MARKED_RECORD.bits);
    let reserved = any().masked(Field::TunId, *RESERVED_TUNNEL_IDS.start(), u64::MAX << carried.bits);
    let mark =
        [clear_mark(), Action::copy(carried, MARKED_RECORD), Action::copy(carried, SENDERS), resubmit(Admit)];
    flows.flow(Decapsulate, 100, reserved, mark);
    // This flow only counts what unknown senders send.
    flows.flow(Admit, 0, any(), []);
    flows.flow(Admitted, 0, any(), [resubmit(Deliver)]);
    if let Some(own) = node.facts.local_ip {
        // Shared flows list every node, this one included.
        flows.flow(Encapsulate, 200, any().with(destination_field(own), address_number(own)), []);
    }
    for (attachment, ofport) in view.bridge_ports(node.id, &Bridge::Tunnel) {
        let from_port = any().with(Field::InPort, ofport);
        let arrive = |kind| [Action::load(TUNNEL_TYPE, type_number(kind)), resubmit(Decapsulate)];
        match *attachment {
            Attachment::Patch(Bridge::Integration) => {
                flows.flow(Classify, 100, from_port, [resubmit(Locate)]);
                flows.flow(Deliver, 100, any(), [Action::Output(ofport)]);
            }
            Attachment::Tunnel(kind) => {
                flows.flow(Classify, 100, from_port, arrive(kind));
                let of_type = any().bits(TUNNEL_TYPE, type_number(kind));
                flows.flow(Encapsulate, 100, of_type, actions![clear_mark(), Action::Output(ofport)]);
            }
            // Under an agent of the first release, this port receives all that the peer sends of that type.
            Attachment::Peer { kind, .. } => {
                flows.flow(Classify, 100, from_port, actions![set_flag(FROM_PEER), arrive(kind)])
            }
            Attachment::Echo(echo) => flows.flow(Classify, 100, from_port, arrive(echo.gateway.kind)),
            _ => {}
        }
    }
    Some(())
}

fn network(_: &View, network: &Network, out: &mut Output) -> Option<()> {
    let mut flows = out.br_tun(Scope::of(network.id));
    for segment in network.segments() {
        let Segment::Tunnel { kind, id } = *segment else { continue };
        let arriving = any().bits(TUNNEL_TYPE, type_number(kind)).with(Field::TunId, id);
        let mark =
            [Action::set(Field::PktMark, network.key), Action::load(SENDERS, network.key), resubmit(Admit)];
        flows.flow(Decapsulate, 100, arriving, mark);
    }
    Some(())
}

fn bound_port(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    let (node, network) = (view.get(port.node()?)?, view.get(port.network)?);
    let to_port = marked(network).with(Field::EthDst, port.mac);
    let hop = Hop::to(network, node).filter(|_| !is_revoked(view, node));
    out.br_tun(Scope::of(network.id)).flow(Locate, 100, to_port, send(hop));
    Some(())
}
