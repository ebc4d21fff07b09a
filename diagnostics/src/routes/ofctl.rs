//! The routes under `/deuteron/v1` that `ofctl` calls.

use std::time::Duration;

use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use deuteron_ofcontroller::Operator;
use deuteron_ofcontroller::operator::{Error, OverrideChange, OverrideCommand, Place, Repairs, Synchronised};
use deuteron_server::ApiError;
use deuteron_topology::LookupError;
use serde::Deserialize;

use crate::ofctl::{
    self, BridgeView, ChosenOverrides, Differences, DumpOptions, Entries, Flows, HEARTBEAT, Listing, Monitor,
    MonitorLine, Overrides, Patience, RecordFlows, SwitchDetail, Switches,
};

#[derive(Deserialize)]
struct OfRecord {
    record: String,
}

type Answer<T> = Result<Json<T>, Refusal>;
type BridgePath = Path<(String, String)>;

pub fn routes() -> Router<Operator> {
    Router::new()
        .route("/switches", get(switches))
        .route("/switches/{node}/{bridge}", get(show))
        .route("/switches/{node}/{bridge}/flows", get(flows))
        .route("/switches/{node}/{bridge}/monitor", get(monitor))
        .route("/switches/{node}/{bridge}/overrides", post(set_override))
        .route("/switches/{node}/{bridge}/{listing}", get(list))
        .route("/sync", get(synchronise))
        .route("/flows", get(record_flows))
        .route("/differences", get(differences))
        .route("/repairs", get(repairs).post(resync))
        .route("/overrides", get(overrides))
        .route("/overrides/clear", post(clear_overrides))
}

async fn switches(State(operator): State<Operator>) -> Answer<Switches> {
    Ok(Json(Switches { switches: operator.switches().await? }))
}

async fn synchronise(
    State(operator): State<Operator>,
    Query(Patience { seconds }): Query<Patience>,
) -> Answer<Synchronised> {
    Ok(Json(operator.synchronise(Duration::from_secs(seconds)).await?))
}

async fn show(State(operator): State<Operator>, Path((node, bridge)): BridgePath) -> Answer<SwitchDetail> {
    Ok(Json(BridgeView::from(operator.bridge(node, bridge).await?).show().await?))
}

async fn flows(
    State(operator): State<Operator>,
    Path((node, bridge)): BridgePath,
    Query(options): Query<DumpOptions>,
) -> Answer<Flows> {
    Ok(Json(Flows { flows: BridgeView::from(operator.bridge(node, bridge).await?).flows(&options).await? }))
}

async fn list(
    State(operator): State<Operator>,
    Path((node, bridge, listing)): Path<(String, String, Listing)>,
    Query(options): Query<DumpOptions>,
) -> Answer<Entries> {
    Ok(Json(Entries {
        entries: BridgeView::from(operator.bridge(node, bridge).await?).list(listing, &options).await?,
    }))
}

async fn record_flows(
    State(operator): State<Operator>,
    Query(OfRecord { record }): Query<OfRecord>,
    Query(place): Query<Place>,
    Query(options): Query<DumpOptions>,
) -> Answer<RecordFlows> {
    Ok(Json(ofctl::record_flows(&operator, &record, place, &options).await?))
}

async fn monitor(
    State(operator): State<Operator>,
    Path((node, bridge)): BridgePath,
    Query(options): Query<DumpOptions>,
) -> Result<Response, Refusal> {
    let monitor = Monitor::through_controller(&operator, node, bridge, &options).await?;
    let chunks = futures_util::stream::unfold(Some(monitor), |monitor: Option<Monitor>| async {
        let mut monitor = monitor?;
        let (lines, monitor) = match monitor.next(HEARTBEAT).await {
            Ok(all) => (all.into_iter().map(Box::new).map(MonitorLine::Happening).collect(), Some(monitor)),
            Err(error) => (vec![MonitorLine::End { error: error.to_string() }], None),
        };
        let lines: Result<Vec<_>, _> = lines.iter().map(serde_json::to_string).collect();
        Some((lines.map(|lines| lines.join("\n") + "\n"), monitor))
    });
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(chunks)).into_response())
}

async fn differences(State(operator): State<Operator>, Query(place): Query<Place>) -> Answer<Differences> {
    Ok(Json(Differences { differences: operator.diff(place).await? }))
}

async fn resync(State(operator): State<Operator>, Json(place): Json<Place>) -> Answer<Differences> {
    Ok(Json(Differences { differences: operator.resync(place).await? }))
}

async fn repairs(State(operator): State<Operator>) -> Answer<Repairs> {
    Ok(Json(operator.repairs().await?))
}

async fn overrides(State(operator): State<Operator>) -> Answer<Overrides> {
    Ok(Json(Overrides { overrides: operator.overrides().await? }))
}

async fn set_override(
    State(operator): State<Operator>,
    Path((node, bridge)): BridgePath,
    Json(command): Json<OverrideCommand>,
) -> Answer<OverrideChange> {
    Ok(Json(operator.set_override(node, bridge, command).await?))
}

async fn clear_overrides(
    State(operator): State<Operator>,
    Json(ChosenOverrides { place, id }): Json<ChosenOverrides>,
) -> Answer<Overrides> {
    Ok(Json(Overrides { overrides: operator.clear_overrides(place, id).await? }))
}

pub struct Refusal(Error);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let (status, kind) = match self.0 {
            Error::UnknownNode { .. } => (StatusCode::NOT_FOUND, "NodeNotFound"),
            Error::UnknownBridge { .. } => (StatusCode::NOT_FOUND, "BridgeNotFound"),
            Error::UnknownOverride(_) => (StatusCode::NOT_FOUND, "OverrideNotFound"),
            Error::Lookup(LookupError::Unknown { .. }) => (StatusCode::NOT_FOUND, "RecordNotFound"),
            Error::Lookup(_) => (StatusCode::CONFLICT, "RecordAmbiguous"),
            Error::Syntax(_) | Error::BadOverride(_) => (StatusCode::BAD_REQUEST, "BadFlow"),
            _ => (StatusCode::SERVICE_UNAVAILABLE, "SwitchUnavailable"),
        };
        ApiError::new(status, kind, self.0).into_response()
    }
}
