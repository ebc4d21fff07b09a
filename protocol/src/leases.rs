//! How several servers divide the nodes among them. Each server sees every switch, and programs only those
//! that it has leased.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use deuteron_topology::{Id, Node, Revision};
use serde::{Deserialize, Serialize};

/// Rises each time that a node changes hands. A switch refuses a master whose epoch is older than
/// one that it has seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Epoch(pub u64);

impl Epoch {
    #[must_use]
    pub fn next(self) -> Self {
        Self(self.0.wrapping_add(1))
    }

    /// As OpenFlow compares them, which lets them wrap.
    pub fn is_after(self, other: Self) -> bool {
        self.0.wrapping_sub(other.0).cast_signed() > 0
    }
}

/// The revisions of the model that a server's switches hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Confirmed {
    pub all: Revision,
    /// Up to this they lack only large changes, which must not delay other projects' ports.
    pub small: Revision,
}

impl Confirmed {
    pub fn at(revision: Revision) -> Self {
        Self { all: revision, small: revision }
    }

    #[must_use]
    pub fn min(self, other: Self) -> Self {
        Self { all: self.all.min(other.all), small: self.small.min(other.small) }
    }

    #[must_use]
    pub fn max(self, other: Self) -> Self {
        Self { all: self.all.max(other.all), small: self.small.max(other.small) }
    }
}

/// From the server to its controller.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Leases {
    /// No other server can open the database.
    #[default]
    Sole,
    Shared {
        /// A node with no live holder is absent.
        holders: BTreeMap<Id<Node>, LeaseHolder>,
        /// The least that any other live server's switches have confirmed.
        others_confirmed: Option<Confirmed>,
        /// The model and the leases hold all that was committed before this many of [`ControllerStatus::claims`].
        claims_caught_up: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LeaseHolder {
    This(Epoch),
    /// The URL of its API.
    Other(Arc<str>),
}

/// What a server may do to a node's switches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ControllerRole {
    Watch,
    Program,
    /// Fence off the previous holder, but write nothing yet: it may have programmed a newer model than ours.
    Claim(Epoch),
    ProgramAsMaster(Epoch),
}

impl Leases {
    pub fn role(&self, node: Id<Node>) -> ControllerRole {
        match self {
            Self::Sole => ControllerRole::Program,
            Self::Shared { holders, .. } => match holders.get(&node) {
                Some(&LeaseHolder::This(epoch)) => ControllerRole::ProgramAsMaster(epoch),
                _ => ControllerRole::Watch,
            },
        }
    }

    /// The URL of the server that programs the node, if that is another.
    pub fn other_holder(&self, node: Id<Node>) -> Option<&str> {
        let Self::Shared { holders, .. } = self else { return None };
        if let LeaseHolder::Other(url) = holders.get(&node)? { Some(url) } else { None }
    }

    /// The URLs of the other servers that program a node. They may repeat.
    pub fn other_holders(&self) -> impl Iterator<Item = &str> {
        let holders = if let Self::Shared { holders, .. } = self { Some(holders) } else { None };
        holders.into_iter().flat_map(BTreeMap::keys).filter_map(|&node| self.other_holder(node))
    }

    pub fn owns(&self, node: Id<Node>) -> bool {
        self.role(node) != ControllerRole::Watch
    }

    pub fn have_others_confirmed(&self, wanted: Confirmed) -> bool {
        !matches!(self, Self::Shared { others_confirmed: Some(lowest), .. } if lowest.min(wanted) != wanted)
    }
}

/// From the controller to its server.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ControllerStatus {
    /// The nodes that it could program: their agents have reported, and their br-int is connected.
    pub reachable: BTreeSet<Id<Node>>,
    /// The newer epochs that switches stated when they refused its role request.
    pub newer_epochs: BTreeMap<Id<Node>, Epoch>,
    /// What its own switches have confirmed, leaving out any that have stalled.
    pub confirmed: Confirmed,
    /// How often it has become the master of a bridge under a new epoch, or on a new connection.
    pub claims: u64,
}
