//! One connection to any of the databases, and the session settings that the store relies on.

use std::borrow::Cow;
use std::time::Duration;

use sqlx::migrate::{MigrateError, Migrator};
use sqlx::mysql::{MySqlConnectOptions, MySqlRow};
use sqlx::postgres::{PgConnectOptions, PgRow};
use sqlx::sqlite::{SqliteConnectOptions, SqliteRow, SqliteSynchronous};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection as _, FromRow};
use sqlx::{MySqlConnection, PgConnection, SqliteConnection};

use super::mysql::{self, Flavour};
use super::url::{DatabaseUrl, Remote};

/// How long the database lets a write wait for the head.
pub(super) const LOCK_WAIT: Duration = Duration::from_secs(5);
/// After this silence the database ends a session that holds the head, so a waiting write outlasts it.
pub(super) const SILENCE_WITH_HEAD: Duration = Duration::from_secs(4);
/// After this silence the database ends any session, which frees what a machine that vanished held.
pub(super) const SILENCE: Duration = Duration::from_secs(30);
/// Bounds the size of what SQLite keeps prepared.
const STATEMENTS_PER_TRIP: usize = 8;
/// Beyond this many bytes of values, spelling them out costs more than the round trips that it saves.
const MAX_SPELLED_OUT: usize = 32 << 10;
/// Spelled out, this many bytes still fit in a packet of the smallest default size.
const MAX_IN_A_PACKET: usize = 4 << 20;

#[derive(Clone)]
enum Value<'a> {
    Number(i64),
    Text(&'a str),
}

impl Value<'_> {
    fn size(&self) -> usize {
        match self {
            Self::Number(number) => size_of_val(number),
            Self::Text(text) => text.len(),
        }
    }

    /// Text goes in hexadecimal, so nothing in it can be read as SQL, whatever the session's `sql_mode`.
    fn spell_for_mariadb(&self, sql: &mut String) {
        let digit = |nibble: u8| char::from(b"0123456789abcdef"[usize::from(nibble)]);
        match self {
            Self::Number(number) => sql.push_str(&number.to_string()),
            Self::Text(text) => {
                sql.push_str("_utf8mb4 X'");
                sql.extend(text.bytes().flat_map(|byte| [digit(byte >> 4), digit(byte & 0xf)]));
                sql.push('\'');
            }
        }
    }
}

/// SQL made of constants alone, with a `?` for each value.
#[derive(Clone)]
pub(super) struct Statement<'a> {
    sql: Cow<'static, str>,
    values: Vec<Value<'a>>,
    is_prepared: bool,
}

impl<'a> Statement<'a> {
    pub fn new(sql: &'static str) -> Self {
        Self { sql: sql.into(), values: Vec::new(), is_prepared: false }
    }

    /// Has the database parse it only once, as it does any statement with values. It must be a single one.
    pub fn prepared(self) -> Self {
        Self { is_prepared: true, ..self }
    }

    pub fn sql(mut self, more: &'static str) -> Self {
        self.sql.to_mut().push_str(more);
        self
    }

    pub fn number(mut self, number: i64) -> Self {
        self.values.push(Value::Number(number));
        self
    }

    pub fn text(mut self, text: &'a str) -> Self {
        self.values.push(Value::Text(text));
        self
    }

    /// Joins statements, which only SQLite allows. Each trip to its thread costs two wake-ups.
    pub fn joined(statements: Vec<Self>) -> Vec<Self> {
        let mut statements = statements.into_iter();
        std::iter::from_fn(|| statements.by_ref().take(STATEMENTS_PER_TRIP).reduce(Self::then)).collect()
    }

    /// Makes small statements into one round trip to MariaDB, which stops at the first that fails.
    pub fn joined_as_text(statements: Vec<Self>) -> Vec<Self> {
        if statements.iter().map(Self::size).sum::<usize>() > MAX_SPELLED_OUT {
            return statements;
        }
        statements.into_iter().reduce(Self::then).map(Self::spelled_out).into_iter().collect()
    }

    /// Galera can undo a transaction between two statements of one trip, and then commits each of the rest by
    /// itself. Older versions also lose that news at the closing of a prepared statement.
    fn one_by_one(self) -> Vec<Self> {
        if self.values.is_empty() {
            let parts = self.sql.split(';').map(|sql| Self { sql: sql.to_owned().into(), ..Self::new("") });
            return parts.collect();
        }
        vec![if self.size() > MAX_IN_A_PACKET { self } else { self.spelled_out() }]
    }

    fn size(&self) -> usize {
        self.values.iter().map(Value::size).sum()
    }

    fn spelled_out(self) -> Self {
        let mut parts = self.sql.split('?');
        let mut sql = parts.next().unwrap_or_default().to_owned();
        for (value, part) in self.values.iter().zip(parts) {
            value.spell_for_mariadb(&mut sql);
            sql.push_str(part);
        }
        Self { sql: sql.into(), values: Vec::new(), is_prepared: false }
    }

    fn then(mut self, next: Self) -> Self {
        self.sql.to_mut().extend(["; ", &next.sql]);
        self.values.extend(next.values);
        self
    }

    /// PostgreSQL spells its placeholders `$1`, `$2` and so on.
    fn numbered(&self) -> String {
        let mut parts = self.sql.split('?');
        let first = parts.next().unwrap_or_default().to_owned();
        parts.zip(1..).fold(first, |sql, (part, number)| sql + &format!("${number}{part}"))
    }
}

/// A tuple that all three drivers can decode.
pub(super) trait Columns:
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

pub(super) enum Connection {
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

/// Names a server and an account in either driver's options.
macro_rules! aimed_at {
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
        let [wait, with_head, silence] = [LOCK_WAIT, SILENCE_WITH_HEAD, SILENCE].map(|time| time.as_secs());
        match url {
            DatabaseUrl::Sqlite(file) => {
                let options = SqliteConnectOptions::new()
                    .filename(file)
                    .create_if_missing(create)
                    .synchronous(SqliteSynchronous::Full)
                    .busy_timeout(LOCK_WAIT)
                    .disable_statement_logging();
                options.connect().await.map(Self::Sqlite)
            }
            DatabaseUrl::Postgres(remote) => {
                // The driver would log a malformed line of a password file.
                let options =
                    remote.tls.for_postgres(aimed_at!(remote, PgConnectOptions::new_without_pgpass()));
                let mut driver = options.application_name("deuteron").connect().await?;
                let settings = format!(
                    "SET lock_timeout = '{wait}s'; SET idle_in_transaction_session_timeout = '{with_head}s';
                     SET idle_session_timeout = '{silence}s'; SET client_min_messages = error;
                     SET default_transaction_isolation = 'read committed';
                     SELECT set_config('synchronous_commit', 'on', false)
                     WHERE current_setting('synchronous_commit') = 'off'"
                );
                sqlx::raw_sql(AssertSqlSafe(settings)).execute(&mut driver).await?;
                Ok(Self::Postgres(driver))
            }
            DatabaseUrl::MariaDb(remote) => {
                let options = aimed_at!(remote, MySqlConnectOptions::new());
                let options = remote.tls.for_mariadb(options, remote.socket.is_some());
                let may_add_tls = remote.socket.is_some() && remote.tls.is_left_open();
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
            // Once it is told to, a server may hang up before TLS has taken its leave.
            Err(sqlx::Error::Io(_)) => Ok(()),
            closed => closed,
        }
    }
}
