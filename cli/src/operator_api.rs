//! The routes under `/deuteron/v1` that operator commands call.

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use deuteron_ofcontroller::Operator;
use deuteron_ofcontroller::operator::{Difference, Error, RecordFlows, SwitchDetail, SwitchSummary};
use deuteron_server::{ApiError, Server};
use deuteron_topology::LookupError;
use deuteron_topology::export::Picture;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Switches {
    pub switches: Vec<SwitchSummary>,
}

#[derive(Serialize, Deserialize)]
pub struct Flows {
    pub flows: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Differences {
    pub differences: Vec<Difference>,
}

#[derive(Deserialize)]
struct NodeFilter {
    node: Option<String>,
}

#[derive(Deserialize)]
struct RecordFilter {
    record: String,
}

type Answer<T> = Result<Json<T>, ApiError>;
type BridgePath = Path<(String, String)>;

pub fn routes(operator: Operator, server: &Server) -> Router {
    let (feed, connected_agents) = (server.feed(), server.connected_agents());
    let doctor = move |State(operator): State<Operator>| async move {
        answer(operator.diagnose(connected_agents()).await)
    };
    let topology = move || async move {
        let model = feed.model.borrow().clone();
        Json(Picture::of(&model))
    };
    Router::new()
        .route("/switches", get(switches))
        .route("/switches/{node}/{bridge}", get(show))
        .route("/switches/{node}/{bridge}/flows", get(flows))
        .route("/flows", get(record_flows))
        .route("/differences", get(differences))
        .route("/doctor", get(doctor))
        .route("/topology", get(topology))
        .with_state(operator)
}

async fn switches(State(operator): State<Operator>) -> Answer<Switches> {
    answer(operator.switches().await.map(|switches| Switches { switches }))
}

async fn show(State(operator): State<Operator>, Path((node, bridge)): BridgePath) -> Answer<SwitchDetail> {
    answer(operator.show(node, bridge).await)
}

async fn flows(State(operator): State<Operator>, Path((node, bridge)): BridgePath) -> Answer<Flows> {
    answer(operator.dump_flows(node, bridge).await.map(|flows| Flows { flows }))
}

async fn record_flows(
    State(operator): State<Operator>,
    Query(filter): Query<RecordFilter>,
) -> Answer<RecordFlows> {
    answer(operator.record_flows(filter.record).await)
}

async fn differences(
    State(operator): State<Operator>,
    Query(filter): Query<NodeFilter>,
) -> Answer<Differences> {
    answer(operator.diff(filter.node).await.map(|differences| Differences { differences }))
}

fn answer<T>(outcome: Result<T, Error>) -> Answer<T> {
    outcome.map(Json).map_err(|error| match error {
        Error::UnknownNode { .. } => ApiError::not_found("NodeNotFound", error),
        Error::UnknownBridge { .. } => ApiError::not_found("BridgeNotFound", error),
        Error::Lookup(LookupError::Unknown { .. }) => ApiError::not_found("RecordNotFound", error),
        Error::Lookup(_) => ApiError::conflict("RecordAmbiguous", error),
        _ => ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "SwitchUnavailable", error),
    })
}
