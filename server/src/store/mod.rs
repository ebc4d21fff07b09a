//! The model in memory, and the one order in which it changes.
//!
//! Readers take a snapshot and never wait. Writes queue for a single writer, and nothing that they
//! did is visible, to readers or to their own callers, until it is on disk.

pub mod backup;
mod claim;
mod connection;
mod database;
mod history;
mod lookout;
mod mysql;
mod outbox;
mod probe;
mod replica;
mod roster;
mod schema;
mod turns;
mod url;
mod url_tls;
mod writer;

use deuteron_topology::{Kind, Mark, Model};
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{mpsc, oneshot, watch};

use crate::error::{ApiError, DatabaseError, Result};
pub(crate) use history::NOT_CONTINUED;
use lookout::Lookout;
pub(crate) use outbox::{Backlog, Destination, Message, Place, Waiting};
use replica::Replica;
pub(crate) use roster::{Lease, Leases, Member, Move, Roster};
pub use url::DatabaseUrl;
use writer::{Answer, Errand, Job, Reply, Writer};

/// Writes beyond this many waiting are refused.
const QUEUE_LENGTH: usize = 4096;

type Cause = Box<dyn std::error::Error + Send + Sync>;
pub(crate) type Fallible<T> = Result<T, Cause>;
type Effect = Box<dyn FnOnce() + Send>;

/// A private copy of the model for one write to change. It is thrown away if the write fails.
pub(crate) struct Draft {
    pub model: Model,
    pub messages: Vec<Message>,
    /// Run in the order of the writes, once they are durable and published.
    pub after_commit: Vec<Effect>,
}

impl Draft {
    pub fn of(model: Model) -> Self {
        Self { model, messages: Vec::new(), after_commit: Vec::new() }
    }
}

#[derive(Clone)]
pub(crate) struct Store {
    jobs: mpsc::Sender<Job>,
    model: watch::Receiver<Model>,
    mark: watch::Receiver<Mark>,
    lookout: Option<Lookout>,
}

impl Store {
    /// Loads every record; each must be of one of these `kinds`. `outbox_size` is in bytes.
    pub async fn open(url: &DatabaseUrl, kinds: Vec<Kind>, outbox_size: u64) -> Result<Self, DatabaseError> {
        let opening = async {
            let replica = Replica::open(url, kinds, outbox_size.try_into().unwrap_or(i64::MAX)).await?;
            Fallible::Ok((replica, Lookout::start(url).await?))
        };
        let (replica, lookout) = opening
            .await
            .map_err(|error| DatabaseError { database: url.to_string(), reason: error.to_string() })?;
        let (jobs, queue) = mpsc::channel(QUEUE_LENGTH);
        let (model, mark) = replica.subscribe();
        tokio::spawn(Writer::new(replica, queue).run());
        Ok(Self { jobs, model, mark, lookout })
    }

    pub fn snapshot(&self) -> Model {
        self.model.borrow().clone()
    }

    pub fn watch(&self) -> watch::Receiver<Model> {
        self.model.clone()
    }

    pub fn mark(&self) -> Mark {
        *self.mark.borrow()
    }

    /// Whether the model has all that led to `mark`, or an operator has said to go on without.
    pub async fn continues(&self, mark: Mark) -> Result<bool, String> {
        self.errand(|answer| Errand::Compare { mark, answer }).await
    }

    /// Runs `work` after every earlier write, and answers once its changes are durable.
    pub async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Draft) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (answer, answered) = oneshot::channel();
        let job = move |draft: Result<&mut Draft>| {
            let outcome = draft.and_then(work);
            let succeeded = outcome.is_ok();
            // A refusal waits for the commit too: it may rest on an earlier write of the same batch.
            let reply: Reply = Box::new(move |commit| drop(answer.send(commit.and(outcome))));
            (succeeded, reply)
        };
        self.jobs.try_send(Job::Write(Box::new(job))).map_err(|error| match error {
            TrySendError::Full(_) => ApiError::unavailable("Too many writes are waiting. Try again."),
            TrySendError::Closed(_) => ApiError::unavailable("The server is stopping. Try again."),
        })?;
        answered.await.map_err(|_| ApiError::internal("a write panicked, and was dropped"))?
    }

    /// Catches up with what other servers had committed when it was called.
    pub async fn refresh(&self) -> Result<(), String> {
        let Some(lookout) = &self.lookout else { return self.refresh_by_writer().await };
        let seen = self.mark();
        let Some(head) = lookout.head().await else { return self.refresh_by_writer().await };
        if head.era != seen.era || head.revision < seen.revision {
            return self.refresh_by_writer().await;
        }
        // As a rule the model is there already, or the writer is about to publish its own commit.
        let mut models = self.watch();
        tokio::select! {
            biased;
            true = async { models.wait_for(|model| model.revision() >= head.revision).await.is_ok() } => Ok(()),
            outcome = self.refresh_by_writer() => outcome,
        }
    }

    async fn refresh_by_writer(&self) -> Result<(), String> {
        let (answer, answered) = oneshot::channel();
        self.jobs.try_send(Job::Refresh(answer)).map_err(|_| "too many requests are waiting")?;
        answered.await.map_err(|_| "the database failed".into())
    }

    /// As [`refresh`](Self::refresh), but does not wait. A writer with work to do catches up anyway.
    pub fn refresh_soon(&self) {
        if self.jobs.capacity() == QUEUE_LENGTH {
            drop(self.jobs.try_send(Job::Refresh(oneshot::channel().0)));
        }
    }

    /// The oldest messages in the outbox past `after`.
    pub async fn waiting(
        &self,
        destination: Destination,
        after: Option<Place>,
        most: u16,
    ) -> Result<Vec<Waiting>, String> {
        self.errand(|answer| Errand::Read { destination, after, most, answer }).await
    }

    /// Takes delivered messages out of the outbox.
    pub async fn forget(&self, destination: Destination, places: Vec<Place>) -> Result<(), String> {
        self.errand(|answer| Errand::Forget { destination, places, answer }).await
    }

    /// Whether a commit gets through. It takes its turn among the writes.
    pub async fn can_write(&self) -> bool {
        self.errand(Errand::Probe).await.is_ok()
    }

    pub async fn backlogs(&self) -> Result<Vec<Backlog>, String> {
        self.errand(Errand::Measure).await
    }

    pub fn queue_length(&self) -> usize {
        QUEUE_LENGTH - self.jobs.capacity()
    }

    pub fn is_open(&self) -> bool {
        !self.jobs.is_closed()
    }

    async fn errand<T>(&self, errand: impl FnOnce(Answer<T>) -> Errand) -> Result<T, String> {
        let (answer, answered) = oneshot::channel();
        // If the writer has stopped, this drops the answer's sender.
        drop(self.jobs.send(Job::Errand(errand(answer))).await);
        let outcome = answered.await.map_err(|_| "the server is stopping")?;
        outcome.map_err(|error| format!("the database failed: {error}"))
    }

    /// Finishes the waiting writes, and releases the database.
    pub async fn close(&self) {
        if self.jobs.send(Job::Stop).await.is_ok() {
            let mut model = self.watch();
            while model.changed().await.is_ok() {}
        }
    }
}
