//! Tables for the busiest lookups. Their keys are ids and numbers that the server gives out, so a
//! randomly seeded fast hash will do.

use std::collections::{HashMap, HashSet};

pub type FastMap<K, V> = HashMap<K, V, foldhash::fast::RandomState>;
pub type FastSet<T> = HashSet<T, foldhash::fast::RandomState>;
