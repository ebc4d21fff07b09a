//! Keeps the model in a SQL database, and a replica of it in memory.
//!
//! Readers take a snapshot of the replica and never wait. All writes pass through one writer, and nothing
//! that a write did is visible, even to its own caller, until it is on disk. The caller says which kinds of
//! record exist, so this crate names no feature and knows nothing of the API.

pub mod backup;
mod cluster;
mod draft;
mod error;
mod head_reader;
mod outbox;
mod probe;
mod replica;
mod sql;
mod store;
mod timeline;
mod writer;

pub use cluster::ClusterTables;
pub use draft::Draft;
pub use error::NOT_CONTINUED;
pub use error::{BoxError, DatabaseError, Fallible, WriteError};
pub use outbox::{
    Destination, ENTRIES_PER_READ, Message, Offset, OutboxEntry, OutboxStats, ProjectKey, StoredMessage,
};
pub use sql::url::DatabaseUrl;
pub use store::Store;
pub use writer::Author;
