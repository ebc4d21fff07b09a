//! The route `/deuteron/v1/capture`, which streams one batch of frames on each line.

use std::time::Duration;

use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use deuteron_protocol::capture::{Batch, End, Source};
use deuteron_server::captures::{CaptureError, CaptureStream, Captures};
use deuteron_server::{ApiError, Viewer};
use deuteron_topology::{Id, LookupError, Model, Node, Port, Record, Visibility};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use crate::capture::{self, Request};

pub const RULE: &str = "capture_packets";
const START_TIMEOUT: Duration = Duration::from_secs(10);
/// An empty batch keeps proxies from closing a quiet stream, and shows when the client has gone.
const HEARTBEAT: Duration = Duration::from_secs(2);
/// For the frames that still wait on the node when the time is up.
const GRACE: Duration = Duration::from_secs(15);

pub fn routes(captures: Captures, models: watch::Receiver<Model>) -> Router {
    Router::new().route("/capture", get(start)).with_state((captures, models))
}

struct Running {
    stream: CaptureStream,
    models: watch::Receiver<Model>,
    port: Id<Port>,
    place: (Id<Node>, Source),
    is_operator: bool,
    deadline: Instant,
}

async fn start(
    State((captures, models)): State<(Captures, watch::Receiver<Model>)>,
    Extension(viewer): Extension<Viewer>,
    request: Result<Query<Request>, QueryRejection>,
) -> Result<Response, ApiError> {
    let request = request.map_err(|error| ApiError::malformed(error.body_text()))?.0;
    let (model, text) = (models.borrow().clone(), request.port.clone());
    let port = viewer.compute(move |viewer| find(&model, viewer, &text)).await?;
    let place = capture::locate(&port).map_err(api_error)?;
    let (wanted, is_operator) = (request.capture(place.1).map_err(api_error)?, viewer.is_operator());
    let deadline = Instant::now() + wanted.duration + GRACE;
    let project = viewer.caller.project_id();
    let stream = captures.start(place.0, (!is_operator).then(|| project.into()), wanted);
    let stream = stream.map_err(|error| match error {
        CaptureError::NoAgent => ApiError::unavailable(why_failed(is_operator, &error.to_string())),
        _ => ApiError::new(StatusCode::TOO_MANY_REQUESTS, "TooManyCaptures", error.to_string()),
    })?;
    let mut running = Running { stream, models, port: port.id, place, is_operator, deadline };
    match timeout(START_TIMEOUT, running.stream.batches.recv()).await.ok().flatten().map(|batch| batch.end) {
        Some(None) => {}
        Some(Some(End::Failed(why))) => return Err(ApiError::unavailable(why_failed(is_operator, &why))),
        Some(Some(_)) => {
            return Err(ApiError::conflict(
                "PortNotPlugged",
                "the port has no interface; start its guest first",
            ));
        }
        None => {
            return Err(ApiError::unavailable(why_failed(is_operator, "its node's agent does not answer")));
        }
    }
    tracing::info!(port = %port.id, project, "capturing a port's frames");
    let lines = futures_util::stream::unfold(Some(running), async |running: Option<Running>| {
        let mut running = running?;
        let batch = running.next().await;
        Some((serde_json::to_string(&batch).map(|line| line + "\n"), batch.end.is_none().then_some(running)))
    });
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response())
}

fn find(model: &Model, viewer: &Viewer, text: &str) -> Result<Port, ApiError> {
    let listed = |kind| viewer.records(model, kind).into_iter();
    let found =
        model.find_among(text, &[Port::KIND], listed, |record| viewer.can_read(model, record.reference()));
    let found = found.map_err(|error| match error {
        LookupError::Unknown { .. } => ApiError::not_found("RecordNotFound", error),
        _ => ApiError::conflict("RecordAmbiguous", error),
    })?;
    let is_allowed = |port: &&Port| {
        viewer.is_operator() || capture::is_guest_of(model, port.id, viewer.caller.project_id())
    };
    let port = found.downcast::<Port>().filter(is_allowed).cloned();
    port.ok_or_else(|| ApiError::forbidden("only the ports of your project's own guests can be captured"))
}

impl Running {
    async fn next(&mut self) -> Batch {
        let failed = |why| Batch::last(End::Failed(why_failed(self.is_operator, why)));
        let mut batch = match timeout(HEARTBEAT, self.stream.batches.recv()).await {
            Ok(Some(batch)) => batch,
            Ok(None) => return failed("its node's agent has disconnected"),
            Err(_) if Instant::now() > self.deadline => return failed("its node's agent does not answer"),
            Err(_) => Batch::default(),
        };
        if let Some(End::Failed(why)) = &mut batch.end {
            *why = why_failed(self.is_operator, why);
        }
        // A subport's VLAN may have gone to another port.
        let place = self.models.borrow().get(self.port).and_then(|port| capture::locate(port).ok());
        if place == Some(self.place) { batch } else { Batch::last(End::Unplugged) }
    }
}

fn why_failed(is_operator: bool, why: &str) -> String {
    match is_operator {
        true => format!("the port cannot be captured: {why}; run `deuteron doctor`"),
        false => "the port cannot be captured now; ask the cloud's operator".into(),
    }
}

fn api_error(error: capture::Error) -> ApiError {
    match error {
        capture::Error::Unbound => ApiError::conflict("PortNotPlugged", error),
        _ => ApiError::invalid(error),
    }
}
