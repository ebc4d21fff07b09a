//! An OVSDB (RFC 7047) client on jsonrpsee.
//!
//! A [`Client`] is one connection. A [`Replica`] keeps a copy of the tables declared with [`table!`]
//! and [`database!`], and reconnects by itself.

mod client;
mod endpoint;
mod error;
mod framing;
mod limits;
mod operation;
mod replica;
mod row;
mod schema;
mod transport;
mod value;

pub use client::Client;
pub use endpoint::{Endpoint, EndpointError};
pub use error::Error;
pub use limits::Limits;
pub use operation::{Mutation, Operation, Outcome};
pub use replica::Replica;
pub use row::Row;
pub use schema::{Database, RowUpdate, Rows, Table};
pub use serde_json::Value as Json;
pub use uuid::Uuid;
pub use value::{Column, Encode, NewRow};
