//! Tables for the busiest lookups. Their keys are ids and numbers that the server gives out, so a
//! randomly seeded fast hash will do.

use std::collections::{HashMap, HashSet};

pub type QuickMap<K, V> = HashMap<K, V, foldhash::fast::RandomState>;
pub type QuickSet<T> = HashSet<T, foldhash::fast::RandomState>;
