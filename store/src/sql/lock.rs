//! Locks for what only one server may do at a time: use a SQLite file, or migrate a database.

use std::fs::{self, File, Permissions, TryLockError};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use tokio::time::sleep;

use super::connection::Connection;
use super::statement::Statement;
use crate::error::Fallible;

const RETRY: Duration = Duration::from_millis(20);

/// Locks a separate file, because closing a second handle on the database itself would drop SQLite's locks.
pub(crate) fn file(database: &Path) -> Fallible<File> {
    if let Some(folder) = database.parent() {
        fs::create_dir_all(folder)?;
    }
    let database = fs::canonicalize(database).unwrap_or_else(|_| database.to_owned());
    let file = File::create(database.with_added_extension("lock"))?;
    match file.try_lock() {
        Ok(()) => keep_private(&database).map(|()| file),
        Err(TryLockError::WouldBlock) => {
            Err("another server is using it; stop that one, or give this one its own --state-dir. Servers can share PostgreSQL, MariaDB or MySQL".into())
        }
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

/// Waits for a named lock, and holds it for the life of this connection.
pub(crate) async fn schema(connection: &mut Connection) -> Fallible<()> {
    let sql = match connection {
        Connection::Sqlite(_) => return Ok(()),
        // The number is "deuteron" in ASCII.
        Connection::Postgres(_) => "SELECT pg_try_advisory_lock(x'6465757465726f6e'::bigint)::int::bigint",
        // Galera's members share no locks, and need none: each step of a migration there can be repeated.
        _ if connection.is_galera() => return Ok(()),
        // These names are shared by all of a server's databases, and limited in length.
        Connection::MariaDb(..) => "SELECT GET_LOCK(CONCAT('deuteron.', SHA1(DATABASE())), 0)",
    };
    while connection.fetch::<(i64,)>(Statement::new(sql)).await? != [(1,)] {
        sleep(RETRY).await;
    }
    Ok(())
}

/// The database holds the key of the nodes' authority. SQLite gives its other files the same mode.
fn keep_private(database: &Path) -> Fallible<()> {
    if !database.exists() {
        File::options().write(true).create_new(true).mode(0o600).open(database)?;
    } else if database.is_file() && database.metadata()?.permissions().mode() & 0o077 != 0 {
        fs::set_permissions(database, Permissions::from_mode(0o600))?;
    }
    Ok(())
}
