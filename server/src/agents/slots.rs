//! What an agent is told of the ports and the routers' gateways that have a slot on its node.

use std::collections::BTreeSet;
use std::sync::Arc;

use deuteron_protocol::{Destination, HostedGateway, LocalPort, SegmentId};
use deuteron_topology::dhcp::{PortConfig, SubnetConfig};
use deuteron_topology::dns::ZoneId;
use deuteron_topology::service::Identity;
use deuteron_topology::tracked::View;
use deuteron_topology::{Id, Network, Node, Port, Router, SecurityGroup, Segment, Subnet, TunnelType};

/// All that the agents need of one network. Its ports share the project and the zones, which saves memory.
#[derive(PartialEq)]
pub(super) struct NetworkSummary {
    pub dns_domain: String,
    project_id: Arc<str>,
    /// The DNS zones that a port of the network's own project sees. The project's is the last.
    zones: Arc<[ZoneId]>,
    segments: Vec<SegmentId>,
}

impl NetworkSummary {
    pub fn of(view: &View, network: &Network) -> Self {
        let project_id = &network.meta.project_id;
        let of_networks = visible_networks(view, network).map(ZoneId::of_network);
        Self {
            dns_domain: network.dns_domain.trim_end_matches('.').into(),
            project_id: project_id.as_str().into(),
            zones: of_networks.chain([ZoneId::of_project(project_id)]).collect(),
            segments: segment_ids(network),
        }
    }

    fn destination(&self, port: &Port) -> Destination {
        Destination { segments: self.segments.clone(), macs: port.macs().collect() }
    }
}

pub(super) fn local_port<'a>(
    port: &Port,
    summary: impl Fn(Id<Network>) -> Option<&'a NetworkSummary>,
    is_stateful: impl Fn(Id<SecurityGroup>) -> bool,
    subnet: impl Fn(Id<Subnet>) -> Option<Arc<SubnetConfig>>,
) -> LocalPort {
    let (network, project_id) = (summary(port.network), port.meta.project_id.as_str());
    let (project_id, zones) = match network {
        Some(network) if *network.project_id == *project_id => {
            (network.project_id.clone(), network.zones.clone())
        }
        _ => {
            let of_networks = network.and_then(|it| it.zones.split_last()).map_or(&[][..], |(_, rest)| rest);
            (project_id.into(), of_networks.iter().copied().chain([ZoneId::of_project(project_id)]).collect())
        }
    };
    let is_stateless =
        port.security.enabled && !port.security.groups.first().is_some_and(|&it| is_stateful(it));
    LocalPort {
        port: port.interface(),
        device_id: port.device_id.clone(),
        project_id,
        addresses: port.addresses().collect(),
        zones,
        destination: network.filter(|_| is_stateless).map(|network| network.destination(port).into()),
        mac: Some(port.mac),
        identity: Identity::of(port),
        dhcp: PortConfig::of(port, subnet).map(Box::new),
    }
}

pub(super) fn gateway<'a>(
    view: &View,
    (node, router): (Id<Node>, &Router),
    summary: impl Fn(Id<Network>) -> Option<&'a NetworkSummary>,
) -> Option<HostedGateway> {
    let port = router.gateway.as_ref()?.port;
    let destination = view.get(port).and_then(|port| Some(summary(port.network)?.destination(port)));
    let copy_due = view.get(node).and_then(|node| node.copy_due(router, |other| view.get(other)));
    Some(HostedGateway { port, project_id: router.meta.project_id.clone(), destination, copy_due })
}

fn segment_ids(network: &Network) -> Vec<SegmentId> {
    let own = network.segments().filter_map(|segment| match *segment {
        Segment::Local => None,
        Segment::Flat { .. } => Some(SegmentId::Flat),
        Segment::Vlan { id, .. } => Some(SegmentId::Vlan(id)),
        Segment::Tunnel { kind, id } => Some(SegmentId::Tunnel(kind, id)),
    });
    own.chain(TunnelType::ALL.map(|kind| SegmentId::Tunnel(kind, network.reserved_tunnel_id()))).collect()
}

/// The network, and then those one router away. Names here take precedence over the internet's, so only the
/// same project's networks count.
fn visible_networks(view: &View, network: &Network) -> impl Iterator<Item = Id<Network>> + use<> {
    let interfaces = view.referrers::<Port>(Router::interfaces_on(network.id));
    let routers = BTreeSet::from_iter(interfaces.into_iter().filter_map(Port::interface_of));
    let others = routers.into_iter().flat_map(|router| {
        let ports = view.referrers::<Port>(router).into_iter();
        ports.filter(move |port| port.interface_of() == Some(router)).map(|port| port.network)
    });
    let is_own = |&other: &Id<Network>| {
        other != network.id && view.get(other).is_some_and(|it| it.meta.project_id == network.meta.project_id)
    };
    [network.id].into_iter().chain(BTreeSet::from_iter(others.filter(is_own)))
}
