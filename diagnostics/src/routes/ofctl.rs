//! The routes under `/deuteron/v1` that `ofctl` calls.

use std::time::Duration;

use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use deuteron_ofcontroller::operator::{BridgeFilter, OverrideChange, OverrideCommand, Repairs, Synchronised};
use serde::Deserialize;

use super::Backend;
use super::error::OperatorError;
use super::fan_out::{LeaseWatch, Merge, PerNode, to_all, to_each_for_its_nodes, to_lease_holder};
use crate::ofctl::{
    self, BridgeReader, Differences, DumpOptions, Entries, Flows, HEARTBEAT, Listing, Monitor, MonitorLine,
    OverrideFilter, Overrides, RecordFlows, SwitchDetail, Switches, WaitQuery,
};

#[derive(Deserialize)]
struct OfRecord {
    record: String,
}

type Answer<T> = Result<Json<T>, OperatorError>;
type BridgePath = Path<(String, String)>;

pub fn routes(leases: &LeaseWatch) -> Router<Backend> {
    let lease_holder = from_fn_with_state(leases.clone(), to_lease_holder);
    let all_differences = from_fn_with_state(leases.clone(), to_each_for_its_nodes::<Differences>);
    let all_repairs = from_fn_with_state(leases.clone(), to_all::<Repairs>);
    let all_overrides = from_fn_with_state(leases.clone(), to_all::<Overrides>);
    Router::new()
        .route("/switches", get(switches))
        .route("/switches/{node}/{bridge}", get(show))
        .route("/switches/{node}/{bridge}/flows", get(flows))
        .route("/switches/{node}/{bridge}/monitor", get(monitor))
        .route("/switches/{node}/{bridge}/overrides", post(set_override).route_layer(lease_holder))
        .route("/switches/{node}/{bridge}/{listing}", get(list))
        .route("/sync", get(synchronise))
        .route("/flows", get(record_flows))
        .route("/differences", get(differences).route_layer(all_differences.clone()))
        .route("/repairs", get(repairs).route_layer(all_repairs))
        .route("/repairs", post(resync).route_layer(all_differences))
        .route("/overrides", get(overrides).route_layer(all_overrides.clone()))
        .route("/overrides/clear", post(clear_overrides).route_layer(all_overrides))
}

async fn open(backend: Backend, node: String, bridge: String) -> Result<BridgeReader, OperatorError> {
    Ok(BridgeReader::new(backend.operator.bridge(node, bridge).await?, backend.features))
}

async fn switches(State(backend): State<Backend>) -> Answer<Switches> {
    Ok(Json(Switches { switches: backend.operator.switches().await? }))
}

async fn synchronise(
    State(backend): State<Backend>,
    Query(WaitQuery { seconds }): Query<WaitQuery>,
) -> Answer<Synchronised> {
    Ok(Json(backend.operator.synchronise(Duration::from_secs(seconds)).await?))
}

async fn show(State(backend): State<Backend>, Path((node, bridge)): BridgePath) -> Answer<SwitchDetail> {
    Ok(Json(open(backend, node, bridge).await?.show().await?))
}

async fn flows(
    State(backend): State<Backend>,
    Path((node, bridge)): BridgePath,
    Query(options): Query<DumpOptions>,
) -> Answer<Flows> {
    Ok(Json(Flows { flows: open(backend, node, bridge).await?.flows(&options).await? }))
}

async fn list(
    State(backend): State<Backend>,
    Path((node, bridge, listing)): Path<(String, String, Listing)>,
    Query(options): Query<DumpOptions>,
) -> Answer<Entries> {
    Ok(Json(Entries { entries: open(backend, node, bridge).await?.list(listing, &options).await? }))
}

async fn record_flows(
    State(backend): State<Backend>,
    Query(OfRecord { record }): Query<OfRecord>,
    Query(place): Query<BridgeFilter>,
    Query(options): Query<DumpOptions>,
) -> Answer<RecordFlows> {
    Ok(Json(ofctl::record_flows(&backend.operator, backend.features, &record, place, &options).await?))
}

async fn monitor(
    State(backend): State<Backend>,
    Path((node, bridge)): BridgePath,
    Query(options): Query<DumpOptions>,
) -> Result<Response, OperatorError> {
    let monitor =
        Monitor::through_controller(&backend.operator, backend.features, node, bridge, &options).await?;
    let chunks = futures_util::stream::unfold(Some(monitor), |monitor: Option<Monitor>| async {
        let mut monitor = monitor?;
        let (lines, monitor) = match monitor.next(HEARTBEAT).await {
            Ok(all) => {
                (all.into_iter().map(Box::new).map(MonitorLine::MonitorEntry).collect(), Some(monitor))
            }
            Err(error) => (vec![MonitorLine::End { error: error.to_string() }], None),
        };
        let lines: Result<Vec<_>, _> = lines.iter().map(serde_json::to_string).collect();
        Some((lines.map(|lines| lines.join("\n") + "\n"), monitor))
    });
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(chunks)).into_response())
}

async fn differences(
    State(backend): State<Backend>,
    Query(place): Query<BridgeFilter>,
) -> Answer<Differences> {
    Ok(Json(Differences { differences: backend.operator.diff(place).await? }))
}

async fn resync(State(backend): State<Backend>, Json(place): Json<BridgeFilter>) -> Answer<Differences> {
    Ok(Json(Differences { differences: backend.operator.resync(place).await? }))
}

async fn repairs(State(backend): State<Backend>) -> Answer<Repairs> {
    Ok(Json(backend.operator.repairs().await?))
}

async fn overrides(State(backend): State<Backend>) -> Answer<Overrides> {
    Ok(Json(Overrides { overrides: backend.operator.overrides().await? }))
}

async fn set_override(
    State(backend): State<Backend>,
    Path((node, bridge)): BridgePath,
    Json(command): Json<OverrideCommand>,
) -> Answer<OverrideChange> {
    Ok(Json(backend.operator.set_override(node, bridge, command).await?))
}

async fn clear_overrides(
    State(backend): State<Backend>,
    Json(OverrideFilter { place, id }): Json<OverrideFilter>,
) -> Answer<Overrides> {
    Ok(Json(Overrides { overrides: backend.operator.clear_overrides(place, id).await? }))
}

impl Merge for Differences {
    fn merge(mut self, other: Self) -> Self {
        self.differences.extend(other.differences);
        self
    }
}

impl PerNode for Differences {
    fn retain_nodes(&mut self, is_kept: impl Fn(Option<&str>) -> bool) {
        self.differences.retain(|difference| is_kept(Some(&difference.node)));
    }
}

impl Merge for Repairs {
    fn merge(mut self, other: Self) -> Self {
        self.total = self.total.saturating_add(other.total);
        self.repairs.extend(other.repairs);
        self
    }
}

impl Merge for Overrides {
    fn merge(mut self, other: Self) -> Self {
        self.overrides.extend(other.overrides);
        self
    }
}
