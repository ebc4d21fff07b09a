//! Where a port is bound.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::{Claim, Id, Node};

/// The slots of one node. A slot picks conntrack zones and meters there, which have few bits.
pub const SLOTS: RangeInclusive<u128> = 1..=0x3fff;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    /// The host that was asked for; empty when unbound.
    pub host: String,
    pub vnic_type: String,
    /// Opaque to us: Nova keeps its own notes here.
    pub profile: serde_json::Map<String, serde_json::Value>,
    /// `None` with a host means that binding failed.
    #[serde(rename = "placement")]
    pub node_binding: Option<NodeBinding>,
}

impl Default for Binding {
    fn default() -> Self {
        Self {
            host: String::new(),
            vnic_type: "normal".into(),
            profile: Default::default(),
            node_binding: None,
        }
    }
}

/// The node that a port or a router's gateway is bound to, and its slot there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeBinding {
    pub node: Id<Node>,
    /// One of [`SLOTS`], claimed in [`Node::slots`].
    pub slot: u16,
}

impl NodeBinding {
    pub fn claim(self) -> Claim {
        Node::slots(self.node).claim(self.slot)
    }
}

/// If it is bound to a node, this is the destination of a migration. Otherwise it is where the port once was.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InactiveBinding {
    pub binding: Binding,
    /// The destination has confirmed its flows, and Nova has named it in `migrating_to`. Nova is
    /// sent `network-vif-plugged` when this turns true. It starts to wait for that event just
    /// before it names the destination, and discards one that comes earlier.
    pub is_programmed: bool,
    /// The guest was heard there, so its traffic goes there, ahead of the activation.
    pub has_guest: bool,
}

impl From<Binding> for InactiveBinding {
    fn from(binding: Binding) -> Self {
        Self { binding, is_programmed: false, has_guest: false }
    }
}
