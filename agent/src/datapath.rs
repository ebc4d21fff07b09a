//! Chooses between the kernel's datapath and the one in userspace.
//!
//! Open vSwitch lists `system` among its `datapath_types` even when the kernel has no module for
//! it. The only sure test is to ask for a bridge of that type, and see whether it comes up.

use std::collections::BTreeMap;

use deuteron_topology::Datapath;

use crate::Settings;
use crate::switch::{NotReady, Switch};

pub const PROBE_BRIDGE: &str = "deuteron-probe";

/// What can be promised on each physical network. The userspace datapath ignores queues.
pub fn bandwidths(settings: &Settings, datapath: Datapath) -> BTreeMap<String, u32> {
    match datapath {
        Datapath::System => settings.bandwidths.clone(),
        Datapath::Netdev => BTreeMap::new(),
    }
}

/// `None` means that only the probe bridge can tell, and that it has yet to be made.
pub fn choose(switch: &Switch, settings: &Settings) -> Result<Option<Datapath>, NotReady> {
    let root = switch.roots.values().next().ok_or(NotReady::NeverStarted)?;
    if settings.datapath.is_some() {
        return Ok(settings.datapath);
    }
    if let Some((_, bridge)) = switch.bridge(&settings.integration_bridge) {
        let found = bridge.datapath_name();
        let known =
            [Datapath::System, Datapath::Netdev].into_iter().find(|datapath| datapath.name() == found);
        let unknown = || NotReady::UnknownDatapath { bridge: bridge.name.clone(), found: found.to_owned() };
        return known.map(Some).ok_or_else(unknown);
    }
    if root.datapath_types.is_empty() {
        return Err(NotReady::NeverStarted);
    }
    if !root.datapath_types.contains(Datapath::System.name()) {
        return Ok(Some(Datapath::Netdev));
    }
    match switch.bridge(PROBE_BRIDGE) {
        None => Ok(None),
        Some((_, probe)) if probe.running_id().is_some() => Ok(Some(Datapath::System)),
        Some(_) if root.cur_cfg >= root.next_cfg => Ok(Some(Datapath::Netdev)),
        Some(_) => Err(NotReady::Probing),
    }
}
