//! The task that has writes run in turn, and commits together those that were waiting together.

use std::fmt::Display;
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use deuteron_topology::{LogPosition, Model};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};

use super::replica::{CommitError, Replica};
use super::runner::{Batch, Runner, Writes};
use super::{Backlog, Destination, Entry, Fallible, Place, Waiting};
use crate::error::ApiError;

/// Between two batches of writes.
const MAX_JOBS: usize = 512;
/// How often the writer looks at writes that are parked or running beside it.
const BUSY_CHECK: Duration = Duration::from_millis(50);
/// How often an idle writer looks at the head. That also keeps its session alive.
const IDLE_CHECK: Duration = Duration::from_secs(1);

const NOT_STORED: &str = "The database is not taking writes, so nothing was changed. Try again.";
const UNKNOWN: &str = "The database went away before it confirmed the write. Check whether it took effect before you try again.";

pub(super) enum Job {
    Errand(Errand),
    /// The sender is dropped if it fails.
    Refresh(oneshot::Sender<()>),
    Stop,
}

/// Business that changes no record.
pub(super) enum Errand {
    List { destination: Destination, after: Option<Place>, answer: Answer<Vec<Entry>> },
    Read { destination: Destination, places: Vec<Place>, answer: Answer<Vec<Waiting>> },
    Forget { destination: Destination, places: Vec<Place>, is_lost: bool, answer: Answer<()> },
    Measure(Answer<Vec<Backlog>>),
    Probe(Answer<()>),
    Compare { mark: LogPosition, answer: Answer<bool> },
}

pub(super) type Answer<T> = oneshot::Sender<Fallible<T>>;

pub(super) struct Writer {
    replica: Replica,
    queue: mpsc::Receiver<Job>,
    is_closed: bool,
    writes: Arc<Writes>,
    runner: Option<Runner>,
    /// These two have left the queue, and wait their turn.
    errands: Vec<Errand>,
    readers: Vec<oneshot::Sender<()>>,
    /// The failure last logged, so that an outage does not fill the log.
    trouble: Option<String>,
}

impl Writer {
    pub fn new(replica: Replica, queue: mpsc::Receiver<Job>, writes: Arc<Writes>) -> Self {
        let (is_closed, runner, errands, readers, trouble) = Default::default();
        Self { replica, queue, is_closed, writes, runner, errands, readers, trouble }
    }

    pub async fn run(mut self) {
        loop {
            if !self.writes.is_ready() {
                let (is_busy, writes) = (self.writes.is_busy(), self.writes.clone());
                if self.is_closed && !is_busy {
                    break;
                }
                tokio::select! {
                    job = self.queue.recv(), if !self.is_closed => match job {
                        Some(job) => self.accept(job),
                        None => self.is_closed = true,
                    },
                    () = writes.news.notified() => {}
                    () = sleep(if is_busy { BUSY_CHECK } else { IDLE_CHECK }) => {
                        self.look_at_head().await;
                    }
                }
            }
            self.accept_waiting();
            let readers = take(&mut self.readers);
            if !readers.is_empty() && self.look_at_head().await {
                readers.into_iter().for_each(|reader| _ = reader.send(()));
            }
            if self.writes.is_ready() {
                self.run_batch().await;
            }
            for errand in take(&mut self.errands) {
                self.run_errand(errand).await;
            }
        }
        if let Err(error) = self.replica.database.close().await {
            tracing::warn!("the database did not close cleanly: {error}");
        }
    }

    fn jobs_in_hand(&self) -> usize {
        self.errands.len() + self.readers.len()
    }

    fn accept(&mut self, job: Job) {
        match job {
            Job::Errand(errand) => self.errands.push(errand),
            Job::Refresh(reader) => self.readers.push(reader),
            Job::Stop => {
                self.writes.close();
                self.queue.close();
            }
        }
    }

    fn accept_waiting(&mut self) {
        while self.jobs_in_hand() < MAX_JOBS
            && let Ok(job) = self.queue.try_recv()
        {
            self.accept(job);
        }
    }

    /// Says whether the database answered.
    async fn look_at_head(&mut self) -> bool {
        let outcome = self.replica.refresh().await;
        match &outcome {
            // A full disk answers too.
            Ok(()) if self.replica.may_be_full() => {}
            Ok(()) => self.note_success(),
            Err(error) => self.note_failure(error),
        }
        outcome.is_ok()
    }

    async fn run_errand(&mut self, errand: Errand) {
        match errand {
            Errand::List { destination, after, answer } => {
                let list = async {
                    // This makes sure of a session on the primary.
                    self.replica.database.head().await?;
                    self.replica.database.entries(destination, after).await
                };
                drop(answer.send(list.await));
            }
            Errand::Read { destination, places, answer } => {
                // What a message tells of must be readable here before the message goes out.
                let read = async {
                    let waiting = self.replica.database.waiting(destination, &places).await;
                    self.replica.refresh().await.and(waiting)
                };
                drop(answer.send(read.await));
            }
            Errand::Measure(answer) => {
                if !answer.is_closed() && self.look_at_head().await {
                    drop(answer.send(self.replica.database.backlogs().await));
                }
            }
            Errand::Probe(answer) if answer.is_closed() => {}
            Errand::Probe(answer) => {
                let outcome = self.replica.probe().await;
                match &outcome {
                    Ok(()) => self.note_success(),
                    Err(error) => self.note_failure(error),
                }
                drop(answer.send(outcome));
            }
            Errand::Compare { mark, answer } => drop(answer.send(self.replica.continues(mark).await)),
            Errand::Forget { destination, places, is_lost, answer } => {
                drop(answer.send(self.replica.database.forget(destination, &places, is_lost).await));
            }
        }
    }

    async fn take_runner_and_head(&mut self) -> Fallible<(Runner, Model)> {
        let runner = match self.runner.take() {
            Some(runner) => runner,
            None => Runner::start(self.writes.clone(), self.replica.subscribe().0)?,
        };
        Ok((runner, self.replica.lock().await?))
    }

    async fn run_batch(&mut self) {
        let (runner, head) = match self.take_runner_and_head().await {
            Ok(both) => both,
            Err(error) => {
                self.note_failure(error);
                return self.writes.refuse_waiting(&ApiError::unavailable(NOT_STORED));
            }
        };
        let (Batch { draft, outcomes, .. }, runner) = runner.run(&self.writes, head).await;
        self.runner = runner;

        let started = Instant::now();
        let committed = self.replica.commit(draft).await.map_err(|error| {
            let (cause, message) = match error {
                CommitError::NotStored(cause) => (cause, NOT_STORED),
                CommitError::Unknown(cause) => (cause, UNKNOWN),
            };
            self.note_failure(cause);
            ApiError::unavailable(message)
        });
        if committed.is_ok() {
            self.note_success();
        }
        self.writes.answer(outcomes, committed, started.elapsed());
    }

    fn note_failure(&mut self, cause: impl Display) {
        let cause = cause.to_string();
        if self.trouble.as_ref() != Some(&cause) {
            tracing::error!("cannot write to the database: {cause}");
            self.trouble = Some(cause);
        }
    }

    fn note_success(&mut self) {
        if self.trouble.take().is_some() {
            tracing::info!("the database is answering");
        }
    }
}
