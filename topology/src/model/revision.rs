//! A model's place in the order of commits.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use serde::{Deserialize, Serialize};

/// Counts the database's commits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Revision(pub i64);

/// A revision as this server published it.
#[derive(Clone, Debug, Default)]
pub struct Publication {
    pub revision: Revision,
    superseded: Arc<OnceLock<Instant>>,
}

impl Publication {
    /// When the next was published. From this, a reader that skips ahead knows how long the oldest
    /// change that it had not seen has waited.
    pub fn superseded_at(&self) -> Option<Instant> {
        self.superseded.get().copied()
    }

    pub fn supersede(&self, revision: Revision, now: Instant) -> Self {
        self.superseded.get_or_init(|| now);
        Self { revision, superseded: Arc::default() }
    }
}
