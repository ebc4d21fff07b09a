//! Sends a list part by part. The next part is made only when the client has room for it.

use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use deuteron_topology::Model;
use futures_util::stream::{self, StreamExt};
use tokio::sync::oneshot;

use super::shares::{Account, Effort};
use crate::error::{ApiError, Result};
use crate::resource::{PART_BYTES, Reply, Rest};
use deuteron_store::Store;

/// A part ends with the record that fills it.
const PART_CAPACITY: usize = PART_BYTES + (32 << 10);
/// How long a list works before others get their turn, and before it sees that its client has left.
const TIME_SLICE: Duration = Duration::from_millis(5);
/// An old snapshot keeps alive all that has changed since, so a slow list goes on from the newest one.
const SNAPSHOT_LIFETIME: Duration = Duration::from_secs(2);

/// An answer of one part has its length in its head. Until the first part is made, it can be a refusal.
pub(super) async fn respond(mut reply: Reply, account: Account, store: &Store) -> Result<Response> {
    let Some(rest) = reply.rest.take() else {
        return account.set(reply.body.len()).map(|()| reply.into_response());
    };
    let (store, request_bytes) = (store.clone(), account.bytes());
    let parts = Parts { rest, store, snapshot: None, account, request_bytes, largest_part: 0 };
    let (first, parts) = parts.next(std::mem::take(&mut reply.body)).await?;
    if parts.is_none() {
        reply.body = first;
        return Ok(reply.into_response());
    }
    let later = stream::try_unfold(parts, |parts| async move {
        let Some(parts) = parts else { return Ok::<_, ApiError>(None) };
        parts.next(Vec::with_capacity(PART_CAPACITY)).await.map(Some)
    });
    let body = Body::from_stream(stream::iter([Ok(first)]).chain(later));
    Ok((reply.status, [(header::CONTENT_TYPE, "application/json")], body).into_response())
}

struct Parts {
    rest: Box<dyn Rest>,
    store: Store,
    snapshot: Option<Snapshot>,
    account: Account,
    request_bytes: usize,
    largest_part: usize,
}

impl Parts {
    async fn next(mut self, mut part: Vec<u8>) -> Result<(Vec<u8>, Option<Self>)> {
        loop {
            let effort = if self.snapshot.is_none() { Effort::Brief } else { Effort::Long };
            let account = self.account.clone();
            let work = move || self.work(&mut part).map(|is_done| (self, part, is_done));
            let is_done;
            (self, part, is_done) = account.run(effort, work).await?;
            if is_done || part.len() >= PART_BYTES {
                return Ok((part, (!is_done).then_some(self)));
            }
        }
    }

    fn work(&mut self, part: &mut Vec<u8>) -> Result<bool> {
        let kept = self.snapshot.as_ref().and_then(|snapshot| snapshot.model.upgrade());
        let model = kept.unwrap_or_else(|| self.store.snapshot().into());
        let is_done = self.rest.write(&model, part, TIME_SLICE)?;
        if is_done && self.snapshot.is_none() {
            return self.account.set(part.len()).map(|()| true);
        }
        // The connection may hold the end of one part and all of the next.
        self.largest_part = self.largest_part.max(part.len()).max(PART_CAPACITY);
        self.account.set(self.request_bytes + self.rest.bytes() + 2 * self.largest_part)?;
        let lifetime = if self.account.is_limited() { SNAPSHOT_LIFETIME } else { Duration::MAX };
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
