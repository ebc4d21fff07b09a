//! What an agent sees on its node.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

use deuteron_topology::{Id, Kind, KindInfo, Link, LogPosition, Node, NodeFacts, Port, Record, TunnelType};
use serde::{Deserialize, Serialize};

use crate::echo::{Echo, LocalEcho};
use crate::throttle::Throttle;

/// All that an agent sees on its node. It is a record of [`Feed::reports`](crate::Feed), and never stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeReport {
    pub host: String,
    pub facts: NodeFacts,
    pub bridges: Vec<BridgeReport>,
    /// The last position in the database's log that a server sent. It shows when a database has gone back.
    #[serde(default, rename = "mark")]
    pub log_position: Option<LogPosition>,
    /// At most one for each port and direction, and one of each kind that has no direction.
    #[serde(default)]
    pub throttles: Vec<Throttle>,
    /// The slots that have had a full conntrack zone within the last minute.
    #[serde(default)]
    pub full_slots: BTreeSet<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BridgeReport {
    pub role: Bridge,
    pub name: String,
    pub datapath_id: DatapathId,
    /// The ports that mean something to us and have a usable OpenFlow number.
    pub ports: Vec<SwitchPort>,
}

/// One of a node's bridges, by its role.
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
    /// On br-tun: a tunnel port to a gateway, which is live while its echoes return.
    Echo(Echo),
    /// On a gateway's br-tun: a patch port that is live while its echoes return.
    LocalEcho(LocalEcho),
    /// The other end of such a patch port.
    EchoLoop(LocalEcho),
    /// On a physical bridge: an interface that may lead to the physical network, by its name.
    UplinkPort(Box<str>),
    /// On br-int: the node's service namespace.
    Service,
    /// A port that a feature's service has made, such as a tunnel to a device outside the cloud.
    Feature(Box<FeaturePort>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FeaturePort {
    pub feature: String,
    /// The feature chooses it, to tell its ports apart.
    pub label: String,
}

impl FeaturePort {
    /// The label of a feature's own tunnel port on br-tun. It sends to nodes as `Attachment::Tunnel` does.
    pub fn tunnel_label(kind: TunnelType) -> String {
        format!("tun-{}", kind.name())
    }

    pub fn tunnel_type(&self) -> Option<TunnelType> {
        TunnelType::ALL.into_iter().find(|&kind| Self::tunnel_label(kind) == self.label)
    }
}

impl Attachment {
    pub fn of_feature(feature: &str, label: &str) -> Self {
        Self::Feature(Box::new(FeaturePort { feature: feature.into(), label: label.into() }))
    }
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
            Self::Echo(Echo { gateway, uplink }) => {
                write!(
                    f,
                    "{} by {}, with echoes for its uplink {}",
                    gateway.address,
                    gateway.kind.name(),
                    uplink.0
                )
            }
            Self::LocalEcho(LocalEcho::Uplink(uplink)) => write!(f, "echoes for the uplink {}", uplink.0),
            Self::LocalEcho(LocalEcho::Uptime) => f.write_str("echoes for the switch's uptime"),
            &Self::EchoLoop(echo) => write!(f, "the loop of the {}", Self::LocalEcho(echo)),
            Self::UplinkPort(name) => write!(f, "the uplink {name}"),
            Self::Service => f.write_str("the service namespace"),
            Self::Feature(port) => write!(f, "{} of {}", port.label, port.feature),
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
