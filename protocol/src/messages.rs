//! What an agent and a server tell each other. Both send state, never commands.

use std::collections::BTreeSet;
use std::fmt;
use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use crate::appliance::{AppliancePlan, ApplianceStatuses};
use crate::features::qos::Guarantee;
use deuteron_topology::Appliance;
use deuteron_topology::dns::{Host, HostId, ZoneId};
use deuteron_topology::{Direction, Id, Kind, KindInfo, Link, LogPosition, Mac, Port, Record, TunnelType};
use deuteron_topology::{Node, NodeFacts};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "a message is encoded or taken apart at once, and never kept")]
pub enum AgentMessage {
    /// First on every connection, and again whenever it changes.
    Report(NodeReport),
    Heartbeat,
    /// Asks for [`ServerMessage::Current`] with this number.
    Confirm(u64),
    /// Asks for all that it was told again. An agent heeds one server, and ignores what the others send.
    Resend,
    /// Whenever they change, and with each heartbeat while there are any.
    Appliances(ApplianceStatuses),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ServerMessage {
    /// Answers the first report, and comes again whenever it changes.
    Plan(NodePlan),
    /// Comes before the first plan, and again whenever a caller or a domain changes.
    Services(ServiceUpdate),
    /// Comes before the first caller that sees the zone, and again whenever the zone changes.
    Names(ZoneUpdate),
    /// All that had changed when [`AgentMessage::Confirm`] arrived has been sent.
    Current(u64),
    /// For [`NodeReport::mark`]. Comes first, and then answers a heartbeat if it has changed.
    Mark(LogPosition),
    /// The server closes the connection after this.
    Refused { reason: String },
}

/// What the server wants on a node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodePlan {
    /// Where the bridges connect. An unspecified address stands for the one that the agent
    /// reached the server on.
    pub controllers: Vec<SocketAddr>,
    /// The URL of every server, if there are several. The agent reports to them all.
    pub servers: Vec<String>,
    pub peers: BTreeSet<Peer>,
    #[serde(default)]
    pub guarantees: Vec<Guarantee>,
    /// The other nodes' addresses, for a datapath that must know its neighbours beforehand.
    #[serde(default)]
    pub tunnel_ends: BTreeSet<IpAddr>,
    /// The authority has changed, and the node has yet to show that it has followed.
    #[serde(default)]
    pub must_update_trust: bool,
}

/// A node to watch by BFD.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Peer {
    pub address: IpAddr,
    pub kind: TunnelType,
}

/// What has changed for the node's service namespace. `None` removes an entry.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServiceUpdate {
    /// Whether all that is not listed is gone.
    pub is_whole: bool,
    /// The cloud's, unless that is unchanged. No domain here has a final dot.
    pub dns_domain: Option<String>,
    /// The ports that are bound to the node, by slot.
    pub callers: Vec<(u16, Option<LocalPort>)>,
    /// The routers that have a gateway on the node, by slot.
    #[serde(default)]
    pub gateways: Vec<(u16, Option<HostedGateway>)>,
    /// The zones that callers see, each with the further domain that its names are in, or else nothing.
    pub zones: Vec<(ZoneId, Option<String>)>,
    #[serde(default)]
    pub appliances: Vec<(Id<Appliance>, Option<AppliancePlan>)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LocalPort {
    /// That of its interface: for a subport, the parent.
    pub port: Id<Port>,
    pub device_id: String,
    pub project_id: String,
    pub addresses: Vec<IpAddr>,
    /// The first of these that has a name answers for it.
    pub zones: Vec<ZoneId>,
    /// Only if its groups are stateless. Otherwise the conntrack zone shows which cached flows are for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub destination: Option<Destination>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostedGateway {
    /// The router's port on its external network.
    pub port: Id<Port>,
    pub project_id: String,
    pub destination: Option<Destination>,
}

/// What a datapath sees of the frames that a tunnel or a wire brings to a port.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Destination {
    pub segments: Vec<SegmentId>,
    pub macs: Vec<Mac>,
}

/// A cached flow does not show its physical network. Only an admin can make two that differ in that alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SegmentId {
    Flat,
    Vlan(u16),
    Tunnel(TunnelType, u32),
}

/// A large network's names reach many nodes and change often, so only what differs is sent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ZoneUpdate {
    pub zone: ZoneId,
    /// Whether hosts that are not listed are gone.
    pub is_whole: bool,
    /// `None` removes a host.
    pub hosts: Vec<(HostId, Option<Host>)>,
}

/// All that an agent sees on its node. It is a record of [`Feed::reports`](crate::Feed), and never stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeReport {
    pub host: String,
    pub facts: NodeFacts,
    pub bridges: Vec<BridgeReport>,
    /// How far the database had come when a server last said so.
    #[serde(default)]
    pub mark: Option<LogPosition>,
    /// At most one for each port and direction, and one of each kind that has no direction.
    #[serde(default)]
    pub throttles: Vec<Throttle>,
    /// The slots that have had a full conntrack zone within the last minute.
    #[serde(default)]
    pub full_slots: BTreeSet<u16>,
}

/// A guest or a gateway takes too much of the datapath, so some of its packets are to be metered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Throttle {
    /// That of a guest's interface (for a subport, the parent), or a router's gateway port.
    pub port: Id<Port>,
    pub metered: ThrottleKind,
    /// In packets a second.
    pub rate: u32,
}

/// Of two in one direction, the later covers the earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ThrottleKind {
    NewSent,
    AllSent,
    /// The same, but no meter acts early enough, so the agent has also set the guest's link down.
    Suspended,
    /// For a gateway: what the router answers itself.
    UnmatchedReceived,
    NewReceived,
    /// The IP that is flooded to a stateless port. Its sender is unknown, so all such ports of a segment get this.
    Floods,
    /// Those on their way into conntrack. A project's throttled ports share the rate.
    Fragments,
    /// The same, for the zones of floating IPs and gateways, which anyone outside can fill.
    OutsideFragments,
}

impl ThrottleKind {
    pub fn direction(self) -> Option<Direction> {
        match self {
            Self::NewSent | Self::AllSent | Self::Suspended => Some(Direction::Egress),
            Self::UnmatchedReceived | Self::NewReceived => Some(Direction::Ingress),
            Self::Floods | Self::Fragments | Self::OutsideFragments => None,
        }
    }

    pub fn is_of_fragments(self) -> bool {
        matches!(self, Self::Fragments | Self::OutsideFragments)
    }

    /// What is metered, in words.
    pub fn packets(self, is_gateway: bool) -> &'static str {
        match self {
            Self::NewSent => "what it sends outside established connections",
            Self::AllSent | Self::Suspended => "all that it sends",
            Self::UnmatchedReceived if is_gateway => "what the router answers itself, such as pings",
            Self::UnmatchedReceived => "the new connections to it that no rule allows by address and port",
            Self::NewReceived if is_gateway => "the new connections from outside that it routes or balances",
            Self::NewReceived => "the new connections to it",
            Self::Floods => "the broadcast and multicast IP to it",
            Self::Fragments => "its fragments",
            Self::OutsideFragments => "its fragments to and from outside",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BridgeReport {
    pub role: Bridge,
    pub name: String,
    pub datapath_id: DatapathId,
    /// The ports that mean something to us and have a usable OpenFlow number.
    pub ports: Vec<SwitchPort>,
}

/// One of a node's bridges, by its job.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Bridge {
    Integration,
    Tunnel,
    /// Faces the physical network of this name.
    Physical(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SwitchPort {
    /// The interface's name, which the controller checks against the switch's own list.
    pub name: String,
    pub ofport: u32,
    pub attachment: Attachment,
}

/// What is on the other side of a switch port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Attachment {
    /// An interface whose `external_ids:iface-id` names this port.
    Guest(Id<Port>),
    /// A patch port to this bridge.
    Patch(Bridge),
    /// The flow-based tunnel port of this type.
    Tunnel(TunnelType),
    /// On br-tun: a tunnel port to one node, watched by BFD.
    Peer { address: IpAddr, kind: TunnelType },
    /// On br-int: the node's service namespace.
    Service,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DatapathId(pub u64);

impl fmt::Display for Attachment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Guest(port) => write!(f, "port {port}"),
            Self::Patch(Bridge::Integration) => f.write_str("the integration bridge"),
            Self::Patch(Bridge::Tunnel) => f.write_str("the tunnel bridge"),
            Self::Patch(Bridge::Physical(physnet)) => write!(f, "the bridge of {physnet}"),
            Self::Tunnel(kind) => write!(f, "{} tunnels", kind.name()),
            Self::Peer { address, kind } => write!(f, "{address} by {}", kind.name()),
            Self::Service => f.write_str("the service namespace"),
        }
    }
}

impl fmt::Display for DatapathId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl From<DatapathId> for Link {
    fn from(id: DatapathId) -> Self {
        Self::number(id.0.into())
    }
}

impl NodeReport {
    pub fn id_of(node: Id<Node>) -> Id<Self> {
        Id::new(node.uuid())
    }

    pub fn node(&self) -> Id<Node> {
        Node::id_of(&self.host)
    }
}

impl Record for NodeReport {
    const KIND: Kind = &KindInfo::of::<Self>(90, "node_report");

    fn id(&self) -> Id<Self> {
        Self::id_of(self.node())
    }

    fn links(&self) -> Vec<Link> {
        self.bridges.iter().map(|bridge| bridge.datapath_id.into()).collect()
    }
}
