//! Networks.

use serde::{Deserialize, Serialize};

use crate::{
    Attached, Claim, Dependency, Id, Key, Link, Meta, Node, NodeFacts, RESERVED_TUNNEL_IDS, Record,
    RecordRef, Scope, Segment, Space, TunnelType, standard_record,
};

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

impl Network {
    /// A network's owner can give it this many subnets, whoever uses it.
    pub const MAX_SUBNETS: usize = 256;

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

    /// The flows that keep guests from sending into the underlay. Every provider network needs them.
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

    pub fn tunnel_types(&self) -> impl Iterator<Item = TunnelType> {
        self.segments().filter_map(|segment| match *segment {
            Segment::Tunnel { kind, .. } => Some(kind),
            Segment::Local | Segment::Flat { .. } | Segment::Vlan { .. } => None,
        })
    }

    /// A node uses the first segment that it can carry, and no other.
    pub fn segment_on(&self, node: &NodeFacts) -> Option<&Segment> {
        self.segments().find(|segment| node.carries(segment))
    }

    /// Whether `node` has the network on a physical one.
    pub fn uses_physnet_on(&self, node: &NodeFacts) -> bool {
        self.segment_on(node).and_then(Segment::physnet).is_some()
    }

    /// Whether the node reaches it through one of its [dead physical networks](Node::dead_physnets).
    pub fn has_dead_uplink_on(&self, node: &Node) -> bool {
        let physnet = self.segment_on(&node.facts).and_then(Segment::physnet);
        physnet.is_some_and(|physnet| node.dead_physnets.contains(physnet))
    }

    /// Whether the node is known to have lost the uplink or the tunnels by which it reaches this network.
    pub fn is_lost_on(&self, node: &Node) -> bool {
        if self.uses_physnet_on(&node.facts) { self.has_dead_uplink_on(node) } else { node.is_down }
    }

    /// For its frames that go by tunnel though it is flat or VLAN, or on their way to a relay.
    pub fn reserved_tunnel_id(&self) -> u32 {
        RESERVED_TUNNEL_IDS.start() | self.key.0
    }

    /// Whether it is flat or VLAN anywhere, so that it may have hosts other than guests.
    pub fn is_provider(&self) -> bool {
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

    fn drop_reference(&mut self, missing: RecordRef) {
        self.attached.detach(missing);
    }

    fn links(&self) -> Vec<Link> {
        let everyone = (self.shared || self.external).then_some(Link::EVERYONE);
        everyone.into_iter().chain(self.is_default.then(Self::default_external)).collect()
    }

    fn claims(&self) -> Vec<Claim> {
        self.segments().filter_map(Segment::claim).collect()
    }

    fn dependencies(&self) -> Vec<Dependency> {
        Vec::from_iter(
            self.is_provider().then(|| Dependency { holder: Scope::of(self.id), needed: Self::underlay() }),
        )
    }

    fn summary(&self) -> String {
        self.segments().map(Segment::to_string).collect::<Vec<_>>().join(", ")
    }
}
