//! The parts of a node's plan, each computed from the model alone.

use std::collections::{BTreeMap, BTreeSet};

use deuteron_topology::dns::ZoneId;
use deuteron_topology::{Caller, Id, Model, Network, Node, Peer, Port, Router, ServicePlan};

/// Gateways watch every node, and every node watches the gateways. Both ends choose the same tunnel type.
pub(super) fn peers(model: &Model, node: Id<Node>) -> BTreeSet<Peer> {
    let Some(own) = model.get(node).map(|node| &node.facts) else { return BTreeSet::new() };
    let others = watched_by(model, own.gateway).filter(|other| other.id != node);
    let peer = |Node { facts, .. }: &Node| {
        let (address, kind) = (facts.local_ip?, *own.tunnel_types.intersection(&facts.tunnel_types).next()?);
        (address.is_ipv4() == own.local_ip?.is_ipv4()).then_some(Peer { address, kind })
    };
    others.filter_map(peer).collect()
}

/// The nodes that a gateway, or any other node, watches and is watched by.
pub(super) fn watched_by(model: &Model, is_gateway: bool) -> Box<dyn Iterator<Item = &Node> + '_> {
    if is_gateway { Box::new(model.all()) } else { Box::new(model.referrers(Node::GATEWAYS)) }
}

pub(super) fn services(model: &Model, node: Id<Node>, dns_domain: &str) -> ServicePlan {
    let mut plan = ServicePlan { dns_domain: dns_domain.to_owned(), ..ServicePlan::default() };
    let mut views = BTreeMap::new();
    for port in model.referrers::<Port>(node) {
        let Some(placement) = port.placements().find(|placement| placement.node == node) else { continue };
        let networks = views.entry(port.network).or_insert_with(|| visible_networks(model, port.network));
        let zones = networks.iter().map(|network| (ZoneId::of_network(network.id), &*network.dns_domain));
        let mut caller = caller(port);
        for (zone, domain) in zones.chain([(ZoneId::of_project(&port.meta.project_id), "")]) {
            plan.zones.entry(zone).or_insert_with(|| domain.trim_end_matches('.').to_owned());
            caller.zones.push(zone);
        }
        plan.callers.insert(placement.slot, caller);
    }
    plan
}

/// Without its zones, which depend on other records.
pub(super) fn caller(port: &Port) -> Caller {
    Caller {
        port: port.id,
        device_id: port.device_id.clone(),
        project_id: port.meta.project_id.clone(),
        addresses: port.addresses().collect(),
        zones: Vec::new(),
    }
}

pub(super) fn networks_of(model: &Model, router: Id<Router>) -> impl Iterator<Item = Id<Network>> {
    let interfaces = model.referrers::<Port>(router).filter(move |port| port.interface_of() == Some(router));
    interfaces.map(|port| port.network)
}

/// The network, then those one router away. Names shadow the internet's, so only the same
/// project's networks count.
fn visible_networks(model: &Model, network: Id<Network>) -> Vec<&Network> {
    let Some(own) = model.get(network) else { return Vec::new() };
    let mut joined = BTreeMap::new();
    for interface in model.referrers::<Port>(Router::interfaces_on(network)) {
        let Some(router) = interface.interface_of().and_then(|router| model.get(router)) else { continue };
        let others = networks_of(model, router.id).filter(|&other| other != network);
        for other in others.filter_map(|other| model.get(other)) {
            if other.meta.project_id == own.meta.project_id {
                joined.insert(other.id, other);
            }
        }
    }
    [own].into_iter().chain(joined.into_values()).collect()
}
