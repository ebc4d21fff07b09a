//! One thing that a function has read, in a few bytes.

use std::hash::Hash;
use std::sync::Arc;

use crate::model::Read;
use crate::{Dependency, Id, Kind, Link, Node, Scope, hash};

/// The hash of a read. Two that collide only cause a needless recomputation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Input(u64);

/// All that one computation has read, sorted and without repeats.
pub type Inputs = Arc<[Input]>;

/// What a view can read besides what a plain model can.
#[derive(Clone, Copy, Hash)]
pub(super) enum ViewRead {
    /// Which records point at something, and all that they contain.
    Referrers(Kind, Link),
    Causes(Dependency),
    Dependents(Scope),
    Holds(Id<Node>, Scope),
}

impl Input {
    /// The low bits. They are zero, so that a tracker can store a reader's number there.
    pub(super) const SPARE: u64 = (1 << 28) - 1;

    /// Names something outside the model.
    pub fn external(name: impl Hash) -> Self {
        Self::from_hash(hash::fingerprint((u64::MAX, name)))
    }

    pub(super) fn from_hash(hash: u64) -> Self {
        Self(hash & !Self::SPARE)
    }

    pub(super) fn bits(self) -> u64 {
        self.0
    }
}

impl From<Read<'_>> for Input {
    fn from(read: Read) -> Self {
        Self::from_hash(hash::fingerprint(read))
    }
}

impl From<ViewRead> for Input {
    fn from(read: ViewRead) -> Self {
        Self::from_hash(hash::fingerprint((u64::MAX - 1, read)))
    }
}
