//! One connection to any of the databases, and the session settings that the store relies on.

use sqlx::migrate::{MigrateError, Migrator};
use sqlx::mysql::{MySqlConnectOptions, MySqlRow};
use sqlx::postgres::{PgConnectOptions, PgRow};
use sqlx::sqlite::{SqliteConnectOptions, SqliteRow, SqliteSynchronous};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection as _, FromRow};
use sqlx::{MySqlConnection, PgConnection, SqliteConnection};

use super::mysql::{self, Flavour};
use super::statement::{Statement, Value};
use super::timeouts::{IDLE_SESSION_TIMEOUT, IDLE_TRANSACTION_TIMEOUT, LOCK_TIMEOUT};
use super::url::{DatabaseUrl, Remote};

/// A tuple that all three drivers can decode.
pub(crate) trait Columns:
    Send + Unpin + for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow> + for<'r> FromRow<'r, MySqlRow>
{
}

impl<T> Columns for T where
    T: Send
        + Unpin
        + for<'r> FromRow<'r, SqliteRow>
        + for<'r> FromRow<'r, PgRow>
        + for<'r> FromRow<'r, MySqlRow>
{
}

pub(crate) enum Connection {
    Sqlite(SqliteConnection),
    Postgres(PgConnection),
    MariaDb(MySqlConnection, Flavour),
}

/// Repeats code for each driver, as their types differ.
macro_rules! on_driver {
    ($connection:expr, $driver:ident => $body:expr) => {
        match $connection {
            Connection::Sqlite($driver) => $body,
            Connection::Postgres($driver) => $body,
            Connection::MariaDb($driver, _) => $body,
        }
    };
}

/// Sets the server and the account in either driver's options.
macro_rules! with_endpoint {
    ($remote:expr, $options:expr) => {{
        $remote.tls.check_files()?;
        let Remote { user, password, host, port, socket, name, .. } = $remote;
        let mut options = $options.database(name).disable_statement_logging();
        options = user.iter().fold(options, |options, user| options.username(user));
        options = password.iter().fold(options, |options, password| options.password(&password.0));
        options = host.iter().fold(options, |options, host| options.host(host));
        options = port.iter().fold(options, |options, &port| options.port(port));
        socket.iter().fold(options, |options, socket| options.socket(socket))
    }};
}

impl Connection {
    /// `create` lets a missing SQLite file be made.
    pub async fn open(url: &DatabaseUrl, create: bool) -> sqlx::Result<Self> {
        let [wait, idle_transaction, idle_session] =
            [LOCK_TIMEOUT, IDLE_TRANSACTION_TIMEOUT, IDLE_SESSION_TIMEOUT].map(|time| time.as_secs());
        match url {
            DatabaseUrl::Sqlite(file) => {
                let options = SqliteConnectOptions::new()
                    .filename(file)
                    .create_if_missing(create)
                    .synchronous(SqliteSynchronous::Full)
                    .busy_timeout(LOCK_TIMEOUT)
                    .disable_statement_logging();
                options.connect().await.map(Self::Sqlite)
            }
            DatabaseUrl::Postgres(remote) => {
                // The driver would log a malformed line of a password file.
                let options =
                    remote.tls.for_postgres(with_endpoint!(remote, PgConnectOptions::new_without_pgpass()));
                let mut driver = options.application_name("deuteron").connect().await?;
                let settings = format!(
                    "SET lock_timeout = '{wait}s'; SET idle_in_transaction_session_timeout = '{idle_transaction}s';
                     SET idle_session_timeout = '{idle_session}s'; SET client_min_messages = error;
                     SET default_transaction_isolation = 'read committed';
                     SELECT set_config('synchronous_commit', 'on', false)
                     WHERE current_setting('synchronous_commit') = 'off'"
                );
                sqlx::raw_sql(AssertSqlSafe(settings)).execute(&mut driver).await?;
                Ok(Self::Postgres(driver))
            }
            DatabaseUrl::MariaDb(remote) => {
                let options = with_endpoint!(remote, MySqlConnectOptions::new());
                let options = remote.tls.for_mariadb(options, remote.socket.is_some());
                let may_add_tls = remote.socket.is_some() && remote.tls.is_unspecified();
                let (driver, flavour) = mysql::connect(options.charset("utf8mb4"), may_add_tls).await?;
                Ok(Self::MariaDb(driver, flavour))
            }
        }
    }

    pub fn is_galera(&self) -> bool {
        matches!(self, Self::MariaDb(_, Flavour { is_galera: true }))
    }

    /// The rows of the last statement.
    pub async fn fetch<T: Columns>(&mut self, statement: Statement<'_>) -> sqlx::Result<Vec<T>> {
        if !self.is_galera() {
            return self.fetch_in_one_trip(statement).await;
        }
        let mut rows = Vec::new();
        for statement in statement.one_by_one() {
            rows = self.fetch_in_one_trip(statement).await?;
        }
        Ok(rows)
    }

    async fn fetch_in_one_trip<T: Columns>(&mut self, statement: Statement<'_>) -> sqlx::Result<Vec<T>> {
        // A server takes several statements at once only as plain text. SQLite prepares them too.
        if statement.values.is_empty() && !statement.is_prepared && !matches!(self, Self::Sqlite(_)) {
            return on_driver!(self, driver => {
                let rows = sqlx::raw_sql(AssertSqlSafe(statement.sql)).fetch_all(driver).await?;
                rows.iter().map(T::from_row).collect()
            });
        }
        let sql = if matches!(self, Self::Postgres(_)) { statement.numbered().into() } else { statement.sql };
        on_driver!(self, driver => {
            let mut query = sqlx::query_as(AssertSqlSafe(sql));
            for value in statement.values {
                query = match value {
                    Value::Number(number) => query.bind(number),
                    Value::Text(text) => query.bind(text),
                };
            }
            query.fetch_all(driver).await
        })
    }

    pub async fn execute(&mut self, statement: Statement<'_>) -> sqlx::Result<()> {
        self.fetch::<()>(statement).await.map(drop)
    }

    pub async fn migrate(&mut self, migrator: &Migrator) -> Result<(), MigrateError> {
        on_driver!(self, driver => migrator.run_direct(None, driver, false).await)
    }

    pub async fn close(self) -> sqlx::Result<()> {
        match on_driver!(self, driver => driver.close().await) {
            // After being told to quit, a server may close the socket before the TLS shutdown is complete.
            Err(sqlx::Error::Io(_)) => Ok(()),
            closed => closed,
        }
    }
}
