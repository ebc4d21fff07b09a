//! Finds the guests and gateways that keep `ovs-vswitchd` too busy, so that the server can meter them for a while.
//!
//! The switch counts upcalls only for the whole node. When they are many, two dumps of its cached flows show
//! whose they are.

mod accounting;
mod dump;
mod owners;
mod suspension;
mod throttles;

use std::convert::Infallible;
use std::time::Duration;

use accounting::{Allowance, Snapshot};
use anyhow::{Context, Result};
use dump::Totals;
use owners::Owners;
use suspension::Suspension;
use throttles::Throttles;
use tokio::time::{Instant, sleep};

use crate::Settings;
use crate::state::{Reports, Shared};
use crate::vswitchd::Control;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// The userspace datapath forwards nothing during a dump, so a pause of this many times its length follows.
const PAUSE_FACTOR: u32 = 10;
/// After this long unused, the switch forgets a flow.
const FLOW_IDLE_TIME: Duration = Duration::from_secs(10);

pub async fn run(settings: &Settings, mut reports: Reports, shared: &Shared) -> Infallible {
    let (mut logged, mut throttles) = (None, Throttles::default());
    loop {
        drop(reports.wait_for(Option::is_some).await);
        // Another loop logs it if there is no socket.
        if let Ok(control) = Control::connect(&settings.ovs_run_dir).await {
            let problem = tokio::select! {
                biased;
                () = control.closed() => None,
                failure = run_while_connected(&control, settings, &reports, shared, &mut throttles) => {
                    failure.err().map(|error| format!("{error:#}"))
                }
            };
            if let Some(problem) = problem.as_ref().filter(|_| problem != logged) {
                tracing::warn!("cannot count the guests' upcalls: {problem}; trying again each second");
            }
            logged = problem;
        }
        sleep(PAUSE_AFTER_FAILURE).await;
    }
}

async fn run_while_connected(
    control: &Control,
    settings: &Settings,
    reports: &Reports,
    shared: &Shared,
    throttles: &mut Throttles,
) -> Result<Infallible> {
    let (limit, mut suspension) = (settings.upcalls_per_port, Suspension::default());
    if limit == 0 {
        suspension.reconcile(Default::default()).await?;
        return std::future::pending().await;
    }
    let (mut polled, mut previous) = (None::<Totals>, None::<Snapshot>);
    let (mut next_dump, mut known_flows) = (Instant::now(), 0);
    loop {
        throttles.expire(Instant::now());
        let list = throttles.list(limit);
        shared.set_throttles(|it| !it.metered.is_of_fragments(), list.clone());
        let report = reports.borrow().clone();
        suspension
            .reconcile(report.iter().flat_map(|report| suspension::links(report, &list)).collect())
            .await?;
        sleep(POLL_INTERVAL).await;

        let Some(report) = reports.borrow().clone() else { continue };
        let datapath = format!("{0}@ovs-{0}", report.facts.datapath.name());
        let (shown, translations) = tokio::try_join!(
            control.ask("dpctl/show", [datapath.as_str()]),
            control.ask("coverage/read-counter", ["xlate_actions"])
        )?;
        let totals =
            Totals::read(&shown, &translations, Instant::now()).context("its counters are unknown")?;
        previous.take_if(|snapshot| totals.time - snapshot.totals.time > FLOW_IDLE_TIME);
        known_flows = totals.flows.min(known_flows);

        let is_busy = polled.replace(totals).is_some_and(|before| totals.rate_since(before) > limit.into());
        let max_flows = Allowance::of_guest(limit).flows;
        let has_grown = totals.flows > max_flows.max(known_flows + max_flows / 4);
        if !(is_busy || has_grown) || totals.time < next_dump {
            continue;
        }
        let dump = control.ask("dpctl/dump-flows", ["--names", datapath.as_str()]).await?;
        let owners = Owners::new(&report, &shared.directory.borrow());
        let mut snapshot = Snapshot::take(&dump, totals, &owners);
        for excess in snapshot.excesses(previous.as_ref(), limit, &owners) {
            throttles.add(excess, owners.of(excess.port), totals.time);
        }
        (previous, known_flows) = (Some(snapshot), totals.flows);
        next_dump = totals.time + (totals.time.elapsed() * PAUSE_FACTOR).min(FLOW_IDLE_TIME / 2);
    }
}
