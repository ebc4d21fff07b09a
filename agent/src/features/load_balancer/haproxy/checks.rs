//! How far HAProxy's health checks have come, in the format that it dumps and loads.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use deuteron_protocol::features::load_balancer::Proxy;
use deuteron_topology::Id;
use deuteron_topology::features::load_balancer::{HealthMonitor, Member};
use uuid::Uuid;

use super::backends::{members_of, monitors};

const VERSION: &str = "1";
const STOPPED: u8 = 0;
const RUNNING: u8 = 2;
const NOT_CHECKED_YET: u8 = 1;
/// The statuses of a check that passed at layer 4, 6 or 7.
const PASSES: [u8; 4] = [6, 9, 15, 16];
const CONFIGURED: u8 = 2;
const ENABLED: u8 = 4;

pub struct Checks(BTreeMap<Id<Member>, Check>);

#[derive(Clone, Copy)]
struct Check {
    is_up: bool,
    status: u8,
    /// Rises with each pass and falls with each failure.
    health_count: u16,
}

impl Checks {
    pub fn parse(dump: &str) -> Result<Self> {
        ensure!(dump.lines().next() == Some(VERSION), "its servers' states cannot be read");
        let row = |line: &str| {
            let fields = Vec::from_iter(line.split(' '));
            let [_, _, _, name, _, state, _, _, _, _, status, _, health_count, flags, ..] = fields[..] else {
                return None;
            };
            let is_up = state.parse::<u8>().ok()? != STOPPED;
            let check =
                Check { is_up, status: status.parse().ok()?, health_count: health_count.parse().ok()? };
            (flags.parse::<u16>().ok()? & u16::from(CONFIGURED) != 0).then_some((name.parse().ok()?, check))
        };
        Ok(Self(dump.lines().filter_map(row).collect()))
    }

    /// A member that is up only for want of enough failures counts if it was known to be up.
    pub fn results(&self, proxy: &Proxy) -> impl Iterator<Item = (Uuid, bool)> {
        checked(proxy).filter_map(|(_, member)| {
            let Check { is_up, status, .. } = *self.0.get(&member.id)?;
            let is_known = !is_up || PASSES.contains(&status) || member.is_healthy == Some(true);
            is_known.then_some((member.id.uuid(), is_up))
        })
    }
}

/// What a new worker starts from. With no worker before it, that is the health that the server has stored. By default it
/// would drop a member at the first failure, which may come before the flows that lead there.
pub fn state_file(proxy: &Proxy, previous: Option<&Checks>) -> String {
    let line = |(monitor, member): (&HealthMonitor, &Member)| {
        let full = u16::from(monitor.max_retries.max(1)) + u16::from(monitor.max_retries_down.max(1)) - 1;
        let Check { is_up, status, health_count } = match previous {
            Some(Checks(checks)) => *checks.get(&member.id)?,
            None if member.is_healthy == Some(false) => {
                Check { is_up: false, status: NOT_CHECKED_YET, health_count: 0 }
            }
            None => Check { is_up: true, status: NOT_CHECKED_YET, health_count: full },
        };
        let Member { id, pool, address, port, .. } = member;
        let (state, health_count, flags) =
            (if is_up { RUNNING } else { STOPPED }, health_count.min(full), CONFIGURED | ENABLED);
        // The later columns are left out: they would override the address and port that are checked.
        Some(format!(
            "0 {pool} 0 {id} {address} {state} 0 1 1 0 {status} 0 {health_count} {flags} 0 0 0 - {port} -\n"
        ))
    };
    format!("{VERSION}\n{}", String::from_iter(checked(proxy).filter_map(line)))
}

fn checked(proxy: &Proxy) -> impl Iterator<Item = (&HealthMonitor, &Member)> {
    monitors(proxy).flat_map(|monitor| members_of(proxy, monitor.pool).map(move |member| (monitor, member)))
}
