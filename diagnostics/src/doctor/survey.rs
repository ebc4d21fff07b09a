//! Which nodes, tunnels and uplinks are out, and who suffers by it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;

use deuteron_ofcontroller::port_map::peer_states;
use deuteron_protocol::health::{LinkState, Outage, UplinkHealth};
use deuteron_protocol::{Attachment, Bridge, NodeReport};
use deuteron_topology::{Appliance, FloatingIp, Id, Network, Node, Port, RecordRef, Router};

use super::{CloudState, Finding};

/// Why a node does not forward, or cannot be seen to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NodeFault {
    Revoked,
    /// Neither its agent nor its switch answers, and its peers do not hear it.
    Dead,
    /// The same, but no peer listens for it.
    Unknown,
    /// The same, but its peers hear it, so it forwards.
    Unreachable,
    /// Its agent says so.
    NoVswitchd,
    /// `ovs-vswitchd` stops most of its work when it loses its database. The kernel's datapath may go on.
    NoOvsdb {
        is_heard: Option<bool>,
    },
}

pub enum LinkFault {
    /// Every interface that leads there carries nothing.
    Cut(Vec<UplinkHealth>),
    /// The host's own stack can then be the way out, by the bridge's local port, if that has an address.
    NoInterface { may_be_routed: bool },
    /// Other nodes do not hear it, or it hears no upstream router while they do.
    Silent,
}

pub struct Survey<'a> {
    pub cloud: &'a CloudState,
    pub nodes: BTreeMap<Id<Node>, NodeFault>,
    pub tunnels: BTreeMap<Id<Node>, LinkFault>,
    pub uplinks: BTreeMap<(Id<Node>, &'a str), LinkFault>,
}

impl<'a> Survey<'a> {
    pub fn of(cloud: &'a CloudState) -> Self {
        let heard = heard_by_bfd(cloud);
        let mut survey = Self { cloud, nodes: [].into(), tunnels: [].into(), uplinks: [].into() };
        for node in cloud.model.all::<Node>() {
            let is_heard = node.facts.local_ip.and_then(|address| heard.get(&address).copied());
            if let Some(fault) = node_fault(cloud, node, is_heard) {
                survey.nodes.insert(node.id, fault);
                continue;
            }
            // Probes say more than BFD, which joins few pairs of nodes.
            let is_silent = node.is_down && is_heard == Some(false) && cloud.measured.is_none();
            let tunnels =
                cut(reported_uplinks(cloud, node.id, None)).or(is_silent.then_some(LinkFault::Silent));
            // Echoes cross the tunnels, so without those they say nothing of the uplink. Their verdict is stored,
            // and so stands still while the database takes no writes.
            let trusts_echoes = cloud.neighbours.database.is_none()
                && tunnels.is_none()
                && !node.is_down
                && is_heard != Some(false);
            survey.tunnels.extend(tunnels.map(|fault| (node.id, fault)));
            for physnet in node.facts.bridge_mappings.keys() {
                let is_silent = trusts_echoes && node.dead_physnets.contains(physnet);
                let fault = uplink_fault(cloud, node.id, physnet, is_silent);
                survey.uplinks.extend(fault.map(|fault| ((node.id, physnet.as_str()), fault)));
            }
        }
        survey
    }

    /// Whether one finding stands for all that is wrong on the node.
    pub fn is_out(&self, node: Id<Node>) -> bool {
        self.nodes.contains_key(&node)
    }

    /// Whether it is an effect of a node or a link that is out.
    pub fn explains(&self, finding: &Finding) -> bool {
        let model = &self.cloud.model;
        let is_cut_off = |record: &RecordRef| {
            let router = record.id::<Router>().and_then(|id| model.get(id));
            let node = record.id::<Port>().and_then(|id| model.get(id)?.node());
            router.is_some_and(|router| !self.has_gateway(router))
                || node.is_some_and(|node| !self.forwards(node) || self.tunnels.contains_key(&node))
        };
        finding.node.as_ref().is_some_and(|host| self.is_out(Node::id_of(host)))
            || !finding.depends_on.is_empty() && finding.depends_on.iter().all(is_cut_off)
    }

    pub fn forwards(&self, node: Id<Node>) -> bool {
        self.nodes.get(&node).is_none_or(|it| {
            matches!(it, NodeFault::Unreachable | NodeFault::NoOvsdb { is_heard: Some(true) })
        })
    }

    pub fn has_uplink(&self, node: Id<Node>, physnet: &str) -> bool {
        !self.is_out(node) && !self.uplinks.contains_key(&(node, physnet))
    }

    /// Whether the node can be the router's gateway, as far as is known.
    pub fn serves(&self, node: &Node, router: &Router) -> bool {
        // The host may route from the bridge's own interface.
        let is_lost = |physnet| {
            !matches!(
                self.uplinks.get(&(node.id, physnet)),
                None | Some(LinkFault::NoInterface { may_be_routed: true })
            )
        };
        self.forwards(node.id)
            && !self.tunnels.contains_key(&node.id)
            && !self.physnets_of(router, node).into_iter().any(is_lost)
    }

    pub fn has_gateway(&self, router: &Router) -> bool {
        let mut nodes = router.gateway_nodes().iter().filter_map(|it| self.cloud.model.get(it.node));
        nodes.any(|node| self.serves(node, router))
    }

    pub fn physnet_of(&self, network: Id<Network>, node: &Node) -> Option<&'a str> {
        self.cloud.model.get(network)?.segment_on(&node.facts)?.physnet()
    }

    fn physnets_of(&self, router: &Router, node: &Node) -> BTreeSet<&'a str> {
        networks_of(self.cloud, router).filter_map(|network| self.physnet_of(network, node)).collect()
    }

    /// Adds who suffers when the node, or with `physnet` its uplink to that, carries nothing.
    pub fn with_effects(&self, mut finding: Finding, node: &Node, physnet: Option<&str>) -> Finding {
        let cloud = self.cloud;
        let is_hit = |network| physnet.is_none() || self.physnet_of(network, node) == physnet;
        let guests = cloud.guests_on(node.id).filter(|port| networks_used_by(cloud, port).any(is_hit));
        let guests = Vec::from_iter(guests.map(|port| port.id));
        let routers = cloud.model.referrers::<Router>(node.id).filter(|router| router.admin_state_up);
        let routers = routers.filter(|router| networks_of(cloud, router).any(is_hit));
        let (covered, stranded): (Vec<_>, Vec<_>) = routers.partition(|router| self.has_gateway(router));
        // The server reorders the gateways only after the standby has taken over.
        let is_still_first =
            |router: &&Router| router.gateway_nodes().first().is_some_and(|it| it.node == node.id);
        finding.loses_traffic =
            !guests.is_empty() || !stranded.is_empty() || covered.iter().any(is_still_first);
        let names = |routers: &[&Router]| cloud.labels(routers.iter().map(|router| router.id));
        if !stranded.is_empty() {
            finding.problem += &format!(" No working gateway is left for {}.", names(&stranded));
        }
        if !covered.is_empty() {
            finding.problem += &format!(" Another gateway can serve {}.", names(&covered));
        }
        if !guests.is_empty() {
            finding.problem += &format!(" This affects the guests on {}.", cloud.labels(guests));
        }
        if physnet.is_none() && !self.forwards(node.id) {
            let appliances = cloud.model.all::<Appliance>().filter(|it| {
                let candidates = it.candidates(&cloud.model);
                candidates.contains(&node.id) && !candidates.iter().any(|&other| self.forwards(other))
            });
            let owners = Vec::from_iter(appliances.map(Appliance::owner_record));
            if !owners.is_empty() {
                finding.problem += &format!(" No live node is left to run {}.", cloud.labels(owners));
                finding.loses_traffic = true;
            }
        }
        finding
    }
}

/// The networks that a router's gateway node sends to.
pub fn networks_of<'a>(cloud: &'a CloudState, router: &'a Router) -> impl Iterator<Item = Id<Network>> + 'a {
    let interfaces = cloud.model.referrers::<Port>(router.id).filter(|port| port.interface_of().is_some());
    router.gateway.iter().map(|gateway| gateway.network).chain(interfaces.map(|port| port.network))
}

/// A guest's own node serves its floating IPs, if it carries their network.
pub fn networks_used_by<'a>(cloud: &'a CloudState, port: &'a Port) -> impl Iterator<Item = Id<Network>> + 'a {
    let floating = cloud.model.referrers::<FloatingIp>(port.id);
    let floating = floating.filter(|it| it.target.is_some_and(|target| target.port == port.id));
    [port.network].into_iter().chain(floating.map(|it| it.network))
}

/// By tunnel address, whether any node that listens for it hears it.
fn heard_by_bfd(cloud: &CloudState) -> HashMap<IpAddr, bool> {
    let mut heard = HashMap::new();
    for report in cloud.reports.all::<NodeReport>() {
        let node = report.node();
        let Some(switch) = cloud.switches.get(&(node, Bridge::Tunnel)) else { continue };
        let is_deaf = cut(reported_uplinks(cloud, node, None)).is_some();
        // A switch that hangs keeps its last word.
        let is_hung =
            cloud.health(node).is_some_and(|it| it.vswitchd.is_some() || it.ovsdb == Some(Outage::Gone));
        for (address, is_live) in peer_states(report, &switch.ports).filter(|_| !is_deaf && !is_hung) {
            *heard.entry(address).or_default() |= is_live;
        }
    }
    heard
}

fn node_fault(cloud: &CloudState, node: &Node, is_heard: Option<bool>) -> Option<NodeFault> {
    if node.is_revoked(&cloud.model) {
        Some(NodeFault::Revoked)
    } else if cloud.has_agent(node.id) {
        // A switch that is merely busy still runs its BFD, and an agent may only lack its socket.
        let is_working =
            is_heard != Some(false) && cloud.switches.contains_key(&(node.id, Bridge::Integration));
        let health = cloud.health(node.id).filter(|_| !is_working)?;
        health
            .vswitchd
            .map(|_| NodeFault::NoVswitchd)
            .or(health.ovsdb.map(|_| NodeFault::NoOvsdb { is_heard }))
    } else if cloud.switches.contains_key(&(node.id, Bridge::Integration)) {
        None
    } else {
        Some(match is_heard {
            Some(true) => NodeFault::Unreachable,
            Some(false) => NodeFault::Dead,
            None => NodeFault::Unknown,
        })
    }
}

pub fn reported_uplinks(cloud: &CloudState, node: Id<Node>, physnet: Option<&str>) -> Vec<UplinkHealth> {
    let all = cloud.health(node).into_iter().flat_map(|health| &health.uplinks);
    all.filter(|uplink| uplink.physnet.as_deref() == physnet).cloned().collect()
}

fn cut(uplinks: Vec<UplinkHealth>) -> Option<LinkFault> {
    let is_cut = !uplinks.is_empty() && uplinks.iter().all(|uplink| uplink.state.carries_nothing());
    is_cut.then_some(LinkFault::Cut(uplinks))
}

/// Without an agent, the switch's own list of its ports still tells which are live.
fn uplink_fault(cloud: &CloudState, node: Id<Node>, physnet: &str, is_silent: bool) -> Option<LinkFault> {
    if let Some(fault) = cut(reported_uplinks(cloud, node, Some(physnet))) {
        return Some(fault);
    }
    let role = Bridge::Physical(physnet.to_owned());
    let bridge = cloud.report(node)?.bridges.iter().find(|bridge| bridge.role == role)?;
    let switch = cloud.switches.get(&(node, role))?;
    let (uplinks, own): (Vec<_>, Vec<_>) =
        bridge.ports.iter().partition(|port| matches!(port.attachment, Attachment::UplinkPort(_)));
    let uplinks = uplinks.iter().filter_map(|port| {
        let state =
            if switch.ports.get(&port.ofport)?.is_live { LinkState::Up } else { LinkState::NoCarrier };
        Some(UplinkHealth { name: port.name.clone(), physnet: Some(physnet.to_owned()), state })
    });
    let is_bare = switch.ports.keys().all(|&number| own.iter().any(|port| port.ofport == number));
    let may_be_routed =
        cloud.health(node).is_none_or(|it| it.unrouted_physnets.iter().all(|it| it != physnet));
    cut(uplinks.collect())
        .or(is_bare.then_some(LinkFault::NoInterface { may_be_routed }))
        .or(is_silent.then_some(LinkFault::Silent))
}
