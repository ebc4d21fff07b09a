//! The routes under `/deuteron/v1`, and the web page's files.

mod fan_out;
mod ofctl;
mod page;
mod topology;
mod trace;
mod trace_queue;

use axum::extract::State;
use axum::middleware::from_fn_with_state;
use axum::routing::get;
use axum::{Json, Router};
use deuteron_ofcontroller::Operator;
use deuteron_server::{GuardedRoutes, Server};

use crate::doctor;
use ofctl::Refusal;

pub fn routes(operator: Operator, server: &Server) -> GuardedRoutes {
    GuardedRoutes::from(operator_routes(operator.clone(), server))
        .with(topology::RULE, topology::routes(server.feed()))
        .with(trace::RULE, trace::routes(operator))
        .with_public(page::routes())
}

fn operator_routes(operator: Operator, server: &Server) -> Router {
    let connected_agents = server.connected_agents();
    let doctor = move |State(operator): State<Operator>| async move {
        doctor::live::diagnose(&operator, connected_agents()).await.map(Json).map_err(Refusal::from)
    };
    ofctl::routes()
        .route("/doctor", get(doctor))
        .route_layer(from_fn_with_state(server.feed().duties, fan_out::apply))
        .with_state(operator)
}
