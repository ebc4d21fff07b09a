//! The handle by which the rest of a server reads and writes.

use std::sync::Arc;

use deuteron_topology::{Kind, LogPosition, Model};
use tokio::sync::{mpsc, oneshot, watch};

use crate::draft::Draft;
use crate::error::{DatabaseError, Fallible, WriteError};
use crate::head_reader::HeadReader;
use crate::outbox::{Destination, Offset, OutboxEntry, OutboxStats, StoredMessage};
use crate::replica::Replica;
use crate::sql::url::DatabaseUrl;
use crate::writer::{Author, Command, Reply, Request, Task, Value, Writer, Writes};

/// How many commands can wait for the writer.
const QUEUE_LENGTH: usize = 4096;

#[derive(Clone)]
pub struct Store {
    commands: mpsc::Sender<Command>,
    writes: Arc<Writes>,
    model: watch::Receiver<Model>,
    position: watch::Receiver<LogPosition>,
    head_reader: Option<HeadReader>,
}

impl Store {
    /// Loads every record; each must be of one of these `kinds`.
    pub async fn open(url: &DatabaseUrl, kinds: Vec<Kind>) -> Result<Self, DatabaseError> {
        let opening = async {
            let replica = Replica::open(url, kinds).await?;
            Fallible::Ok((replica, HeadReader::start(url).await?))
        };
        let (replica, head_reader) = opening.await.map_err(|error| DatabaseError::new(url, error))?;
        let (commands, queue) = mpsc::channel(QUEUE_LENGTH);
        let (model, position) = replica.subscribe();
        let writes = Arc::<Writes>::default();
        tokio::spawn(Writer::new(replica, queue, writes.clone()).run());
        Ok(Self { commands, writes, model, position, head_reader })
    }

    pub fn snapshot(&self) -> Model {
        self.model.borrow().clone()
    }

    pub fn watch(&self) -> watch::Receiver<Model> {
        self.model.clone()
    }

    pub fn position(&self) -> LogPosition {
        *self.position.borrow()
    }

    /// Whether the model contains every commit up to `position`, or an operator has accepted the database
    /// without them.
    pub async fn continues(&self, position: LogPosition) -> Result<bool, String> {
        self.request(|answer| Request::CheckAncestry { position, answer }).await
    }

    /// Queues `work`, and returns once its changes are durable. Long work may be run again from the start, so
    /// it must have no effect outside the draft.
    pub async fn write<T: Send + 'static, E: From<WriteError> + Send + 'static>(
        &self,
        author: Author,
        mut work: impl FnMut(&mut Draft) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E> {
        let task = Task::new(Box::new(move |draft| match work(draft) {
            Ok(value) => Ok(Box::new(value) as Value),
            Err(error) => Err(Box::new(error) as Value),
        }));
        match self.writes.push(author, task)?.await.map_err(|_| WriteError::Lost)?? {
            Ok(value) => Ok(*value.downcast().map_err(|_| WriteError::Lost)?),
            Err(error) => Err(*error.downcast().map_err(|_| WriteError::Lost)?),
        }
    }

    /// Catches up with what other servers had committed when it was called.
    pub async fn refresh(&self) -> Result<(), String> {
        let Some(head_reader) = &self.head_reader else { return self.refresh_by_writer().await };
        let seen = self.position();
        let Some(head) = head_reader.head().await else { return self.refresh_by_writer().await };
        if head.timeline != seen.timeline || head.revision < seen.revision {
            return self.refresh_by_writer().await;
        }
        // Usually the model is already there, or the writer is about to publish its own commit.
        let mut models = self.watch();
        tokio::select! {
            biased;
            true = async { models.wait_for(|model| model.revision() >= head.revision).await.is_ok() } => Ok(()),
            outcome = self.refresh_by_writer() => outcome,
        }
    }

    async fn refresh_by_writer(&self) -> Result<(), String> {
        let (answer, answered) = oneshot::channel();
        self.commands.try_send(Command::Refresh(answer)).map_err(|_| "too many requests are waiting")?;
        answered.await.map_err(|_| "the database failed".into())
    }

    /// As [`refresh`](Self::refresh), but does not wait. A writer with work to do catches up anyway.
    pub fn refresh_soon(&self) {
        if self.commands.capacity() == QUEUE_LENGTH && self.writes.length() == 0 {
            drop(self.commands.try_send(Command::Refresh(oneshot::channel().0)));
        }
    }

    /// The oldest entries of the outbox past `after`.
    pub async fn entries(
        &self,
        destination: Destination,
        after: Option<Offset>,
    ) -> Result<Vec<OutboxEntry>, String> {
        self.request(|answer| Request::ListMessages { destination, after, answer }).await
    }

    pub async fn messages(
        &self,
        destination: Destination,
        offsets: Vec<Offset>,
    ) -> Result<Vec<StoredMessage>, String> {
        self.request(|answer| Request::ReadMessages { destination, offsets, answer }).await
    }

    /// Takes messages out of the outbox. With `is_dropped`, they are counted as never delivered.
    pub async fn delete_messages(
        &self,
        destination: Destination,
        offsets: Vec<Offset>,
        is_dropped: bool,
    ) -> Result<(), String> {
        self.request(|answer| Request::DeleteMessages { destination, offsets, is_dropped, answer }).await
    }

    /// Whether a test commit succeeds. It waits in the same queue as other requests.
    pub async fn can_write(&self) -> bool {
        self.try_write().await.is_ok()
    }

    /// The same, with the reason for a failure.
    pub async fn try_write(&self) -> Result<(), String> {
        self.request(Request::Probe).await
    }

    pub async fn outbox_stats(&self) -> Result<Vec<OutboxStats>, String> {
        self.request(Request::OutboxStats).await
    }

    pub fn queue_length(&self) -> usize {
        self.writes.length()
    }

    pub fn is_open(&self) -> bool {
        !self.commands.is_closed()
    }

    async fn request<T>(&self, request: impl FnOnce(Reply<T>) -> Request) -> Result<T, String> {
        let (answer, answered) = oneshot::channel();
        // If the writer has stopped, this drops the answer's sender.
        drop(self.commands.send(Command::Request(request(answer))).await);
        let outcome = answered.await.map_err(|_| "the server is stopping")?;
        outcome.map_err(|error| format!("the database failed: {error}"))
    }

    /// Finishes the waiting writes, and releases the database.
    pub async fn close(&self) {
        if self.commands.send(Command::Stop).await.is_ok() {
            let mut model = self.watch();
            while model.changed().await.is_ok() {}
        }
    }
}
