//! A health probe whose result is cached, because anyone may ask for it.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::BoxFuture;

/// A probe that takes this long has failed.
pub(super) const TIMEOUT: Duration = Duration::from_secs(5);
/// A result is reused for this long.
const CACHE_TIME: Duration = Duration::from_millis(500);

pub(super) struct CachedProbe {
    probe: Box<dyn Fn() -> BoxFuture<bool> + Send + Sync>,
    last: Arc<Mutex<Option<(Instant, bool)>>>,
}

impl CachedProbe {
    pub fn new<F>(probe: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = bool> + Send + 'static,
    {
        Self { probe: Box::new(move || Box::pin(probe())), last: Arc::default() }
    }

    pub async fn passes(&self) -> bool {
        let mut last = self.last.clone().lock_owned().await;
        if let Some((_, passed)) = last.filter(|(at, _)| at.elapsed() < CACHE_TIME) {
            return passed;
        }
        let probe = (self.probe)();
        // The task keeps the lock, so a caller who leaves cannot start a second probe.
        let probing = tokio::spawn(async move {
            let passed = timeout(TIMEOUT, probe).await.unwrap_or(false);
            *last = Some((Instant::now(), passed));
            passed
        });
        probing.await.unwrap_or(false)
    }
}
