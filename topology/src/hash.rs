//! Tables for the busiest lookups. Their keys are ids and numbers that the server gives out, so a
//! randomly seeded fast hash will do.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, Hash};
use std::sync::LazyLock;

pub type FastMap<K, V> = HashMap<K, V, foldhash::fast::RandomState>;
pub type FastSet<T> = HashSet<T, foldhash::fast::RandomState>;

/// A hash that is the same throughout this process, and that nobody outside can predict.
pub(crate) fn fingerprint(value: impl Hash) -> u64 {
    static HASHER: LazyLock<foldhash::quality::RandomState> = LazyLock::new(Default::default);
    HASHER.hash_one(value)
}
