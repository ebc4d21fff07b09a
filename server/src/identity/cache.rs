//! Caches valid tokens. When the cache is full, the project with the most tokens loses its oldest.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use moka::future::Cache;
use tokio::sync::Mutex;

/// The SHA-256 digest of a token.
pub(super) type TokenHash = [u8; 32];

/// `moka` panics on a time to live of over a thousand years.
const MAX_TTL: Duration = Duration::from_secs(365 * 24 * 3600);
/// An eviction scans the cache, so it frees this fraction of it at once.
const EVICTED_FRACTION: u64 = 64;

#[derive(Clone)]
struct Entry<T> {
    project: Arc<str>,
    inserted: Instant,
    value: T,
}

/// `moka` stores and expires the entries. Its own eviction is not used, because it knows nothing of
/// projects, and so would let one project evict all others' tokens.
pub(super) struct TokenCache<T> {
    entries: Cache<TokenHash, Entry<T>>,
    capacity: u64,
    inserting: Mutex<()>,
}

impl<T: Clone + Send + Sync + 'static> TokenCache<T> {
    pub fn new(ttl: Duration, capacity: u64) -> Self {
        Self {
            entries: Cache::builder().time_to_live(ttl.min(MAX_TTL)).build(),
            capacity,
            inserting: ().into(),
        }
    }

    pub async fn get(&self, hash: &TokenHash) -> Option<T> {
        self.entries.get(hash).await.map(|entry| entry.value)
    }

    pub async fn remove(&self, hash: &TokenHash) {
        self.entries.invalidate(hash).await;
    }

    pub async fn insert(&self, hash: TokenHash, project: &str, value: T) {
        let _inserting = self.inserting.lock().await;
        self.entries.insert(hash, Entry { project: project.into(), inserted: Instant::now(), value }).await;
        self.entries.run_pending_tasks().await;
        if self.entries.entry_count() > self.capacity {
            for hash in self.oldest_of_largest_projects() {
                self.entries.invalidate(&hash).await;
            }
        }
    }

    /// A token goes first if its project has many newer ones.
    fn oldest_of_largest_projects(&self) -> Vec<TokenHash> {
        let mut by_project = HashMap::<_, Vec<_>>::new();
        for (hash, entry) in &self.entries {
            by_project.entry(entry.project).or_default().push((entry.inserted, *hash));
        }
        let mut ranked = Vec::new();
        for mut tokens in by_project.into_values() {
            tokens.sort_unstable();
            ranked.extend(tokens.into_iter().rev().enumerate().map(|(newer, token)| (Reverse(newer), token)));
        }
        ranked.sort_unstable();
        ranked.truncate(self.capacity.div_ceil(EVICTED_FRACTION) as usize);
        ranked.into_iter().map(|(_, (_, hash))| hash).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn fill(cache: &TokenCache<u8>, project: &str, tokens: std::ops::Range<u8>) {
        for token in tokens {
            cache.insert([token; 32], project, token).await;
        }
    }

    async fn cached(cache: &TokenCache<u8>) -> Vec<u8> {
        let mut found = Vec::new();
        for token in 0..=u8::MAX {
            found.extend(cache.get(&[token; 32]).await);
        }
        found
    }

    #[tokio::test]
    async fn a_project_evicts_only_its_own_tokens() {
        let cache = TokenCache::new(Duration::MAX, 10);
        fill(&cache, "quiet", 0..3).await;
        fill(&cache, "busy", 3..100).await;
        assert_eq!(cached(&cache).await, [0, 1, 2, 93, 94, 95, 96, 97, 98, 99]);
    }

    #[tokio::test]
    async fn one_scan_makes_room_for_several_tokens_however_small_the_projects() {
        let cache = TokenCache::new(Duration::MAX, 192);
        for token in 0..=192 {
            cache.insert([token; 32], &token.to_string(), token).await;
        }
        assert_eq!(cached(&cache).await, Vec::from_iter(3..=192));
    }

    #[tokio::test]
    async fn tokens_expire() {
        for ttl in [Duration::ZERO, Duration::from_millis(20)] {
            let cache = TokenCache::new(ttl, 10);
            fill(&cache, "project", 0..3).await;
            tokio::time::sleep(ttl).await;
            assert_eq!(cached(&cache).await, [0; 0]);
        }
    }
}
