//! The routes under `/deuteron/v1` that exports and the web page read. Tenants may call them.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Json, Router};
use deuteron_protocol::Feed;
use deuteron_server::{ApiError, Viewer};
use deuteron_topology::LookupError;
use serde::{Deserialize, Serialize};

use crate::Features;
use crate::export::{Filter, FilterError, Format, Graph, View};

pub const RULE: &str = "get_topology";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ExportQuery {
    format: Format,
    view: Option<View>,
    project: Option<String>,
    network: Option<String>,
    node: Option<String>,
    without_ports: bool,
}

#[derive(Serialize)]
struct Session {
    project_id: String,
    operator: bool,
}

pub fn routes(features: Features, feed: Feed) -> Router {
    Router::new()
        .route("/topology", get(topology))
        .route("/session", get(session))
        .with_state((features, feed))
}

async fn session(Extension(viewer): Extension<Viewer>) -> Json<Session> {
    Json(Session { project_id: viewer.caller.project_id().into(), operator: viewer.is_operator() })
}

async fn topology(
    State((features, feed)): State<(Features, Feed)>,
    Extension(viewer): Extension<Viewer>,
    headers: HeaderMap,
    query: Result<Query<ExportQuery>, QueryRejection>,
) -> Result<Response, ApiError> {
    let ExportQuery { format, view, project, network, node, without_ports } =
        query.map_err(|error| ApiError::malformed(error.body_text()))?.0;
    let view = view.unwrap_or(format.default_view());
    if !viewer.is_operator() && (view == View::Physical || node.is_some()) {
        return Err(ApiError::forbidden("Nodes are for those whom rule:use_operator_api allows."));
    }
    let filter = Filter { project, network, node, without_ports };
    let draw = move |viewer: &Viewer| {
        let (model, reports) = (feed.model.borrow().clone(), feed.reports.borrow().clone());
        let text =
            Graph::of(features, &model, &reports, viewer, view, &filter).map_err(api_error)?.render(format);
        viewer.hold(text.len())?;
        Ok(answer(text, format, &headers))
    };
    viewer.compute(draw).await
}

/// The tag follows from the text alone, so it tells a tenant nothing of other projects' changes.
fn answer(text: String, format: Format, asked: &HeaderMap) -> Response {
    let tag = format!("\"{:016x}\"", BuildHasherDefault::<DefaultHasher>::default().hash_one(&text));
    let media_type = match format {
        Format::Json => "application/json",
        Format::Svg => "image/svg+xml",
        Format::Graphml => "application/xml",
        Format::Dot | Format::Mermaid => "text/plain; charset=utf-8",
    };
    let headers = [
        (header::ETAG, &*tag),
        (header::CONTENT_TYPE, media_type),
        (header::CACHE_CONTROL, "no-store"),
        (header::CONTENT_SECURITY_POLICY, "default-src 'none'"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    // A proxy that compresses the answer puts `W/` before the tag.
    if asked.get(header::IF_NONE_MATCH).is_some_and(|known| known.as_bytes().ends_with(tag.as_bytes())) {
        return (StatusCode::NOT_MODIFIED, headers).into_response();
    }
    (headers, text).into_response()
}

fn api_error(error: FilterError) -> ApiError {
    match error {
        FilterError::Lookup(LookupError::Ambiguous { .. }) => ApiError::conflict("RecordAmbiguous", error),
        _ => ApiError::not_found("RecordNotFound", error),
    }
}
