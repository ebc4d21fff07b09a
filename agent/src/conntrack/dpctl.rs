//! Conntrack's entries, counts and limits, through the control socket of `ovs-vswitchd`.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use deuteron_topology::Datapath;

use super::shares::Table;
use crate::linux::sysctl;
use crate::vswitchd::Control;

/// The kernel answers in one page.
const ZONES_PER_COMMAND: usize = 200;
const HOST_ZONE: u16 = 0;

pub struct Dpctl {
    pub control: Control,
    pub datapath: Datapath,
}

#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// `None` for the switch's default.
    pub limit: Option<u64>,
    pub count: u64,
}

impl Dpctl {
    fn name(&self) -> String {
        format!("{0}@ovs-{0}", self.datapath.name())
    }

    async fn ask(&self, command: &str, arguments: impl IntoIterator<Item = String>) -> Result<String> {
        self.control.ask(command, [self.name()].into_iter().chain(arguments)).await
    }

    pub async fn table(&self) -> Result<Table> {
        let read = async |command, key: &str| -> Result<u64> {
            if self.datapath == Datapath::System {
                return sysctl::get(key);
            }
            let text = self.ask(command, []).await?;
            text.trim().parse().with_context(|| format!("{text:?} is no number of connections"))
        };
        let size = read("dpctl/ct-get-maxconns", "netfilter/nf_conntrack_max").await?;
        let entries = read("dpctl/ct-get-nconns", "netfilter/nf_conntrack_count").await?;
        // To the kernel, zero is no limit.
        Ok(Table { size: if size == 0 { u32::MAX.into() } else { size }, entries })
    }

    pub async fn enlarge(&self, size: u64) -> Result<()> {
        match self.datapath {
            Datapath::Netdev => self.ask("dpctl/ct-set-maxconns", [size.to_string()]).await.map(drop),
            // The kernel refuses an entry whose bucket's chain is long.
            Datapath::System => ["netfilter/nf_conntrack_buckets", "netfilter/nf_conntrack_max"]
                .into_iter()
                .try_for_each(|key| sysctl::raise(key, size)),
        }
    }

    /// It does not apply to the host's own zone.
    pub async fn set_default_limit(&self, limit: Option<u64>) -> Result<()> {
        // To some releases of the userspace datapath, zero means no entry at all.
        let unlimited = if self.datapath == Datapath::Netdev { u32::MAX.into() } else { 0 };
        let text = self.ask("dpctl/ct-get-limits", [list(&[HOST_ZONE])]).await?;
        let present = default_in(&text).filter(|&it| it != 0 && it != unlimited);
        if present != limit {
            // First, so that the host is at no moment limited.
            if parse(&text).all(|(_, usage)| usage.limit.is_none()) {
                self.set_limits(&[(HOST_ZONE, unlimited)]).await?;
            }
            self.ask("dpctl/ct-set-limits", [format!("default={}", limit.unwrap_or(unlimited))]).await?;
        }
        Ok(())
    }

    pub async fn usage(&self, zones: &[u16]) -> Result<BTreeMap<u16, Usage>> {
        let mut all = BTreeMap::<_, Usage>::new();
        for zones in zones.chunks(ZONES_PER_COMMAND) {
            all.extend(parse(&self.ask("dpctl/ct-get-limits", [list(zones)]).await?));
        }
        if self.datapath == Datapath::Netdev {
            // It may show one count for all the zones under the default limit.
            all.values_mut().filter(|usage| usage.limit.is_none()).for_each(|usage| usage.count = 0);
        }
        Ok(all)
    }

    pub async fn set_limits(&self, limits: &[(u16, u64)]) -> Result<()> {
        for limits in limits.chunks(ZONES_PER_COMMAND) {
            let limits = limits.iter().map(|(zone, limit)| format!("zone={zone},limit={limit}"));
            self.ask("dpctl/ct-set-limits", Vec::from_iter(limits)).await?;
        }
        Ok(())
    }

    pub async fn remove_limits(&self, zones: &[u16]) -> Result<()> {
        for zones in zones.chunks(ZONES_PER_COMMAND) {
            self.ask("dpctl/ct-del-limits", [list(zones)]).await?;
        }
        Ok(())
    }

    pub async fn dump(&self) -> Result<String> {
        // The short form shows a connection that is half open or half closed as something else.
        self.control.ask("dpctl/dump-conntrack", ["-m".into(), self.name()]).await
    }

    pub async fn flush(&self, zone: u16) -> Result<()> {
        self.ask("dpctl/flush-conntrack", [list(&[zone])]).await.map(drop)
    }
}

fn default_in(limits: &str) -> Option<u64> {
    limits.lines().find_map(|line| line.strip_prefix("default limit=")?.parse().ok())
}

/// The answer of `dpctl/ct-get-limits`.
fn parse(limits: &str) -> impl Iterator<Item = (u16, Usage)> {
    let default = default_in(limits);
    limits.lines().filter_map(move |line| {
        let (zone, rest) = line.strip_prefix("zone=")?.split_once(",limit=")?;
        let (limit, count) = rest.split_once(",count=")?;
        let limit = limit.parse().ok().filter(|&limit: &u64| Some(limit) != default);
        Some((zone.parse().ok()?, Usage { limit, count: count.parse::<u32>().ok()?.into() }))
    })
}

fn list(zones: &[u16]) -> String {
    format!("zone={}", Vec::from_iter(zones.iter().map(u16::to_string)).join(","))
}
