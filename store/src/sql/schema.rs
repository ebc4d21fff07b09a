//! Decides whether a database is ours to use, and brings its tables up to date.

use std::time::Duration;

use sqlx::migrate::{Migrate, MigrateError, Migration, MigrationType, Migrator};
use sqlx::{AssertSqlSafe, MySqlConnection, SqlSafeStr};

use super::connection::Connection;
use super::mysql;
use super::statement::Statement;
use crate::error::{BoxError, Fallible};

/// The version of the rows' JSON. Raise it when an older server would misread or drop something.
const FORMAT: i64 = 1;
const NEUTRON_TABLES: [&str; 3] = ["networks", "ports", "standardattributes"];
const APPLIED: &str = "_sqlx_migrations";
const USE_NEWER_VERSION: &str = "run the version of Deuteron that wrote it";
/// A running server sends several heartbeats in this time.
const HEARTBEAT_WAIT: Duration = Duration::from_millis(1500);

/// Each migration's name, its SQL for SQLite and PostgreSQL if they need it, and its SQL for MariaDB and MySQL.
const MIGRATIONS: [(&str, Option<&str>, &str); 9] = [
    (
        "records",
        Some(include_str!("../../migrations/0001_records.sql")),
        include_str!("../../migrations/mariadb/0001_records.sql"),
    ),
    (
        "tokens",
        Some(include_str!("../../migrations/0002_tokens.sql")),
        include_str!("../../migrations/mariadb/0002_tokens.sql"),
    ),
    (
        "outbox",
        Some(include_str!("../../migrations/0003_outbox.sql")),
        include_str!("../../migrations/mariadb/0003_outbox.sql"),
    ),
    (
        "servers",
        Some(include_str!("../../migrations/0004_servers.sql")),
        include_str!("../../migrations/mariadb/0004_servers.sql"),
    ),
    (
        "eras",
        Some(include_str!("../../migrations/0005_eras.sql")),
        include_str!("../../migrations/mariadb/0005_eras.sql"),
    ),
    ("turns", None, include_str!("../../migrations/mariadb/0006_turns.sql")),
    (
        "outbox projects",
        Some(include_str!("../../migrations/0007_outbox_projects.sql")),
        include_str!("../../migrations/mariadb/0007_outbox_projects.sql"),
    ),
    (
        "confirmed small",
        Some(include_str!("../../migrations/0008_confirmed_small.sql")),
        include_str!("../../migrations/mariadb/0008_confirmed_small.sql"),
    ),
    (
        "server kinds",
        Some(include_str!("../../migrations/0009_server_kinds.sql")),
        include_str!("../../migrations/mariadb/0009_server_kinds.sql"),
    ),
];

pub(crate) fn check_format(format: i64) -> Fallible<()> {
    if format != FORMAT {
        let reason = format!("it has format {format}, but this version reads format {FORMAT}");
        return Err(format!("{reason}; {USE_NEWER_VERSION}").into());
    }
    Ok(())
}

/// Changes nothing in a database that it refuses.
pub(crate) async fn prepare(connection: &mut Connection) -> Fallible<()> {
    let list = Statement::new(match connection {
        Connection::Sqlite(_) => "SELECT name FROM sqlite_master WHERE type = 'table'",
        // Unlike information_schema, this also lists the tables that the account may not read.
        Connection::Postgres(_) => {
            "SELECT tablename::text FROM pg_tables WHERE schemaname = ANY (current_schemas(false))"
        }
        Connection::MariaDb(..) => {
            "SELECT CONVERT(table_name USING utf8mb4) FROM information_schema.tables WHERE table_schema = DATABASE()"
        }
    });
    let tables: Vec<(String,)> = connection.fetch(list).await?;
    let has = |name: &str| tables.iter().any(|(table,)| table == name);
    if let Some(table) = NEUTRON_TABLES.into_iter().find(|table| has(table)) {
        let reason = format!("it holds Neutron's own tables (such as {table}), which Deuteron cannot read");
        return Err(format!("{reason}; give Deuteron an empty database").into());
    }
    if has("head") {
        let formats: Vec<(i64,)> = connection.fetch(Statement::new("SELECT format FROM head")).await?;
        formats.into_iter().try_for_each(|(format,)| check_format(format))?;
    }
    if connection.is_galera() && has("servers") && !has("turns") {
        require_stopped_servers(connection).await?;
    }

    match connection {
        Connection::Sqlite(_) => connection.execute(Statement::new("PRAGMA journal_mode = WAL")).await?,
        Connection::Postgres(_) => {
            let encoding: Vec<(String,)> = connection.fetch(Statement::new("SHOW server_encoding")).await?;
            if !encoding.iter().all(|(name,)| name == "UTF8" || name == "SQL_ASCII") {
                return Err("its encoding cannot hold all text; create it with ENCODING 'UTF8'".into());
            }
        }
        Connection::MariaDb(driver, _) => {
            if !has(APPLIED) {
                driver.ensure_migrations_table(APPLIED).await.map_err(describe_error)?;
            }
            return migrate_step_by_step(driver).await;
        }
    }
    let migrator = Migrator::with_migrations(migrations(|common, _| common));
    connection.migrate(&migrator).await.map_err(describe_error)
}

/// A server that does not use the table `turns` would write on Galera without waiting for the others.
async fn require_stopped_servers(connection: &mut Connection) -> Fallible<()> {
    let select = || Statement::new("SELECT url, beat FROM servers");
    let before: Vec<(String, i64)> = connection.fetch(select()).await?;
    if before.is_empty() {
        return Ok(());
    }
    tokio::time::sleep(HEARTBEAT_WAIT).await;
    let after: Vec<(String, i64)> = connection.fetch(select()).await?;
    match after.iter().find(|server| !before.contains(server)) {
        Some((url, _)) => Err(format!(
            "the server at {url} runs an older version, which cannot share Galera safely with this one; \
             stop every server before you start the first new one"
        )
        .into()),
        None => Ok(()),
    }
}

type Sql = &'static str;

fn migrations(choose: fn(Option<Sql>, Sql) -> Option<Sql>) -> Vec<Migration> {
    let chosen = MIGRATIONS.iter().zip(1..).filter_map(|(&(name, common, mariadb), version)| {
        let sql = choose(common, mariadb)?.into_sql_str();
        Some(Migration::new(version, name.into(), MigrationType::Simple, sql, false))
    });
    chosen.collect()
}

fn describe_error(error: MigrateError) -> BoxError {
    match error {
        MigrateError::VersionMissing(_) => format!("its tables are newer; {USE_NEWER_VERSION}").into(),
        MigrateError::Execute(error) => error.into(),
        error => error.into(),
    }
}

/// MariaDB and MySQL cannot undo half a migration, and Galera cannot keep two servers from running one at
/// once. So any statement may be repeated at any time, and a migration is noted only when it is whole.
async fn migrate_step_by_step(driver: &mut MySqlConnection) -> Fallible<()> {
    let known = migrations(|_, mariadb| Some(mariadb));
    loop {
        let select = sqlx::query_as("SELECT version, checksum, success FROM _sqlx_migrations");
        let applied: Vec<(i64, Vec<u8>, bool)> = select.fetch_all(&mut *driver).await?;
        for (version, checksum, _) in &applied {
            match known.iter().find(|migration| migration.version == *version) {
                None => return Err(describe_error(MigrateError::VersionMissing(*version))),
                Some(it) if *it.checksum != **checksum => {
                    return Err(MigrateError::VersionMismatch(*version).into());
                }
                Some(_) => {}
            }
        }
        let is_applied = |wanted| applied.iter().any(|&(version, _, success)| version == wanted && success);
        let Some(next) = known.iter().find(|migration| !is_applied(migration.version)) else { return Ok(()) };
        apply(driver, next).await?;
    }
}

async fn apply(driver: &mut MySqlConnection, migration: &Migration) -> sqlx::Result<()> {
    for statement in migration.sql.as_str().split(';').filter(|statement| !statement.trim().is_empty()) {
        // MySQL lacks this clause. The files keep it, as their checksums are in every database.
        let statement = statement.replace("ADD COLUMN IF NOT EXISTS", "ADD COLUMN");
        match sqlx::raw_sql(AssertSqlSafe(statement)).execute(&mut *driver).await {
            Err(error) if mysql::number(&error) != Some(mysql::DUPLICATE_COLUMN) => return Err(error),
            _ => {}
        }
    }
    let note = sqlx::query(
        "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
         VALUES (?, ?, TRUE, ?, -1) ON DUPLICATE KEY UPDATE success = TRUE",
    );
    let note = note.bind(migration.version).bind(&*migration.description).bind(&*migration.checksum);
    note.execute(driver).await.map(drop)
}
