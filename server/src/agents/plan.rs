//! A node's peers and callers, each computed from the model alone.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use deuteron_protocol::features::qos::MinimumBandwidthQueue;
use deuteron_protocol::{Destination, HostedGateway, LocalPort, Peer, SegmentId};
use deuteron_topology::dns::ZoneId;
use deuteron_topology::{
    Datapath, Enrolment, Id, Model, Network, Node, NodeBinding, Port, Router, Segment, TunnelType,
};

/// Gateways watch every node, and every node watches the gateways. Both ends choose the same tunnel type.
pub(super) fn peers(model: &Model, node: Id<Node>) -> BTreeSet<Peer> {
    let Some(own) = model.get(node).map(|node| &node.facts) else { return BTreeSet::new() };
    let revoked = model.referrers::<Enrolment>(Enrolment::REVOKED).map(|it| Node::id_of(&it.host));
    let revoked = BTreeSet::from_iter(revoked);
    let others =
        watched_by(model, own.gateway).filter(|other| other.id != node && !revoked.contains(&other.id));
    let peer = |Node { facts, .. }: &Node| {
        let (address, kind) = (facts.local_ip?, *own.tunnel_types.intersection(&facts.tunnel_types).next()?);
        (address.is_ipv4() == own.local_ip?.is_ipv4()).then_some(Peer { address, kind })
    };
    others.filter_map(peer).collect()
}

/// The kernel holds a packet while it resolves a neighbour, so only the userspace datapath is told.
pub(super) fn tunnel_ends(model: &Model, node: Id<Node>) -> BTreeSet<IpAddr> {
    let Some(own) = userspace_end(model, node) else { return BTreeSet::new() };
    let ends = model.all::<Node>().filter_map(|other| other.facts.local_ip);
    ends.filter(|&end| end != own && end.is_ipv4() == own.is_ipv4()).collect()
}

pub(super) fn userspace_end(model: &Model, node: Id<Node>) -> Option<IpAddr> {
    model.get(node).filter(|node| node.facts.datapath == Datapath::Netdev)?.facts.local_ip
}

/// Those that the node can keep.
pub(super) fn guarantees(model: &Model, node: Id<Node>) -> Vec<MinimumBandwidthQueue> {
    let offered = model.get(node).map(|node| &node.facts.capabilities.bandwidths);
    let Some(offered) = offered.filter(|offered| !offered.is_empty()) else { return Vec::new() };
    let ports = model.referrers::<Port>(node).filter(|port| port.node() == Some(node));
    ports
        .filter_map(|port| MinimumBandwidthQueue::of(model, port))
        .filter(|it| offered.contains_key(&it.physnet))
        .collect()
}

/// The nodes that a gateway, or any other node, watches and is watched by.
pub(super) fn watched_by(model: &Model, is_gateway: bool) -> Box<dyn Iterator<Item = &Node> + '_> {
    if is_gateway { Box::new(model.all()) } else { Box::new(model.referrers(Node::GATEWAYS)) }
}

/// Looks callers up in one model.
pub(super) struct Callers<'a> {
    model: &'a Model,
    zones: BTreeMap<Id<Network>, Vec<ZoneId>>,
}

impl<'a> Callers<'a> {
    pub fn new(model: &'a Model) -> Self {
        Self { model, zones: BTreeMap::new() }
    }

    pub fn at(&mut self, node_binding: NodeBinding) -> Option<LocalPort> {
        let port: &Port = self.model.get(self.model.holder(node_binding.claim())?.id()?)?;
        let look = || visible_networks(self.model, port.network).map(ZoneId::of_network).collect();
        let of_networks = self.zones.entry(port.network).or_insert_with(look).iter().copied();
        let zones = of_networks.chain([ZoneId::of_project(&port.meta.project_id)]).collect();
        let group = port.security.groups.first().and_then(|&group| self.model.get(group));
        let is_stateless = port.security.enabled && group.is_none_or(|group| !group.stateful);
        let destination = is_stateless.then(|| destination(self.model, port)).flatten().map(Box::new);
        Some(LocalPort { zones, destination, ..caller(port) })
    }
}

/// Without its zones and its destination, which depend on other records.
pub(super) fn caller(port: &Port) -> LocalPort {
    LocalPort {
        port: port.interface(),
        device_id: port.device_id.clone(),
        project_id: port.meta.project_id.as_str().into(),
        addresses: port.addresses().collect(),
        zones: [].into(),
        destination: None,
    }
}

pub(super) fn gateway_at(model: &Model, node_binding: NodeBinding) -> Option<HostedGateway> {
    let router: &Router = model.get(model.holder(node_binding.claim())?.id()?)?;
    let port = router.gateway.as_ref()?.port;
    let destination = model.get(port).and_then(|port| destination(model, port));
    Some(HostedGateway { port, project_id: router.meta.project_id.clone(), destination })
}

fn destination(model: &Model, port: &Port) -> Option<Destination> {
    Some(Destination { segments: segment_ids(model.get(port.network)?), macs: port.macs().collect() })
}

pub(super) fn segment_ids(network: &Network) -> Vec<SegmentId> {
    let own = network.segments().filter_map(|segment| match *segment {
        Segment::Local => None,
        Segment::Flat { .. } => Some(SegmentId::Flat),
        Segment::Vlan { id, .. } => Some(SegmentId::Vlan(id)),
        Segment::Tunnel { kind, id } => Some(SegmentId::Tunnel(kind, id)),
    });
    own.chain(TunnelType::ALL.map(|kind| SegmentId::Tunnel(kind, network.reserved_tunnel_id()))).collect()
}

pub(super) fn networks_of(model: &Model, router: Id<Router>) -> impl Iterator<Item = Id<Network>> {
    let interfaces = model.referrers::<Port>(router).filter(move |port| port.interface_of() == Some(router));
    interfaces.map(|port| port.network)
}

/// The network, then those one router away. Names shadow the internet's, so only the same
/// project's networks count.
pub(super) fn visible_networks(model: &Model, network: Id<Network>) -> impl Iterator<Item = Id<Network>> {
    let owner = |network| model.get::<Network>(network).map(|network| &network.meta.project_id);
    let interfaces = model.referrers::<Port>(Router::interfaces_on(network));
    let routers = interfaces.filter_map(Port::interface_of).filter(|&router| model.get(router).is_some());
    let others = routers.flat_map(|router| networks_of(model, router)).filter(|&other| other != network);
    let joined: BTreeSet<_> = others.filter(|&other| owner(other) == owner(network)).collect();
    [network].into_iter().chain(joined)
}
