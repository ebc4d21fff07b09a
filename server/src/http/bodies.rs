//! Reads the bodies of requests, in bounded time and memory.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::StatusCode;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::{ApiError, Result};

const MAX_BODY: usize = 4 << 20;
/// Everyday requests are below this, and need no room.
const SMALL: u64 = 64 << 10;
const MOST_LARGE: usize = 128;

#[derive(Clone)]
pub(super) struct Bodies {
    room: Arc<Semaphore>,
    patience: Duration,
}

impl Bodies {
    pub fn new(patience: Duration) -> Self {
        Self { room: Semaphore::new(MOST_LARGE).into(), patience }
    }

    /// Keep the permit until the request is answered.
    pub async fn read(&self, body: Body) -> Result<(Bytes, Option<OwnedSemaphorePermit>)> {
        let may_be_large = body.size_hint().upper().is_none_or(|size| size > SMALL);
        let room = may_be_large.then(|| self.room.clone().try_acquire_owned()).transpose().map_err(|_| {
            ApiError::unavailable(format_args!(
                "{MOST_LARGE} bodies of over {SMALL} bytes or no stated length are in progress. Try again."
            ))
        })?;
        let late =
            |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "HTTPRequestTimeout", "The body came too slowly.");
        let body =
            tokio::time::timeout(self.patience, axum::body::to_bytes(body, MAX_BODY)).await.map_err(late)?;
        let body = body.map_err(|_| {
            let message = format_args!("The body was cut short, or is over {MAX_BODY} bytes.");
            ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "HTTPRequestEntityTooLarge", message)
        })?;
        let room = room.filter(|_| body.len() as u64 > SMALL);
        Ok((body, room))
    }
}
