//! The routes `/deuteron/v1/trace` and `/deuteron/v1/trace/frames`.

use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Extension, Json, Router};
use deuteron_ofcontroller::Operator;
use deuteron_server::{ApiError, Evidence, Server, Viewer};
use deuteron_topology::LookupError;
use serde::de::DeserializeOwned;

use super::Backend;
use super::trace_queue::{MAX_WAITING, QueueError, TraceQueue};
use crate::trace::frames::Outcomes;
use crate::trace::live::Planned;
use crate::trace::{Access, Error, Request, Rights, Trace, live};

pub const RULE: &str = "trace_packet";
/// Of FROM and TO. A name has at most 255 letters, and may follow its kind.
const MAX_LETTERS: usize = 300;

/// The state of the routes that trace.
#[derive(Clone)]
pub(super) struct Tracer {
    pub backend: Backend,
    queue: TraceQueue,
    evidence: Evidence,
}

pub(super) fn routes(tracer: Tracer) -> Router {
    Router::new().route("/trace", post(trace)).route("/trace/frames", post(frames)).with_state(tracer)
}

async fn trace(
    State(tracer): State<Tracer>,
    Extension(viewer): Extension<Viewer>,
    body: Bytes,
) -> Result<Json<Trace>, ApiError> {
    tracer.run(viewer, &body, live::trace).await.map(Json)
}

impl Tracer {
    pub fn new(backend: Backend, server: &Server) -> Self {
        Self { backend, queue: TraceQueue::default(), evidence: server.evidence() }
    }

    /// Plans the request in `body`, and follows it: an operator's at once, and a tenant's when its turn comes.
    pub async fn run<T: Send + 'static, F: Future<Output = Result<T, Error>> + Send + 'static>(
        &self,
        viewer: Viewer,
        body: &[u8],
        follow: fn(Operator, Planned) -> F,
    ) -> Result<T, ApiError> {
        let request: Request = read(body)?;
        if [&request.from, &request.to]
            .iter()
            .any(|text| text.is_empty() || text.chars().count() > MAX_LETTERS)
        {
            return Err(ApiError::invalid(format_args!("from and to need 1 to {MAX_LETTERS} characters")));
        }
        let (rights, project) = (rights_of(viewer.clone()), viewer.caller.project_id().to_owned());
        let is_operator = viewer.is_operator();
        let access = if is_operator {
            Access::Operator
        } else {
            let can_read = Box::new(move |model: &_, record| viewer.can_read(model, record));
            Access::Tenant { project: project.clone(), can_read }
        };
        let Self { backend: Backend { operator, features }, evidence, .. } = self.clone();
        let work = async move {
            let planned =
                live::plan(&operator, features, request, (access, rights), evidence.agents()).await?;
            follow(operator, planned).await
        };
        let outcome = if is_operator {
            work.await
        } else {
            self.queue.run(&project, work).await.map_err(queue_error)?
        };
        outcome.map_err(api_error)
    }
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
    State(Tracer { backend: Backend { operator, features }, .. }): State<Tracer>,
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

pub(super) fn api_error(error: Error) -> ApiError {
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
