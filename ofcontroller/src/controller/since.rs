//! Since when each of some conditions has held.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

pub struct Since<K>(BTreeMap<K, Instant>);

impl<K> Default for Since<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord> Since<K> {
    pub fn refresh(&mut self, holding: impl Iterator<Item = K>, now: Instant) {
        let mut before = std::mem::take(&mut self.0);
        self.0.extend(holding.map(|key| {
            let since = before.remove(&key).unwrap_or(now);
            (key, since)
        }));
    }

    pub fn holding(&self) -> impl Iterator<Item = &K> {
        self.0.keys()
    }

    pub fn has_held(&self, key: &K, duration: Duration, now: Instant) -> bool {
        self.0.get(key).is_some_and(|&since| since + duration <= now)
    }
}
