//! The published model, and how it keeps step with the database.

use std::time::Instant;

use deuteron_topology::{Kind, Model, RecordRef, Revision};
use tokio::sync::watch;

use super::database::{Attempt, Database, Row, StoredRow};
use super::url::DatabaseUrl;
use super::{Draft, Effect, Fallible};

/// A commit that has been sent, and what to do if it proves to have landed.
struct Pending {
    attempt: Attempt,
    model: Model,
    effects: Vec<Effect>,
}

pub(super) enum CommitError {
    NotStored(String),
    /// The next [`Replica::lock`] that succeeds settles it.
    Unknown(String),
}

pub(super) struct Replica {
    pub database: Database,
    kinds: Vec<Kind>,
    outbox_size: i64,
    revision: i64,
    published: watch::Sender<Model>,
    in_doubt: Option<Pending>,
}

impl Replica {
    pub async fn open(url: &DatabaseUrl, kinds: Vec<Kind>, outbox_size: i64) -> Fallible<Self> {
        let database = Database::open(url).await?;
        let mut replica =
            Self { database, kinds, outbox_size, revision: 0, published: Default::default(), in_doubt: None };
        let head = replica.database.snapshot().await?;
        replica.reload(head).await?;
        Ok(replica)
    }

    pub fn subscribe(&self) -> watch::Receiver<Model> {
        self.published.subscribe()
    }

    /// Locks the head, and returns the model as it is there. An error leaves the head free.
    pub async fn lock(&mut self) -> Fallible<Model> {
        self.lock_and_settle().await?;
        Ok(self.published.borrow().clone())
    }

    /// Reconnects, settles and catches up, if there is a need.
    pub async fn refresh(&mut self) -> Fallible<()> {
        let outcome = if self.in_doubt.is_some() {
            self.lock().await.map(drop)
        } else if self.database.head().await.ok() != Some(self.revision) {
            self.read_ahead().await
        } else {
            return Ok(());
        };
        self.database.release().await;
        outcome
    }

    /// Takes no lock, so it holds up no other server.
    async fn read_ahead(&mut self) -> Fallible<()> {
        let head = self.database.snapshot().await?;
        if self.follow_log(head).await? { Ok(()) } else { self.reload(head).await }
    }

    /// Stores and publishes a draft, runs its effects, and frees the head that [`lock`](Self::lock) took.
    pub async fn commit(&mut self, draft: Draft) -> Result<(), CommitError> {
        let Draft { model, messages, after_commit: mut effects } = draft;
        let appending = self.database.plan_appending(&messages, self.outbox_size).await;
        let (rows, appending) = match appending.and_then(|appending| Ok((self.rows(&model)?, appending))) {
            Ok((rows, appending)) if !rows.is_empty() || !messages.is_empty() => (rows, appending),
            nothing => {
                self.database.release().await;
                nothing.map_err(|error| CommitError::NotStored(error.to_string()))?;
                effects.into_iter().for_each(|effect| effect());
                return Ok(());
            }
        };
        effects.extend(appending.reports);
        let attempt = Attempt { revision: self.revision + 1, token: rand::random() };
        let pending = Pending { attempt, model, effects };
        let Err(error) = self.database.commit(attempt, &rows, appending.statements).await else {
            self.land(pending);
            return Ok(());
        };

        self.in_doubt = Some(pending);
        self.database.release().await;
        let Ok(landed) = self.lock_and_settle().await else {
            return Err(CommitError::Unknown(error.to_string()));
        };
        self.database.release().await;
        if landed { Ok(()) } else { Err(CommitError::NotStored(error.to_string())) }
    }

    fn rows(&self, model: &Model) -> serde_json::Result<Vec<Row>> {
        let before = self.published.borrow().clone();
        let rows = model.changes_since(&before).map(|change| {
            let body = change.after.map(|record| record.to_json()).transpose()?;
            Ok(Row { kind: change.record.kind.name, id: change.record.uuid.to_string(), body })
        });
        rows.collect()
    }

    fn land(&mut self, pending: Pending) {
        self.publish(pending.attempt.revision, pending.model);
        pending.effects.into_iter().for_each(|effect| effect());
    }

    fn publish(&mut self, revision: i64, mut model: Model) {
        self.revision = revision;
        model.edition = self.published.borrow().edition.supersede(Revision(revision), Instant::now());
        self.published.send_replace(model);
    }

    /// Says whether a commit that was in doubt has landed.
    async fn lock_and_settle(&mut self) -> Fallible<bool> {
        let landed = async {
            let mut head = self.database.lock().await?;
            let landed = self.settle().await?;
            while !self.follow_log(head).await? {
                self.reload(head).await?;
                head = self.database.lock().await?;
            }
            Fallible::Ok(landed)
        };
        let landed = landed.await;
        if landed.is_err() {
            self.database.release().await;
        }
        landed
    }

    async fn settle(&mut self) -> Fallible<bool> {
        let Some(attempt) = self.in_doubt.as_ref().map(|pending| pending.attempt) else { return Ok(false) };
        let landed = self.database.has_landed(attempt).await?;
        if let Some(pending) = self.in_doubt.take().filter(|_| landed) {
            self.land(pending);
        }
        Ok(landed)
    }

    /// Says whether the log reached back far enough.
    async fn follow_log(&mut self, head: i64) -> Fallible<bool> {
        let seen = self.revision;
        if head == seen {
            return Ok(true);
        }
        if head < seen {
            return Err(
                format!("it has gone back from revision {seen} to {head}; restart to accept that").into()
            );
        }
        let Some(keys) = self.database.touched(seen, head).await? else { return Ok(false) };
        let rows = self.database.records(&keys).await?;
        let mut model = self.published.borrow().clone();
        // All go before any returns, as a number may have passed from one of them to another.
        for (kind, id) in keys {
            model.remove(RecordRef { kind: self.kind(&kind)?, uuid: id.parse()? });
        }
        self.publish(head, self.with_rows(model, rows)?);
        Ok(true)
    }

    /// Frees the head before decoding, which can take longer than the head may be held.
    async fn reload(&mut self, head: i64) -> Fallible<()> {
        let rows = self.database.all_records().await?;
        self.database.release().await;
        self.publish(head, self.with_rows(Model::default(), rows)?);
        Ok(())
    }

    fn with_rows(&self, mut model: Model, rows: Vec<StoredRow>) -> Fallible<Model> {
        for (name, id, body) in rows {
            let record = self.kind(&name)?.decode(&body);
            let record = record.map_err(|error| format!("{name} {id} is damaged: {error}"))?;
            model.put_stored(record).map_err(|taken| format!("{name} {id} cannot be loaded: {taken}"))?;
        }
        Ok(model)
    }

    fn kind(&self, name: &str) -> Result<Kind, String> {
        self.kinds.iter().copied().find(|kind| kind.name == name).ok_or_else(|| {
            format!("it holds records of the unknown kind {name}; run the version of Deuteron that wrote it")
        })
    }
}
