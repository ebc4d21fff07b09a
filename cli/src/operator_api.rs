//! The routes under `/deuteron/v1` that operator commands call.

use axum::extract::State;
use axum::middleware::from_fn_with_state;
use axum::routing::get;
use axum::{Json, Router};
use deuteron_ofcontroller::Operator;
use deuteron_server::Server;

use crate::ofctl::api::{self as ofctl, Refusal};
use crate::relay;

pub fn routes(operator: Operator, server: &Server) -> Router {
    let connected_agents = server.connected_agents();
    let doctor = move |State(operator): State<Operator>| async move {
        operator.diagnose(connected_agents()).await.map(Json).map_err(Refusal::from)
    };
    ofctl::routes()
        .route("/doctor", get(doctor))
        .route_layer(from_fn_with_state(server.feed().duties, relay::apply))
        .with_state(operator)
}
