//! The other nodes that a node must know: its BFD peers, and the ends of its tunnels.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use deuteron_protocol::Peer;
use deuteron_protocol::echo::{Echo, Uplink};
use deuteron_topology::tracked::View;
use deuteron_topology::{Datapath, Enrolment, Id, Node, TunnelType, watchers};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum NodeSet {
    All,
    Watchers,
}

/// All that one node's plan reads of another node.
#[derive(PartialEq)]
pub(super) struct TunnelEndpoint {
    node: Id<Node>,
    address: IpAddr,
    /// Whether it has each of [`TunnelType::ALL`].
    has_type: [bool; TunnelType::ALL.len()],
    is_revoked: bool,
    is_gateway: bool,
    answers_echoes: bool,
    /// How many it answers echoes for.
    uplinks: usize,
}

pub(super) fn endpoints(view: &View, set: NodeSet, flood_fanout: u16) -> Arc<[TunnelEndpoint]> {
    let revoked = view.referrers::<Enrolment>(Enrolment::REVOKED);
    let revoked = BTreeSet::from_iter(revoked.into_iter().map(|it| Node::id_of(&it.host)));
    let nodes = match set {
        NodeSet::All => Vec::from_iter(view.all::<Node>()),
        NodeSet::Watchers => view.with_model(|model| watchers(model, flood_fanout)),
    };
    let endpoint = |Node { id, facts, .. }: &Node| {
        Some(TunnelEndpoint {
            node: *id,
            address: facts.local_ip?,
            has_type: TunnelType::ALL.map(|kind| facts.tunnel_types.contains(&kind)),
            is_revoked: revoked.contains(id),
            is_gateway: facts.gateway,
            answers_echoes: facts.capabilities.answers_echoes,
            uplinks: Uplink::all(facts).filter(|_| facts.capabilities.answers_echoes).count(),
        })
    };
    nodes.into_iter().filter_map(endpoint).collect()
}

impl TunnelEndpoint {
    /// Both ends choose the same tunnel type.
    fn as_peer_of(&self, node: &Node) -> Option<Peer> {
        let own = &node.facts;
        let types = TunnelType::ALL.into_iter().zip(self.has_type);
        let common = types.filter(|(kind, has)| *has && own.tunnel_types.contains(kind));
        let (address, kind) = (self.address, common.map(|(kind, _)| kind).min()?);
        let is_peer =
            self.node != node.id && !self.is_revoked && address.is_ipv4() == own.local_ip?.is_ipv4();
        is_peer.then_some(Peer { address, kind })
    }
}

/// Watchers watch every node, and every node watches them.
pub(super) fn bfd_peers<'a>(
    node: &Node,
    endpoints: impl Fn(NodeSet) -> &'a [TunnelEndpoint],
) -> BTreeSet<Peer> {
    let is_watcher = endpoints(NodeSet::Watchers).iter().any(|it| it.node == node.id);
    let watched = endpoints(if is_watcher { NodeSet::All } else { NodeSet::Watchers });
    // Under an agent of the first release, a new session costs tenants' packets.
    let is_worth_it = |other: &&TunnelEndpoint| {
        node.facts.gateway
            || other.is_gateway
            || node.facts.capabilities.answers_echoes && other.answers_echoes
    };
    watched.iter().filter(is_worth_it).filter_map(|other| other.as_peer_of(node)).collect()
}

/// Every node sends echoes to each uplink of each gateway.
pub(super) fn echoes<'a>(node: &Node, endpoints: impl Fn(NodeSet) -> &'a [TunnelEndpoint]) -> BTreeSet<Echo> {
    let gateways = endpoints(NodeSet::Watchers).iter().filter(|_| node.facts.capabilities.answers_echoes);
    let peers = gateways.filter_map(|other| Some((other.as_peer_of(node)?, other.uplinks)));
    peers
        .flat_map(|(gateway, count)| Uplink::first(count).map(move |uplink| Echo { gateway, uplink }))
        .collect()
}

/// The kernel holds a packet while it resolves a neighbour, so only the userspace datapath is told.
pub(super) fn tunnel_ends<'a>(
    node: &Node,
    endpoints: impl Fn(NodeSet) -> &'a [TunnelEndpoint],
) -> BTreeSet<IpAddr> {
    let own = node.facts.local_ip.filter(|_| node.facts.datapath == Datapath::Netdev);
    let Some(own) = own else { return BTreeSet::new() };
    let ends = endpoints(NodeSet::All).iter().map(|other| other.address);
    ends.filter(|&end| end != own && end.is_ipv4() == own.is_ipv4()).collect()
}
