//! What differs between MariaDB, MySQL and a member of a Galera cluster.

use sqlx::mysql::{MySqlConnectOptions, MySqlDatabaseError, MySqlSslMode};
use sqlx::{AssertSqlSafe, ConnectOptions, MySqlConnection, Row};

use super::Cause;
use super::connection::{LOCK_WAIT, SILENCE, SILENCE_WITH_HEAD};

pub(super) const DUPLICATE_COLUMN: u16 = 1060;
/// A deadlock, an interruption, and a table that changed under a statement or a prepared one.
const CONFLICTS: [u16; 4] = [1213, 1317, 1412, 1615];
/// How the driver says that MySQL wants a password that it has not cached, on a session without TLS.
const WANTS_ENCRYPTION: &str = "RSA auth backend disabled";

#[derive(Clone, Copy)]
pub(super) struct Flavour {
    pub is_galera: bool,
}

/// `may_add_tls` if nobody has asked for a session without it.
pub(super) async fn connect(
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

    let [wait, with_head, silence] = [LOCK_WAIT, SILENCE_WITH_HEAD, SILENCE].map(|time| time.as_secs());
    let mut settings =
        format!("SET SESSION innodb_lock_wait_timeout = {wait}, lock_wait_timeout = {wait}, autocommit = 1");
    settings += &match has("idle_transaction_timeout") {
        true => format!(", idle_transaction_timeout = {with_head}, wait_timeout = {silence}"),
        // MySQL has one limit for all silence.
        false => format!(", wait_timeout = {with_head}"),
    };
    if flavour.is_galera {
        // Each transaction first waits for this member to apply all that any member has committed.
        settings += ", wsrep_sync_wait = 7, wsrep_dirty_reads = OFF";
    }
    sqlx::raw_sql(AssertSqlSafe(settings)).execute(&mut *driver).await?;
    sqlx::raw_sql("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED").execute(driver).await?;
    Ok(flavour)
}

pub(super) fn number(error: &sqlx::Error) -> Option<u16> {
    Some(error.as_database_error()?.try_downcast_ref::<MySqlDatabaseError>()?.number())
}

/// Whether another transaction got in the way, so that the same work may well pass at once.
pub(super) fn is_conflict(cause: &Cause) -> bool {
    cause.downcast_ref().and_then(number).is_some_and(|number| CONFLICTS.contains(&number))
}

/// Does `work` again while it meets a conflict. It must be safe to repeat.
macro_rules! past_conflicts {
    ($work:expr) => {{
        let mut pauses = $crate::store::mysql::pauses();
        loop {
            let outcome: $crate::store::Fallible<_> = $work;
            let is_conflict = outcome.as_ref().is_err_and($crate::store::mysql::is_conflict);
            let Some(pause) = pauses.next().filter(|_| is_conflict) else { break outcome };
            drop(outcome);
            tokio::time::sleep(pause).await;
        }
    }};
}
pub(super) use past_conflicts;

/// Random, so that rivals fall out of step. Together they last about a second.
pub(super) fn pauses() -> impl Iterator<Item = std::time::Duration> {
    (1..=64).map(|most| std::time::Duration::from_micros(rand::random_range(0..most * 1000)))
}
