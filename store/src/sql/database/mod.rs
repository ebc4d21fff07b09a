//! Reads and writes the records, the log of changes, and the table `head`, over a connection that may break.
//!
//! The one row of `head` has the newest revision. A write locks that row, which puts the commits of all
//! servers in one order.

mod galera;

use std::collections::BTreeSet;
use std::fs::File;
use std::time::Duration;

use deuteron_topology::{LogPosition, Revision, Timeline};
use tokio::time::{Instant, timeout};

use super::connection::{Columns, Connection};
use super::mysql::{is_conflict, retry_on_conflict};
use super::statement::Statement;
use super::timeouts::LOCK_TIMEOUT;
use super::url::DatabaseUrl;
use super::{lock, schema};
use crate::error::{BoxError, Fallible};
use galera::TicketLock;

/// How many commits the log of changes keeps, and how often it is cut back to that.
const LOG_LENGTH: i64 = 10_000;
const TRIM_EVERY: i64 = 1_000;
/// Keep a statement under every database's limits on parameters and on size.
pub(crate) const ROWS_PER_STATEMENT: usize = 128;
pub(crate) const BYTES_PER_STATEMENT: usize = 1 << 20;
/// How long to wait for a reply: to an ordinary statement, and to one that reads or writes all records.
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(15);
pub(crate) const LOAD_TIMEOUT: Duration = Duration::from_secs(300);

const READ_ONLY: &str = "it is read-only; send Deuteron's connections to the primary";

/// A record's kind and id.
pub(crate) type RowKey = (String, String);
/// A record's kind, id and JSON.
pub type StoredRow = (String, String, String);

pub(crate) struct Row {
    pub kind: &'static str,
    pub id: String,
    /// The record as JSON, or nothing once it is deleted.
    pub body: Option<String>,
}

/// Identifies one attempt to commit. The token distinguishes it from another server's commit of the same
/// revision.
#[derive(Clone, Copy)]
pub(crate) struct Attempt {
    pub revision: i64,
    pub token: i64,
}

pub(crate) struct Database {
    url: DatabaseUrl,
    /// It is reopened only between transactions, so that no transaction continues in another session.
    connection: Option<Connection>,
    pub ticket_lock: TicketLock,
    _lock_file: Option<File>,
}

impl Database {
    pub async fn open(url: &DatabaseUrl) -> Fallible<Self> {
        let lock_file = if let DatabaseUrl::Sqlite(file) = url { Some(lock::file(file)?) } else { None };
        Self::prepare(url).await?;
        Ok(Self { _lock_file: lock_file, ..Self::new_session(url) })
    }

    /// Makes the tables, or brings them up to date.
    pub async fn prepare(url: &DatabaseUrl) -> Fallible<()> {
        let mut connection = connect(url, true).await?;
        within(LOAD_TIMEOUT, lock::schema(&mut connection)).await??;
        retry_on_conflict!(within(LOAD_TIMEOUT, schema::prepare(&mut connection)).await?)?;
        Ok(within(STATEMENT_TIMEOUT, connection.close()).await??)
    }

    /// Another session with a database that is already open. It connects when it is first used.
    pub fn new_session(url: &DatabaseUrl) -> Self {
        Self { url: url.clone(), connection: None, ticket_lock: TicketLock::new(), _lock_file: None }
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
        // The session may have broken while it was idle, so a first failure is retried.
        if let Ok(head) = self.read_head(self.select_head("").prepared()).await {
            return Ok(head);
        }
        self.reconnect().await?;
        retry_on_conflict!(self.read_head(self.select_head("").prepared()).await)
    }

    /// Begins a transaction that holds the head, and returns its revision. End it with
    /// [`commit`](Self::commit) or [`release`](Self::release).
    pub async fn lock(&mut self) -> Fallible<LogPosition> {
        if self.connection.is_some() {
            let started = Instant::now();
            let head = self.lock_on_session().await;
            if head.is_ok() || started.elapsed() >= LOCK_TIMEOUT {
                return head;
            }
            // The session may have broken while it was idle, so a first failure is retried.
            self.release().await;
        }
        self.reconnect().await?;
        self.lock_on_session().await
    }

    async fn lock_on_session(&mut self) -> Fallible<LogPosition> {
        match self.url {
            DatabaseUrl::Sqlite(_) => self.lock_head("BEGIN IMMEDIATE; ", "").await,
            _ if self.is_galera() => self.lock_with_ticket().await,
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
        // On Galera the first reply may report that the transaction was already rolled back.
        if retry_on_conflict!(self.execute(Statement::new("ROLLBACK")).await).is_err() {
            self.connection = None;
        }
        self.leave_queue().await;
    }

    pub async fn all_records(&mut self) -> Fallible<Vec<StoredRow>> {
        self.fetch_within(LOAD_TIMEOUT, Statement::new("SELECT kind, id, body FROM records")).await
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

    /// Call it with the head locked. Until then, the attempt's transaction could still commit.
    pub async fn is_committed(&mut self, attempt: Attempt) -> Fallible<bool> {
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
        statements.extend(self.ticket_lock.unlock_statement());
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
            for (is_primary,) in self.fetch(statement).await.map_err(with_hint)? {
                self.require_primary(is_primary)?;
            }
        }
        self.ticket_lock.is_queued = false;
        Ok(())
    }

    pub async fn close(&mut self) -> Fallible<()> {
        let Some(connection) = self.connection.take() else { return Ok(()) };
        Ok(within(STATEMENT_TIMEOUT, connection.close()).await??)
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
            DatabaseUrl::MariaDb(_) => "CONCAT(@@global.read_only) IN ('0', 'OFF')",
        }
    }

    /// A server that is not the primary may be out of date. A proxy does not move open sessions, so this one
    /// is closed.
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
        let [(format, timeline, revision, is_primary)] = self.fetch(select).await?[..] else {
            return Err("its table head does not have exactly one row; restore it from a backup".into());
        };
        self.require_primary(is_primary)?;
        schema::check_format(format)?;
        Ok(LogPosition { timeline: Timeline(timeline), revision: Revision(revision) })
    }

    pub async fn execute(&mut self, statement: Statement<'_>) -> Fallible<()> {
        self.fetch::<()>(statement).await.map(drop)
    }

    pub async fn fetch<T: Columns>(&mut self, statement: Statement<'_>) -> Fallible<Vec<T>> {
        self.fetch_within(STATEMENT_TIMEOUT, statement).await
    }

    pub async fn fetch_within<T: Columns>(
        &mut self,
        wait: Duration,
        statement: Statement<'_>,
    ) -> Fallible<Vec<T>> {
        let connection = self.connection.as_mut().ok_or("the connection is lost")?;
        let answer = within(wait, connection.fetch(statement)).await;
        let is_sqlite_error =
            matches!((&self.url, &answer), (DatabaseUrl::Sqlite(_), Ok(Err(sqlx::Error::Database(_)))));
        let answer = answer.and_then(|answer| Ok(answer?));
        // The server may have stepped down or lost its cluster, and a new session may reach another.
        if answer.as_ref().is_err_and(|cause| !is_sqlite_error && !is_conflict(cause)) {
            self.connection = None;
        }
        answer
    }
}

/// With the head locked, a key can be taken only by a row that should not be there.
fn with_hint(cause: BoxError) -> BoxError {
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

pub(crate) fn deletes(rows: &[Row]) -> Vec<Statement<'_>> {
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
