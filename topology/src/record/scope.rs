//! The parts of the cloud that nodes hold, and which depends on which.

use crate::{Id, Record, RecordRef};

/// A part of the cloud that a node holds either whole or not at all, such as one network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Scope {
    pub record: RecordRef,
    /// Tells apart the scopes of a record that has several.
    pub part: u8,
}

impl Scope {
    pub fn of<T: Record>(id: Id<T>) -> Self {
        Self { record: id.into(), part: 0 }
    }

    /// What all records of a type have in common. Only nodes that hold one of them need it.
    pub fn common<T: Record>() -> Self {
        Self { record: Id::<T>::NIL.into(), part: u8::MAX }
    }

    pub fn is_common(self) -> bool {
        self.part == u8::MAX
    }

    /// The record whose main scope this is.
    pub fn id<T: Record>(self) -> Option<Id<T>> {
        self.record.id().filter(|_| self.part == 0)
    }
}

/// An edge: every node that holds one scope needs another. A node always holds its own scope.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Dependency {
    pub holder: Scope,
    pub needed: Scope,
}
