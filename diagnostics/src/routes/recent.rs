//! One result of costly work for all callers. The work is repeated only while someone asks.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout};

const LEAST_PAUSE: Duration = Duration::from_secs(1);
/// The work takes at most about a tenth of the time.
const RESTRAINT: u32 = 10;
/// How long a caller who could have the last result waits for the next.
const BRIEF_WAIT: Duration = Duration::from_millis(400);

pub struct Recent<T> {
    state: watch::Sender<State<T>>,
    /// For how long a result may stand in for the next, once that is due.
    grace: Duration,
}

struct State<T> {
    is_running: bool,
    last_cost: Duration,
    last: Option<Outcome<T>>,
}

struct Outcome<T> {
    value: Arc<T>,
    due: Instant,
    expires: Instant,
}

impl<T: Send + Sync + 'static> Recent<T> {
    pub fn new(grace: Duration) -> Self {
        Self {
            state: watch::Sender::new(State { is_running: false, last_cost: Duration::ZERO, last: None }),
            grace,
        }
    }

    /// `None` if the work has panicked.
    pub async fn get(&self, work: impl Future<Output = T> + Send + 'static) -> Option<Arc<T>> {
        self.renew(work, |_, took| took);
        let mut states = self.state.subscribe();
        drop(timeout(BRIEF_WAIT, states.wait_for(|it| !it.is_running)).await);
        if self.last().is_none() {
            drop(states.wait_for(|it| !it.is_running).await);
        }
        self.last()
    }

    pub fn last(&self) -> Option<Arc<T>> {
        let state = self.state.borrow();
        state.last.as_ref().filter(|it| Instant::now() < it.expires).map(|it| it.value.clone())
    }

    /// Starts the work if it is due, in a task that outlives the caller. `cost` is given how long it took.
    pub fn renew(&self, work: impl Future<Output = T> + Send + 'static, cost: fn(&T, Duration) -> Duration) {
        let started = Instant::now();
        let is_due = self.state.send_if_modified(|it| {
            let is_due = !it.is_running && it.last.as_ref().is_none_or(|last| last.due <= started);
            it.is_running |= is_due;
            is_due
        });
        if !is_due {
            return;
        }
        let (state, grace) = (self.state.clone(), self.grace);
        tokio::spawn(async move {
            let value = tokio::spawn(work).await.ok();
            let took = started.elapsed();
            state.send_modify(|it| {
                // One slow run is a stall, and only two in a row are a cost.
                let cost = value.as_ref().map_or(took, |value| cost(value, took));
                let pause = RESTRAINT * cost.min(std::mem::replace(&mut it.last_cost, cost));
                let due = Instant::now() + pause.max(LEAST_PAUSE);
                it.last =
                    value.map(|value| Outcome { value: value.into(), due, expires: due + 2 * took + grace });
                it.is_running = false;
            });
        });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use futures_util::future::join_all;
    use tokio::time::sleep_until;

    use super::*;

    #[tokio::test]
    async fn callers_share_a_result_that_is_paced_by_its_cost() {
        const COST: Duration = Duration::from_secs(60);
        let (recent, runs) = (Recent::new(COST), Arc::new(AtomicU32::new(0)));
        let work = || {
            let runs = runs.clone();
            async move { runs.fetch_add(1, Ordering::Relaxed) + 1 }
        };
        let run = async || {
            recent.renew(work(), |_, _| COST);
            *recent.get(work()).await.unwrap()
        };
        let due = || recent.state.borrow().last.as_ref().unwrap().due;
        assert_eq!(join_all([run(), run(), run()]).await, [1; 3]);
        assert!(due() <= Instant::now() + LEAST_PAUSE);
        sleep_until(due()).await;
        assert_eq!([run().await, run().await], [2, 2]);
        assert!(due() > Instant::now() + (RESTRAINT - 1) * COST);
    }

    #[tokio::test]
    async fn a_result_stands_in_for_a_slow_one_until_it_expires() {
        let recent = Recent::new(Duration::from_secs(2));
        recent.get(async { 1 }).await;
        let (due, expires) = recent.state.borrow().last.as_ref().map(|it| (it.due, it.expires)).unwrap();
        sleep_until(due).await;
        assert_eq!(recent.get(std::future::pending()).await.as_deref(), Some(&1));
        sleep_until(expires).await;
        assert!(timeout(2 * BRIEF_WAIT, recent.get(async { 2 })).await.is_err());
    }
}
