//! Versioned rows, the head revision and the log of changes, over a connection that may break.

use std::collections::BTreeSet;
use std::fs::File;
use std::time::Duration;

use deuteron_topology::{LogPosition, Revision, Timeline};
use tokio::time::{Instant, timeout};

use super::connection::{Columns, Connection, LOCK_WAIT, Statement};
use super::mysql::{is_conflict, past_conflicts};
use super::turns::Turn;
use super::url::DatabaseUrl;
use super::{Cause, Fallible, claim, schema};

/// How many commits the log of changes keeps, and how often it is cut back to that.
const LOG_LENGTH: i64 = 10_000;
const TRIM_EVERY: i64 = 1_000;
/// Keep a statement under every database's limits on parameters and on size.
pub(super) const ROWS_PER_STATEMENT: usize = 128;
pub(super) const BYTES_PER_STATEMENT: usize = 1 << 20;
/// How long to wait for a database that says nothing: for most statements, and for all the records.
const ANSWER_WAIT: Duration = Duration::from_secs(15);
pub(super) const LOAD_WAIT: Duration = Duration::from_secs(300);

const READ_ONLY: &str = "it is read-only; send Deuteron's connections to the primary";

/// A record's kind and id.
pub(super) type RowKey = (String, String);
/// A record's kind, id and JSON.
pub(super) type StoredRow = (String, String, String);

pub(super) struct Row {
    pub kind: &'static str,
    pub id: String,
    /// The record as JSON, or nothing once it is deleted.
    pub body: Option<String>,
}

/// Names one attempt to commit. The token tells it from another's commit of the same revision.
#[derive(Clone, Copy)]
pub(super) struct Attempt {
    pub revision: i64,
    pub token: i64,
}

pub(super) struct Database {
    url: DatabaseUrl,
    /// It is reopened only between transactions, so none goes on in another session.
    connection: Option<Connection>,
    pub turn: Turn,
    _claim: Option<File>,
}

impl Database {
    pub async fn open(url: &DatabaseUrl) -> Fallible<Self> {
        let claim = if let DatabaseUrl::Sqlite(file) = url { Some(claim::file(file)?) } else { None };
        Self::prepare(url).await?;
        Ok(Self { _claim: claim, ..Self::beside(url) })
    }

    /// Makes the tables, or brings them up to date.
    pub async fn prepare(url: &DatabaseUrl) -> Fallible<()> {
        let mut connection = connect(url, true).await?;
        within(LOAD_WAIT, claim::schema(&mut connection)).await??;
        past_conflicts!(within(LOAD_WAIT, schema::prepare(&mut connection)).await?)?;
        Ok(within(ANSWER_WAIT, connection.close()).await??)
    }

    /// A further session, for a database that is open. It connects when it is first used.
    pub fn beside(url: &DatabaseUrl) -> Self {
        Self { url: url.clone(), connection: None, turn: Turn::new(), _claim: None }
    }

    /// Call it only outside a transaction.
    pub async fn reconnect(&mut self) -> Fallible<()> {
        if self.connection.is_none() {
            self.connection = Some(connect(&self.url, false).await?);
        }
        Ok(())
    }

    /// Begins a transaction that sees one revision, and returns that. End it with [`release`](Self::release).
    pub async fn snapshot(&mut self) -> Fallible<LogPosition> {
        self.reconnect().await?;
        self.read_head(self.select_head(self.snapshot_start())).await
    }

    pub fn snapshot_start(&self) -> &'static str {
        match self.url {
            DatabaseUrl::Sqlite(_) => "BEGIN; ",
            DatabaseUrl::Postgres(_) => "BEGIN ISOLATION LEVEL REPEATABLE READ; ",
            DatabaseUrl::MariaDb(_) => "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; BEGIN; ",
        }
    }

    /// The head revision, with no lock. Call it only outside a transaction.
    pub async fn head(&mut self) -> Fallible<LogPosition> {
        // The session may have gone bad while it was idle, which need not fail this look.
        if let Ok(head) = self.read_head(self.select_head("").prepared()).await {
            return Ok(head);
        }
        self.reconnect().await?;
        past_conflicts!(self.read_head(self.select_head("").prepared()).await)
    }

    /// Begins a transaction that holds the head, and returns its revision. End it with
    /// [`commit`](Self::commit) or [`release`](Self::release).
    pub async fn lock(&mut self) -> Fallible<LogPosition> {
        if self.connection.is_some() {
            let started = Instant::now();
            let head = self.lock_on_session().await;
            if head.is_ok() || started.elapsed() >= LOCK_WAIT {
                return head;
            }
            // The session may have gone bad while it was idle, which need not fail this write.
            self.release().await;
        }
        self.reconnect().await?;
        self.lock_on_session().await
    }

    async fn lock_on_session(&mut self) -> Fallible<LogPosition> {
        match self.url {
            DatabaseUrl::Sqlite(_) => self.lock_head("BEGIN IMMEDIATE; ", "").await,
            _ if self.is_galera() => self.lock_in_turn().await,
            _ => self.lock_head("BEGIN; ", " FOR UPDATE").await,
        }
    }

    pub async fn lock_head(&mut self, begin: &'static str, locking: &'static str) -> Fallible<LogPosition> {
        self.read_head(self.select_head(begin).sql(locking)).await
    }

    fn is_galera(&self) -> bool {
        self.connection.as_ref().is_some_and(Connection::is_galera)
    }

    /// Ends any transaction. A connection that cannot is dropped, which has the same effect.
    pub async fn release(&mut self) {
        // On Galera the first answer may be the news that the transaction is undone already.
        if past_conflicts!(self.execute(Statement::new("ROLLBACK")).await).is_err() {
            self.connection = None;
        }
        self.leave_queue().await;
    }

    pub async fn all_records(&mut self) -> Fallible<Vec<StoredRow>> {
        self.fetch_within(LOAD_WAIT, Statement::new("SELECT kind, id, body FROM records")).await
    }

    /// Those of these records that exist.
    pub async fn records(&mut self, keys: &[RowKey]) -> Fallible<Vec<StoredRow>> {
        let mut rows = Vec::new();
        for chunk in keys.chunks(ROWS_PER_STATEMENT) {
            let select = Statement::new("SELECT kind, id, body FROM records WHERE FALSE");
            let select = chunk.iter().fold(select, |select, (kind, id)| or_record(select, kind, id));
            rows.extend(self.fetch(select).await?);
        }
        Ok(rows)
    }

    /// What the commits after `seen` wrote or deleted, unless the log has lost some of them.
    pub async fn touched(&mut self, seen: i64, head: i64) -> Fallible<Option<Vec<RowKey>>> {
        let select = Statement::new("SELECT touched FROM changes WHERE revision > ? AND revision <= ?");
        let log: Vec<(String,)> = self.fetch(select.number(seen).number(head)).await?;
        if log.len() as i64 != head - seen {
            return Ok(None);
        }
        let mut keys = BTreeSet::new();
        for (touched,) in log {
            keys.extend(serde_json::from_str::<Vec<RowKey>>(&touched)?);
        }
        Ok(Some(keys.into_iter().collect()))
    }

    /// Ask with the head locked, as only then can the attempt's transaction no longer commit.
    pub async fn has_landed(&mut self, attempt: Attempt) -> Fallible<bool> {
        let select = Statement::new("SELECT token FROM changes WHERE revision = ?").number(attempt.revision);
        Ok(self.fetch::<(i64,)>(select).await? == [(attempt.token,)])
    }

    /// Stores `rows` and the effect of `also` durably, and frees the head. After an error they may or may
    /// not be stored.
    pub async fn commit(
        &mut self,
        Attempt { revision, token }: Attempt,
        rows: &[Row],
        also: Vec<Statement<'_>>,
    ) -> Fallible<()> {
        let touched = serde_json::to_string(&rows.iter().map(|row| (row.kind, &row.id)).collect::<Vec<_>>())?;
        let log = Statement::new("INSERT INTO changes (revision, token, touched) VALUES (?, ?, ?)");
        let mut statements = self.upserts(revision, rows);
        statements.extend(deletes(rows));
        statements.extend(also);
        statements.push(log.number(revision).number(token).text(&touched));
        statements.push(Statement::new("UPDATE head SET revision = ?").number(revision));
        if revision % TRIM_EVERY == 0 {
            let trim = Statement::new("DELETE FROM changes WHERE revision <= ?");
            statements.push(trim.number(revision - LOG_LENGTH));
        }
        self.finish(statements).await
    }

    /// Runs the last statements of a transaction that holds the head, and commits it.
    pub async fn finish(&mut self, mut statements: Vec<Statement<'_>>) -> Fallible<()> {
        statements.extend(self.turn.ending());
        statements.push(Statement::new("COMMIT"));
        let statements = match self.url {
            DatabaseUrl::Sqlite(_) => Statement::joined(statements),
            DatabaseUrl::MariaDb(_) if !self.is_galera() => {
                // A privileged account can commit after the primary has stepped down, too late for its successor.
                statements.push(Statement::new("SELECT ").sql(self.is_primary()));
                Statement::joined_as_text(statements)
            }
            _ => statements,
        };
        for statement in statements {
            for (is_primary,) in self.fetch(statement).await.map_err(with_advice)? {
                self.require_primary(is_primary)?;
            }
        }
        self.turn.is_queued = false;
        Ok(())
    }

    pub async fn close(&mut self) -> Fallible<()> {
        let Some(connection) = self.connection.take() else { return Ok(()) };
        Ok(within(ANSWER_WAIT, connection.close()).await??)
    }

    pub fn upserts<'a>(&self, revision: i64, rows: &'a [Row]) -> Vec<Statement<'a>> {
        let replace = match self.url {
            DatabaseUrl::MariaDb(_) => {
                " ON DUPLICATE KEY UPDATE revision = VALUES(revision), body = VALUES(body)"
            }
            _ => " ON CONFLICT (kind, id) DO UPDATE SET revision = excluded.revision, body = excluded.body",
        };
        let mut kept = rows.iter().filter_map(|row| Some((row, row.body.as_deref()?))).peekable();
        let mut statements = Vec::new();
        while kept.peek().is_some() {
            let mut insert = Statement::new("INSERT INTO records (kind, id, revision, body) VALUES ");
            let mut bytes = 0;
            for (index, (row, body)) in kept.by_ref().take(ROWS_PER_STATEMENT).enumerate() {
                insert = insert.sql(if index == 0 { "(?, ?, ?, ?)" } else { ", (?, ?, ?, ?)" });
                insert = insert.text(row.kind).text(&row.id).number(revision).text(body);
                bytes += body.len();
                if bytes > BYTES_PER_STATEMENT {
                    break;
                }
            }
            statements.push(insert.sql(replace));
        }
        statements
    }

    /// SQL that is false on a replica, and on a primary that has stepped down.
    pub fn is_primary(&self) -> &'static str {
        match self.url {
            DatabaseUrl::Sqlite(_) => "TRUE",
            DatabaseUrl::Postgres(_) => "current_setting('transaction_read_only') = 'off'",
            DatabaseUrl::MariaDb(_) => "CONCAT(::global.read_only) IN ('0', 'OFF')",
        }
    }

    /// What any other server says may be out of date. A proxy moves no session, so this one must end.
    pub fn require_primary(&mut self, is_primary: bool) -> Fallible<()> {
        if !is_primary {
            self.connection = None;
            return Err(READ_ONLY.into());
        }
        Ok(())
    }

    fn select_head(&self, before: &'static str) -> Statement<'static> {
        Statement::new(before).sql("SELECT format, era, revision, ").sql(self.is_primary()).sql(" FROM head")
    }

    async fn read_head(&mut self, select: Statement<'_>) -> Fallible<LogPosition> {
        let [(format, era, revision, is_primary)] = self.fetch(select).await?[..] else {
            return Err("its table head does not have exactly one row; restore it from a backup".into());
        };
        self.require_primary(is_primary)?;
        schema::check_format(format)?;
        Ok(LogPosition { era: Timeline(era), revision: Revision(revision) })
    }

    pub async fn execute(&mut self, statement: Statement<'_>) -> Fallible<()> {
        self.fetch::<()>(statement).await.map(drop)
    }

    pub async fn fetch<T: Columns>(&mut self, statement: Statement<'_>) -> Fallible<Vec<T>> {
        self.fetch_within(ANSWER_WAIT, statement).await
    }

    pub async fn fetch_within<T: Columns>(
        &mut self,
        wait: Duration,
        statement: Statement<'_>,
    ) -> Fallible<Vec<T>> {
        let connection = self.connection.as_mut().ok_or("the connection is lost")?;
        let answer = within(wait, connection.fetch(statement)).await;
        let is_sqlites_word =
            matches!((&self.url, &answer), (DatabaseUrl::Sqlite(_), Ok(Err(sqlx::Error::Database(_)))));
        let answer = answer.and_then(|answer| Ok(answer?));
        // The server may have stepped down or lost its cluster, and a new session may reach another.
        if answer.as_ref().is_err_and(|cause| !is_sqlites_word && !is_conflict(cause)) {
            self.connection = None;
        }
        answer
    }
}

/// With the head locked, a key can be taken only by a row that should not be there.
fn with_advice(cause: Cause) -> Cause {
    let error = cause.downcast_ref().and_then(sqlx::Error::as_database_error);
    match error.is_some_and(|error| error.is_unique_violation()) {
        true => format!("{cause}; see `deuteron db check`").into(),
        false => cause,
    }
}

async fn connect(url: &DatabaseUrl, create: bool) -> Fallible<Connection> {
    Ok(within(url.connect_timeout(), Connection::open(url, create)).await??)
}

async fn within<T>(wait: Duration, work: impl Future<Output = T>) -> Fallible<T> {
    timeout(wait, work).await.map_err(|_| format!("it did not answer within {} s", wait.as_secs()).into())
}

pub(super) fn deletes(rows: &[Row]) -> Vec<Statement<'_>> {
    let deleted: Vec<_> = rows.iter().filter(|row| row.body.is_none()).collect();
    let chunks = deleted.chunks(ROWS_PER_STATEMENT).map(|chunk| {
        let delete = Statement::new("DELETE FROM records WHERE FALSE");
        chunk.iter().fold(delete, |delete, &row| or_record(delete, row.kind, &row.id))
    });
    chunks.collect()
}

fn or_record<'a>(statement: Statement<'a>, kind: &'a str, id: &'a str) -> Statement<'a> {
    statement.sql(" OR (kind = ? AND id = ?)").text(kind).text(id)
}
