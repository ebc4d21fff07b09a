//! A map whose values last only while someone holds them, for state per project or per address.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, PoisonError, Weak};

pub(crate) struct WeakMap<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K, V> Default for WeakMap<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V> WeakMap<K, V> {
    pub fn get_or(&self, key: K, make: impl FnOnce() -> V) -> Arc<V> {
        let mut values = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(value) = values.get(&key).and_then(Weak::upgrade) {
            return value;
        }
        if values.len() == values.capacity() {
            values.retain(|_, value| value.strong_count() > 0);
            // This spreads the cost of the next sweep over as many insertions.
            let used = values.len();
            values.reserve(used);
        }
        let value = Arc::new(make());
        values.insert(key, Arc::downgrade(&value));
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_last_while_they_are_used() {
        let map = WeakMap::default();
        let _kept = map.get_or(0, || "kept");
        (1..10_000).for_each(|key| drop(map.get_or(key, || "dropped")));
        assert_eq!([0, 9_999].map(|key| *map.get_or(key, || "new")), ["kept", "new"]);
        assert!(map.0.lock().unwrap().len() < 10);
    }
}
