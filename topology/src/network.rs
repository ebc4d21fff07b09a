//! Networks, and the wires that carry them.

use std::fmt;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::{
    Attached, Claim, Id, Key, Link, Meta, Need, NodeFacts, Record, RecordRef, Scope, Space, standard_record,
};

/// Tunnel ids that no network may use: routed traffic travels under them, where its network cannot carry it.
pub const RESERVED_TUNNEL_IDS: RangeInclusive<u32> = 0xe0_0000..=0xff_ffff;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Network {
    pub id: Id<Network>,
    pub meta: Meta,
    pub key: Key,
    pub admin_state_up: bool,
    pub shared: bool,
    pub external: bool,
    /// The one external network that automatic topologies use.
    #[serde(default)]
    pub is_default: bool,
    pub mtu: u16,
    pub segment: Segment,
    /// For the nodes that cannot carry `segment`, in order.
    #[serde(default)]
    pub more_segments: Vec<Segment>,
    #[serde(default)]
    pub zone_hints: Vec<String>,
    /// The default for new ports.
    pub port_security_enabled: bool,
    /// Empty, or a name with its final dot.
    pub dns_domain: String,
    #[serde(default, skip_serializing_if = "Attached::is_empty")]
    pub attached: Attached,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Segment {
    /// Never leaves a node.
    Local,
    Flat {
        physnet: String,
    },
    Vlan {
        physnet: String,
        id: u16,
    },
    Tunnel {
        kind: TunnelType,
        id: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TunnelType {
    Vxlan,
    Geneve,
    Gre,
}

impl TunnelType {
    pub const ALL: [Self; 3] = [Self::Vxlan, Self::Geneve, Self::Gre];

    /// The name in both Neutron and Open vSwitch.
    pub fn name(self) -> &'static str {
        match self {
            Self::Vxlan => "vxlan",
            Self::Geneve => "geneve",
            Self::Gre => "gre",
        }
    }

    /// The bytes between the outer IP header and a guest's IP packet. We send no Geneve option.
    pub fn overhead(self) -> u16 {
        match self {
            Self::Vxlan | Self::Geneve => 30,
            Self::Gre => 22,
        }
    }

    pub fn ids(self) -> Space {
        Space::global(self.name())
    }
}

impl Segment {
    /// The VLAN ids of a physical network. Its flat network holds 0.
    pub fn vlan_ids(physnet: &str) -> Space {
        Space::within(Id::<()>::derived("physnet", physnet), "vlan")
    }

    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Flat { .. } => "flat",
            Self::Vlan { .. } => "vlan",
            Self::Tunnel { kind, .. } => kind.name(),
        }
    }

    pub fn physnet(&self) -> Option<&str> {
        match self {
            Self::Flat { physnet } | Self::Vlan { physnet, .. } => Some(physnet),
            Self::Local | Self::Tunnel { .. } => None,
        }
    }

    pub fn id(&self) -> Option<u32> {
        match *self {
            Self::Vlan { id, .. } => Some(id.into()),
            Self::Tunnel { id, .. } => Some(id),
            Self::Local | Self::Flat { .. } => None,
        }
    }

    pub fn claim(&self) -> Option<Claim> {
        match self {
            Self::Local => None,
            Self::Flat { physnet } => Some(Self::vlan_ids(physnet).claim(0u16)),
            Self::Vlan { physnet, id } => Some(Self::vlan_ids(physnet).claim(*id)),
            Self::Tunnel { kind, id } => Some(kind.ids().claim(*id)),
        }
    }
}

impl fmt::Display for Segment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.type_name())?;
        self.id().map_or(Ok(()), |id| write!(f, " {id}"))?;
        self.physnet().map_or(Ok(()), |physnet| write!(f, " on {physnet}"))
    }
}

impl Network {
    /// What the network with `is_default` links to.
    pub fn default_external() -> Link {
        Link::text("network", "default external")
    }

    /// Needed by the nodes that want frames for MACs that belong to no bound port.
    pub fn unknown_unicast(network: Id<Self>) -> Scope {
        Scope { record: network.into(), part: 1 }
    }

    /// The addresses of all its routers' gateways and floating IPs, which only gateway nodes need.
    pub fn directory(network: Id<Self>) -> Scope {
        Scope { record: network.into(), part: 2 }
    }

    /// What guests must not send to a wire. Every network with a wire needs it.
    pub fn underlay() -> Scope {
        Scope::common::<Self>()
    }

    /// What the ports that serve its DHCP link to.
    pub fn dhcp_ports(network: Id<Self>) -> Link {
        Link::from(network).variant(67)
    }

    pub fn segments(&self) -> impl Iterator<Item = &Segment> {
        std::iter::once(&self.segment).chain(&self.more_segments)
    }

    /// A node uses the first segment that it can carry, and no other.
    pub fn segment_on(&self, node: &NodeFacts) -> Option<&Segment> {
        self.segments().find(|segment| node.carries(segment))
    }

    /// Whether `node` has the network on a physical one.
    pub fn is_wired_on(&self, node: &NodeFacts) -> bool {
        self.segment_on(node).and_then(Segment::physnet).is_some()
    }

    /// For its frames that go by tunnel though it is flat or VLAN, or on their way to a relay.
    pub fn reserved_tunnel_id(&self) -> u32 {
        RESERVED_TUNNEL_IDS.start() | self.key.0
    }

    /// Whether it may hold hosts that are no guests.
    pub fn has_wire(&self) -> bool {
        self.segments().any(|segment| segment.physnet().is_some())
    }

    pub fn macs(network: Id<Self>) -> Space {
        Space::within(network, "mac")
    }
}

impl Record for Network {
    standard_record!(2, "network", keyed);

    fn references(&self) -> Vec<RecordRef> {
        self.attached.records().collect()
    }

    fn links(&self) -> Vec<Link> {
        let everyone = (self.shared || self.external).then_some(Link::EVERYONE);
        everyone.into_iter().chain(self.is_default.then(Self::default_external)).collect()
    }

    fn claims(&self) -> Vec<Claim> {
        self.segments().filter_map(Segment::claim).collect()
    }

    fn needs(&self) -> Vec<Need> {
        Vec::from_iter(self.has_wire().then(|| Need { holder: Scope::of(self.id), needed: Self::underlay() }))
    }

    fn summary(&self) -> String {
        self.segments().map(Segment::to_string).collect::<Vec<_>>().join(", ")
    }
}
