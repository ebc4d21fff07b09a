//! The time limits that every session asks the database to enforce.

use std::time::Duration;

/// How long a write may wait for the lock on the table `head`.
pub const LOCK_TIMEOUT: Duration = Duration::from_secs(5);
/// The database ends a session that is idle inside a transaction for this long. It is shorter than
/// [`LOCK_TIMEOUT`], so that a waiting write outlasts a frozen server that holds the lock.
pub const IDLE_TRANSACTION_TIMEOUT: Duration = Duration::from_secs(4);
/// The database ends any session that is idle for this long, which frees the locks of a vanished machine.
pub const IDLE_SESSION_TIMEOUT: Duration = Duration::from_secs(30);
