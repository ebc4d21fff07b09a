//! The task that runs writes in order, and commits together those that were waiting together.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use deuteron_topology::{Kind, Model};
use tokio::sync::{mpsc, watch};

use super::Draft;
use super::database::{Database, Result, Row};
use crate::error::ApiError;

const BATCH_LENGTH: usize = 512;

/// Answers a write's caller, given how the commit went.
pub(super) type Reply = Box<dyn FnOnce(std::result::Result<(), ApiError>) + Send>;
/// Says whether its draft is to be kept.
type Write = Box<dyn FnOnce(&mut Draft) -> (bool, Reply) + Send>;

pub(super) enum Job {
    Write(Write),
    Stop,
}

pub(super) struct Writer {
    database: Database,
    kinds: Vec<Kind>,
    revision: i64,
    published: watch::Sender<Model>,
    /// A commit failed, and may have reached the disk all the same.
    in_doubt: bool,
}

impl Writer {
    pub async fn open(path: &Path, kinds: Vec<Kind>) -> Result<Self> {
        let database = Database::open(path).await?;
        let mut writer =
            Self { database, kinds, revision: 0, published: Default::default(), in_doubt: false };
        writer.load().await?;
        Ok(writer)
    }

    pub fn subscribe(&self) -> watch::Receiver<Model> {
        self.published.subscribe()
    }

    pub async fn run(mut self, mut queue: mpsc::Receiver<Job>) {
        let mut jobs = Vec::new();
        while queue.recv_many(&mut jobs, BATCH_LENGTH).await > 0 {
            let mut writes = Vec::with_capacity(jobs.len());
            for job in jobs.drain(..) {
                match job {
                    Job::Write(write) => writes.push(write),
                    Job::Stop => queue.close(),
                }
            }
            self.run_batch(writes).await;
        }
        if let Err(error) = self.database.close().await {
            tracing::warn!("the database did not close cleanly: {error}");
        }
    }

    async fn run_batch(&mut self, writes: Vec<Write>) {
        let settled = self.settle_doubt().await;
        let before = self.published.borrow().clone();
        let mut model = before.clone();
        let (mut replies, mut effects) = (Vec::new(), Vec::new());
        for write in writes {
            let mut draft = Draft { model: model.clone(), after_commit: Vec::new() };
            let Ok((keep, reply)) = catch_unwind(AssertUnwindSafe(|| write(&mut draft))) else { continue };
            replies.push(reply);
            if keep {
                model = draft.model;
                effects.append(&mut draft.after_commit);
            }
        }

        let committed = match settled {
            Ok(()) => self.commit(&before, model).await,
            Err(error) => Err(error),
        };
        let committed = committed.map_err(|error| {
            tracing::error!("cannot write to the database: {error}");
            ApiError::unavailable("The database did not confirm the write. The server's log has the cause.")
        });
        if committed.is_ok() {
            effects.into_iter().for_each(|effect| effect());
        }
        replies.into_iter().for_each(|reply| reply(committed.clone()));
    }

    async fn commit(&mut self, before: &Model, model: Model) -> Result<()> {
        let mut rows = Vec::new();
        for change in model.changes_since(before) {
            let body = change.after.map(|record| record.to_json()).transpose()?;
            rows.push(Row { kind: change.record.kind.name, id: change.record.uuid.to_string(), body });
        }
        if rows.is_empty() {
            return Ok(());
        }
        self.in_doubt = true;
        self.database.commit(self.revision + 1, &rows).await?;
        self.in_doubt = false;
        self.revision += 1;
        self.published.send_replace(model);
        Ok(())
    }

    async fn settle_doubt(&mut self) -> Result<()> {
        if !self.in_doubt {
            return Ok(());
        }
        let (head, seen) = (self.database.head().await?, self.revision);
        if head < seen {
            return Err(
                format!("it has gone back from revision {seen} to {head}; restart to accept that").into()
            );
        }
        if head > seen {
            self.load().await?;
        }
        self.in_doubt = false;
        Ok(())
    }

    async fn load(&mut self) -> Result<()> {
        let (revision, rows) = self.database.load().await?;
        let mut model = Model::default();
        for (name, id, body) in rows {
            let kind = self.kinds.iter().find(|kind| kind.name == name).ok_or_else(|| {
                format!(
                    "it holds records of the unknown kind {name}; run the version of Deuteron that wrote it"
                )
            })?;
            let record = kind.decode(&body).map_err(|error| format!("{name} {id} is damaged: {error}"))?;
            model.put_stored(record).map_err(|taken| format!("{name} {id} cannot be loaded: {taken}"))?;
        }
        self.revision = revision;
        self.published.send_replace(model);
        Ok(())
    }
}
