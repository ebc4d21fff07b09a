//! What can go wrong between a client and a server.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot connect: {0}")]
    Connect(io::Error),
    /// A transaction under way may or may not have been committed.
    #[error("no connection: {0}")]
    Disconnected(String),
    /// The server may still carry the request out.
    #[error("the server did not answer in time")]
    Timeout,
    #[error("the server refused the request: {0}")]
    Refused(String),
    /// Nothing was changed. `operation` is `None` when the commit itself failed.
    #[error("the transaction failed: {error}: {details}")]
    Transaction { operation: Option<usize>, error: String, details: String },
    #[error("the server sent something unexpected: {0}")]
    Protocol(String),
}

impl From<jsonrpsee::core::client::Error> for Error {
    fn from(error: jsonrpsee::core::client::Error) -> Self {
        use jsonrpsee::core::client::Error as Rpc;
        match error {
            Rpc::Call(error) => Self::Refused(error.data().map(ToString::to_string).unwrap_or_default()),
            Rpc::RequestTimeout => Self::Timeout,
            Rpc::ParseError(error) => Self::Protocol(error.to_string()),
            Rpc::RestartNeeded(cause) => Self::Disconnected(cause.to_string()),
            other => Self::Disconnected(other.to_string()),
        }
    }
}
