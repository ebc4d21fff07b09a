//! Numbers that one record at a time may hold: addresses, MACs, segmentation ids, keys.

use uuid::Uuid;

use crate::{Kind, RecordRef};

/// A set of numbers, such as the addresses of one subnet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Space {
    within: Uuid,
    name: &'static str,
}

impl Space {
    pub const fn global(name: &'static str) -> Self {
        Self { within: Uuid::nil(), name }
    }

    pub fn within(owner: impl Into<Uuid>, name: &'static str) -> Self {
        Self { within: owner.into(), name }
    }

    pub fn keys(kind: Kind) -> Self {
        Self { within: Uuid::max(), name: kind.name }
    }

    pub fn name(self) -> &'static str {
        self.name
    }

    pub fn claim(self, value: impl Into<u128>) -> Claim {
        Claim { space: self, value: value.into() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Claim {
    pub space: Space,
    pub value: u128,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} {} is held by {holder}", claim.space.name, claim.value)]
pub struct ClaimTaken {
    pub claim: Claim,
    pub holder: RecordRef,
}
