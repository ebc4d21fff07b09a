//! A map whose values follow the model.

use std::collections::BTreeSet;
use std::hash::Hash;
use std::mem;

use super::changes::Changes;
use super::input::Input;
use super::tracker::Tracker;
use super::view::View;
use crate::Model;

/// Its owner chooses the keys. Each value is recomputed only when something that it read has changed.
pub struct Derived<K, V> {
    values: Tracker<K, V>,
    stale: BTreeSet<K>,
    /// Whether any value may have looked a record up by a link or a claim.
    reads_indexes: bool,
}

/// A value that has appeared, changed or gone.
#[derive(Debug, PartialEq, Eq)]
pub struct Update<K, V> {
    pub key: K,
    pub before: Option<V>,
    pub after: Option<V>,
}

impl<K, V> Default for Derived<K, V> {
    fn default() -> Self {
        Self { values: Tracker::default(), stale: BTreeSet::new(), reads_indexes: false }
    }
}

impl<K: Clone + Ord + Hash, V: Clone + PartialEq> Derived<K, V> {
    /// The value as of the last refresh.
    pub fn get(&self, key: &K) -> Option<&V> {
        self.values.get(key)
    }

    /// In no fixed order.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.values.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// Has the next refresh compute this key. This is also how a key is added.
    pub fn mark_stale(&mut self, key: K) {
        self.stale.insert(key);
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.stale.remove(key);
        self.values.remove(key)
    }

    /// Marks the keys that read something that has changed in the model.
    pub fn invalidate(&mut self, changes: &Changes) {
        if self.values.is_empty() {
            self.reads_indexes = false;
            return;
        }
        let indexes = if self.reads_indexes { changes.indexes() } else { &[] };
        changes.records().iter().chain(indexes).for_each(|&input| self.invalidate_input(input));
    }

    /// Marks the keys that have [noted](View::note) this name.
    pub fn invalidate_external(&mut self, name: impl Hash) {
        self.invalidate_input(Input::external(name));
    }

    fn invalidate_input(&mut self, input: Input) {
        self.stale.extend(self.values.readers(input).cloned());
    }

    /// Computes the stale keys in their order, and returns the values that differ now.
    ///
    /// A key for which `compute` returns `None` is removed, and no change brings it back.
    pub fn refresh<'a>(
        &mut self,
        model: &'a Model,
        mut compute: impl FnMut(&View<'a>, &K) -> Option<V>,
    ) -> Vec<Update<K, V>> {
        let mut updates = Vec::new();
        for key in mem::take(&mut self.stale) {
            let view = View::new(model);
            let after = compute(&view, &key);
            let before = match after.clone() {
                Some(value) => {
                    self.reads_indexes |= view.has_read_indexes.get();
                    self.values.insert(key.clone(), view.into_inputs(), value)
                }
                None => self.values.remove(&key),
            };
            if before != after {
                updates.push(Update { key, before, after });
            }
        }
        updates
    }
}
