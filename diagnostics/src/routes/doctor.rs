//! The route `/deuteron/v1/doctor`.

use axum::extract::State;
use axum::middleware::from_fn_with_state;
use axum::routing::get;
use axum::{Json, Router};
use deuteron_server::Server;

use super::Backend;
use super::error::OperatorError;
use super::fan_out::{LeaseWatch, Merge, PerNode, to_each_for_its_nodes};
use crate::doctor::{DoctorReport, live};

pub fn routes(server: &Server, leases: &LeaseWatch) -> Router<Backend> {
    let (connected_agents, continuity) = (server.connected_agents(), server.continuity());
    let doctor = move |State(Backend { operator, features })| async move {
        if continuity.is_stale().await {
            return Ok(Json(DoctorReport::of_stale_database()));
        }
        live::diagnose(&operator, features, connected_agents()).await.map(Json).map_err(OperatorError::from)
    };
    let fan_out = from_fn_with_state(leases.clone(), to_each_for_its_nodes::<DoctorReport>);
    Router::new().route("/doctor", get(doctor).route_layer(fan_out))
}

impl Merge for DoctorReport {
    fn merge(self, other: Self) -> Self {
        Vec::from_iter(self.findings.into_iter().chain(other.findings)).into()
    }
}

impl PerNode for DoctorReport {
    fn retain_nodes(&mut self, is_kept: impl Fn(Option<&str>) -> bool) {
        self.findings.retain(|finding| is_kept(finding.node.as_deref()));
    }
}
