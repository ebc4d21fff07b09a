//! What differs between MariaDB, MySQL and a member of a Galera cluster.

use sqlx::mysql::{MySqlConnectOptions, MySqlDatabaseError, MySqlSslMode};
use sqlx::{AssertSqlSafe, ConnectOptions, MySqlConnection, Row};

use super::timeouts::{IDLE_SESSION_TIMEOUT, IDLE_TRANSACTION_TIMEOUT, LOCK_TIMEOUT};
use crate::error::BoxError;

pub(crate) const DUPLICATE_COLUMN: u16 = 1060;
/// A deadlock, an interruption, and a table that changed under a statement or a prepared one.
const CONFLICTS: [u16; 4] = [1213, 1317, 1412, 1615];
/// How the driver says that MySQL wants a password that it has not cached, on a session without TLS.
const WANTS_ENCRYPTION: &str = "RSA auth backend disabled";

#[derive(Clone, Copy)]
pub(crate) struct Flavour {
    pub is_galera: bool,
}

/// `may_add_tls` allows a second attempt with TLS. Pass false if the URL states a TLS mode.
pub(crate) async fn connect(
    options: MySqlConnectOptions,
    may_add_tls: bool,
) -> sqlx::Result<(MySqlConnection, Flavour)> {
    let mut connected = options.connect().await;
    // On a socket the driver cannot give MySQL a password in the clear, though MySQL would take it.
    if may_add_tls
        && connected
            .as_ref()
            .is_err_and(|error| error.to_string().contains(WANTS_ENCRYPTION) || is_denial(error))
    {
        connected = options.ssl_mode(MySqlSslMode::Preferred).connect().await;
    }
    let mut driver = connected.map_err(|error| match error.to_string().contains(WANTS_ENCRYPTION) {
        true => sqlx::Error::Configuration(
            "MySQL takes this account's password only over TLS; turn TLS on".into(),
        ),
        false => error,
    })?;
    let flavour = set_up(&mut driver).await?;
    Ok((driver, flavour))
}

fn is_denial(error: &sqlx::Error) -> bool {
    const ACCESS_DENIED: u16 = 1045;
    number(error) == Some(ACCESS_DENIED)
}

async fn set_up(driver: &mut MySqlConnection) -> sqlx::Result<Flavour> {
    let show = "SHOW VARIABLES WHERE Variable_name = 'idle_transaction_timeout'
                OR (Variable_name = 'wsrep_on' AND Value = 'ON')";
    let rows = sqlx::raw_sql(show).fetch_all(&mut *driver).await?;
    let has =
        |name: &str| rows.iter().any(|row| row.try_get_unchecked::<&str, _>(0).is_ok_and(|it| it == name));
    let flavour = Flavour { is_galera: has("wsrep_on") };

    let [wait, idle_transaction, idle_session] =
        [LOCK_TIMEOUT, IDLE_TRANSACTION_TIMEOUT, IDLE_SESSION_TIMEOUT].map(|time| time.as_secs());
    let mut settings =
        format!("SET SESSION innodb_lock_wait_timeout = {wait}, lock_wait_timeout = {wait}, autocommit = 1");
    settings += &match has("idle_transaction_timeout") {
        true => format!(", idle_transaction_timeout = {idle_transaction}, wait_timeout = {idle_session}"),
        // MySQL has one timeout for idle sessions, whether or not they are in a transaction.
        false => format!(", wait_timeout = {idle_transaction}"),
    };
    if flavour.is_galera {
        // Each transaction first waits for this member to apply all that any member has committed.
        settings += ", wsrep_sync_wait = 7, wsrep_dirty_reads = OFF";
    }
    sqlx::raw_sql(AssertSqlSafe(settings)).execute(&mut *driver).await?;
    sqlx::raw_sql("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED").execute(driver).await?;
    Ok(flavour)
}

pub(crate) fn number(error: &sqlx::Error) -> Option<u16> {
    Some(error.as_database_error()?.try_downcast_ref::<MySqlDatabaseError>()?.number())
}

/// Whether the error is a conflict with another transaction, so that a retry is likely to succeed.
pub(crate) fn is_conflict(cause: &BoxError) -> bool {
    cause.downcast_ref().and_then(number).is_some_and(|number| CONFLICTS.contains(&number))
}

/// Does `work` again while it meets a conflict. It must be safe to repeat.
macro_rules! retry_on_conflict {
    ($work:expr) => {{
        let mut backoff_delays = $crate::sql::mysql::backoff_delays();
        loop {
            let outcome: $crate::Fallible<_> = $work;
            let is_conflict = outcome.as_ref().is_err_and($crate::sql::mysql::is_conflict);
            let Some(pause) = backoff_delays.next().filter(|_| is_conflict) else { break outcome };
            drop(outcome);
            tokio::time::sleep(pause).await;
        }
    }};
}
pub(crate) use retry_on_conflict;

/// Random delays, so that competing writers do not retry in step. Together they last about a second.
pub(crate) fn backoff_delays() -> impl Iterator<Item = std::time::Duration> {
    (1..=64).map(|most| std::time::Duration::from_micros(rand::random_range(0..most * 1000)))
}
