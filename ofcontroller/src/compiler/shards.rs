//! Tables that are cheap to copy: a copy shares each shard until one side changes it.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use deuteron_topology::FastMap;

pub(super) const SHARDS: usize = 256;

#[derive(Clone)]
pub(super) struct Shards<T>(Box<[Arc<T>]>);

impl<T: Default> Default for Shards<T> {
    fn default() -> Self {
        let empty = Arc::new(T::default());
        Self(vec![empty; SHARDS].into())
    }
}

impl<T: Clone> Shards<T> {
    pub fn get(&self, number: usize) -> &T {
        &self.0[number % SHARDS]
    }

    pub fn get_mut(&mut self, number: usize) -> &mut T {
        Arc::make_mut(&mut self.0[number % SHARDS])
    }
}

pub(super) fn shard_of(key: &impl Hash) -> usize {
    (foldhash::fast::FixedState::default().hash_one(key) >> 32) as usize % SHARDS
}

pub(super) type ShardedMap<K, V> = Shards<FastMap<K, V>>;

impl<K: Clone + Eq + Hash, V: Clone> ShardedMap<K, V> {
    pub fn find(&self, key: &K) -> Option<&V> {
        self.get(shard_of(key)).get(key)
    }

    /// The part of the map in which `key` belongs.
    pub fn around(&mut self, key: &K) -> &mut FastMap<K, V> {
        self.get_mut(shard_of(key))
    }
}
