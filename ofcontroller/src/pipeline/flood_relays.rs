//! Floods between nodes. One pass of the datapath can tunnel only some hundreds of copies, so the
//! nodes of a larger network fall into parts. A sender serves its own part, and hands one copy to a
//! relay in each other part, under the network's reserved tunnel id.
//!
//! A node's part follows from its id alone, and a relay serves only its own. So no frame comes twice,
//! even while the nodes disagree about who is on the network.

use std::collections::{BTreeMap, BTreeSet};

use deuteron_openflow::{Action, Field, Match};
use deuteron_topology::{Id, Network, Node, Scope, Segment, Settings};

use super::TunnelTable::{Admitted, Deliver, Locate, OwnPart};
use super::external_addresses::has_interfaces;
use super::matching::{MatchExt, actions, any, clear_in_port};
use super::resubmit;
use super::tunnel_admission::is_revoked;
use super::tunnels::{Hop, marked, send};
use crate::compiler::{Output, Rules, View};

/// At 1,000 nodes there are as many parts as nodes in each, which makes for the shortest lists.
const MAX_PARTS: u16 = 32;

pub fn register(rules: &mut Rules) {
    rules.each(network);
}

pub fn part_of(settings: &Settings, node: Id<Node>) -> u128 {
    node.uuid().as_u128() % u128::from(settings.flood_fanout.clamp(1, MAX_PARTS))
}

fn network(view: &View, network: &Network, out: &mut Output) -> Option<()> {
    let is_overlay = network.segments().any(|segment| matches!(segment, Segment::Tunnel { .. }));
    // Of a physical network, tunnels carry only what is routed to it, and that is never multicast.
    if !is_overlay && !has_interfaces(view, network) {
        return None;
    }
    let mut flood = Flood { view, network, senders: Scope::of(network.id) };
    if is_overlay {
        let members = view.dependent_nodes(Scope::of(network.id));
        // The other nodes that hold an external network reach it by way of their routers' gateways.
        let directory = Network::directory(network.id);
        if network.external
            && view.dependent_nodes(directory).len() == members.len()
            && !has_interfaces(view, network)
        {
            flood.senders = directory;
        }
        flood.to(&members, 200, marked(network).multicast(), out);
    }
    flood.to(&view.dependent_nodes(Network::unknown_unicast(network.id)), 10, marked(network).unicast(), out);
    Some(())
}

struct Flood<'a> {
    view: &'a View<'a>,
    network: &'a Network,
    /// What every node holds that may begin a flood.
    senders: Scope,
}

impl Flood<'_> {
    fn to(&self, members: &[&Node], priority: u16, frames: Match, out: &mut Output) {
        let (settings, network) = (self.view.settings, self.network);
        let members: Vec<_> = members.iter().copied().filter(|node| !is_revoked(self.view, node)).collect();
        if members.len() <= settings.flood_fanout.into() {
            let hops = members.iter().filter_map(|node| Hop::to(network, node));
            return out.br_tun(self.senders).flow(Locate, priority, frames, send(hops));
        }
        let mut nodes = BTreeMap::<_, Vec<_>>::new();
        members.iter().for_each(|&node| nodes.entry(part_of(settings, node.id)).or_default().push(node));
        let parts: Vec<_> = nodes.into_values().map(|nodes| Part::of(network, nodes)).collect();

        let mut shared = out.br_tun(self.senders);
        // Sending clears the mark.
        let mark = || Action::set(Field::PktMark, network.key);
        let relay = [clear_in_port(), mark(), resubmit(OwnPart), mark(), resubmit(Deliver)];
        shared.flow(Admitted, 150, any().with(Field::TunId, network.reserved_tunnel_id()), relay);
        let from_elsewhere = send(parts.iter().flat_map(|part| part.entrances(Id::NIL)));
        shared.flow(Locate, priority, frames.clone(), from_elsewhere);

        for (index, part) in parts.iter().enumerate() {
            let to_own_part = send(part.hops.iter().copied());
            for node in &part.senders {
                let others = parts.iter().enumerate().filter(|&(other, _)| other != index);
                let to_others = send(others.flat_map(|(_, other)| other.entrances(node.id)));
                let mut flows = out.br_tun(Scope::of(node.id));
                flows.flow(OwnPart, 100, frames.clone(), to_own_part.clone());
                flows.flow(Locate, priority + 10, frames.clone(), actions![resubmit(OwnPart), to_others]);
            }
        }
    }
}

struct Part<'a> {
    hops: Vec<Hop>,
    /// The nodes that have the network by tunnel. To the others, its reserved id means "deliver".
    senders: Vec<&'a Node>,
    relays: Vec<(Id<Node>, Hop)>,
}

impl<'a> Part<'a> {
    fn of(network: &Network, mut nodes: Vec<&'a Node>) -> Self {
        let hops: Vec<_> = nodes.iter().filter_map(|node| Hop::to(network, node)).collect();
        nodes.retain(|node| matches!(network.segment_on(&node.facts), Some(Segment::Tunnel { .. })));
        let kinds: BTreeSet<_> = hops.iter().map(|hop| hop.kind).collect();
        let able = nodes.iter().filter(|node| node.may_relay() && kinds.is_subset(&node.facts.tunnel_types));
        let relay = |node: &&Node| {
            Some((node.id, Hop { id: network.reserved_tunnel_id(), ..Hop::to(network, node)? }))
        };
        Self { relays: able.filter_map(relay).collect(), hops, senders: nodes }
    }

    /// Where `sender` sends to reach the part: to a relay, or for want of one to every node.
    fn entrances(&self, sender: Id<Node>) -> impl Iterator<Item = Hop> {
        let relay = self.relays.iter().max_by_key(|&&(relay, _)| affinity(sender, relay));
        relay.map_or(self.hops.as_slice(), |(_, hop)| std::slice::from_ref(hop)).iter().copied()
    }
}

/// Rendezvous hashing. Senders spread evenly over a part's relays, so that a dead one fails few of
/// them until it is marked as down, and a node that joins takes over only its share.
fn affinity(sender: Id<Node>, relay: Id<Node>) -> u128 {
    const ODD: u128 = 0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835;
    (sender.uuid().as_u128() ^ relay.uuid().as_u128()).wrapping_mul(ODD)
}
