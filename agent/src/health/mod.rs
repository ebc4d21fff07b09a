//! Measures the node for the doctor. Each check has its own loop, so that one that hangs stops no other.

mod counters;
mod daemons;
mod links;
mod listener;

use std::convert::Infallible;
use std::time::Duration;

use crate::Settings;
use crate::state::Shared;

const INTERVAL: Duration = Duration::from_secs(1);

pub async fn run(settings: &Settings, shared: &Shared) -> Infallible {
    tokio::select! {
        never = daemons::watch_ovsdb(settings, shared) => never,
        never = daemons::watch_vswitchd(settings, shared) => never,
        never = daemons::watch_readiness(shared) => never,
        never = links::watch(settings, shared) => never,
        never = listener::watch(shared), if settings.ovsdb_listener => never,
    }
}
