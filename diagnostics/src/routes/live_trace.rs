//! The route `/deuteron/v1/trace/live`.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Extension, Json, Router};
use deuteron_ofcontroller::token_buckets::TokenBuckets;
use deuteron_server::{ApiError, Viewer};
use serde::Deserialize;
use tokio::time::Instant;

use super::trace::{Tracer, api_error};
use crate::trace::marked::{self, LiveTrace};

pub const RULE: &str = "send_trace_packet";
/// Each is the time between live traces, and how many may come at once.
const TENANT_RATE: (Duration, u32) = (Duration::from_millis(500), 20);
const OPERATOR_RATE: (Duration, u32) = (Duration::from_millis(50), 100);

type Limits = Arc<Mutex<TokenBuckets>>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    deliver: bool,
}

pub(super) fn routes(tracer: Tracer) -> Router {
    Router::new().route("/trace/live", post(trace)).with_state((tracer, Limits::default()))
}

async fn trace(
    State((tracer, limits)): State<(Tracer, Limits)>,
    Extension(viewer): Extension<Viewer>,
    options: Result<Query<Options>, QueryRejection>,
    body: Bytes,
) -> Result<Json<LiveTrace>, ApiError> {
    let Options { deliver } = options.map_err(|error| ApiError::malformed(error.body_text()))?.0;
    admit(&limits, &viewer)?;
    // Waiting for a packet costs nothing, so only the computing takes a turn.
    let computed = tracer.run(viewer, &body, marked::compute).await?;
    computed.send(&tracer.backend.operator, deliver).await.map(Json).map_err(api_error)
}

fn admit(limits: &Limits, viewer: &Viewer) -> Result<(), ApiError> {
    // Operators share one bucket, under a name that no project has.
    let (name, (interval, burst)) =
        if viewer.is_operator() { ("/", OPERATOR_RATE) } else { (viewer.caller.project_id(), TENANT_RATE) };
    let (mut buckets, now) = (limits.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
    buckets.forget_full(now);
    buckets.allows(name, now, interval, burst).then_some(()).ok_or_else(|| {
        let why =
            format!("at most {} live traces a second are allowed; try again", 1000 / interval.as_millis());
        ApiError::new(StatusCode::TOO_MANY_REQUESTS, "TooManyTraces", why)
    })
}
