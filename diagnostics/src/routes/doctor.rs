//! The route `/deuteron/v1/doctor`.

use axum::middleware::from_fn_with_state;
use axum::routing::get;
use axum::{Json, Router};

use super::Backend;
use super::error::OperatorError;
use super::fan_out::{LeaseWatch, Merge, PerNode, to_each_for_its_nodes};
use crate::doctor::live::Doctor;
use crate::doctor::{Check, DoctorReport};

pub fn routes(doctor: Doctor, leases: &LeaseWatch) -> Router<Backend> {
    let diagnose = move || async move { doctor.diagnose().await.map(Json).map_err(OperatorError::from) };
    let fan_out = from_fn_with_state(leases.clone(), to_each_for_its_nodes::<DoctorReport>);
    Router::new().route("/doctor", get(diagnose).route_layer(fan_out))
}

impl Merge for DoctorReport {
    fn merge(self, other: Self) -> Self {
        Vec::from_iter(self.findings.into_iter().chain(other.findings)).into()
    }
}

impl PerNode for DoctorReport {
    fn retain_nodes(&mut self, is_kept: impl Fn(Option<&str>) -> bool) {
        self.findings.retain(|finding| finding.check.is_of_one_server() || is_kept(finding.node.as_deref()));
    }

    fn knows_nodes(&self) -> bool {
        self.findings.iter().all(|finding| finding.check != Check::IsolatedServer)
    }
}
