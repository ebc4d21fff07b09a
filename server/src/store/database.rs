//! Versioned rows, the head revision and the log of changes, over a connection that may break.

use std::collections::BTreeSet;
use std::fs::File;
use std::time::Duration;

use deuteron_topology::{Era, Mark, Revision};
use tokio::time::{Instant, timeout};

use super::connection::{Columns, Connection, LOCK_WAIT, Statement};
use super::url::DatabaseUrl;
use super::{Fallible, claim, schema};

/// How many commits the log of changes keeps, and how often it is cut back to that.
const LOG_LENGTH: i64 = 10_000;
const TRIM_EVERY: i64 = 1_000;
/// Keep a statement under every database's limits on parameters and on size.
pub(super) const ROWS_PER_STATEMENT: usize = 128;
pub(super) const BYTES_PER_STATEMENT: usize = 1 << 20;
/// How long to wait for a database that says nothing: for most statements, and for all the records.
const ANSWER_WAIT: Duration = Duration::from_secs(15);
pub(super) const LOAD_WAIT: Duration = Duration::from_secs(300);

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
        within(LOAD_WAIT, schema::prepare(&mut connection)).await??;
        Ok(within(ANSWER_WAIT, connection.close()).await??)
    }

    /// A further session, for a database that is open. It connects when it is first used.
    pub fn beside(url: &DatabaseUrl) -> Self {
        Self { url: url.clone(), connection: None, _claim: None }
    }

    /// Call it only outside a transaction.
    pub async fn reconnect(&mut self) -> Fallible<()> {
        if self.connection.is_none() {
            self.connection = Some(connect(&self.url, false).await?);
        }
        Ok(())
    }

    /// Begins a transaction that sees one revision, and returns that. End it with [`release`](Self::release).
    pub async fn snapshot(&mut self) -> Fallible<Mark> {
        self.reconnect().await?;
        self.read_head(select_head(self.snapshot_start())).await
    }

    pub fn snapshot_start(&self) -> &'static str {
        match self.url {
            DatabaseUrl::Sqlite(_) => "BEGIN; ",
            DatabaseUrl::Postgres(_) => "BEGIN ISOLATION LEVEL REPEATABLE READ; ",
            DatabaseUrl::MariaDb(_) => "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; BEGIN; ",
        }
    }

    /// The head revision, with no lock.
    pub async fn head(&mut self) -> Fallible<Mark> {
        self.read_head(select_head("").prepared()).await
    }

    /// Begins a transaction that holds the head, and returns its revision. End it with
    /// [`commit`](Self::commit) or [`release`](Self::release).
    pub async fn lock(&mut self) -> Fallible<Mark> {
        let (begin, locking) = match self.url {
            DatabaseUrl::Sqlite(_) => ("BEGIN IMMEDIATE; ", ""),
            _ => ("BEGIN; ", " FOR UPDATE"),
        };
        if self.connection.is_some() {
            let started = Instant::now();
            let head = self.read_head(select_head(begin).sql(locking)).await;
            if head.is_ok() || started.elapsed() >= LOCK_WAIT {
                return head;
            }
            // The connection may have broken while it was idle, which need not fail this write.
            self.release().await;
        }
        self.reconnect().await?;
        self.read_head(select_head(begin).sql(locking)).await
    }

    /// Ends any transaction. A connection that cannot is dropped, which has the same effect.
    pub async fn release(&mut self) {
        if self.fetch::<()>(Statement::new("ROLLBACK")).await.is_err() {
            self.connection = None;
        }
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

    /// Ask with the head locked, as only then has the attempt's transaction surely ended.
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
        statements.push(Statement::new("COMMIT"));
        let statements = match self.url {
            DatabaseUrl::Sqlite(_) => Statement::joined(statements),
            DatabaseUrl::MariaDb(_) => Statement::joined_as_text(statements),
            _ => statements,
        };
        for statement in statements {
            self.fetch::<()>(statement).await?;
        }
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

    async fn read_head(&mut self, select: Statement<'_>) -> Fallible<Mark> {
        let [(format, era, revision)] = self.fetch::<(i64, i64, i64)>(select).await?[..] else {
            return Err("its table head does not have exactly one row; restore it from a backup".into());
        };
        schema::check_format(format)?;
        Ok(Mark { era: Era(era), revision: Revision(revision) })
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
        // Unless the database itself spoke, the state of the session is unknown.
        if !matches!(answer, Ok(Ok(_) | Err(sqlx::Error::Database(_)))) {
            self.connection = None;
        }
        Ok(answer??)
    }
}

async fn connect(url: &DatabaseUrl, create: bool) -> Fallible<Connection> {
    Ok(within(url.connect_timeout(), Connection::open(url, create)).await??)
}

async fn within<T>(wait: Duration, work: impl Future<Output = T>) -> Fallible<T> {
    timeout(wait, work).await.map_err(|_| format!("it did not answer within {} s", wait.as_secs()).into())
}

fn select_head(before: &'static str) -> Statement<'static> {
    Statement::new(before).sql("SELECT format, era, revision FROM head")
}

fn deletes(rows: &[Row]) -> Vec<Statement<'_>> {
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
