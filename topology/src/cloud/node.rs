//! Nodes: the machines that run Open vSwitch and an agent.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{
    Enrolment, Family, Id, Key, Link, Meta, Model, Program, Record, RuleDirection, Segment, Space,
    TunnelType, standard_record,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    /// Always [`Node::id_of`] its host name.
    pub id: Id<Node>,
    /// `meta.name` is the host name.
    pub meta: Meta,
    pub key: Key,
    /// A node that is down takes no new bindings, and keeps those that it has.
    pub admin_state_up: bool,
    /// An operator wants it free of the work that other nodes could do.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_draining: bool,
    /// While it drains, the last round in which each router's connections were copied.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub copied: BTreeMap<uuid::Uuid, ConnectionCopy>,
    /// Its tunnels have stopped answering. This is kept only in a cloud that has gateways or flood relays.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_down: bool,
    /// The physical networks on which this gateway is not ready, or hears no upstream router.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub dead_physnets: BTreeSet<String>,
    pub facts: NodeFacts,
    /// The records that [can fail on nodes](Record::CAN_FAIL_ON_NODES), and whose flows its switches lack.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub failed: BTreeSet<uuid::Uuid>,
}

/// One round of copying a router's tracked connections to its next gateway.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ConnectionCopy {
    pub to: Id<Node>,
    /// The router has moved, and only what has changed since the first round is left.
    pub is_last: bool,
}

/// What a node can do. This changes seldom, and is stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeFacts {
    /// The node's end of every tunnel.
    pub local_ip: Option<IpAddr>,
    pub tunnel_types: BTreeSet<TunnelType>,
    #[serde(default = "NodeFacts::default_vxlan_port")]
    pub vxlan_udp_port: u16,
    /// The bridge of each physical network.
    pub bridge_mappings: BTreeMap<String, String>,
    pub integration_bridge: String,
    pub datapath: Datapath,
    pub gateway: bool,
    #[serde(default = "NodeFacts::default_zone")]
    pub availability_zone: String,
    #[serde(rename = "abilities", default, skip_serializing_if = "Capabilities::is_empty")]
    pub capabilities: Capabilities,
}

/// The features, the programs and the capacity that a node offers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capabilities {
    /// The features that its agent has. An agent that speaks only version 1 of the protocol lists none.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub features: BTreeSet<String>,
    /// Its agent answers DHCP and router solicitations. For one of version 1, the controller does.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub serves_dhcp: bool,
    /// Its agent makes the ports for BFD echoes. One of version 1 would mistake an echo for a peer's own BFD.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub answers_echoes: bool,
    /// Its agent can run an appliance's second instance, and send or take copies of connections. One of version 1 cannot.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub takes_handovers: bool,
    #[serde(deserialize_with = "Program::deserialize_known")]
    pub programs: BTreeSet<Program>,
    /// The kilobits a second that can be promised on each physical network.
    pub bandwidths: BTreeMap<String, u32>,
    /// The thousands of packets a second that its switch can process.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub packet_rates: BTreeMap<RuleDirection, u32>,
    /// Nova's name for it in Placement. Only a node that states a capacity gives one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hypervisor: Option<String>,
}

impl Capabilities {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// Named as Open vSwitch's `datapath_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Datapath {
    /// In the kernel.
    System,
    /// In userspace.
    Netdev,
}

impl Datapath {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl NodeFacts {
    pub fn default_zone() -> String {
        "nova".into()
    }

    pub fn default_vxlan_port() -> u16 {
        4789
    }

    pub fn carries(&self, segment: &Segment) -> bool {
        match segment {
            Segment::Local => true,
            Segment::Flat { physnet } | Segment::Vlan { physnet, .. } => {
                self.bridge_mappings.contains_key(physnet)
            }
            Segment::Tunnel { kind, .. } => self.local_ip.is_some() && self.tunnel_types.contains(kind),
        }
    }
}

impl Node {
    /// What the nodes that offer to be gateways link to.
    pub const GATEWAYS: Link = Link::number(1);
    /// What the nodes that name a hypervisor link to.
    pub const HYPERVISORS: Link = Link::number(2);
    /// What the nodes that are [down](Self::is_down) link to.
    pub const DOWN: Link = Link::number(0xdead);
    /// What the nodes on which any record has failed link to.
    pub const FAILING: Link = Link::number(0xfa11);

    /// Whether some node lacks flows that the record needs.
    pub fn any_fails<T>(model: &Model, record: Id<T>) -> bool {
        model.referrers::<Self>(Self::FAILING).any(|node| node.failed.contains(&record.uuid()))
    }

    /// Nodes fall into groups by this many leading bits of their ids.
    const GROUP_BITS: [u32; 4] = [9, 6, 3, 0];

    pub fn id_of(host: &str) -> Id<Self> {
        Id::derived("node", host)
    }

    /// The prefix around a tunnel address that is taken for the underlay's.
    pub fn underlay_prefix(address: IpAddr) -> IpNet {
        IpNet::new_assert(address, Family::from(address).pick(24, 64)).trunc()
    }

    /// What the nodes link to whose [`underlay_prefix`](Self::underlay_prefix) has `address`.
    pub fn near(address: IpAddr) -> Link {
        Link::text("underlay", &Self::underlay_prefix(address).to_string())
    }

    /// What it and ever more other nodes link to. The last group has every node.
    pub fn groups(&self) -> [Link; 4] {
        let leading = |bits| self.id.uuid().as_u64_pair().0.unbounded_shr(64 - bits);
        Self::GROUP_BITS.map(|bits| Link::number(u128::from(bits + 1) << 64 | u128::from(leading(bits))))
    }

    pub fn slots(node: Id<Self>) -> Space {
        Space::within(node, "slot")
    }

    pub fn may_relay(&self) -> bool {
        self.admin_state_up && !self.is_draining && !self.is_down
    }

    pub fn host(&self) -> &str {
        &self.meta.name
    }

    pub fn is_revoked(&self, model: &Model) -> bool {
        model.get(Enrolment::id_of(self.host())).is_some_and(Enrolment::is_revoked)
    }
}

impl Record for Node {
    standard_record!(1, "node", keyed);

    fn links(&self) -> Vec<Link> {
        let hypervisors = self.facts.capabilities.hypervisor.is_some().then_some(Self::HYPERVISORS);
        let failing = (!self.failed.is_empty()).then_some(Self::FAILING);
        let (gateways, near) =
            (self.facts.gateway.then_some(Self::GATEWAYS), self.facts.local_ip.map(Self::near));
        [gateways, hypervisors, failing, near, self.is_down.then_some(Self::DOWN)]
            .into_iter()
            .flatten()
            .chain(self.groups())
            .collect()
    }

    fn forget_status(&mut self) {
        self.failed.clear();
    }

    fn summary(&self) -> String {
        self.facts.local_ip.map(|address| address.to_string()).unwrap_or_default()
    }
}
