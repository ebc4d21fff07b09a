//! The route `/deuteron/v1/health`: what is wrong now, as far as the caller may know it.

use std::collections::HashSet;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use deuteron_protocol::Feed;
use deuteron_server::{ApiError, Evidence, Server, Viewer};
use deuteron_topology::Model;

use super::Backend;
use super::error::OperatorError;
use super::fan_out::{LeaseWatch, to_each_for_its_nodes};
use crate::doctor::DoctorReport;
use crate::doctor::live::Doctor;
use crate::health::{Estate, Signs};

/// A server that hangs must not hold up the news of it.
const PEER_PATIENCE: Duration = Duration::from_secs(1);

pub fn routes(backend: Backend, doctor: Doctor, server: &Server) -> Router {
    let feed = server.feed();
    let fan_out = from_fn_with_state(feed.duties.clone(), ask_other_servers);
    Router::new().route("/health", get(health).route_layer(fan_out)).with_state((
        backend,
        doctor,
        feed,
        server.evidence(),
    ))
}

async fn ask_other_servers(
    State(leases): State<LeaseWatch>,
    Extension(viewer): Extension<Viewer>,
    request: Request,
    next: Next,
) -> Response {
    if !viewer.is_operator() || leases.borrow().other_holders().next().is_none() {
        return next.run(request).await;
    }
    let (parts, _) = request.into_parts();
    let request = || Request::from_parts(parts.clone(), Body::empty());
    let of_all = to_each_for_its_nodes::<DoctorReport>(State(leases), request(), next.clone());
    match tokio::time::timeout(PEER_PATIENCE, of_all).await {
        Ok(answer) => answer.into_response(),
        Err(_) => next.run(request()).await,
    }
}

async fn health(
    State((Backend { operator, features }, doctor, feed, evidence)): State<(Backend, Doctor, Feed, Evidence)>,
    Extension(viewer): Extension<Viewer>,
) -> Result<Response, Response> {
    let is_operator = viewer.is_operator();
    let failed = |error| match is_operator {
        true => OperatorError::from(error).into_response(),
        false => ApiError::unavailable("The cloud's state cannot be read now. Try again.").into_response(),
    };
    let mut findings =
        if is_operator { doctor.observe().await.map_err(failed)?.findings } else { Vec::new() };
    let model = feed.model.borrow().clone();
    let copy = model.clone();
    let nodes =
        viewer.compute(move |viewer| Ok(with_estate(viewer, &copy, Signs::default(), |it| it.nodes())));
    let nodes = nodes.await.map_err(IntoResponse::into_response)?;
    let measured = evidence.health_of(&nodes);
    let signs = Signs { measured, silent: operator.silent_among(nodes).await.map_err(failed)? };
    let answer = move |viewer: &Viewer| {
        let explained: HashSet<_> = findings.iter().filter_map(|finding| finding.record).collect();
        findings.extend(with_estate(viewer, &model, signs, |it| it.findings(features, &explained)));
        let text = serde_json::to_string(&DoctorReport { findings }).unwrap_or_default();
        viewer.hold(text.len())?;
        Ok(([(CONTENT_TYPE, "application/json")], text).into_response())
    };
    viewer.compute(answer).await.map_err(IntoResponse::into_response)
}

fn with_estate<T>(viewer: &Viewer, model: &Model, signs: Signs, read: impl FnOnce(&Estate) -> T) -> T {
    let project = (!viewer.is_operator()).then(|| viewer.caller.project_id());
    read(&Estate { model, project, can_read: &|record| viewer.can_read(model, record), signs })
}
