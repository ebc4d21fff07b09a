//! The writer: one task that runs writes in order, and commits those that were waiting together as a batch.

mod author;
mod queue;
mod runner;
mod task;

use std::fmt::Display;
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use deuteron_topology::{LogPosition, Model};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};

use crate::error::NotContinued;
use crate::error::{Fallible, WriteError};
use crate::outbox::{Destination, Offset, OutboxEntry, OutboxStats, StoredMessage};
use crate::replica::{CommitError, Replica};
pub use author::Author;
pub(crate) use runner::Writes;
use runner::{Batch, Runner};
pub(crate) use task::{Task, Value};

/// The most commands that are handled between two batches of writes.
const MAX_COMMANDS: usize = 512;
/// How often the writer checks on parked and detached writes.
const BUSY_CHECK: Duration = Duration::from_millis(50);
/// How often an idle writer polls the head. That also keeps its session alive.
const IDLE_CHECK: Duration = Duration::from_secs(1);

pub(crate) enum Command {
    Request(Request),
    /// The sender is dropped if it fails.
    Refresh(oneshot::Sender<()>),
    Stop,
}

/// Work for the writer's session that changes no record.
pub(crate) enum Request {
    ListMessages { destination: Destination, after: Option<Offset>, answer: Reply<Vec<OutboxEntry>> },
    ReadMessages { destination: Destination, offsets: Vec<Offset>, answer: Reply<Vec<StoredMessage>> },
    DeleteMessages { destination: Destination, offsets: Vec<Offset>, is_dropped: bool, answer: Reply<()> },
    OutboxStats(Reply<Vec<OutboxStats>>),
    Probe(Reply<()>),
    CheckAncestry { position: LogPosition, answer: Reply<bool> },
}

pub(crate) type Reply<T> = oneshot::Sender<Fallible<T>>;

pub(crate) struct Writer {
    replica: Replica,
    queue: mpsc::Receiver<Command>,
    is_closed: bool,
    writes: Arc<Writes>,
    runner: Option<Runner>,
    /// These two have been taken from the queue, and are handled around the next batch.
    requests: Vec<Request>,
    readers: Vec<oneshot::Sender<()>>,
    /// The failure last logged, so that an outage does not fill the log.
    last_error: Option<String>,
}

impl Writer {
    pub fn new(replica: Replica, queue: mpsc::Receiver<Command>, writes: Arc<Writes>) -> Self {
        let (is_closed, runner, requests, readers, last_error) = Default::default();
        Self { replica, queue, is_closed, writes, runner, requests, readers, last_error }
    }

    pub async fn run(mut self) {
        loop {
            if !self.writes.is_ready() {
                let (is_busy, writes) = (self.writes.is_busy(), self.writes.clone());
                if self.is_closed && !is_busy {
                    break;
                }
                tokio::select! {
                    command = self.queue.recv(), if !self.is_closed => match command {
                        Some(command) => self.accept(command),
                        None => self.is_closed = true,
                    },
                    () = writes.wakeup.notified() => {}
                    () = sleep(if is_busy { BUSY_CHECK } else { IDLE_CHECK }) => {
                        self.poll_head().await;
                    }
                }
            }
            self.accept_waiting();
            let readers = take(&mut self.readers);
            if !readers.is_empty() && self.poll_head().await {
                readers.into_iter().for_each(|reader| _ = reader.send(()));
            }
            if self.writes.is_ready() {
                self.run_batch().await;
            }
            for request in take(&mut self.requests) {
                self.run_request(request).await;
            }
        }
        if let Err(error) = self.replica.database.close().await {
            tracing::warn!("the database did not close cleanly: {error}");
        }
    }

    fn accepted_commands(&self) -> usize {
        self.requests.len() + self.readers.len()
    }

    fn accept(&mut self, command: Command) {
        match command {
            Command::Request(request) => self.requests.push(request),
            Command::Refresh(reader) => self.readers.push(reader),
            Command::Stop => {
                self.writes.close();
                self.queue.close();
            }
        }
    }

    fn accept_waiting(&mut self) {
        while self.accepted_commands() < MAX_COMMANDS
            && let Ok(command) = self.queue.try_recv()
        {
            self.accept(command);
        }
    }

    /// Says whether the database answered.
    async fn poll_head(&mut self) -> bool {
        let outcome = self.replica.refresh().await;
        match &outcome {
            // A full disk answers too.
            Ok(()) if self.replica.may_be_full() => {}
            Ok(()) => self.note_success(),
            Err(error) => self.note_failure(error),
        }
        outcome.is_ok()
    }

    async fn run_request(&mut self, request: Request) {
        match request {
            Request::ListMessages { destination, after, answer } => {
                let list = async {
                    // This makes sure of a session on the primary.
                    self.replica.database.head().await?;
                    self.replica.database.entries(destination, after).await
                };
                drop(answer.send(list.await));
            }
            Request::ReadMessages { destination, offsets, answer } => {
                // The change that a message reports must be readable on this server before the message is
                // sent.
                let read = async {
                    let messages = self.replica.database.messages(destination, &offsets).await;
                    self.replica.refresh().await.and(messages)
                };
                drop(answer.send(read.await));
            }
            Request::OutboxStats(answer) => {
                if !answer.is_closed() && self.poll_head().await {
                    drop(answer.send(self.replica.database.outbox_stats().await));
                }
            }
            Request::Probe(answer) if answer.is_closed() => {}
            Request::Probe(answer) => {
                let outcome = self.replica.probe().await;
                match &outcome {
                    Ok(()) => self.note_success(),
                    Err(error) => self.note_failure(error),
                }
                drop(answer.send(outcome));
            }
            Request::CheckAncestry { position, answer } => {
                drop(answer.send(self.replica.continues(position).await))
            }
            Request::DeleteMessages { destination, offsets, is_dropped, answer } => {
                drop(
                    answer
                        .send(self.replica.database.delete_messages(destination, &offsets, is_dropped).await),
                );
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
                let refusal =
                    if error.is::<NotContinued>() { WriteError::NotContinued } else { WriteError::NotStored };
                self.note_failure(error);
                return self.writes.refuse_waiting(refusal);
            }
        };
        let (Batch { draft, outcomes, .. }, runner) = runner.run(&self.writes, head).await;
        self.runner = runner;

        let started = Instant::now();
        let committed = self.replica.commit(draft).await.map_err(|error| {
            let (cause, refusal) = match error {
                CommitError::NotStored(cause) => (cause, WriteError::NotStored),
                CommitError::Unknown(cause) => (cause, WriteError::InDoubt),
            };
            self.note_failure(cause);
            refusal
        });
        if committed.is_ok() {
            self.note_success();
        }
        self.writes.answer(outcomes, committed, started.elapsed());
    }

    fn note_failure(&mut self, cause: impl Display) {
        let cause = cause.to_string();
        if self.last_error.as_ref() != Some(&cause) {
            tracing::error!("cannot write to the database: {cause}");
            self.last_error = Some(cause);
        }
    }

    fn note_success(&mut self) {
        if self.last_error.take().is_some() {
            tracing::info!("the database is answering");
        }
    }
}
