//! What the userspace datapath needs that the kernel's does by itself. `ovs-vswitchd` stores none of it.

mod cache;
mod devices;
mod neighbours;

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use deuteron_topology::{Datapath, NodePlan};
pub use devices::{Devices, Homes, unheard};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::Settings;
use crate::control::Control;
use crate::link::Reports;

const RETRY_INTERVAL: Duration = Duration::from_millis(200);
/// A datapath that is made anew loses its settings, with no other sign.
const CHECK_INTERVAL: Duration = Duration::from_secs(60);
/// The least that Open vSwitch takes. By default, conntrack refuses the halves of a packet that a router
/// has cut.
const SMALLEST_FRAGMENT: &str = "400";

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
    admit_small_fragments(control).await?;
    let fragments = async {
        loop {
            sleep(CHECK_INTERVAL).await;
            admit_small_fragments(control).await?;
        }
    };
    let failure: Result<Infallible> = tokio::select! {
        biased;
        () = control.closed() => return Ok(()),
        failure = fragments => failure,
        failure = neighbours::keep(control, plans, homes) => failure,
        failure = cache::follow_address(control, settings.tunnels.as_ref().map(|it| it.local_ip)) => failure,
        failure = cache::keep_true(control) => failure,
    };
    failure.map(drop)
}

async fn admit_small_fragments(control: &Control) -> Result<()> {
    control.ask("dpctl/ipf-set-min-frag", ["netdev@ovs-netdev", "v4", SMALLEST_FRAGMENT]).await.map(drop)
}
