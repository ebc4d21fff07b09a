//! Each key's value and inputs, and the index from an input to the keys that read it.

use std::collections::BTreeSet;
use std::hash::Hash;
use std::mem;

use slab::Slab;

use super::input::{Input, Inputs};
use super::shards::{SHARDS, Shards, shard_of};
use crate::FastMap;

/// Cloning is cheap: the copies share each shard until one of them changes it.
#[derive(Clone)]
pub struct Tracker<K, V> {
    /// Keys are numbered, because a large cloud has millions of reads. The number is the key's index in its
    /// shard, followed by the shard's.
    entries: Shards<Shard<K, V>>,
    /// Each is an input with a reader's number in its spare bits. Memory runs out long before those bits do.
    readers: Shards<BTreeSet<u64>>,
    len: usize,
}

#[derive(Clone)]
struct Shard<K, V> {
    indexes: FastMap<K, usize>,
    entries: Slab<(K, Inputs, V)>,
}

impl<K, V> Default for Shard<K, V> {
    fn default() -> Self {
        Self { indexes: FastMap::default(), entries: Slab::new() }
    }
}

impl<K, V> Default for Tracker<K, V> {
    fn default() -> Self {
        Self { entries: Shards::default(), readers: Shards::default(), len: 0 }
    }
}

fn shard_of_input(input: Input) -> usize {
    (input.bits() >> 32) as usize
}

impl<K: Clone + Eq + Hash, V: Clone> Tracker<K, V> {
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        self.entry(key).map(|(_, value)| value)
    }

    /// The value, and what was read to compute it.
    pub fn entry(&self, key: &K) -> Option<(&[Input], &V)> {
        let shard = self.entries.get(shard_of(key));
        let (_, inputs, value) = &shard.entries[*shard.indexes.get(key)?];
        Some((inputs, value))
    }

    /// In no fixed order.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.entries.iter().flat_map(|shard| &shard.entries).map(|(_, (key, _, value))| (key, value))
    }

    pub fn readers(&self, input: Input) -> impl Iterator<Item = &K> {
        let reads = self.readers.get(shard_of_input(input)).range(input.bits()..=input.bits() | Input::SPARE);
        let numbers = reads.map(|read| (read & Input::SPARE) as usize);
        numbers.map(|number| &self.entries.get(number).entries[number / SHARDS].0)
    }

    /// Returns the value that it replaces.
    pub fn insert(&mut self, key: K, inputs: Inputs, value: V) -> Option<V> {
        let shard = shard_of(&key);
        let Shard { indexes, entries } = self.entries.get_mut(shard);
        let index = *indexes.entry(key.clone()).or_insert(entries.vacant_key());
        let number = index * SHARDS + shard;
        match entries.get_mut(index) {
            Some(entry) => {
                reindex(&mut self.readers, number, &entry.1, &inputs);
                Some(mem::replace(entry, (key, inputs, value)).2)
            }
            None => {
                reindex(&mut self.readers, number, &[], &inputs);
                entries.insert((key, inputs, value));
                self.len += 1;
                None
            }
        }
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let number = shard_of(key);
        let index = *self.entries.get(number).indexes.get(key)?;
        let shard = self.entries.get_mut(number);
        shard.indexes.remove(key);
        let (_, inputs, value) = shard.entries.remove(index);
        if shard.entries.is_empty() {
            // This gives back the memory that a burst of keys has taken.
            *shard = Shard::default();
        }
        reindex(&mut self.readers, index * SHARDS + number, &inputs, &[]);
        self.len -= 1;
        Some(value)
    }
}

fn reindex(readers: &mut Shards<BTreeSet<u64>>, reader: usize, old: &[Input], new: &[Input]) {
    for &input in old.iter().filter(|input| new.binary_search(input).is_err()) {
        readers.get_mut(shard_of_input(input)).remove(&(input.bits() | reader as u64));
    }
    for &input in new.iter().filter(|input| old.binary_search(input).is_err()) {
        readers.get_mut(shard_of_input(input)).insert(input.bits() | reader as u64);
    }
}
