//! Bounds the connections of each port, so that none can fill the table that the node's ports share.
//!
//! Only ports' zones get a limit: the host's zone 0, routers' zones and the switch's default stay as they
//! are. `ovs-vswitchd` stores no limits, so they are set again whenever it starts.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use deuteron_topology::conntrack::Purpose;
use deuteron_topology::{NodePlan, NodeReport, SLOTS};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use crate::Settings;
use crate::control::Control;
use crate::services::Shared;

/// The kernel answers in one page.
const ZONES_A_COMMAND: usize = 200;
/// A datapath that is made anew loses its limits, with no other sign.
const CHECK_INTERVAL: Duration = Duration::from_secs(60);
/// Lets a burst of new ports share their commands.
const PAUSE: Duration = Duration::from_millis(200);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

pub async fn run(
    settings: &Settings,
    mut plans: watch::Receiver<Option<NodePlan>>,
    mut reports: watch::Receiver<Option<Arc<NodeReport>>>,
    shared: &Shared,
) -> Infallible {
    // Before the first plan, every limit would look like one left behind.
    drop(plans.wait_for(Option::is_some).await);
    let mut logged = None;
    loop {
        let report = reports.wait_for(Option::is_some).await.ok().and_then(|report| report.clone());
        if let Some(report) = report {
            let datapath = format!("{0}@ovs-{0}", report.facts.datapath.name());
            let problem = keep(settings, datapath, shared).await.err().map(|error| format!("{error:#}"));
            if let Some(problem) = problem.as_ref().filter(|_| problem != logged) {
                tracing::warn!("cannot limit the ports' connections: {problem}; trying again each second");
            }
            logged = problem;
        }
        sleep(PAUSE_AFTER_FAILURE).await;
    }
}

/// Returns when `ovs-vswitchd` stops.
async fn keep(settings: &Settings, datapath: String, shared: &Shared) -> Result<()> {
    let switch = Switch { control: Control::connect(&settings.ovs_run_dir).await?, datapath };
    let (limit, mut directory) = (settings.conntrack_per_port, shared.directory.subscribe());
    let mut held = switch.limits(SLOTS.map(|slot| slot as u16)).await?;
    let mut next_check = Instant::now() + CHECK_INTERVAL;
    loop {
        let wanted: BTreeSet<u16> =
            directory.borrow_and_update().callers.keys().copied().filter(|_| limit > 0).collect();
        // A slot that a port has left may go to a router.
        let left = held.keys().copied().filter(|slot| !wanted.contains(slot));
        for zones in zones_of(left).chunks(ZONES_A_COMMAND) {
            switch.ask("dpctl/ct-del-limits", [zone_list(zones)]).await?;
        }
        let new = wanted.iter().copied().filter(|slot| held.get(slot) != Some(&limit));
        for zones in zones_of(new).chunks(ZONES_A_COMMAND) {
            let limits = Vec::from_iter(zones.iter().map(|zone| format!("zone={zone},limit={limit}")));
            switch.ask("dpctl/ct-set-limits", limits).await?;
        }
        held = wanted.iter().map(|&slot| (slot, limit)).collect();
        tokio::select! {
            Ok(()) = directory.changed() => sleep(PAUSE).await,
            () = sleep_until(next_check) => {
                held = switch.limits(wanted.into_iter()).await?;
                next_check = Instant::now() + CHECK_INTERVAL;
            }
            () = switch.control.closed() => return Ok(()),
        }
    }
}

/// A slot's own zone comes last, since it is read to tell of them all.
fn zones_of(slots: impl Iterator<Item = u16>) -> Vec<u16> {
    slots.flat_map(|slot| Purpose::ALL.into_iter().rev().map(move |purpose| purpose.zone(slot))).collect()
}

fn zone_list(zones: &[u16]) -> String {
    format!("zone={}", Vec::from_iter(zones.iter().map(u16::to_string)).join(","))
}

struct Switch {
    control: Control,
    datapath: String,
}

impl Switch {
    async fn ask(&self, command: &str, arguments: impl IntoIterator<Item = String>) -> Result<String> {
        self.control.ask(command, [self.datapath.clone()].into_iter().chain(arguments)).await
    }

    /// Those of the slots that have a limit other than the switch's default.
    async fn limits(&self, slots: impl Iterator<Item = u16>) -> Result<BTreeMap<u16, u32>> {
        let mut limits = BTreeMap::new();
        for zones in Vec::from_iter(slots).chunks(ZONES_A_COMMAND) {
            let text = self.ask("dpctl/ct-get-limits", [zone_list(zones)]).await?;
            let default = text.lines().find_map(|line| line.strip_prefix("default limit=")?.parse().ok());
            let entry = |line: &str| -> Option<(u16, u32)> {
                let (zone, rest) = line.strip_prefix("zone=")?.split_once(",limit=")?;
                zone.parse().ok().zip(rest.split(',').next()?.parse().ok())
            };
            limits.extend(text.lines().filter_map(entry).filter(|&(_, limit)| Some(limit) != default));
        }
        Ok(limits)
    }
}
