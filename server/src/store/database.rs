//! All of the SQL: versioned rows, the head revision and the log of changes.

use std::error::Error;
use std::fs::{self, File, TryLockError};
use std::path::Path;
use std::time::Duration;

use sqlx::migrate::{Migration, MigrationType, Migrator};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous};
use sqlx::{ConnectOptions, Connection, QueryBuilder, SqlSafeStr, SqliteConnection};

/// The version of the rows' JSON. Raise it when an older server would misread or drop something.
const FORMAT: i64 = 1;
const MIGRATIONS: [(&str, &str); 1] = [("records", include_str!("../../migrations/0001_records.sql"))];
/// How many commits the log of changes keeps, and how often it is cut back to that.
const LOG_LENGTH: i64 = 10_000;
const TRIM_EVERY: i64 = 1_000;
/// Keeps a statement under every database's limit on parameters.
const ROWS_PER_STATEMENT: usize = 128;

pub(super) type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

pub(super) struct Row {
    pub kind: &'static str,
    pub id: String,
    /// The record as JSON, or nothing once it is deleted.
    pub body: Option<String>,
}

pub(super) struct Database {
    connection: SqliteConnection,
    /// Held while the server runs; the kernel releases it however the process ends.
    _lock: File,
}

impl Database {
    pub async fn open(path: &Path) -> Result<Self> {
        if let Some(folder) = path.parent() {
            fs::create_dir_all(folder)?;
        }
        let lock = lock(path)?;
        let mut connection = SqliteConnectOptions::new()
            .filename(path)
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            .busy_timeout(Duration::from_secs(5))
            .disable_statement_logging()
            .connect()
            .await?;
        let migrations = MIGRATIONS.iter().zip(1..).map(|(&(name, sql), version)| {
            Migration::new(version, name.into(), MigrationType::Simple, sql.into_sql_str(), false)
        });
        Migrator::with_migrations(migrations.collect()).run_direct(None, &mut connection, false).await?;

        let format: i64 = sqlx::query_scalar("SELECT format FROM head").fetch_one(&mut connection).await?;
        if format != FORMAT {
            let reason = format!("it has format {format}, but this version reads format {FORMAT}");
            return Err(format!("{reason}; run the version of Deuteron that wrote it").into());
        }
        Ok(Self { connection, _lock: lock })
    }

    pub async fn head(&mut self) -> Result<i64> {
        Ok(sqlx::query_scalar("SELECT revision FROM head").fetch_one(&mut self.connection).await?)
    }

    /// The head revision, and the kind, id and body of every record at that revision.
    pub async fn load(&mut self) -> Result<(i64, Vec<(String, String, String)>)> {
        let mut sql = self.connection.begin().await?;
        let head = sqlx::query_scalar("SELECT revision FROM head").fetch_one(&mut *sql).await?;
        let rows = sqlx::query_as("SELECT kind, id, body FROM records").fetch_all(&mut *sql).await?;
        sql.commit().await?;
        Ok((head, rows))
    }

    /// Stores `rows` durably as `revision`, provided that the head is still the revision before it.
    pub async fn commit(&mut self, revision: i64, rows: &[Row]) -> Result<()> {
        let mut sql = self.connection.begin().await?;
        let advance = sqlx::query("UPDATE head SET revision = ? WHERE revision = ?");
        if advance.bind(revision).bind(revision - 1).execute(&mut *sql).await?.rows_affected() != 1 {
            return Err("another program has written to it".into());
        }

        let (kept, deleted): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row.body.is_some());
        for chunk in kept.chunks(ROWS_PER_STATEMENT) {
            let mut upsert = QueryBuilder::new("INSERT INTO records (kind, id, revision, body) ");
            upsert.push_values(chunk, |mut values, row| {
                values.push_bind(row.kind).push_bind(&row.id).push_bind(revision).push_bind(&row.body);
            });
            upsert.push(" ON CONFLICT (kind, id) DO UPDATE");
            upsert.push(" SET revision = excluded.revision, body = excluded.body");
            upsert.build().execute(&mut *sql).await?;
        }
        for chunk in deleted.chunks(ROWS_PER_STATEMENT) {
            let mut delete = QueryBuilder::new("DELETE FROM records WHERE FALSE");
            for row in chunk {
                delete
                    .push(" OR (kind = ")
                    .push_bind(row.kind)
                    .push(" AND id = ")
                    .push_bind(&row.id)
                    .push(")");
            }
            delete.build().execute(&mut *sql).await?;
        }

        let touched: Vec<_> = rows.iter().map(|row| (row.kind, &row.id)).collect();
        let log = sqlx::query("INSERT INTO changes (revision, touched) VALUES (?, ?)");
        log.bind(revision).bind(serde_json::to_string(&touched)?).execute(&mut *sql).await?;
        if revision % TRIM_EVERY == 0 {
            let trim = sqlx::query("DELETE FROM changes WHERE revision <= ?");
            trim.bind(revision - LOG_LENGTH).execute(&mut *sql).await?;
        }
        Ok(sql.commit().await?)
    }

    pub async fn close(self) -> Result<()> {
        Ok(self.connection.close().await?)
    }
}

/// Locks a file beside the database: closing a second handle on the database would drop SQLite's locks.
fn lock(database: &Path) -> Result<File> {
    let database = fs::canonicalize(database).unwrap_or_else(|_| database.to_owned());
    let file = File::create(database.with_added_extension("lock"))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => {
            Err("another server is using it; stop that one, or give this one its own --state-dir".into())
        }
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}
