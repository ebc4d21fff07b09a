//! Tables that are cheap to copy: a copy shares each shard until one side changes it.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use crate::FastMap;

pub(super) const SHARDS: usize = 256;

#[derive(Clone)]
pub struct Shards<T>(Box<[Arc<T>]>);

impl<T: Default> Default for Shards<T> {
    fn default() -> Self {
        let empty = Arc::new(T::default());
        Self(vec![empty; SHARDS].into())
    }
}

impl<T: Clone> Shards<T> {
    pub(super) fn get(&self, number: usize) -> &T {
        &self.0[number % SHARDS]
    }

    pub(super) fn get_mut(&mut self, number: usize) -> &mut T {
        Arc::make_mut(&mut self.0[number % SHARDS])
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|shard| &**shard)
    }
}

pub(super) fn shard_of(key: &impl Hash) -> usize {
    (foldhash::fast::FixedState::default().hash_one(key) >> 32) as usize % SHARDS
}

pub type ShardedMap<K, V> = Shards<FastMap<K, V>>;

impl<K: Clone + Eq + Hash, V: Clone> ShardedMap<K, V> {
    pub fn get_value(&self, key: &K) -> Option<&V> {
        self.get(shard_of(key)).get(key)
    }

    /// The part of the map in which `key` belongs.
    pub fn shard_mut(&mut self, key: &K) -> &mut FastMap<K, V> {
        self.get_mut(shard_of(key))
    }
}
