//! The routes `/deuteron/v1/trace` and `/deuteron/v1/trace/frames`.

use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Extension, Json, Router};
use deuteron_server::{ApiError, Evidence, Server, Viewer};
use deuteron_topology::LookupError;
use serde::de::DeserializeOwned;

use super::Backend;
use super::trace_queue::{MAX_WAITING, QueueError, TraceQueue};
use crate::trace::frames::Outcomes;
use crate::trace::{Access, Error, Request, Rights, Trace, live};

pub const RULE: &str = "trace_packet";
/// Of FROM and TO. A name has at most 255 letters, and may follow its kind.
const MAX_LETTERS: usize = 300;

pub fn routes(backend: Backend, server: &Server) -> Router {
    Router::new()
        .route("/trace", post(trace).layer(Extension(server.evidence())))
        .route("/trace/frames", post(frames))
        .with_state((backend, TraceQueue::default()))
}

async fn trace(
    State((Backend { operator, features }, queue)): State<(Backend, TraceQueue)>,
    Extension(viewer): Extension<Viewer>,
    Extension(evidence): Extension<Evidence>,
    body: Bytes,
) -> Result<Json<Trace>, ApiError> {
    let request: Request = read(&body)?;
    if [&request.from, &request.to].iter().any(|text| text.is_empty() || text.chars().count() > MAX_LETTERS) {
        return Err(ApiError::invalid(format_args!("from and to need 1 to {MAX_LETTERS} characters")));
    }
    let rights = rights_of(viewer.clone());
    if viewer.is_operator() {
        return live::trace(&operator, features, request, (Access::Operator, rights), evidence.agents())
            .await
            .map(Json)
            .map_err(api_error);
    }
    let project = viewer.caller.project_id().to_owned();
    let access = Access::Tenant {
        project: project.clone(),
        can_read: Box::new(move |model, record| viewer.can_read(model, record)),
    };
    let outcome = queue
        .run(&project, async move {
            live::trace(&operator, features, request, (access, rights), evidence.agents()).await
        })
        .await;
    outcome.map_err(queue_error)?.map(Json).map_err(api_error)
}

fn rights_of(viewer: Viewer) -> Rights {
    let counter = viewer.clone();
    Rights {
        project: viewer.caller.project_id().into(),
        has_keystone: viewer.has_keystone(),
        allows: Box::new(move |model, write| viewer.can_write(model, write)),
        has_room: Box::new(move |model, kind, project| counter.has_room(model, kind, project)),
    }
}

async fn frames(
    State((Backend { operator, features }, _)): State<(Backend, TraceQueue)>,
    Extension(viewer): Extension<Viewer>,
    body: Bytes,
) -> Result<Json<Outcomes>, ApiError> {
    if !viewer.is_operator() {
        return Err(ApiError::forbidden("only operators may trace whole frames"));
    }
    live::trace_frames(&operator, features, read(&body)?).await.map(Json).map_err(api_error)
}

fn read<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    serde_json::from_slice(body)
        .map_err(|error| ApiError::malformed(format_args!("cannot read the body: {error}")))
}

fn api_error(error: Error) -> ApiError {
    match error {
        Error::Lookup(LookupError::Unknown { .. }) => ApiError::not_found("RecordNotFound", error),
        Error::Lookup(_) => ApiError::conflict("RecordAmbiguous", error),
        Error::Invalid(_) => ApiError::invalid(error),
        Error::Forbidden(_) => ApiError::forbidden(error),
        Error::Unavailable(_) => ApiError::unavailable(error),
    }
}

fn queue_error(error: QueueError) -> ApiError {
    let too_many = |why: String| ApiError::new(StatusCode::TOO_MANY_REQUESTS, "TooManyTraces", why);
    match error {
        QueueError::AlreadyWaiting => {
            too_many("your project has a trace under way; wait for its answer".into())
        }
        QueueError::Full => {
            too_many(format!("{MAX_WAITING} projects are waiting for a trace; try again later"))
        }
        QueueError::Failed => {
            ApiError::unavailable("the trace failed inside the server; its log has the cause")
        }
    }
}
