//! Limits what tenants' traces cost. A switch is not programmed while it is read, so traces run one at a
//! time, with a pause after each. A project can have only one trace in the queue.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

pub const MAX_WAITING: usize = 32;
/// The pause after a trace is this many times as long as the trace took.
const PAUSE_FACTOR: u32 = 3;
/// A switch that hangs makes a trace long, but not costly.
const MAX_PAUSE: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq, Eq)]
pub enum QueueError {
    AlreadyWaiting,
    Full,
    Failed,
}

#[derive(Clone, Default)]
pub struct TraceQueue {
    /// Fair: first come, first served.
    turn: Arc<tokio::sync::Mutex<()>>,
    projects: Arc<Mutex<HashSet<String>>>,
}

struct Reservation {
    queue: TraceQueue,
    project: String,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.queue.projects.lock().unwrap_or_else(PoisonError::into_inner).remove(&self.project);
    }
}

impl TraceQueue {
    pub async fn run<T: Send + 'static>(
        &self,
        project: &str,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, QueueError> {
        let (reservation, turn, (sender, answer)) =
            (self.reserve(project)?, self.turn.clone(), oneshot::channel());
        // In a task of its own, so that a client that hangs up neither frees its place nor skips the pause.
        tokio::spawn(async move {
            let _turn = turn.lock().await;
            let started = Instant::now();
            let outcome = work.await;
            drop(reservation);
            drop(sender.send(outcome));
            sleep(MAX_PAUSE.min(started.elapsed() * PAUSE_FACTOR)).await;
        });
        answer.await.map_err(|_| QueueError::Failed)
    }

    fn reserve(&self, project: &str) -> Result<Reservation, QueueError> {
        let mut projects = self.projects.lock().unwrap_or_else(PoisonError::into_inner);
        if projects.contains(project) {
            return Err(QueueError::AlreadyWaiting);
        }
        if projects.len() == MAX_WAITING {
            return Err(QueueError::Full);
        }
        projects.insert(project.into());
        Ok(Reservation { queue: self.clone(), project: project.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Asks for a turn, and hangs up.
    async fn abandon(queue: &TraceQueue, project: &str, work: impl Future<Output = ()> + Send + 'static) {
        tokio::select! {
            biased;
            outcome = queue.run(project, work) => panic!("{project} did not have to wait: {outcome:?}"),
            () = tokio::task::yield_now() => {}
        }
    }

    #[tokio::test]
    async fn projects_take_turns_with_a_pause_between_them() {
        let (queue, (release, released), work) =
            (TraceQueue::default(), oneshot::channel(), Duration::from_millis(20));
        abandon(&queue, "greedy", async move {
            released.await.unwrap();
            sleep(work).await;
        })
        .await;
        assert_eq!(queue.run("greedy", async {}).await, Err(QueueError::AlreadyWaiting));
        let started = Instant::now();
        release.send(()).unwrap();
        let turn = queue.run("modest", async { Instant::now() }).await.unwrap();
        assert!(turn - started >= work * (1 + PAUSE_FACTOR));
        assert_eq!(queue.run("greedy", async {}).await, Ok(()));
    }

    #[tokio::test]
    async fn the_queue_is_bounded() {
        let queue = TraceQueue::default();
        for project in 0..MAX_WAITING {
            abandon(&queue, &project.to_string(), std::future::pending()).await;
        }
        assert_eq!(queue.run("late", async {}).await, Err(QueueError::Full));
    }
}
