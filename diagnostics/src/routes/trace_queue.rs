//! Bounds what tenants' traces cost. While a switch is read it is not programmed, so they take turns in
//! one lane, which stands idle for most of the time. A project has one place in the queue.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

pub const MAX_WAITING: usize = 32;
const REST_FOR_EACH_SECOND_OF_WORK: u32 = 3;
/// A switch that hangs makes a trace long, but not costly.
const LONGEST_REST: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq, Eq)]
pub enum Refusal {
    AlreadyWaiting,
    Full,
    Failed,
}

#[derive(Clone, Default)]
pub struct Lane {
    /// Fair: first come, first served.
    turn: Arc<tokio::sync::Mutex<()>>,
    projects: Arc<Mutex<HashSet<String>>>,
}

struct Place {
    lane: Lane,
    project: String,
}

impl Drop for Place {
    fn drop(&mut self) {
        self.lane.projects.lock().unwrap_or_else(PoisonError::into_inner).remove(&self.project);
    }
}

impl Lane {
    pub async fn run<T: Send + 'static>(
        &self,
        project: &str,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, Refusal> {
        let (place, turn, (sender, answer)) = (self.reserve(project)?, self.turn.clone(), oneshot::channel());
        // In a task of its own, so that a client that hangs up neither frees its place nor skips the rest.
        tokio::spawn(async move {
            let _turn = turn.lock().await;
            let started = Instant::now();
            let outcome = work.await;
            drop(place);
            drop(sender.send(outcome));
            sleep(LONGEST_REST.min(started.elapsed() * REST_FOR_EACH_SECOND_OF_WORK)).await;
        });
        answer.await.map_err(|_| Refusal::Failed)
    }

    fn reserve(&self, project: &str) -> Result<Place, Refusal> {
        let mut projects = self.projects.lock().unwrap_or_else(PoisonError::into_inner);
        if projects.contains(project) {
            return Err(Refusal::AlreadyWaiting);
        }
        if projects.len() == MAX_WAITING {
            return Err(Refusal::Full);
        }
        projects.insert(project.into());
        Ok(Place { lane: self.clone(), project: project.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Asks for a turn, and hangs up.
    async fn abandon(lane: &Lane, project: &str, work: impl Future<Output = ()> + Send + 'static) {
        tokio::select! {
            biased;
            outcome = lane.run(project, work) => panic!("{project} did not have to wait: {outcome:?}"),
            () = tokio::task::yield_now() => {}
        }
    }

    #[tokio::test]
    async fn projects_take_turns_and_the_lane_rests_between_them() {
        let (lane, (release, released), work) =
            (Lane::default(), oneshot::channel(), Duration::from_millis(20));
        abandon(&lane, "greedy", async move {
            released.await.unwrap();
            sleep(work).await;
        })
        .await;
        assert_eq!(lane.run("greedy", async {}).await, Err(Refusal::AlreadyWaiting));
        let started = Instant::now();
        release.send(()).unwrap();
        let turn = lane.run("modest", async { Instant::now() }).await.unwrap();
        assert!(turn - started >= work * (1 + REST_FOR_EACH_SECOND_OF_WORK));
        assert_eq!(lane.run("greedy", async {}).await, Ok(()));
    }

    #[tokio::test]
    async fn the_queue_is_bounded() {
        let lane = Lane::default();
        for project in 0..MAX_WAITING {
            abandon(&lane, &project.to_string(), std::future::pending()).await;
        }
        assert_eq!(lane.run("late", async {}).await, Err(Refusal::Full));
    }
}
