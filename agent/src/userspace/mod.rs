//! What the userspace datapath needs that the kernel's does by itself. `ovs-vswitchd` stores none of it.

mod cache;
mod devices;
mod neighbours;

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use deuteron_protocol::NodePlan;
use deuteron_topology::Datapath;
pub use devices::{Devices, Homes, unheard};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::Settings;
use crate::control::Control;
use crate::link::Reports;

const RETRY_INTERVAL: Duration = Duration::from_millis(200);

pub async fn run(
    settings: &Settings,
    mut plans: watch::Receiver<Option<NodePlan>>,
    mut reports: Reports,
    homes: watch::Receiver<Homes>,
) -> Infallible {
    let mut logged = None;
    loop {
        let is_userspace = reports
            .wait_for(|report| report.as_ref().is_some_and(|it| it.facts.datapath == Datapath::Netdev))
            .await
            .is_ok();
        // Another loop says so if there is no socket.
        if is_userspace && let Ok(control) = Control::connect(&settings.ovs_run_dir).await {
            let problem =
                attend(&control, settings, &mut plans, &homes).await.err().map(|error| format!("{error:#}"));
            if let Some(problem) = problem.as_ref().filter(|_| problem != logged) {
                tracing::warn!("cannot set up the userspace datapath: {problem}; trying again");
            }
            logged = problem;
        }
        sleep(RETRY_INTERVAL).await;
    }
}

/// Returns when `ovs-vswitchd` stops.
async fn attend(
    control: &Control,
    settings: &Settings,
    plans: &mut watch::Receiver<Option<NodePlan>>,
    homes: &watch::Receiver<Homes>,
) -> Result<()> {
    let failure: Result<Infallible> = tokio::select! {
        biased;
        () = control.closed() => return Ok(()),
        failure = neighbours::keep(control, plans, homes) => failure,
        failure = cache::follow_address(control, settings.tunnels.as_ref().map(|it| it.local_ip)) => failure,
        failure = cache::keep_true(control) => failure,
    };
    failure.map(drop)
}
