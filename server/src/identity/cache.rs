//! Tokens that Keystone has vouched for lately, kept under their hashes.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};

type Hash = [u8; 32];

pub(super) struct Cache<T> {
    lifetime: Duration,
    capacity: usize,
    entries: HashMap<Hash, (Instant, T)>,
    /// Oldest first. A token that was stored twice is here twice.
    order: VecDeque<(Instant, Hash)>,
}

fn hash(token: &[u8]) -> Hash {
    Sha256::digest(token).into()
}

impl<T: Clone> Cache<T> {
    pub fn new(lifetime: Duration, capacity: usize) -> Self {
        Self { lifetime, capacity, entries: HashMap::new(), order: VecDeque::new() }
    }

    pub fn get(&self, token: &[u8], now: Instant) -> Option<T> {
        let (stored, value) = self.entries.get(&hash(token))?;
        (now.duration_since(*stored) < self.lifetime).then(|| value.clone())
    }

    pub fn insert(&mut self, token: &[u8], value: T, now: Instant) {
        if self.order.len() >= self.capacity
            && let Some((stored, oldest)) = self.order.pop_front()
            && self.entries.get(&oldest).is_some_and(|(latest, _)| *latest == stored)
        {
            self.entries.remove(&oldest);
        }
        let hash = hash(token);
        self.order.push_back((now, hash));
        self.entries.insert(hash, (now, value));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_leave_when_old_or_crowded_out() {
        let (start, second) = (Instant::now(), Duration::from_secs(1));
        let mut cache = Cache::new(10 * second, 2);
        for (age, token) in (0..).zip([b"a", b"b", b"c"]) {
            cache.insert(token, age, start + age * second);
        }
        let held = |at: u32| [b"a", b"b", b"c"].map(|token| cache.get(token, start + at * second));
        assert_eq!(held(2), [None, Some(1), Some(2)]);
        assert_eq!(held(11), [None, None, Some(2)]);
    }
}
