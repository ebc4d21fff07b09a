//! Decides whether a database is ours to use, and brings its tables up to date.

use sqlx::SqlSafeStr;
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};

use super::Fallible;
use super::connection::{Connection, Statement};

/// The version of the rows' JSON. Raise it when an older server would misread or drop something.
const FORMAT: i64 = 1;
const NEUTRONS_TABLES: [&str; 3] = ["networks", "ports", "standardattributes"];
const RUN_THE_WRITER: &str = "run the version of Deuteron that wrote it";

/// Each migration's name, its SQL for SQLite and PostgreSQL, and its SQL for MariaDB.
const MIGRATIONS: [(&str, &str, &str); 5] = [
    (
        "records",
        include_str!("../../migrations/0001_records.sql"),
        include_str!("../../migrations/mariadb/0001_records.sql"),
    ),
    (
        "tokens",
        include_str!("../../migrations/0002_tokens.sql"),
        include_str!("../../migrations/mariadb/0002_tokens.sql"),
    ),
    (
        "outbox",
        include_str!("../../migrations/0003_outbox.sql"),
        include_str!("../../migrations/mariadb/0003_outbox.sql"),
    ),
    (
        "servers",
        include_str!("../../migrations/0004_servers.sql"),
        include_str!("../../migrations/mariadb/0004_servers.sql"),
    ),
    (
        "eras",
        include_str!("../../migrations/0005_eras.sql"),
        include_str!("../../migrations/mariadb/0005_eras.sql"),
    ),
];

pub(super) fn check_format(format: i64) -> Fallible<()> {
    if format != FORMAT {
        let reason = format!("it has format {format}, but this version reads format {FORMAT}");
        return Err(format!("{reason}; {RUN_THE_WRITER}").into());
    }
    Ok(())
}

/// Changes nothing in a database that it refuses.
pub(super) async fn prepare(connection: &mut Connection) -> Fallible<()> {
    let list = Statement::new(match connection {
        Connection::Sqlite(_) => "SELECT name FROM sqlite_master WHERE type = 'table'",
        // Unlike information_schema, this also lists the tables that the account may not read.
        Connection::Postgres(_) => {
            "SELECT tablename::text FROM pg_tables WHERE schemaname = ANY (current_schemas(false))"
        }
        Connection::MariaDb(_) => {
            "SELECT table_name FROM information_schema.tables WHERE table_schema = DATABASE()"
        }
    });
    let tables: Vec<(String,)> = connection.fetch(list).await?;
    let has = |name: &str| tables.iter().any(|(table,)| table == name);
    if let Some(table) = NEUTRONS_TABLES.into_iter().find(|table| has(table)) {
        let reason = format!("it holds Neutron's own tables (such as {table}), which Deuteron cannot read");
        return Err(format!("{reason}; give Deuteron an empty database").into());
    }
    if has("head") {
        let formats: Vec<(i64,)> = connection.fetch(Statement::new("SELECT format FROM head")).await?;
        formats.into_iter().try_for_each(|(format,)| check_format(format))?;
    }

    match connection {
        Connection::Sqlite(_) => connection.execute(Statement::new("PRAGMA journal_mode = WAL")).await?,
        Connection::Postgres(_) => {
            let encoding: Vec<(String,)> = connection.fetch(Statement::new("SHOW server_encoding")).await?;
            if !encoding.iter().all(|(name,)| name == "UTF8" || name == "SQL_ASCII") {
                return Err("its encoding cannot hold all text; create it with ENCODING 'UTF8'".into());
            }
        }
        // MariaDB cannot undo half a migration, so its migrations are written to be run again.
        Connection::MariaDb(_) if has("_sqlx_migrations") => {
            let forget = Statement::new("DELETE FROM _sqlx_migrations WHERE NOT success AND version <= ?");
            connection.execute(forget.number(MIGRATIONS.len() as i64)).await?;
        }
        Connection::MariaDb(_) => {}
    }

    let is_mariadb = matches!(connection, Connection::MariaDb(_));
    let migrations = MIGRATIONS.iter().zip(1..).map(|(&(name, common, mariadb), version)| {
        let sql = if is_mariadb { mariadb } else { common };
        Migration::new(version, name.into(), MigrationType::Simple, sql.into_sql_str(), false)
    });
    let migrator = Migrator::with_migrations(migrations.collect());
    connection.migrate(&migrator).await.map_err(|error| match error {
        MigrateError::VersionMissing(_) => format!("its tables are newer; {RUN_THE_WRITER}").into(),
        error => error.into(),
    })
}
