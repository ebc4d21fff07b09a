//! The routes under `/deuteron/v1` that operator commands call.

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use deuteron_ofcontroller::Operator;
use deuteron_server::Server;
use deuteron_topology::export::Picture;

use crate::ofctl::api::{self as ofctl, Refusal};

pub fn routes(operator: Operator, server: &Server) -> Router {
    let (feed, connected_agents) = (server.feed(), server.connected_agents());
    let doctor = move |State(operator): State<Operator>| async move {
        operator.diagnose(connected_agents()).await.map(Json).map_err(Refusal::from)
    };
    let topology = move || async move {
        let model = feed.model.borrow().clone();
        Json(Picture::of(&model))
    };
    ofctl::routes().route("/doctor", get(doctor)).route("/topology", get(topology)).with_state(operator)
}
