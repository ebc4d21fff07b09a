//! The other nodes that a node must know: its BFD peers, and the ends of its tunnels.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use deuteron_protocol::Peer;
use deuteron_topology::tracked::View;
use deuteron_topology::{Datapath, Enrolment, Id, Node, TunnelType};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum NodeSet {
    All,
    Gateways,
}

/// All that one node's plan reads of another node.
#[derive(PartialEq)]
pub(super) struct TunnelEndpoint {
    node: Id<Node>,
    address: IpAddr,
    /// Whether it has each of [`TunnelType::ALL`].
    has_type: [bool; TunnelType::ALL.len()],
    is_revoked: bool,
}

pub(super) fn endpoints(view: &View, set: NodeSet) -> Arc<[TunnelEndpoint]> {
    let revoked = view.referrers::<Enrolment>(Enrolment::REVOKED);
    let revoked = BTreeSet::from_iter(revoked.into_iter().map(|it| Node::id_of(&it.host)));
    let nodes = match set {
        NodeSet::All => Vec::from_iter(view.all::<Node>()),
        NodeSet::Gateways => view.referrers(Node::GATEWAYS),
    };
    let endpoint = |Node { id, facts, .. }: &Node| {
        Some(TunnelEndpoint {
            node: *id,
            address: facts.local_ip?,
            has_type: TunnelType::ALL.map(|kind| facts.tunnel_types.contains(&kind)),
            is_revoked: revoked.contains(id),
        })
    };
    nodes.into_iter().filter_map(endpoint).collect()
}

/// Gateways watch every node, and every node watches the gateways. Both ends choose the same tunnel type.
pub(super) fn bfd_peers<'a>(
    node: &Node,
    endpoints: impl Fn(NodeSet) -> &'a [TunnelEndpoint],
) -> BTreeSet<Peer> {
    let own = &node.facts;
    let peer = |other: &TunnelEndpoint| {
        let types = TunnelType::ALL.into_iter().zip(other.has_type);
        let common = types.filter(|(kind, has)| *has && own.tunnel_types.contains(kind));
        let (address, kind) = (other.address, common.map(|(kind, _)| kind).min()?);
        (address.is_ipv4() == own.local_ip?.is_ipv4()).then_some(Peer { address, kind })
    };
    let watched = endpoints(if own.gateway { NodeSet::All } else { NodeSet::Gateways });
    watched.iter().filter(|other| other.node != node.id && !other.is_revoked).filter_map(peer).collect()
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
