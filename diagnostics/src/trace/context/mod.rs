//! All that a trace may read: the records, and the bridges that have been read so far.

mod access;
mod commands;
mod names;
mod service_ports;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;

use deuteron_ofcontroller::compiler::BridgeId;
use deuteron_ofcontroller::operator::{OverrideEntry, Snapshot};
use deuteron_ofcontroller::pipeline::register::Tag;
use deuteron_protocol::{Attachment, NodeReport, ThrottleKind};
use deuteron_server::AgentState;
use deuteron_topology::{
    FloatingIp, Id, Mac, Model, Neighbour, Network, Node, ParentPort, Port, PortRole, Record, Router,
    Settings, Space, Subnet, address_number,
};

use super::switch::Switch;
use crate::Features;
pub use access::Access;
pub(super) use commands::shell_word;
pub use commands::{Command, ExtraProperty, Rights};

/// Stands for a host on a provider network whose real MAC is not known. No node's own MAC is this high.
pub const OUTSIDE_MAC: Mac = Mac([0xfa, 0x16, 0x3f, 0xff, 0xff, 0xfe]);
/// Stands for the owner of an address that the viewer may not see.
pub const HIDDEN_MAC: Mac = Mac([0xfa, 0x16, 0x3f, 0xff, 0xff, 0xfd]);

pub type Agents = BTreeMap<Id<Node>, AgentState>;

pub struct Context {
    pub features: Features,
    pub model: Model,
    pub reports: Model,
    pub settings: Settings,
    /// The external networks whose upstream routers answer no gateway.
    pub silent_upstreams: BTreeSet<Id<Network>>,
    pub access: Access,
    pub rights: Rights,
    /// What each connected agent has measured. `None` if that was not asked.
    pub agents: Option<Agents>,
    pub overrides: Vec<OverrideEntry>,
    /// The port that sends the traced packet, and the address that it therefore has.
    pub sender: Cell<Option<(Id<Port>, IpAddr)>>,
    /// Each bridge, or why it could not be read.
    pub switches: HashMap<BridgeId, Result<Switch, String>>,
    /// The bridges that a packet has reached, and that are yet to be read.
    pub wanted: RefCell<BTreeSet<BridgeId>>,
}

impl Context {
    pub fn new(features: Features, snapshot: Snapshot, access: Access) -> Self {
        let Snapshot { model, reports, settings, silent_upstreams } = snapshot;
        Self {
            features,
            model,
            reports,
            settings,
            silent_upstreams,
            access,
            rights: Rights::default(),
            agents: None,
            overrides: Vec::new(),
            sender: Cell::default(),
            switches: HashMap::new(),
            wanted: RefCell::default(),
        }
    }

    pub fn switch(&self, bridge: BridgeId) -> Result<&Switch, &str> {
        let Some(read) = self.switches.get(&bridge) else {
            self.wanted.borrow_mut().insert(bridge);
            return Err("a bridge on the way has not been read");
        };
        read.as_ref().map_err(String::as_str)
    }

    pub fn by_key<T: Record>(&self, key: u128) -> Option<&T> {
        self.model.get(self.model.holder(Space::keys(T::KIND).claim(key))?.id()?)
    }

    /// The record that a register or a connection's mark names.
    pub fn tagged<T: Record>(&self, tag: u128) -> Option<&T> {
        self.model.get(Tag(tag as u32).record(&self.model)?.id()?)
    }

    /// The port that shares the interface of `parent` under this VLAN tag.
    pub fn child_port(&self, parent: Id<Port>, vlan: u16) -> Option<Id<Port>> {
        self.model.holder(ParentPort { port: parent, vlan }.claim())?.id()
    }

    pub fn port_in_slot(&self, node: Id<Node>, slot: u128) -> Option<&Port> {
        self.model.get(self.model.holder(Node::slots(node).claim(slot))?.id()?)
    }

    pub fn host(&self, node: Id<Node>) -> &str {
        self.model.get(node).map_or("a deleted node", Node::host)
    }

    pub fn node_at(&self, address: IpAddr) -> Option<&Node> {
        self.model.all::<Node>().find(|node| node.facts.local_ip == Some(address))
    }

    /// Whether the port's agent has set its link down.
    pub fn is_suspended(&self, port: &Port) -> bool {
        let report = port.node().and_then(|node| self.reports.get(NodeReport::id_of(node)));
        let mut throttles = report.into_iter().flat_map(|report| &report.throttles);
        throttles.any(|it| it.port == port.interface() && it.metered == ThrottleKind::Suspended)
    }

    /// Whether the port's node reports that it has no interface for it.
    pub fn is_unplugged(&self, port: &Port) -> bool {
        let report = port.node().and_then(|node| self.reports.get(NodeReport::id_of(node)));
        report.is_some_and(|report| {
            !report
                .bridges
                .iter()
                .flat_map(|it| &it.ports)
                .any(|it| it.attachment == Attachment::Guest(port.interface()))
        })
    }

    pub fn is_plugged(&self, port: &Port) -> bool {
        port.node().is_some() && !self.is_unplugged(port)
    }

    /// Whether a packet for the address of `expected` belongs at `port`.
    pub fn is_destination(&self, expected: &Port, port: &Port) -> bool {
        let target = self.floating_of(expected).and_then(|floating| floating.target);
        port.id == target.map_or(expected.id, |target| target.port)
    }

    pub fn subnets_of<'a>(&'a self, port: &'a Port) -> impl Iterator<Item = &'a Subnet> {
        port.fixed_ips.iter().filter_map(|fixed| self.model.get(fixed.subnet_id))
    }

    pub fn subnet_with(&self, network: Id<Network>, address: IpAddr) -> Option<&Subnet> {
        self.model.referrers::<Subnet>(network).find(|subnet| subnet.cidr.contains(&address))
    }

    /// The port that has `address` as a fixed one, or the guest's or gateway's whose link-local address it is.
    pub fn port_with_address(&self, network: Id<Network>, address: IpAddr) -> Option<&Port> {
        let fixed =
            self.subnet_with(network, address).and_then(|subnet| self.port_in_subnet(subnet, address));
        fixed.or_else(|| {
            let port = self.port_with_mac(network, Mac::of_link_local(address)?)?;
            let is_guest = port.role() == PortRole::Guest && self.virtual_port_owner(port).is_none();
            (is_guest || port.role() == PortRole::RouterGateway).then_some(port)
        })
    }

    pub fn port_in_subnet(&self, subnet: &Subnet, address: IpAddr) -> Option<&Port> {
        self.model.get(self.model.holder(Subnet::addresses(subnet.id).claim(address_number(address)))?.id()?)
    }

    pub fn port_with_mac(&self, network: Id<Network>, mac: Mac) -> Option<&Port> {
        self.model.get(self.model.holder(Network::macs(network).claim(mac))?.id()?)
    }

    /// The router that the port is an interface or the gateway of.
    pub fn router_of(&self, port: &Port) -> Option<&Router> {
        port.gateway_of(&self.model).or_else(|| self.model.get(port.interface_of()?))
    }

    /// The floating IP whose address the port holds.
    pub fn floating_of(&self, port: &Port) -> Option<&FloatingIp> {
        port.floating_ip(&self.model)
    }

    /// The router that holds the subnet's gateway address, or else any that is on the subnet.
    pub fn router_on(&self, subnet: &Subnet) -> Option<&Router> {
        let interfaces = self.model.referrers::<Port>(Router::interfaces_on(subnet.network));
        let on_subnet = interfaces.filter(|port| port.fixed_ips.iter().any(|it| it.subnet_id == subnet.id));
        self.router_of(
            on_subnet.max_by_key(|port| port.addresses().any(|own| Some(own) == subnet.gateway_ip))?,
        )
    }

    pub fn learned_mac(&self, network: Id<Network>, address: IpAddr) -> Option<Mac> {
        self.model.get(Neighbour::id_of(network, address)).map(|neighbour| neighbour.mac)
    }

    /// The router outside whose advertisements give the network's routers their IPv6 default route.
    pub fn upstream(&self, network: Id<Network>) -> Option<&Neighbour> {
        Neighbour::best_router(self.model.referrers(Neighbour::routers_on(network)))
    }

    /// Whether the router has `hop` from advertisements, and not from a record or a setting.
    pub fn is_advertised_to(&self, router: &Router, hop: IpAddr) -> bool {
        let Some(port) = router.gateway.as_ref().and_then(|it| self.model.get(it.port)) else { return false };
        let is_stated = self.subnets_of(port).any(|subnet| subnet.gateway_ip == Some(hop))
            || router.routes.iter().any(|route| route.nexthop == hop);
        !is_stated && self.upstream(port.network).is_some_and(|upstream| upstream.address == hop)
    }

    /// Whether routers leave the network by `address`: a subnet's gateway, the configured one, or one
    /// that advertises itself.
    pub fn is_upstream_gateway(&self, network: Id<Network>, address: IpAddr) -> bool {
        self.model.referrers::<Subnet>(network).any(|subnet| subnet.gateway_ip == Some(address))
            || self.settings.ipv6_gateway.is_some_and(|configured| address == configured)
            || self.upstream(network).is_some_and(|upstream| upstream.address == address)
    }

    /// The guest that would answer ARP for `address`. Of those that share it, the one last heard is taken.
    pub fn arp_responder(&self, network: &Network, address: IpAddr) -> Option<(&Port, Mac)> {
        let works = |port: &Port| port.admin_state_up && self.is_plugged(port);
        if let Some(port) = self.port_with_address(network.id, address).filter(|port| works(port)) {
            return Some((port, port.mac));
        }
        let ports = self.model.referrers::<Port>(network.id);
        let pairs = ports.flat_map(|port| port.security.address_pairs.iter().map(move |pair| (port, pair)));
        // A wider prefix only allows the address.
        let is_sender = |port: &Port| self.sender.get() == Some((port.id, address));
        let sharing = pairs.filter(|(port, pair)| {
            (pair.prefix == address.into() || is_sender(port) && pair.prefix.contains(&address))
                && works(port)
        });
        let learned = self.learned_mac(network.id, address);
        sharing.map(|(port, pair)| (port, pair.mac)).min_by_key(|&(_, mac)| Some(mac) != learned)
    }

    /// Whether a host that is no guest may have the address.
    pub fn may_be_outside(&self, network: &Network, address: IpAddr) -> bool {
        network.is_provider() && self.port_with_address(network.id, address).is_none()
    }

    /// Whether `address` is the gateway of a subnet that needs a router of the cloud, and has none. Only
    /// an operator puts a physical router on a network, and then as a rule offers that network to others.
    pub fn lacks_router(&self, network: &Network, address: IpAddr) -> bool {
        let is_gateway =
            self.subnet_with(network.id, address).is_some_and(|it| it.gateway_ip == Some(address));
        is_gateway && !(network.is_provider() && (network.external || network.shared))
    }

    /// The nodes where frames for the port are taken in.
    pub fn nodes_of(&self, port: &Port) -> BTreeSet<Id<Node>> {
        let floating = self.floating_of(port);
        let guest = floating.and_then(|floating| self.model.get(floating.target?.port)).unwrap_or(port);
        let router =
            floating.and_then(|floating| self.model.get(floating.router()?)).or(self.router_of(port));
        let gateways =
            router.into_iter().flat_map(Router::gateway_nodes).map(|node_binding| node_binding.node);
        gateways.chain(guest.node()).collect()
    }

    pub fn nodes_with(&self, network: &Network, mac: Mac) -> BTreeSet<Id<Node>> {
        match self.port_with_mac(network.id, mac) {
            Some(port) if port.role() != PortRole::Guest || port.node().is_some() => self.nodes_of(port),
            _ => {
                let ports = self.model.referrers::<Port>(network.id);
                ports.filter(|port| port.macs().any(|own| own == mac)).filter_map(Port::node).collect()
            }
        }
    }
}
