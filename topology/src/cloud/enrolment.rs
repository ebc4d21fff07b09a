//! Which key may speak for a node. See `docs/operators/trust.md`.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Id, Kind, KindInfo, Link, Record};

/// Ties a host name to one key. It outlives the [`Node`](crate::Node), so that a revoked name stays out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Enrolment {
    pub host: String,
    /// The public key. `None` once the node is revoked.
    pub key: Option<String>,
    pub since: Timestamp,
}

impl Enrolment {
    /// What the revoked ones link to.
    pub const REVOKED: Link = Link::number(3);

    pub fn id_of(host: &str) -> Id<Self> {
        Id::derived("enrolment", host)
    }

    pub fn is_revoked(&self) -> bool {
        self.key.is_none()
    }
}

impl Record for Enrolment {
    const KIND: Kind = &KindInfo::of::<Self>(80, "enrolment");

    fn id(&self) -> Id<Self> {
        Self::id_of(&self.host)
    }

    fn links(&self) -> Vec<Link> {
        Vec::from_iter(self.is_revoked().then_some(Self::REVOKED))
    }
}
