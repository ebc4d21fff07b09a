//! Chooses between the kernel's datapath and the one in userspace, which is never a fallback: guests
//! with stock offloads get no TCP there until the operator has prepared it.
//!
//! Open vSwitch lists `system` among its `datapath_types` even when the kernel has no module for
//! it. The only sure test is to ask for a bridge of that type, and see whether it comes up.

use anyhow::{Result, ensure};
use deuteron_topology::Datapath;

use crate::Settings;
use crate::linux::netdev;
use crate::switch::{Bridge, NotReady, Switch};

pub const PROBE_BRIDGE: &str = "deuteron-probe";

/// `None` means that only the probe bridge can tell, and that it has yet to be made.
pub fn choose(switch: &Switch, settings: &Settings) -> Result<Option<Datapath>, NotReady> {
    let root = switch.roots.values().next().ok_or(NotReady::NeverStarted)?;
    let present = switch.bridge(&settings.integration_bridge).map(|(_, bridge)| bridge);
    let wanted = match (settings.datapath, present) {
        (Some(datapath), _) => datapath,
        (None, None) => Datapath::System,
        (None, Some(bridge)) => {
            let found = bridge.datapath_name();
            let known = [Datapath::System, Datapath::Netdev].into_iter().find(|it| it.name() == found);
            known.ok_or_else(|| NotReady::UnknownDatapath {
                bridge: bridge.name.clone(),
                found: found.to_owned(),
            })?
        }
    };
    // One with no id at all is someone else's attempt, which may have failed.
    let is_proven = |bridge: &Bridge| {
        bridge.datapath_name() == wanted.name() && bridge.running_id().or(bridge.pinned_id()).is_some()
    };
    if wanted == Datapath::Netdev || present.is_some_and(is_proven) {
        return Ok(Some(wanted));
    }
    if root.datapath_types.is_empty() {
        return Err(NotReady::NeverStarted);
    }
    match switch.bridge(PROBE_BRIDGE) {
        None => Ok(None),
        Some((_, probe)) if probe.running_id().is_some() => Ok(Some(wanted)),
        Some(_) if root.cur_cfg >= root.next_cfg => Err(NotReady::NoKernelDatapath),
        Some(_) => Err(NotReady::Probing),
    }
}

/// A bridge that changes its datapath is made anew, and the host loses the addresses that it has there.
pub fn check_host_addresses(switch: &Switch, settings: &Settings) -> Result<()> {
    let Ok(Some(datapath)) = choose(switch, settings) else { return Ok(()) };
    let physical = settings.bridge_mappings.values().filter_map(|name| switch.bridge(name));
    for (_, bridge) in physical.filter(|(_, bridge)| bridge.datapath_name() != datapath.name()) {
        let addressed = netdev::addressed_links()?;
        let mut interfaces = switch.ports_of(bridge).flat_map(|(_, port)| switch.interfaces_of(port));
        ensure!(
            !interfaces.any(|it| it.r#type == "internal" && addressed.contains(&it.name)),
            "{} holds an address of this host, which moving it to the {} datapath would remove; \
             set [ovs] datapath_type = {}, or move the bridge yourself",
            bridge.name,
            datapath.name(),
            bridge.datapath_name()
        );
    }
    Ok(())
}
