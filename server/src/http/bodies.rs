//! Reads the bodies of requests, in bounded time and memory.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::StatusCode;
use futures_util::StreamExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::fairness::{Reservation, WorkSize};
use crate::error::{ApiError, Result};

const MAX_BODY: usize = 4 << 20;
/// Everyday requests are below this.
const SMALL: usize = 64 << 10;
/// Parsing this much takes less time than handing it to another thread.
const TINY: usize = 4 << 10;
/// The limit on large bodies from admins and services, who have no memory share.
const MAX_LARGE: usize = 128;
const MAX_OBJECTS: usize = 100_000;
const MAX_VALUES: usize = 500_000;

#[derive(Clone)]
pub(super) struct BodyReader {
    permits: Arc<Semaphore>,
    timeout: Duration,
}

fn too_large(message: std::fmt::Arguments) -> ApiError {
    ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "HTTPRequestEntityTooLarge", message)
}

impl BodyReader {
    pub fn new(timeout: Duration) -> Self {
        Self { permits: Semaphore::new(MAX_LARGE).into(), timeout }
    }

    /// Keep the permit until the request is answered.
    pub async fn read(
        &self,
        body: Body,
        reservation: &Reservation,
    ) -> Result<(Bytes, Option<OwnedSemaphorePermit>)> {
        let content_length = body.size_hint().upper().map(|size| size.min(MAX_BODY as u64) as usize);
        let needs_permit = !reservation.is_limited() && content_length.is_none_or(|size| size > SMALL);
        let permit =
            needs_permit.then(|| self.permits.clone().try_acquire_owned()).transpose().map_err(|_| {
                ApiError::unavailable(format_args!(
                    "{MAX_LARGE} bodies of over {SMALL} bytes or no stated length are in progress. Try again."
                ))
            })?;
        let timed_out =
            |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "HTTPRequestTimeout", "The body came too slowly.");
        let body = tokio::time::timeout(self.timeout, collect(body, content_length, reservation))
            .await
            .map_err(timed_out)??;
        let permit = permit.filter(|_| body.len() > SMALL);
        Ok((body.into(), permit))
    }
}

async fn collect(body: Body, content_length: Option<usize>, reservation: &Reservation) -> Result<Vec<u8>> {
    reservation.add(content_length.unwrap_or(0))?;
    let (mut frames, mut bytes) = (body.into_data_stream(), Vec::with_capacity(content_length.unwrap_or(0)));
    while let Some(frame) = frames.next().await {
        let frame = frame.ok().filter(|frame| bytes.len() + frame.len() <= MAX_BODY);
        let frame = frame
            .ok_or_else(|| too_large(format_args!("The body was cut short, or is over {MAX_BODY} bytes.")))?;
        if content_length.is_none() {
            reservation.add(frame.len())?;
        }
        bytes.extend_from_slice(&frame);
    }
    Ok(bytes)
}

/// Returns `None` if the body is small enough to parse on the runtime's own thread.
pub(super) fn parse_work_size(body: &[u8]) -> Option<WorkSize> {
    (body.len() > TINY).then_some(if body.len() > SMALL { WorkSize::Long } else { WorkSize::Short })
}

/// About how much memory the JSON takes once it is parsed, which can be a hundred times its length.
pub(super) fn parsed_size(body: &[u8]) -> Result<usize> {
    let (mut objects, mut values, mut is_quoted) = (0, 0, false);
    let mut bytes = body.iter();
    while let Some(byte) = bytes.next() {
        match (byte, is_quoted) {
            (b'"', _) => is_quoted = !is_quoted,
            (b'\\', true) => _ = bytes.next(),
            (b'{', false) => objects += 1,
            (b'[' | b',', false) => values += 1,
            _ => {}
        }
    }
    if objects > MAX_OBJECTS || values > MAX_VALUES {
        return Err(too_large(format_args!(
            "The body has over {MAX_OBJECTS} objects or {MAX_VALUES} values. Send it in several requests."
        )));
    }
    // An object starts with room for eleven members. The policy is given a second copy.
    Ok(2 * (body.len() + objects * 640 + values * 64))
}
