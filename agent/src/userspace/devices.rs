//! The kernel's network devices on userspace bridges. The switch only copies their frames, by a packet
//! socket, so the kernel still does to them all that it would do without a switch.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use anyhow::Result;
use deuteron_topology::Datapath;
use nix::net::if_::if_nametoindex;
use rtnetlink::LinkUnspec;
use tokio::sync::watch;

use crate::Settings;
use crate::linux::netdev::{addressed_links, netlink, stop_merging_frames};
use crate::linux::sysctl::{set, set_if_present};
use crate::switch::{Bridge, Interface, Switch};

/// The name of each internal port, with that of its bridge.
pub type InternalPorts = BTreeMap<String, String>;

pub struct Devices {
    internal_ports: watch::Sender<InternalPorts>,
    /// By index, which a device that is made again does not share with the old one.
    prepared: BTreeSet<i64>,
    has_warned: bool,
}

impl Devices {
    pub fn new(internal_ports: watch::Sender<InternalPorts>) -> Self {
        Self { internal_ports, prepared: BTreeSet::new(), has_warned: false }
    }

    pub fn follow(&mut self, switch: &Switch, settings: &Settings) {
        let internal = interfaces(switch).filter(|(_, interface)| interface.r#type == "internal");
        self.internal_ports
            .send_replace(internal.map(|(bridge, it)| (it.name.clone(), bridge.name.clone())).collect());
        // On a node that uses the kernel's datapath, any userspace bridge is someone else's.
        if !interfaces(switch).any(|(bridge, _)| bridge.name == settings.integration_bridge) {
            return;
        }
        let before = std::mem::take(&mut self.prepared);
        for (bridge, interface, index) in devices(switch) {
            if !before.contains(&index) {
                if !is_current(interface) {
                    continue;
                }
                let (name, is_uplink) = (&interface.name, bridge.name != settings.integration_bridge);
                if let Err(error) = prepare(name, is_uplink) {
                    tracing::warn!("cannot prepare {name} for the userspace datapath: {error:#}");
                }
                if interface.is_tap() {
                    tokio::spawn(set_up(name.clone()));
                }
                if interface.is_tap() && !has_tso(switch) && !std::mem::replace(&mut self.has_warned, true) {
                    tracing::warn!(
                        "the guest behind {name}, and any other on a tap, gets no TCP unless it turns its \
                         offloads off; or on Open vSwitch 3.5 and later, set \
                         other_config:userspace-tso-enable=true, and restart ovs-vswitchd"
                    );
                }
            }
            self.prepared.insert(index);
        }
    }
}

/// As it opens a device, the switch writes back the flags that it read a moment before. That can undo
/// libvirt's setting a new tap up.
async fn set_up(name: String) {
    let up = LinkUnspec::new_with_name(&name).up().build();
    if let Err(error) = async { anyhow::Ok(netlink()?.link().set(up).execute().await?) }.await {
        tracing::warn!("cannot set {name} up: {error:#}");
    }
}

fn has_tso(switch: &Switch) -> bool {
    let mut values = switch.roots.values().filter_map(|root| root.other_config.get("userspace-tso-enable"));
    values.any(|value| value.eq_ignore_ascii_case("true"))
}

/// Keeps the host from answering a guest past the flows, or a neighbour with the wrong MAC address.
fn prepare(name: &str, is_uplink: bool) -> Result<()> {
    if is_uplink {
        // The switch drops a frame that is longer than the MTU.
        stop_merging_frames(name)?;
        if addressed_links()?.contains(name) {
            return Ok(());
        }
    }
    // On a link with no address, the reverse path filter refuses every packet.
    set(&format!("ipv4/conf/{name}/rp_filter"), "1")?;
    set(&format!("ipv4/conf/{name}/arp_ignore"), "8")?;
    Ok(set_if_present(&format!("ipv6/conf/{name}/disable_ipv6"), "1")?)
}

/// The devices that were deleted and made again under their names. The switch still listens to the old ones.
pub fn recreated_devices(switch: &Switch) -> BTreeSet<String> {
    let sockets =
        devices(switch).next().and_then(|_| fs::read_to_string("/proc/thread-self/net/packet").ok());
    let bound = bound_indexes(&sockets.unwrap_or_default());
    // A socket whose device has gone shows -1. Without one, `ovs-vswitchd` has merely stopped.
    if !bound.contains(&-1) {
        return BTreeSet::new();
    }
    let recreated_devices = devices(switch).filter(|(_, it, index)| !bound.contains(index) && is_current(it));
    recreated_devices.map(|(_, interface, _)| interface.name.clone()).collect()
}

/// Of the sockets that take every protocol. The columns are `sk RefCnt Type Proto Iface`, and more.
fn bound_indexes(sockets: &str) -> BTreeSet<i64> {
    let index = |line: &str| {
        let mut columns = line.split_whitespace().skip(3);
        columns.next().filter(|&protocol| protocol == "0003").and(columns.next())?.parse().ok()
    };
    sockets.lines().filter_map(index).collect()
}

fn interfaces(switch: &Switch) -> impl Iterator<Item = (&Bridge, &Interface)> {
    let bridges = switch.bridges.values().filter(|it| it.datapath_name() == Datapath::Netdev.name());
    bridges.flat_map(|bridge| {
        switch.ports_of(bridge).flat_map(|(_, port)| switch.interfaces_of(port)).map(move |it| (bridge, it))
    })
}

/// Those that the switch has opened, each with its index.
fn devices(switch: &Switch) -> impl Iterator<Item = (&Bridge, &Interface, i64)> {
    let opened = interfaces(switch).filter(|(_, it)| it.is_device() && it.ofport > Some(0));
    opened.filter_map(|(bridge, it)| Some((bridge, it, it.ifindex.filter(|&index| index > 0)?)))
}

/// The database can lag behind the kernel.
fn is_current(interface: &Interface) -> bool {
    if_nametoindex(interface.name.as_str()).is_ok_and(|index| interface.ifindex == Some(index.into()))
}
