//! What the userspace datapath needs that the kernel's does by itself. `ovs-vswitchd` stores none of it.

mod cache;
mod devices;
mod neighbours;

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use deuteron_topology::Datapath;
pub use devices::{Devices, InternalPorts, recreated_devices};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::Settings;
use crate::state::{Plans, Reports};
use crate::vswitchd::Control;

const RETRY_INTERVAL: Duration = Duration::from_millis(200);

pub async fn run(
    settings: &Settings,
    mut plans: Plans,
    mut reports: Reports,
    internal_ports: watch::Receiver<InternalPorts>,
) -> Infallible {
    let mut logged = None;
    loop {
        let is_userspace = reports
            .wait_for(|report| report.as_ref().is_some_and(|it| it.facts.datapath == Datapath::Netdev))
            .await
            .is_ok();
        // Another loop logs it if there is no socket.
        if is_userspace && let Ok(control) = Control::connect(&settings.ovs_run_dir).await {
            let problem = run_while_connected(&control, settings, &mut plans, &internal_ports)
                .await
                .err()
                .map(|error| format!("{error:#}"));
            if let Some(problem) = problem.as_ref().filter(|_| problem != logged) {
                tracing::warn!("cannot set up the userspace datapath: {problem}; trying again");
            }
            logged = problem;
        }
        sleep(RETRY_INTERVAL).await;
    }
}

/// Returns when `ovs-vswitchd` stops.
async fn run_while_connected(
    control: &Control,
    settings: &Settings,
    plans: &mut Plans,
    internal_ports: &watch::Receiver<InternalPorts>,
) -> Result<()> {
    if settings.gateway {
        // Connections that are copied from another gateway have no sequence numbers. The kernel does not mind.
        control.ask("dpctl/ct-disable-tcp-seq-chk", ["netdev@ovs-netdev"]).await?;
    }
    let failure: Result<Infallible> = tokio::select! {
        biased;
        () = control.closed() => return Ok(()),
        failure = neighbours::maintain(control, plans, internal_ports) => failure,
        failure = cache::follow_address(control, settings.tunnels.as_ref().map(|it| it.local_ip)) => failure,
        failure = cache::purge_stale_flows(control) => failure,
    };
    failure.map(drop)
}
