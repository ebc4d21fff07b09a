//! Tells the doctor when the whole table is nearly full, and of which zones.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use deuteron_protocol::health::ConntrackUse;
use deuteron_topology::Datapath;
use deuteron_topology::conntrack::ZoneUse;
use tokio::time::{Instant, sleep};

use super::dpctl::Dpctl;
use super::shares::for_guests;
use super::{PAUSE_FACTOR, zones_of};
use crate::Settings;
use crate::state::{Reports, Shared};
use crate::vswitchd::Control;

const INTERVAL: Duration = Duration::from_secs(2);
const MAX_PAUSE: Duration = Duration::from_secs(60);

pub async fn run(settings: &Settings, mut reports: Reports, shared: &Shared) -> Infallible {
    loop {
        let datapath =
            reports.wait_for(Option::is_some).await.ok().and_then(|it| Some(it.as_ref()?.facts.datapath));
        if let Some(datapath) = datapath {
            // A switch that does not answer is reported as that.
            drop(watch(settings, datapath, shared).await);
        }
        shared.set_health(|health| health.conntrack = None);
        sleep(INTERVAL).await;
    }
}

async fn watch(settings: &Settings, datapath: Datapath, shared: &Shared) -> Result<Infallible> {
    let dpctl = Dpctl { control: Control::connect(&settings.ovs_run_dir).await?, datapath };
    loop {
        let start = Instant::now();
        let usage = measure(&dpctl, settings.conntrack_per_port > 0, shared).await?;
        shared.set_health(|health| health.conntrack = usage);
        sleep((start.elapsed() * PAUSE_FACTOR).clamp(INTERVAL, MAX_PAUSE)).await;
    }
}

async fn measure(dpctl: &Dpctl, has_limits: bool, shared: &Shared) -> Result<Option<ConntrackUse>> {
    let table = dpctl.table().await?;
    let room = if has_limits { for_guests(table) } else { table.size };
    if table.entries < room - room / 10 {
        return Ok(None);
    }
    let known = {
        let directory = shared.directory.borrow();
        let of_routers =
            directory.gateways.keys().flat_map(|&slot| ZoneUse::OF_ROUTERS.map(|it| it.zone(slot)));
        Vec::from_iter(directory.local_ports.keys().flat_map(|&slot| zones_of(slot)).chain(of_routers))
    };
    let mut zones: Vec<(u16, u64)> = if has_limits {
        dpctl.usage(&known).await?.into_iter().map(|(zone, usage)| (zone, usage.count)).collect()
    } else {
        // The switch counts only the zones that have limits.
        let counts = count_by_zone(&dpctl.dump().await?);
        known.into_iter().filter_map(|zone| Some((zone, *counts.get(&zone)?))).collect()
    };
    zones.retain(|&(_, count)| count > 0);
    zones.sort_by_key(|&(_, count)| Reverse(count));
    let others = table.entries.saturating_sub(zones.iter().map(|&(_, count)| count).sum());
    let is_full = table.entries >= room - room / 100;
    Ok(Some(ConntrackUse { size: table.size, entries: table.entries, is_full, zones, others }))
}

fn count_by_zone(dump: &str) -> BTreeMap<u16, u64> {
    let zones =
        dump.lines().filter_map(|line| line.split(',').find_map(|it| it.strip_prefix("zone=")?.parse().ok()));
    let mut counts = BTreeMap::new();
    zones.for_each(|zone| *counts.entry(zone).or_default() += 1);
    counts
}
