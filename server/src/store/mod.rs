//! The model in memory, and the one order in which it changes.
//!
//! Readers take a snapshot and never wait. Writes take turns at a single writer, and nothing that they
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
mod queue;
mod replica;
mod roster;
mod runner;
mod schema;
mod task;
mod turns;
mod url;
mod url_tls;
mod writer;

use std::sync::Arc;

use deuteron_topology::{FastMap, Kind, LogPosition, Model, RecordRef, Stored};
use tokio::sync::{mpsc, oneshot, watch};

use crate::error::{ApiError, DatabaseError, Result};
pub(crate) use history::NOT_CONTINUED;
use lookout::Lookout;
pub(crate) use outbox::{Backlog, Destination, ENTRIES_PER_READ, Entry, Message, Place, ProjectKey, Waiting};
pub(crate) use queue::Author;
use replica::Replica;
pub(crate) use roster::{Lease, LeaseTable, Member, Move, Roster};
use runner::Writes;
use task::{Task, Value};
pub use url::DatabaseUrl;
use writer::{Answer, Errand, Job, Writer};

/// How many errands and reads can wait for the writer.
const QUEUE_LENGTH: usize = 4096;

type Cause = Box<dyn std::error::Error + Send + Sync>;
pub(crate) type Fallible<T> = Result<T, Cause>;
type Effect = Box<dyn FnOnce() + Send>;
type Bodies = FastMap<RecordRef, (Stored, String)>;

/// A private copy of the model for one write to change. It is thrown away if the write fails.
pub(crate) struct Draft {
    pub model: Model,
    pub messages: Vec<Message>,
    /// Run in the order of the writes, once they are durable and published.
    pub after_commit: Vec<Effect>,
    /// The JSON of some changed records. A long write makes its own, so that the writer need not.
    bodies: Bodies,
}

impl Draft {
    pub fn of(model: Model) -> Self {
        Self { model, messages: Vec::new(), after_commit: Vec::new(), bodies: Bodies::default() }
    }
}

#[derive(Clone)]
pub(crate) struct Store {
    jobs: mpsc::Sender<Job>,
    writes: Arc<Writes>,
    model: watch::Receiver<Model>,
    mark: watch::Receiver<LogPosition>,
    lookout: Option<Lookout>,
}

impl Store {
    /// Loads every record; each must be of one of these `kinds`.
    pub async fn open(url: &DatabaseUrl, kinds: Vec<Kind>) -> Result<Self, DatabaseError> {
        let opening = async {
            let replica = Replica::open(url, kinds).await?;
            Fallible::Ok((replica, Lookout::start(url).await?))
        };
        let (replica, lookout) = opening
            .await
            .map_err(|error| DatabaseError { database: url.to_string(), reason: error.to_string() })?;
        let (jobs, queue) = mpsc::channel(QUEUE_LENGTH);
        let (model, mark) = replica.subscribe();
        let writes = Arc::<Writes>::default();
        tokio::spawn(Writer::new(replica, queue, writes.clone()).run());
        Ok(Self { jobs, writes, model, mark, lookout })
    }

    pub fn snapshot(&self) -> Model {
        self.model.borrow().clone()
    }

    pub fn watch(&self) -> watch::Receiver<Model> {
        self.model.clone()
    }

    pub fn mark(&self) -> LogPosition {
        *self.mark.borrow()
    }

    /// Whether the model has all that led to `mark`, or an operator has said to go on without.
    pub async fn continues(&self, mark: LogPosition) -> Result<bool, String> {
        self.errand(|answer| Errand::Compare { mark, answer }).await
    }

    /// Runs `work` in its author's turn, and answers once its changes are durable. If it is long, it may
    /// be run again from the start, so it must have no effect outside the draft.
    pub async fn write<T: Send + 'static>(
        &self,
        author: Author,
        mut work: impl FnMut(&mut Draft) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let task = Task::new(Box::new(move |draft| work(draft).map(|value| Box::new(value) as Value)));
        let lost = || ApiError::internal("the writer lost a write");
        let value = self.writes.push(author, task)?.await.map_err(|_| lost())??;
        value.downcast().map(|value| *value).map_err(|_| lost())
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
        if self.jobs.capacity() == QUEUE_LENGTH && self.writes.length() == 0 {
            drop(self.jobs.try_send(Job::Refresh(oneshot::channel().0)));
        }
    }

    /// The oldest entries of the outbox past `after`.
    pub async fn entries(
        &self,
        destination: Destination,
        after: Option<Place>,
    ) -> Result<Vec<Entry>, String> {
        self.errand(|answer| Errand::List { destination, after, answer }).await
    }

    pub async fn waiting(
        &self,
        destination: Destination,
        places: Vec<Place>,
    ) -> Result<Vec<Waiting>, String> {
        self.errand(|answer| Errand::Read { destination, places, answer }).await
    }

    /// Takes messages out of the outbox, and counts them if they are lost.
    pub async fn forget(
        &self,
        destination: Destination,
        places: Vec<Place>,
        is_lost: bool,
    ) -> Result<(), String> {
        self.errand(|answer| Errand::Forget { destination, places, is_lost, answer }).await
    }

    /// Whether a commit gets through. It takes its turn among the writes.
    pub async fn can_write(&self) -> bool {
        self.errand(Errand::Probe).await.is_ok()
    }

    pub async fn backlogs(&self) -> Result<Vec<Backlog>, String> {
        self.errand(Errand::Measure).await
    }

    pub fn queue_length(&self) -> usize {
        self.writes.length()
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
