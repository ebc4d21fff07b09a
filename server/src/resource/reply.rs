//! The outcome of routing a request: a reply, or a write that will produce one.

use std::time::Duration;

use axum::http::StatusCode;
use deuteron_topology::Model;
use serde_json::Value as Json;

use super::Transaction;
use crate::error::Result;

pub struct Reply {
    pub status: StatusCode,
    /// JSON, unless it is empty.
    pub body: Vec<u8>,
    /// What follows `body`.
    pub(crate) rest: Option<Box<dyn StreamedBody>>,
}

pub(crate) const CHUNK_BYTES: usize = 128 << 10;

/// The remainder of a response body that is too long to build at once.
pub(crate) trait StreamedBody: Send {
    /// Works for about `slice`, or until `part` has [`CHUNK_BYTES`], and says whether the answer is complete.
    /// The model may be newer than at the last call.
    fn write(&mut self, model: &Model, part: &mut Vec<u8>, slice: Duration) -> Result<bool>;

    /// About how much memory it holds between calls.
    fn bytes(&self) -> usize;
}

impl Reply {
    pub fn json(status: StatusCode, body: &Json) -> Self {
        Self { status, body: body.to_string().into_bytes(), rest: None }
    }

    pub fn empty(status: StatusCode) -> Self {
        Self { status, body: Vec::new(), rest: None }
    }

    pub(super) fn wrapped(status: StatusCode, key: &str, write: impl FnOnce(&mut Vec<u8>)) -> Self {
        let mut body = Vec::with_capacity(1024);
        body.extend_from_slice(format!("{{\"{key}\":").as_bytes());
        write(&mut body);
        body.push(b'}');
        Self { status, body, rest: None }
    }
}

pub(crate) type Write = Box<dyn FnOnce(&mut Transaction) -> Result<Reply> + Send>;

pub enum Step {
    Done(Reply),
    Write(Write),
    /// A read that must wait for something outside the server.
    Later(futures_util::future::BoxFuture<'static, Result<Reply>>),
}

impl Step {
    /// A read that succeeded.
    pub fn ok(body: &Json) -> Result<Self> {
        Ok(Self::Done(Reply::json(StatusCode::OK, body)))
    }

    pub fn write(write: impl FnOnce(&mut Transaction) -> Result<Reply> + Send + 'static) -> Result<Self> {
        Ok(Self::Write(Box::new(write)))
    }
}
