//! The ways in which the store fails.

use std::fmt::Display;

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
pub type Fallible<T> = Result<T, BoxError>;

/// Why the database cannot be opened, read or written.
#[derive(Debug, thiserror::Error)]
#[error("database {database}: {reason}")]
pub struct DatabaseError {
    pub database: String,
    pub reason: String,
}

impl DatabaseError {
    pub fn new(database: impl Display, reason: impl Display) -> Self {
        Self { database: database.to_string(), reason: reason.to_string() }
    }
}

pub const NOT_CONTINUED: &str = "the database is empty, another one or an older copy; bring back \
    the right one, or run `deuteron db restore`, or `deuteron db accept` to go on with this one";

#[derive(Debug, thiserror::Error)]
#[error("this server has seen revision {0}, and {NOT_CONTINUED}")]
pub(crate) struct NotContinued(pub i64);

/// Why the store did not carry out a write. Nothing was changed, except perhaps after [`Self::InDoubt`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WriteError {
    #[error("Too many writes of this project are waiting. Try again.")]
    QueueFull,
    #[error("Earlier writes of this project never ended. An operator must restart the server.")]
    Stuck,
    #[error(
        "Other writes kept changing what this request needs, so nothing was changed. Try again, or send it in \
         smaller parts."
    )]
    Contended,
    #[error("Other writes kept changing this server, so nothing was imported. Stop them, and try again.")]
    ImportContended,
    #[error("The request needs too much work, so nothing was changed. Send it in smaller parts.")]
    TooCostly,
    #[error("The server is stopping. Try again.")]
    Stopping,
    #[error("The database is not taking writes, so nothing was changed. Try again.")]
    NotStored,
    #[error("Nothing was changed, because {NOT_CONTINUED}.")]
    NotContinued,
    #[error(
        "The database went away before it confirmed the write. Check whether it took effect before you try again."
    )]
    InDoubt,
    #[error("a write panicked, and was dropped")]
    Panicked,
    #[error("the writer lost a write")]
    Lost,
}
