//! A model's place in the order of commits.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

#[derive(Clone, Debug, Default)]
pub struct Revision {
    number: i64,
    superseded: Arc<OnceLock<Instant>>,
}

impl Revision {
    pub fn number(&self) -> i64 {
        self.number
    }

    /// When the next was published. From this, a reader that skips ahead knows how long the oldest
    /// change that it had not seen has waited.
    pub fn superseded_at(&self) -> Option<Instant> {
        self.superseded.get().copied()
    }

    pub fn supersede(&self, number: i64, now: Instant) -> Self {
        self.superseded.get_or_init(|| now);
        Self { number, superseded: Arc::default() }
    }
}
