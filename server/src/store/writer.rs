//! The task that runs writes in order, and commits together those that were waiting together.

use std::collections::VecDeque;
use std::fmt::Display;
use std::mem::take;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use deuteron_topology::Mark;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout};

use super::replica::{CommitError, Replica};
use super::{Backlog, Destination, Draft, Fallible, Place, Waiting};
use crate::error::{ApiError, Result};

const BATCH_LENGTH: usize = 512;
/// A batch takes no further write after this long, as the database limits how long the head is held.
const BATCH_TIME: Duration = Duration::from_millis(500);
/// How often an idle writer looks at the head. That also keeps its session alive.
const IDLE_CHECK: Duration = Duration::from_secs(1);

const NOT_STORED: &str = "The database is not taking writes, so nothing was changed. Try again.";
const UNKNOWN: &str = "The database went away before it confirmed the write. Check whether it took effect before you try again.";

/// Answers a write's caller, given how the commit went.
pub(super) type Reply = Box<dyn FnOnce(Result<()>) + Send>;
/// Is given a draft or the reason that there is none, and says whether the draft is to be kept.
type Write = Box<dyn FnOnce(Result<&mut Draft>) -> (bool, Reply) + Send>;

pub(super) enum Job {
    Write(Write),
    Errand(Errand),
    /// The sender is dropped if it fails.
    Refresh(oneshot::Sender<()>),
    Stop,
}

/// Business that changes no record.
pub(super) enum Errand {
    Read { destination: Destination, after: Option<Place>, most: u16, answer: Answer<Vec<Waiting>> },
    Forget { destination: Destination, places: Vec<Place>, answer: Answer<()> },
    Measure(Answer<Vec<Backlog>>),
    Probe(Answer<()>),
    Compare { mark: Mark, answer: Answer<bool> },
}

pub(super) type Answer<T> = oneshot::Sender<Fallible<T>>;

pub(super) struct Writer {
    replica: Replica,
    queue: mpsc::Receiver<Job>,
    /// These three have left the queue, and wait their turn.
    writes: VecDeque<Write>,
    errands: Vec<Errand>,
    readers: Vec<oneshot::Sender<()>>,
    /// The failure last logged, so that an outage does not fill the log.
    trouble: Option<String>,
}

impl Writer {
    pub fn new(replica: Replica, queue: mpsc::Receiver<Job>) -> Self {
        let (writes, errands, readers) = Default::default();
        Self { replica, queue, writes, errands, readers, trouble: None }
    }

    pub async fn run(mut self) {
        loop {
            if self.jobs_in_hand() == 0 {
                match timeout(IDLE_CHECK, self.queue.recv()).await {
                    Ok(None) => break,
                    Ok(Some(job)) => self.accept(job),
                    Err(_) => _ = self.look_at_head().await,
                }
            }
            self.accept_waiting();
            let readers = take(&mut self.readers);
            if !readers.is_empty() && self.look_at_head().await {
                readers.into_iter().for_each(|reader| _ = reader.send(()));
            }
            if !self.writes.is_empty() {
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
        self.writes.len() + self.errands.len() + self.readers.len()
    }

    fn accept(&mut self, job: Job) {
        match job {
            Job::Write(write) => self.writes.push_back(write),
            Job::Errand(errand) => self.errands.push(errand),
            Job::Refresh(reader) => self.readers.push(reader),
            Job::Stop => self.queue.close(),
        }
    }

    fn accept_waiting(&mut self) {
        while self.jobs_in_hand() < BATCH_LENGTH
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
            Errand::Read { destination, after, most, answer } => {
                // What a message tells of must be readable here before the message goes out.
                let read = async {
                    let waiting = self.replica.database.waiting(destination, after, most).await;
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
            Errand::Forget { destination, places, answer } => {
                drop(answer.send(self.replica.database.forget(destination, &places).await));
            }
        }
    }

    async fn run_batch(&mut self) {
        let mut batch = match self.replica.lock().await {
            Ok(model) => Draft::of(model),
            Err(error) => {
                self.note_failure(error);
                let refusal = ApiError::unavailable(NOT_STORED);
                for write in self.writes.drain(..) {
                    let (_, reply) = write(Err(refusal.clone()));
                    reply(Ok(()));
                }
                return;
            }
        };

        let deadline = Instant::now() + BATCH_TIME;
        let mut replies = Vec::new();
        // Writes that came while the head was being locked share this commit too.
        self.accept_waiting();
        while let Some(write) = self.writes.pop_front() {
            let mut draft = Draft::of(batch.model.clone());
            if let Ok((keep, reply)) = catch_unwind(AssertUnwindSafe(|| write(Ok(&mut draft)))) {
                replies.push(reply);
                if keep {
                    batch.model = draft.model;
                    batch.messages.append(&mut draft.messages);
                    batch.after_commit.append(&mut draft.after_commit);
                }
            }
            if Instant::now() > deadline {
                break;
            }
        }

        let committed = self.replica.commit(batch).await.map_err(|error| {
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
        replies.into_iter().for_each(|reply| reply(committed.clone()));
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
