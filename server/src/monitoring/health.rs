//! Whether to restart this server, and whether to send it requests. Both are open to anyone, so they
//! name what fails and leave the cause to the log.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;

use super::Watched;

type Checks = BTreeMap<&'static str, bool>;

/// Leaves out the database, which no restart of this server would bring back.
pub(super) async fn liveness(State(watched): State<Arc<Watched>>) -> (StatusCode, Json<Checks>) {
    verdict(watched.own_parts().await)
}

/// Leaves out the nodes, which may reach this server through the very balancer that asks.
pub(super) async fn readiness(State(watched): State<Arc<Watched>>) -> (StatusCode, Json<Checks>) {
    let (mut checks, database) = tokio::join!(watched.own_parts(), watched.database.passes());
    checks.extend([("database", database), ("in_service", !watched.config.http.is_drained().await)]);
    verdict(checks)
}

impl Watched {
    async fn own_parts(&self) -> Checks {
        let mut checks = Checks::from([("writer", self.store.is_open())]);
        for companion in &self.companions {
            checks.insert(companion.name, companion.liveness.passes().await);
        }
        checks
    }
}

fn verdict(checks: Checks) -> (StatusCode, Json<Checks>) {
    let passes = checks.values().all(|&passes| passes);
    (if passes { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, Json(checks))
}
