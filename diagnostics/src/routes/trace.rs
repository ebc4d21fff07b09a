//! The routes `/deuteron/v1/trace` and `/deuteron/v1/trace/frames`.

use crate::trace::frames::Outcomes;
use crate::trace::{Error, Request, Sight, Trace, live};
use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Extension, Json, Router};
use deuteron_ofcontroller::Operator;
use deuteron_server::{ApiError, Viewer};
use deuteron_topology::LookupError;
use serde::de::DeserializeOwned;

use super::trace_queue::{Lane, MAX_WAITING, Refusal};

pub const RULE: &str = "trace_packet";
/// Of FROM and TO. A name has at most 255 letters, and may follow its kind.
const MAX_LETTERS: usize = 300;

pub fn routes(operator: Operator) -> Router {
    Router::new()
        .route("/trace", post(trace))
        .route("/trace/frames", post(frames))
        .with_state((operator, Lane::default()))
}

async fn trace(
    State((operator, lane)): State<(Operator, Lane)>,
    Extension(viewer): Extension<Viewer>,
    body: Bytes,
) -> Result<Json<Trace>, ApiError> {
    let request: Request = read(&body)?;
    if [&request.from, &request.to].iter().any(|text| text.is_empty() || text.chars().count() > MAX_LETTERS) {
        return Err(ApiError::invalid(format_args!("from and to need 1 to {MAX_LETTERS} characters")));
    }
    if viewer.is_operator() {
        return live::trace(&operator, request, Sight::Operator).await.map(Json).map_err(refusal);
    }
    let project = viewer.caller.project_id().to_owned();
    let sight = Sight::Tenant {
        project: project.clone(),
        can_read: Box::new(move |model, record| viewer.can_read(model, record)),
    };
    let outcome = lane.run(&project, async move { live::trace(&operator, request, sight).await }).await;
    outcome.map_err(turned_away)?.map(Json).map_err(refusal)
}

async fn frames(
    State((operator, _)): State<(Operator, Lane)>,
    Extension(viewer): Extension<Viewer>,
    body: Bytes,
) -> Result<Json<Outcomes>, ApiError> {
    if !viewer.is_operator() {
        return Err(ApiError::forbidden("only operators may trace whole frames"));
    }
    live::trace_frames(&operator, read(&body)?).await.map(Json).map_err(refusal)
}

fn read<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    serde_json::from_slice(body)
        .map_err(|error| ApiError::malformed(format_args!("cannot read the body: {error}")))
}

fn refusal(error: Error) -> ApiError {
    match error {
        Error::Lookup(LookupError::Unknown { .. }) => ApiError::not_found("RecordNotFound", error),
        Error::Lookup(_) => ApiError::conflict("RecordAmbiguous", error),
        Error::Invalid(_) => ApiError::invalid(error),
        Error::Forbidden(_) => ApiError::forbidden(error),
        Error::Unavailable(_) => ApiError::unavailable(error),
    }
}

fn turned_away(refusal: Refusal) -> ApiError {
    let too_many = |why: String| ApiError::new(StatusCode::TOO_MANY_REQUESTS, "TooManyTraces", why);
    match refusal {
        Refusal::AlreadyWaiting => too_many("your project has a trace under way; wait for its answer".into()),
        Refusal::Full => too_many(format!("{MAX_WAITING} projects are waiting for a trace; try again later")),
        Refusal::Failed => ApiError::unavailable("the trace failed inside the server; its log has the cause"),
    }
}
