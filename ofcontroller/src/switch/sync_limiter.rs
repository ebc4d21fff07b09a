//! Reading a whole switch takes megabytes, so only a few are read at a time.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::timeout;

const PERMITS: usize = 24;
/// After this long a switch gives up its permit and carries on, so that slow ones cannot block the rest.
const MAX_HOLD: Duration = Duration::from_secs(1);

pub struct SyncLimiter(Semaphore);

impl Default for SyncLimiter {
    fn default() -> Self {
        Self(Semaphore::new(PERMITS))
    }
}

impl SyncLimiter {
    pub async fn run<T>(&self, work: impl Future<Output = T>) -> T {
        let (permit, mut work) = (self.0.acquire().await, pin!(work));
        if let Ok(done) = timeout(MAX_HOLD, &mut work).await {
            return done;
        }
        drop(permit);
        work.await
    }
}
