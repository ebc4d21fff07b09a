//! The replica: the published model, and how it follows the database.

use std::time::Instant;

use deuteron_topology::{Kind, LogPosition, Model, RecordRef, Revision, Timeline};
use tokio::sync::watch;

use crate::draft::{Bodies, Draft, Effect};
use crate::error::Fallible;
use crate::error::NotContinued;
use crate::outbox::Message;
use crate::probe::Probe;
use crate::sql::database::{Attempt, Database, Row, StoredRow};
use crate::sql::mysql::{is_conflict, retry_on_conflict};
use crate::sql::url::DatabaseUrl;
use crate::timeline::{Ancestry, next_timeline};

/// How often a commit is attempted, if Galera rolls it back and nothing else has been written in the
/// meantime.
const MAX_ATTEMPTS: u32 = 5;

/// A commit that has been sent, and what to publish if it turns out to be stored.
struct PendingCommit {
    attempt: Attempt,
    timeline: Timeline,
    model: Model,
    effects: Vec<Effect>,
}

enum CommitStatus {
    Committed,
    /// With the effects that were not run.
    NotCommitted(Vec<Effect>),
}

pub(crate) enum CommitError {
    NotStored(String),
    /// The next successful [`Replica::lock`] finds out whether it was stored.
    Unknown(String),
}

pub(crate) struct Replica {
    pub database: Database,
    kinds: Vec<Kind>,
    /// Whether this server has made a commit. Its first commit starts a timeline.
    has_written: bool,
    position: watch::Sender<LogPosition>,
    published: watch::Sender<Model>,
    in_doubt: Option<PendingCommit>,
    /// Heavy from a commit that failed until a probe passes.
    next_probe: Probe,
}

impl Replica {
    pub async fn open(url: &DatabaseUrl, kinds: Vec<Kind>) -> Fallible<Self> {
        let database = Database::open(url).await?;
        let (position, published, in_doubt, next_probe) = Default::default();
        let mut replica =
            Self { database, kinds, has_written: false, position, published, in_doubt, next_probe };
        retry_on_conflict!(replica.load().await)?;
        Ok(replica)
    }

    async fn load(&mut self) -> Fallible<()> {
        self.database.release().await;
        let head = self.database.snapshot().await?;
        self.reload(head).await
    }

    pub fn subscribe(&self) -> (watch::Receiver<Model>, watch::Receiver<LogPosition>) {
        (self.published.subscribe(), self.position.subscribe())
    }

    fn seen(&self) -> LogPosition {
        *self.position.borrow()
    }

    /// Catches up after asking, so that the model is no older than the answer.
    pub async fn continues(&mut self, position: LogPosition) -> Fallible<bool> {
        // A former primary might not have the position.
        self.database.head().await?;
        if self.database.ancestry_of(position).await? == Ancestry::Unrelated {
            return Ok(false);
        }
        self.refresh().await.map(|()| true)
    }

    /// Locks the head, and returns the model as it is there. An error leaves the head free.
    pub async fn lock(&mut self) -> Fallible<Model> {
        retry_on_conflict!(self.lock_and_resolve().await)?;
        Ok(self.published.borrow().clone())
    }

    /// Reconnects, resolves a commit that is in doubt, and catches up, as far as each is needed.
    pub async fn refresh(&mut self) -> Fallible<()> {
        retry_on_conflict!(self.refresh_once().await)
    }

    /// Fails unless a commit gets through.
    pub async fn probe(&mut self) -> Fallible<()> {
        retry_on_conflict!(self.probe_once().await)
    }

    pub fn may_be_full(&self) -> bool {
        self.next_probe == Probe::Heavy
    }

    async fn probe_once(&mut self) -> Fallible<()> {
        self.lock().await?;
        let outcome = self.database.probe(self.seen(), self.next_probe).await;
        self.next_probe = if outcome.is_ok() { Probe::Light } else { Probe::Heavy };
        if outcome.is_err() {
            self.database.release().await;
        }
        outcome
    }

    async fn refresh_once(&mut self) -> Fallible<()> {
        let outcome = if self.in_doubt.is_some() {
            self.lock().await.map(drop)
        } else if self.database.head().await? != self.seen() {
            self.catch_up().await
        } else {
            self.database.leave_queue().await;
            return Ok(());
        };
        self.database.release().await;
        outcome
    }

    /// Takes no lock, so it holds up no other server.
    async fn catch_up(&mut self) -> Fallible<()> {
        let head = self.database.snapshot().await?;
        if self.apply_log(head).await? { Ok(()) } else { self.reload(head).await }
    }

    /// Stores and publishes a draft, runs its effects, and frees the head that [`lock`](Self::lock) took.
    pub async fn commit(&mut self, draft: Draft) -> Result<(), CommitError> {
        let Draft { model, messages, after_commit: mut effects, bodies } = draft;
        let rows = match self.rows(&model, bodies) {
            Ok(rows) if !rows.is_empty() || !messages.is_empty() => rows,
            nothing => {
                self.database.release().await;
                nothing.map_err(|error| CommitError::NotStored(error.to_string()))?;
                effects.into_iter().for_each(|effect| effect());
                return Ok(());
            }
        };
        let (seen, mut attempts) = (self.seen(), 1);
        loop {
            let attempt = Attempt { revision: seen.revision.0 + 1, token: rand::random() };
            let mut pending =
                PendingCommit { attempt, timeline: seen.timeline, model: model.clone(), effects };
            let Err(error) = self.send(&mut pending, &rows, &messages).await else {
                self.publish_commit(pending);
                return Ok(());
            };

            // Even a conflict proves nothing: Galera also reports one when its member is cut off.
            (self.in_doubt, self.next_probe) = (Some(pending), Probe::Heavy);
            self.database.release().await;
            let outcome = match self.lock_and_resolve().await {
                Ok(CommitStatus::NotCommitted(kept))
                    if is_conflict(&error) && self.seen() == seen && attempts < MAX_ATTEMPTS =>
                {
                    (effects, attempts) = (kept, attempts + 1);
                    continue;
                }
                Ok(CommitStatus::NotCommitted(_)) => Err(CommitError::NotStored(error.to_string())),
                Ok(CommitStatus::Committed) => Ok(()),
                Err(_) => return Err(CommitError::Unknown(error.to_string())),
            };
            self.database.release().await;
            return outcome;
        }
    }

    async fn send(
        &mut self,
        pending: &mut PendingCommit,
        rows: &[Row],
        messages: &[Message],
    ) -> Fallible<()> {
        let seen = self.seen();
        self.database.extend_lock(seen, rows.len() + messages.len()).await?;
        let mut also = self.database.plan_appending(messages).await?;
        if !self.has_written {
            let (timeline, beginning) = next_timeline(seen);
            pending.timeline = timeline;
            also.extend(beginning);
        }
        self.database.commit(pending.attempt, rows, also).await
    }

    fn rows(&self, model: &Model, mut bodies: Bodies) -> serde_json::Result<Vec<Row>> {
        let before = self.published.borrow().clone();
        let rows = model.changes_since(&before).map(|change| {
            let made = bodies.remove(&change.record).filter(|(record, _)| Some(record) == change.after);
            let body = change
                .after
                .map(|record| made.map_or_else(|| record.to_json(), |(_, body)| Ok(body)))
                .transpose()?;
            Ok(Row { kind: change.record.kind.name, id: change.record.uuid.to_string(), body })
        });
        rows.collect()
    }

    fn publish_commit(&mut self, pending: PendingCommit) {
        self.has_written = true;
        self.publish(
            LogPosition { timeline: pending.timeline, revision: Revision(pending.attempt.revision) },
            pending.model,
        );
        pending.effects.into_iter().for_each(|effect| effect());
    }

    fn publish(&mut self, position: LogPosition, mut model: Model) {
        self.position.send_replace(position);
        model.edition = self.published.borrow().edition.supersede(position.revision, Instant::now());
        self.published.send_replace(model);
    }

    /// Locks the head and catches up. Returns whether a commit that was in doubt is stored.
    async fn lock_and_resolve(&mut self) -> Fallible<CommitStatus> {
        let committed = async {
            let mut head = self.database.lock().await?;
            let committed = self.resolve_in_doubt().await?;
            while !self.apply_log(head).await? {
                self.reload(head).await?;
                head = self.database.lock().await?;
            }
            Fallible::Ok(committed)
        };
        let committed = committed.await;
        if committed.is_err() {
            self.database.release().await;
        }
        committed
    }

    async fn resolve_in_doubt(&mut self) -> Fallible<CommitStatus> {
        let committed = match &self.in_doubt {
            Some(PendingCommit { attempt, .. }) => self.database.is_committed(*attempt).await?,
            None => false,
        };
        Ok(match self.in_doubt.take() {
            Some(pending) if committed => {
                self.publish_commit(pending);
                CommitStatus::Committed
            }
            pending => CommitStatus::NotCommitted(pending.map(|pending| pending.effects).unwrap_or_default()),
        })
    }

    /// Applies the log of changes up to `head`. Returns false if the log no longer reaches back far enough.
    async fn apply_log(&mut self, head: LogPosition) -> Fallible<bool> {
        let seen = self.seen();
        if head == seen {
            return Ok(true);
        }
        let (from, to) = (seen.revision.0, head.revision.0);
        let ancestry = match head.timeline == seen.timeline && to > from {
            true => Ancestry::Continued,
            false => self.database.ancestry_of(seen).await?,
        };
        match ancestry {
            Ancestry::Continued => {}
            Ancestry::Replaced => return Ok(false),
            Ancestry::Unrelated => return Err(NotContinued(from).into()),
        }
        let Some(keys) = self.database.touched(from, to).await? else { return Ok(false) };
        let rows = self.database.records(&keys).await?;
        let mut model = self.published.borrow().clone();
        // Remove them all before adding any, because a unique number may have passed from one to another.
        for (kind, id) in keys {
            model.remove(RecordRef { kind: kind_named(&self.kinds, &kind)?, uuid: id.parse()? });
        }
        self.publish(head, self.with_rows(model, rows)?);
        Ok(true)
    }

    /// Frees the head before decoding, which can take longer than the head may be held.
    async fn reload(&mut self, head: LogPosition) -> Fallible<()> {
        let rows = self.database.all_records().await?;
        self.database.release().await;
        self.publish(head, self.with_rows(Model::default(), rows)?);
        Ok(())
    }

    fn with_rows(&self, mut model: Model, rows: Vec<StoredRow>) -> Fallible<Model> {
        for row in rows {
            load_row(&mut model, &self.kinds, &row)
                .map_err(|fault| format!("{fault}; see `deuteron db check`"))?;
        }
        Ok(model)
    }
}

pub(crate) fn load_row(
    model: &mut Model,
    kinds: &[Kind],
    (name, id, body): &StoredRow,
) -> Result<RecordRef, String> {
    let record = kind_named(kinds, name)?.decode(body);
    let record = record.map_err(|error| format!("{name} {id} is damaged: {error}"))?;
    let reference = record.reference();
    model.put_stored(record).map_err(|taken| format!("{name} {id} cannot be loaded: {taken}"))?;
    Ok(reference)
}

fn kind_named(kinds: &[Kind], name: &str) -> Result<Kind, String> {
    kinds.iter().copied().find(|kind| kind.name == name).ok_or_else(|| {
        format!("it holds records of the unknown kind {name}; run the version of Deuteron that wrote it")
    })
}
