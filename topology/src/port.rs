//! Ports, and where they are bound.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::address::merge_prefixes;
use crate::dhcp::ExtraOption;
use crate::{
    Attached, Carrier, Claim, FloatingIp, Id, InactiveBinding, Key, Link, Mac, Meta, Model, Need, Network,
    Node, PortSecurity, Record, RecordRef, Router, Scope, Subnet, address_number, standard_record,
};

/// The slots of one node. A slot picks conntrack zones and meters there, which have few bits.
pub const SLOTS: RangeInclusive<u128> = 1..=0x3fff;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    pub id: Id<Port>,
    pub meta: Meta,
    pub key: Key,
    pub network: Id<Network>,
    pub mac: Mac,
    pub fixed_ips: Vec<FixedIp>,
    pub ip_allocation: IpAllocation,
    pub admin_state_up: bool,
    pub status: PortStatus,
    /// The interface that `status` was found for. Nova waits to hear of each new one, even if the
    /// controller missed the time between the two.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ofport: Option<u32>,
    pub device_id: String,
    pub device_owner: String,
    pub binding: Binding,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inactive_bindings: Vec<InactiveBinding>,
    /// The guest migrated a short while ago, and may have connections that its node has never seen.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_moved: bool,
    pub extra_dhcp_opts: Vec<ExtraOption>,
    pub security: PortSecurity,
    /// Empty, or the port's name in DNS.
    pub dns_name: String,
    /// Only a trunk's subport has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub carrier: Option<Carrier>,
    #[serde(default, skip_serializing_if = "Attached::is_empty")]
    pub attached: Attached,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FixedIp {
    pub subnet_id: Id<Subnet>,
    pub ip_address: IpAddr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IpAllocation {
    Immediate,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum PortStatus {
    Down,
    Active,
    /// The port's flows could not be compiled or installed.
    Error,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    /// The host that was asked for; empty when unbound.
    pub host: String,
    pub vnic_type: String,
    /// Opaque to us: Nova keeps its own notes here.
    pub profile: serde_json::Map<String, serde_json::Value>,
    /// `None` with a host means that binding failed.
    pub placement: Option<Placement>,
}

impl Default for Binding {
    fn default() -> Self {
        Self { host: String::new(), vnic_type: "normal".into(), profile: Default::default(), placement: None }
    }
}

/// A record's place on a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    pub node: Id<Node>,
    /// One of [`SLOTS`], claimed in [`Node::slots`].
    pub slot: u16,
}

impl Placement {
    pub fn claim(self) -> Claim {
        Node::slots(self.node).claim(self.slot)
    }
}

/// What a port is for, as its `device_owner` says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Guest,
    /// Stands in the way of deleting neither its subnets nor its network.
    Dhcp,
    /// Has the addresses that it asks for and no others, on any subnet.
    RouterInterface,
    RouterGateway,
    /// Holds one IPv4 address.
    FloatingIp,
    /// Any other part of the network itself.
    OtherService,
}

impl Role {
    /// Whether the port exists on every node that needs it, and so is bound to none.
    pub fn is_distributed(self) -> bool {
        matches!(self, Self::RouterInterface | Self::RouterGateway | Self::FloatingIp | Self::Dhcp)
    }
}

impl Port {
    pub const DHCP_OWNER: &str = "network:dhcp";

    pub fn role(&self) -> Role {
        match self.device_owner.as_str() {
            owner if !owner.starts_with("network:") => Role::Guest,
            owner if Router::INTERFACE_OWNERS.contains(&owner) => Role::RouterInterface,
            Router::GATEWAY_OWNER => Role::RouterGateway,
            FloatingIp::PORT_OWNER => Role::FloatingIp,
            Self::DHCP_OWNER => Role::Dhcp,
            _ => Role::OtherService,
        }
    }

    /// The node of its [`placement`](Self::placement).
    pub fn node(&self) -> Option<Id<Node>> {
        self.placement().map(|placement| placement.node)
    }

    /// The record that `device_id` names, whose kind follows from the role. In any other role it is text.
    pub fn device(&self) -> Option<RecordRef> {
        let kind = match self.role() {
            Role::RouterInterface | Role::RouterGateway => Router::KIND,
            Role::FloatingIp => FloatingIp::KIND,
            Role::Guest | Role::Dhcp | Role::OtherService => return None,
        };
        Some(RecordRef { kind, uuid: self.device_id.parse().ok()? })
    }

    /// The router of which this port is an interface.
    pub fn interface_of(&self) -> Option<Id<Router>> {
        (self.role() == Role::RouterInterface).then(|| self.device()?.id())?
    }

    /// The router that has this port as its gateway.
    pub fn gateway_of<'m>(&self, model: &'m Model) -> Option<&'m Router> {
        let router: &Router = model.get(self.device()?.id()?)?;
        (router.gateway.as_ref()?.port == self.id).then_some(router)
    }

    /// The floating IP whose address this port holds.
    pub fn floating_ip<'m>(&self, model: &'m Model) -> Option<&'m FloatingIp> {
        model.get::<FloatingIp>(self.device()?.id()?).filter(|ip| ip.own_port == self.id)
    }

    /// Whether the network's DHCP server answers from this port. These are Neutron's device ids.
    pub fn serves_dhcp(&self) -> bool {
        self.role() == Role::Dhcp
            && (self.device_id.starts_with("dhcp") || self.device_id == "reserved_dhcp_port")
    }

    /// The port's own MAC, then any others that it may use.
    pub fn macs(&self) -> impl Iterator<Item = Mac> {
        let others = self.security.address_pairs.iter().map(|pair| pair.mac).filter(|&mac| mac != self.mac);
        [self.mac].into_iter().chain(others)
    }

    /// Whether it may stand behind MACs other than its own.
    pub fn takes_unknown_unicast(&self) -> bool {
        !self.security.enabled || self.macs().nth(1).is_some()
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.fixed_ips.iter().map(|fixed| fixed.ip_address)
    }

    /// The fewest prefixes that hold its addresses and no others.
    pub fn prefixes(&self) -> Vec<IpNet> {
        merge_prefixes(self.addresses().map(IpNet::from))
    }
}

impl Record for Port {
    standard_record!(5, "port", keyed);

    fn references(&self) -> Vec<RecordRef> {
        let subnets = self.fixed_ips.iter().map(|fixed| RecordRef::from(fixed.subnet_id));
        let groups = self.security.groups.iter().map(|&group| group.into());
        let others = self.attached.records().chain(self.carrier.map(|carrier| carrier.port.into()));
        subnets.chain(groups).chain(others).chain([self.network.into()]).collect()
    }

    /// A port links to the host that was asked for even when binding failed, so that it can be tried again.
    fn links(&self) -> Vec<Link> {
        let hosts = self.bindings().map(|binding| &binding.host).filter(|host| !host.is_empty());
        let mut links = Vec::from_iter(hosts.map(|host| Link::from(Node::id_of(host))));
        links.extend((!self.device_id.is_empty()).then(|| Link::device(&self.device_id)));
        links.extend(self.device().map(Link::from));
        links.extend(self.interface_of().map(|_| Router::interfaces_on(self.network)));
        links.extend(self.serves_dhcp().then(|| Network::dhcp_ports(self.network)));
        links
    }

    fn claims(&self) -> Vec<Claim> {
        let address = |ip: &FixedIp| Subnet::addresses(ip.subnet_id).claim(address_number(ip.ip_address));
        let mut claims = vec![Network::macs(self.network).claim(self.mac)];
        claims.extend(self.fixed_ips.iter().map(address));
        claims.extend(self.placements().map(Placement::claim));
        claims.extend(self.carrier.map(Carrier::claim));
        claims
    }

    fn needs(&self) -> Vec<Need> {
        let network = Scope::of(self.network);
        if let Some(router) = self.interface_of().map(Scope::of) {
            let of_network =
                self.attached.scopes().chain([router]).map(|needed| Need { holder: network, needed });
            return of_network.chain([Need { holder: router, needed: network }]).collect();
        }
        let on_node = |placement: Placement| {
            let holder = Scope::of(placement.node);
            let unknown = self.takes_unknown_unicast().then(|| Network::unknown_unicast(self.network));
            let groups = self.security.groups.iter().map(|&group| Scope::of(group));
            groups
                .chain([network])
                .chain(unknown)
                .chain(self.attached.scopes())
                .map(move |needed| Need { holder, needed })
        };
        self.placements().flat_map(on_node).collect()
    }

    fn forget_status(&mut self) {
        (self.status, self.ofport) = (PortStatus::Down, None);
        self.inactive_bindings.iter_mut().for_each(|inactive| inactive.is_programmed = false);
    }

    fn summary(&self) -> String {
        self.addresses().fold(self.mac.to_string(), |text, address| format!("{text} {address}"))
    }
}
