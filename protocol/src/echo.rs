//! BFD sessions whose packets a gateway's flows send back, by way of the bridge of one physical network.
//!
//! Ordinary BFD shows that a gateway's switch runs. An echo comes back only while the switch is programmed too,
//! and the bridge has a working uplink. See `docs/internals/pipeline.md`.

use std::net::IpAddr;

use deuteron_topology::{Mac, Network, NodeFacts, RESERVED_TUNNEL_IDS, Segment, TunnelType};
use serde::{Deserialize, Serialize};

/// Bridges forward nothing to this group, so an echo never leaves a physical bridge that has no flows yet.
pub const DESTINATION: Mac = Mac([0x01, 0x80, 0xc2, 0, 0, 0x0e]);

/// One of a gateway's physical networks, by its place among them. A gateway that has none has the first too,
/// and br-int then sends the echoes back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Uplink(pub u8);

impl Uplink {
    /// Those at which the node's flows answer echoes. They do so whatever its agent is said to be able to do, because
    /// a restored backup can be behind in that.
    pub fn all(facts: &NodeFacts) -> impl Iterator<Item = Self> + use<> {
        let answers = facts.gateway && facts.local_ip.is_some();
        Self::first(if answers { facts.bridge_mappings.len().max(1) } else { 0 })
    }

    pub fn first(count: usize) -> impl Iterator<Item = Self> {
        (0..=u8::MAX).take(count).map(Self)
    }

    /// The one by which a gateway reaches an external network. The first stands in for an overlay's.
    pub fn towards(network: &Network, facts: &NodeFacts) -> Self {
        let physnet = network.segment_on(facts).and_then(Segment::physnet);
        let place = facts.bridge_mappings.keys().position(|own| Some(own.as_str()) == physnet);
        Self(place.and_then(|place| place.try_into().ok()).unwrap_or(0))
    }

    pub fn physnet(self, facts: &NodeFacts) -> Option<&String> {
        facts.bridge_mappings.keys().nth(self.0.into())
    }

    /// The source of an echo, which tells the gateway what is asked.
    pub fn mac(self) -> Mac {
        Mac([0x02, 0, 0, 0, 0xec, self.0])
    }

    /// The tunnel id under which an echo returns, so that it finds its own port. A router may have this id too,
    /// so that port takes other packets as any tunnel port does.
    pub fn tunnel_id(self) -> u32 {
        RESERVED_TUNNEL_IDS.end() - u32::from(self.0)
    }
}

/// A node to watch by BFD.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Peer {
    pub address: IpAddr,
    pub kind: TunnelType,
}

/// A session with another node, which is a gateway.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Echo {
    pub gateway: Peer,
    pub uplink: Uplink,
}

/// A session that a gateway has with itself, over a pair of patch ports on br-tun.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LocalEcho {
    /// It takes the same way as the other nodes' echoes.
    Uplink(Uplink),
    /// It turns at once, but is so slow that it comes up only after every other session has had time to.
    Uptime,
}
