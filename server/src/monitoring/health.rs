//! Liveness and readiness. Both are open to anyone, so they name what fails and leave the cause to the log.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;

use super::Monitor;

type Checks = BTreeMap<&'static str, bool>;

/// Leaves out the database, which no restart of this server would bring back.
pub(super) async fn liveness(State(monitor): State<Arc<Monitor>>) -> (StatusCode, Json<Checks>) {
    respond(monitor.component_checks().await)
}

/// Leaves out the nodes, because they may reach this server through the same proxy that is asking.
pub(super) async fn readiness(State(monitor): State<Arc<Monitor>>) -> (StatusCode, Json<Checks>) {
    let (mut checks, database, is_current) =
        tokio::join!(monitor.component_checks(), monitor.database.passes(), monitor.is_current.passes());
    checks.extend([
        ("database", database),
        ("database_is_current", is_current),
        ("in_service", !monitor.config.http.is_drained().await),
    ]);
    respond(checks)
}

impl Monitor {
    async fn component_checks(&self) -> Checks {
        let mut checks = Checks::from([("writer", self.store.is_open())]);
        for component in &self.components {
            checks.insert(component.name, component.liveness.passes().await);
        }
        checks
    }
}

fn respond(checks: Checks) -> (StatusCode, Json<Checks>) {
    let passes = checks.values().all(|&passes| passes);
    (if passes { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, Json(checks))
}
