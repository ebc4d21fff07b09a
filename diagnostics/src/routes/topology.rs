//! The routes under `/deuteron/v1` that exports and the web page read. Tenants may call them.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher};

use axum::body::Bytes;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use deuteron_protocol::Feed;
use deuteron_server::{ApiError, Viewer};
use deuteron_topology::{KINDS, LookupError, Visibility};
use serde::{Deserialize, Serialize};

use crate::Features;
use crate::export::{Filter, FilterError, Format, Graph, View};

pub const RULE: &str = "get_topology";
const MAX_NOTES: usize = 1000;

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
    project_name: String,
    user_name: String,
    operator: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RenderQuery {
    format: Format,
}

#[derive(Serialize)]
struct Revision {
    revision: String,
}

pub fn routes(features: Features, feed: Feed) -> Router {
    Router::new()
        .route("/topology", get(topology))
        .route("/topology/render", post(render))
        .route("/revision", get(revision))
        .route("/session", get(session))
        .with_state((features, feed))
}

async fn session(Extension(viewer): Extension<Viewer>) -> Json<Session> {
    Json(Session {
        project_id: viewer.caller.project_id().into(),
        project_name: viewer.project_name().into(),
        user_name: viewer.user_name().into(),
        operator: viewer.is_operator(),
    })
}

/// A tenant's follows from the records that it may read, so it tells nothing of other projects' changes.
async fn revision(
    State((_, feed)): State<(Features, Feed)>,
    Extension(viewer): Extension<Viewer>,
) -> Result<Json<Revision>, ApiError> {
    let model = feed.model.borrow().clone();
    let digest = move |viewer: &Viewer| {
        let mut hasher = DefaultHasher::new();
        if viewer.is_operator() {
            model.revision().hash(&mut hasher);
        } else {
            for record in KINDS.iter().flat_map(|kind| viewer.records(&model, kind)) {
                let meta = model.stored(record).and_then(|stored| stored.any_meta());
                (record.uuid, meta.map(|meta| meta.revision_number)).hash(&mut hasher);
            }
        }
        Ok(Json(Revision { revision: format!("{:016x}", hasher.finish()) }))
    };
    viewer.compute(digest).await
}

/// Writes the caller's own graph in a format, so that the web page can save just what it shows.
async fn render(
    Extension(viewer): Extension<Viewer>,
    query: Result<Query<RenderQuery>, QueryRejection>,
    body: Bytes,
) -> Result<Response, ApiError> {
    let format = query.map_err(|error| ApiError::malformed(error.body_text()))?.format;
    let write = move |viewer: &Viewer| {
        let graph: Graph = serde_json::from_slice(&body)
            .map_err(|error| ApiError::malformed(format_args!("cannot read the graph: {error}")))?;
        if graph.notes.len() > MAX_NOTES {
            return Err(ApiError::invalid(format_args!("a graph may have {MAX_NOTES} notes")));
        }
        let text = graph.without_loose_edges().render(format);
        viewer.hold(text.len())?;
        Ok(answer(text, format, &HeaderMap::new()))
    };
    viewer.compute(write).await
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
