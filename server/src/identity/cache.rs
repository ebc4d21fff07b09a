//! What Keystone has said of tokens lately. When it is full, the owner with the most entries loses one.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::Hash;
use std::sync::Arc;
use std::time::{Duration, Instant};

struct Entry<T> {
    number: u64,
    stored: Instant,
    owner: Arc<str>,
    value: T,
}

pub(super) struct Cache<K, T> {
    lifetime: Duration,
    capacity: usize,
    entries: HashMap<K, Entry<T>>,
    /// By the entries' numbers, and so oldest first.
    order: BTreeMap<u64, K>,
    owned: HashMap<Arc<str>, BTreeSet<u64>>,
    /// How many entries each owner has.
    counts: BTreeSet<(usize, Arc<str>)>,
}

impl<K: Copy + Eq + Hash, T: Clone> Cache<K, T> {
    pub fn new(lifetime: Duration, capacity: usize) -> Self {
        let (entries, order, owned, counts) = Default::default();
        Self { lifetime, capacity, entries, order, owned, counts }
    }

    pub fn get(&self, key: K, now: Instant) -> Option<T> {
        let entry = self.entries.get(&key)?;
        (now.duration_since(entry.stored) < self.lifetime).then(|| entry.value.clone())
    }

    pub fn insert(&mut self, key: K, owner: &str, value: T, now: Instant) {
        self.remove(key);
        while let Some(&oldest) = self.order.values().next().filter(|&&key| self.get(key, now).is_none()) {
            self.remove(oldest);
        }
        let number = self.order.last_key_value().map_or(0, |(last, _)| last + 1);
        let owner = Arc::<str>::from(owner);
        self.order.insert(number, key);
        self.change_owned(&owner, |numbers| numbers.insert(number));
        self.entries.insert(key, Entry { number, stored: now, owner, value });
        if self.entries.len() > self.capacity
            && let Some(key) = self.oldest_of_largest_owner()
        {
            self.remove(key);
        }
    }

    fn oldest_of_largest_owner(&self) -> Option<K> {
        let (_, owner) = self.counts.last()?;
        self.order.get(self.owned.get(owner)?.first()?).copied()
    }

    fn remove(&mut self, key: K) {
        if let Some(Entry { number, owner, .. }) = self.entries.remove(&key) {
            self.order.remove(&number);
            self.change_owned(&owner, |numbers| numbers.remove(&number));
        }
    }

    fn change_owned(&mut self, owner: &Arc<str>, change: impl FnOnce(&mut BTreeSet<u64>) -> bool) {
        let mut numbers = self.owned.remove(owner).unwrap_or_default();
        self.counts.remove(&(numbers.len(), owner.clone()));
        change(&mut numbers);
        if !numbers.is_empty() {
            self.counts.insert((numbers.len(), owner.clone()));
            self.owned.insert(owner.clone(), numbers);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn entries_leave_when_old_or_crowded_out() {
        let (start, mut cache) = (Instant::now(), Cache::new(10 * SECOND, 2));
        for (age, token) in (0..).zip(['a', 'b', 'c']) {
            cache.insert(token, "p", age, start + age * SECOND);
        }
        let held = |at: u32| ['a', 'b', 'c'].map(|token| cache.get(token, start + at * SECOND));
        assert_eq!(held(2), [None, Some(1), Some(2)]);
        assert_eq!(held(11), [None, None, Some(2)]);
    }

    #[test]
    fn a_project_crowds_out_only_its_own_tokens() {
        let (start, mut cache) = (Instant::now(), Cache::new(10 * SECOND, 10));
        let held =
            |cache: &Cache<u32, ()>, now| Vec::from_iter((0..200).filter(|&n| cache.get(n, now).is_some()));
        (0..3).for_each(|token| cache.insert(token, "quiet", (), start));
        (3..100).for_each(|token| cache.insert(token, "busy", (), start));
        assert_eq!(held(&cache, start), [0, 1, 2, 93, 94, 95, 96, 97, 98, 99]);

        // Entries that have expired take no room from it.
        let later = start + 10 * SECOND;
        (100..200).for_each(|token| cache.insert(token, "busy", (), later));
        assert_eq!(held(&cache, later), Vec::from_iter(190..200));
    }
}
