//! Gives every conntrack zone of a port or a router a limit, so that no project can fill the node's table.
//!
//! The switch's default limit bounds a zone until it has its own, also while the agent is away. `ovs-vswitchd`
//! stores no limits, and a datapath that is made anew loses them with no other sign, so each round reads them.

pub mod copying;
mod dpctl;
mod dump;
pub mod pressure;
mod shares;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use deuteron_protocol::NodeReport;
use deuteron_topology::SLOTS;
use deuteron_topology::conntrack::ZoneUse;
use nix::sys::sysinfo::sysinfo;
use tokio::time::{Instant, sleep};

use crate::Settings;
use crate::state::{Plans, Reports, Shared};
use crate::vswitchd::Control;
use dpctl::Dpctl;
use shares::{Table, Zone};

/// Lets a burst of new ports share their commands.
const MIN_PAUSE: Duration = Duration::from_millis(200);
/// A connection that found no room finds some when it is first tried again.
const MAX_PAUSE: Duration = Duration::from_secs(1);
/// On a crowded node a round keeps the switch busy, so a pause of this many times its length follows.
const PAUSE_FACTOR: u32 = 10;
const MAX_BACKOFF: Duration = Duration::from_secs(10);
/// The same while connections are multiplying.
const BUSY_PAUSE_FACTOR: u32 = 2;
/// A pause ends when the table has gained one part in this many, which is well within a burst.
const SURGE: u64 = 1024;
/// By then the controller has emptied the zones of a slot that was given up.
const LINGER: Duration = Duration::from_secs(5);
/// A full zone is reported for this long, so that an operator finds it and no guest can flood the log.
const REPORTED_FOR: Duration = Duration::from_secs(60);

/// A node whose guests could have no limits must not get any guests.
pub async fn wait_for_socket(settings: &Settings) {
    let mut is_logged = false;
    while settings.conntrack_per_port > 0
        && let Err(error) = Control::connect(&settings.ovs_run_dir).await
    {
        if !std::mem::replace(&mut is_logged, true) {
            tracing::warn!(
                "this node takes no ports until the agent can limit their connections: {error:#}; \
                 start ovs-vswitchd, or give the agent the folder of its sockets"
            );
        }
        sleep(MIN_PAUSE).await;
    }
}

pub async fn run(settings: &Settings, mut plans: Plans, mut reports: Reports, shared: &Shared) -> Infallible {
    // Before the first plan, every limit would look like one left behind.
    drop(plans.wait_for(Option::is_some).await);
    let mut logged = None;
    loop {
        let report = reports.wait_for(Option::is_some).await.ok().and_then(|report| report.clone());
        if let Some(report) = report {
            let problem =
                maintain_limits(settings, &report, shared).await.err().map(|error| format!("{error:#}"));
            if let Some(problem) = problem.as_ref().filter(|_| problem != logged) {
                tracing::warn!("cannot limit the ports' connections: {problem}; trying again");
            }
            logged = problem;
        }
        sleep(MIN_PAUSE).await;
    }
}

/// Returns when `ovs-vswitchd` stops.
async fn maintain_limits(settings: &Settings, report: &NodeReport, shared: &Shared) -> Result<()> {
    let dpctl =
        Dpctl { control: Control::connect(&settings.ovs_run_dir).await?, datapath: report.facts.datapath };
    let usage = dpctl.usage(&Vec::from_iter(SLOTS.map(|slot| slot as u16))).await?;
    let limited =
        Vec::from_iter(usage.into_iter().filter(|(_, it)| it.limit.is_some()).map(|(slot, _)| slot));
    if settings.conntrack_per_port == 0 {
        dpctl.remove_limits(&Vec::from_iter(limited.into_iter().flat_map(zones_of))).await?;
        dpctl.set_default_limit(None).await?;
        dpctl.control.closed().await;
        return Ok(());
    }
    // The slots that have limits, and when each was last seen to be in use.
    let mut in_use = BTreeMap::from_iter(limited.into_iter().map(|slot| (slot, Instant::now())));
    let (mut directory, mut last_full) = (shared.directory.subscribe(), BTreeMap::new());
    let mut refused_size = None;
    loop {
        let (start, mut slot_owners) = (Instant::now(), Vec::new());
        {
            let directory = directory.borrow_and_update();
            for (&slot, local_port) in &directory.local_ports {
                let max = u64::from(settings.conntrack_per_port);
                slot_owners.extend(zones_of(slot).map(|zone| (zone, local_port.project_id.to_string(), max)));
                in_use.insert(slot, start);
            }
            for (&slot, gateway) in &directory.gateways {
                let zones = ZoneUse::OF_ROUTERS.into_iter().rev().map(|purpose| purpose.zone(slot));
                slot_owners.extend(zones.map(|zone| (zone, gateway.project_id.clone(), u64::MAX)));
                in_use.insert(slot, start);
            }
        }
        let Round { table, is_growing, full } = limit(&dpctl, &slot_owners).await?;
        let wanted = larger_size(table, &slot_owners).filter(|&size| Some(size) != refused_size);
        if let Some(size) = wanted {
            match dpctl.enlarge(size).await {
                Ok(()) => tracing::info!(
                    "the conntrack table now takes {size} entries, for the node's many projects"
                ),
                Err(error) => {
                    tracing::warn!(
                        "{error:#}; let the conntrack table take {size} entries, or projects get little room"
                    );
                    refused_size = wanted;
                }
            }
        }
        last_full.retain(|slot, &mut seen| in_use.get(slot) == Some(&start) && start < seen + REPORTED_FOR);
        for (zone, project, _) in full {
            if last_full.insert(zone & *SLOTS.end() as u16, start).is_none() {
                tracing::warn!(zone, project, "a conntrack zone is full; `deuteron doctor` says whose it is");
            }
        }
        let full_slots = BTreeSet::from_iter(last_full.keys().copied());
        shared.full_slots.send_if_modified(|known| std::mem::replace(known, full_slots) != *known);
        let busy_pause = (start.elapsed() * BUSY_PAUSE_FACTOR).clamp(MIN_PAUSE, MAX_BACKOFF);
        let idle_pause = (start.elapsed() * PAUSE_FACTOR).clamp(MAX_PAUSE, MAX_BACKOFF);
        let pause = if is_growing { busy_pause } else { idle_pause };
        let left = in_use.extract_if(.., |_, &mut seen| seen + LINGER < start).map(|(slot, _)| slot);
        let left = Vec::from_iter(left.flat_map(zones_of));
        release(&dpctl, &left).await?;

        let paused_at = Instant::now();
        loop {
            tokio::select! {
                () = sleep(MIN_PAUSE) => {}
                () = dpctl.control.closed() => return Ok(()),
            }
            if paused_at.elapsed() >= pause || directory.has_changed().unwrap_or(false) {
                break;
            }
            // The table's total is cheap to read, unlike the count of each zone.
            if paused_at.elapsed() >= busy_pause
                && dpctl.table().await?.entries > table.entries + table.size / SURGE
            {
                break;
            }
        }
    }
}

/// A zone, with its project and the operator's bound.
type ZoneOwner = (u16, String, u64);

struct Round<'a> {
    table: Table,
    /// Whether any zone is.
    is_growing: bool,
    full: Vec<&'a ZoneOwner>,
}

async fn limit<'a>(dpctl: &Dpctl, slot_owners: &'a [ZoneOwner]) -> Result<Round<'a>> {
    let numbers = Vec::from_iter(slot_owners.iter().map(|&(zone, ..)| zone));
    let (usage, table) = (dpctl.usage(&numbers).await?, dpctl.table().await?);
    dpctl.set_default_limit(Some(shares::default_limit(table))).await?;
    let zones = Vec::from_iter(slot_owners.iter().map(|(zone, project, max)| {
        let usage = usage.get(zone).copied().unwrap_or_default();
        Zone { project, count: usage.count, limit: usage.limit, max: *max }
    }));
    let limits = shares::divide(table, &zones);
    let is_growing = zones.iter().zip(&limits).any(|(zone, &next)| zone.is_growing(next));
    let full = zones.iter().zip(&limits).zip(slot_owners).filter(|((zone, next), _)| zone.is_full(**next));
    let full = full.map(|(_, occupant)| occupant).collect();
    let limits = numbers.into_iter().zip(limits).zip(&zones);
    let changed = limits.filter(|&((_, limit), zone)| zone.limit != Some(limit)).map(|(change, _)| change);
    dpctl.set_limits(&Vec::from_iter(changed)).await?;
    Ok(Round { table, is_growing, full })
}

fn larger_size(table: Table, slot_owners: &[ZoneOwner]) -> Option<u64> {
    let projects = BTreeSet::from_iter(slot_owners.iter().map(|(_, project, _)| project));
    shares::larger_size(table, projects.len(), sysinfo().ok()?.ram_total())
}

/// The kernel's entries outlast `ovs-vswitchd`, and the flows that tell the controller to flush them do not.
async fn release(dpctl: &Dpctl, zones: &[u16]) -> Result<()> {
    for (zone, usage) in dpctl.usage(zones).await? {
        if usage.limit.is_some() && usage.count > 0 {
            dpctl.flush(zone).await?;
        }
    }
    dpctl.remove_limits(zones).await
}

/// A slot's own zone comes last, since it is read to tell of them all.
fn zones_of(slot: u16) -> impl Iterator<Item = u16> {
    ZoneUse::ALL.into_iter().rev().map(move |purpose| purpose.zone(slot))
}
