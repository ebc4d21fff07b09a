//! Streams a list in chunks. The next chunk is built only when the client is ready for it.

use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use deuteron_topology::Model;
use futures_util::stream::{self, StreamExt};
use tokio::sync::oneshot;

use super::fairness::{Reservation, WorkSize};
use crate::error::{ApiError, Result};
use crate::resource::{CHUNK_BYTES, Reply, StreamedBody};
use deuteron_store::Store;

/// A chunk ends after the record that fills it, so it can be somewhat larger than the target.
const CHUNK_CAPACITY: usize = CHUNK_BYTES + (32 << 10);
/// How long a list runs before it yields, and checks whether its client has disconnected.
const TIME_SLICE: Duration = Duration::from_millis(5);
/// An old snapshot keeps alive all that has changed since, so a slow list goes on from the newest one.
const SNAPSHOT_LIFETIME: Duration = Duration::from_secs(2);

/// A response of one chunk has a `Content-Length`. Errors can be returned until the first chunk is built.
pub(super) async fn respond(mut reply: Reply, reservation: Reservation, store: &Store) -> Result<Response> {
    let Some(rest) = reply.rest.take() else {
        return reservation.set(reply.body.len()).map(|()| reply.into_response());
    };
    let (store, request_bytes) = (store.clone(), reservation.bytes());
    let chunks = Chunks { rest, store, snapshot: None, reservation, request_bytes, largest_chunk: 0 };
    let (first, chunks) = chunks.next(std::mem::take(&mut reply.body)).await?;
    if chunks.is_none() {
        reply.body = first;
        return Ok(reply.into_response());
    }
    let later = stream::try_unfold(chunks, |chunks| async move {
        let Some(chunks) = chunks else { return Ok::<_, ApiError>(None) };
        chunks.next(Vec::with_capacity(CHUNK_CAPACITY)).await.map(Some)
    });
    let body = Body::from_stream(stream::iter([Ok(first)]).chain(later));
    Ok((reply.status, [(header::CONTENT_TYPE, "application/json")], body).into_response())
}

struct Chunks {
    rest: Box<dyn StreamedBody>,
    store: Store,
    snapshot: Option<Snapshot>,
    reservation: Reservation,
    request_bytes: usize,
    largest_chunk: usize,
}

impl Chunks {
    async fn next(mut self, mut chunk: Vec<u8>) -> Result<(Vec<u8>, Option<Self>)> {
        loop {
            let size = if self.snapshot.is_none() { WorkSize::Short } else { WorkSize::Long };
            let reservation = self.reservation.clone();
            let work = move || self.work(&mut chunk).map(|is_done| (self, chunk, is_done));
            let is_done;
            (self, chunk, is_done) = reservation.run(size, work).await?;
            if is_done || chunk.len() >= CHUNK_BYTES {
                return Ok((chunk, (!is_done).then_some(self)));
            }
        }
    }

    fn work(&mut self, chunk: &mut Vec<u8>) -> Result<bool> {
        let kept = self.snapshot.as_ref().and_then(|snapshot| snapshot.model.upgrade());
        let model = kept.unwrap_or_else(|| self.store.snapshot().into());
        let is_done = self.rest.write(&model, chunk, TIME_SLICE)?;
        if is_done && self.snapshot.is_none() {
            return self.reservation.set(chunk.len()).map(|()| true);
        }
        // The connection may buffer the end of one chunk and all of the next.
        self.largest_chunk = self.largest_chunk.max(chunk.len()).max(CHUNK_CAPACITY);
        self.reservation.set(self.request_bytes + self.rest.bytes() + 2 * self.largest_chunk)?;
        let lifetime = if self.reservation.is_limited() { SNAPSHOT_LIFETIME } else { Duration::MAX };
        self.snapshot.get_or_insert_with(|| Snapshot::keep(model, lifetime));
        Ok(is_done)
    }
}

struct Snapshot {
    model: Weak<Model>,
    _in_use: oneshot::Sender<()>,
}

impl Snapshot {
    /// A task holds the model, since nothing polls an answer that its client does not read.
    fn keep(model: Arc<Model>, lifetime: Duration) -> Self {
        let (in_use, dropped) = oneshot::channel();
        let snapshot = Self { model: Arc::downgrade(&model), _in_use: in_use };
        tokio::spawn(async move {
            let _model = model;
            drop(tokio::time::timeout(lifetime, dropped).await);
        });
        snapshot
    }
}
