//! Reading a whole switch takes megabytes, so only a few are read at a time.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::timeout;

const PLACES: usize = 24;
/// After this long a switch gives up its place and carries on, so slow ones cannot shut the rest out.
const LONGEST_STAY: Duration = Duration::from_secs(1);

pub struct Turnstile(Semaphore);

impl Default for Turnstile {
    fn default() -> Self {
        Self(Semaphore::new(PLACES))
    }
}

impl Turnstile {
    pub async fn pass<T>(&self, work: impl Future<Output = T>) -> T {
        let (place, mut work) = (self.0.acquire().await, pin!(work));
        if let Ok(done) = timeout(LONGEST_STAY, &mut work).await {
            return done;
        }
        drop(place);
        work.await
    }
}
