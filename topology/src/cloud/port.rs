//! Ports.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::address::merge_prefixes;
use crate::{
    Attached, Binding, Claim, Id, InactiveBinding, Key, Mac, Meta, Model, Network, Node, PortSecurity, Space,
    Subnet,
};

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
    /// Set while it uses another port's interface.
    #[serde(rename = "carrier", default, skip_serializing_if = "Option::is_none")]
    pub parent_port: Option<ParentPort>,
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

impl Port {
    /// The node of its [`node_binding`](Self::node_binding).
    pub fn node(&self) -> Option<Id<Node>> {
        self.node_binding().map(|node_binding| node_binding.node)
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

/// The port whose interface a child port uses, and the VLAN tag of the child's frames there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ParentPort {
    pub port: Id<Port>,
    pub vlan: u16,
}

impl ParentPort {
    pub fn claim(self) -> Claim {
        Self::vlans(self.port).claim(self.vlan)
    }

    fn vlans(parent: Id<Port>) -> Space {
        Space::within(parent, "VLAN of the parent port")
    }

    /// In the order of their VLANs.
    pub fn children(model: &Model, parent: Id<Port>) -> impl Iterator<Item = (u16, &Port)> {
        let claimed = model.claimed(Self::vlans(parent));
        claimed.filter_map(|(vlan, port)| Some((vlan as u16, model.get(port.id()?)?)))
    }
}

impl Port {
    /// The port that its interface's `iface-id` names.
    pub fn interface(&self) -> Id<Self> {
        self.parent_port.map_or(self.id, |parent_port| parent_port.port)
    }

    pub fn shares_interface(&self) -> bool {
        self.parent_port.is_some() || self.attached.records().any(|record| record.kind.makes_parent_port)
    }
}

/// One of `extra_dhcp_opts`. [`dhcp`](crate::dhcp) says what it means.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExtraOption {
    pub opt_name: String,
    pub opt_value: String,
    /// 4 or 6.
    pub ip_version: u8,
}
