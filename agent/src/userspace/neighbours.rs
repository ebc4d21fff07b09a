//! Tells the datapath the MAC address of the next hop to each other node, before a guest needs it.
//!
//! The datapath drops a packet whose next hop it has yet to resolve, and forgets a hop after 15 idle
//! minutes. The host's kernel does the resolving here.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use deuteron_topology::Mac;
use futures_util::TryStreamExt;
use nix::net::if_::if_nametoindex;
use rtnetlink::Handle;
use rtnetlink::packet_route::neighbour::{
    NeighbourAddress, NeighbourAttribute, NeighbourFlags, NeighbourMessage, NeighbourState,
};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::devices::InternalPorts;
use crate::linux::netdev::netlink;
use crate::state::Plans;
use crate::vswitchd::Control;

const REFRESH_INTERVAL: Duration = Duration::from_secs(60);
const FIRST_RETRY: Duration = Duration::from_millis(10);
const LAST_RETRY: Duration = Duration::from_secs(5);

/// What the kernel knows of a neighbour.
struct Entry {
    mac: Option<Mac>,
    /// Using such an entry by netlink would make it an ordinary one.
    is_static: bool,
}

/// By the index of the link, and the address.
type Table = BTreeMap<(u32, IpAddr), Entry>;

pub async fn maintain(
    control: &Control,
    plans: &mut Plans,
    internal_ports: &watch::Receiver<InternalPorts>,
) -> Result<Infallible> {
    let netlink = netlink()?;
    let (mut done, mut refresh) = (BTreeSet::new(), Instant::now());
    let (mut pause, mut logged) = (FIRST_RETRY, None);
    loop {
        if Instant::now() >= refresh {
            done.clear();
            refresh = Instant::now() + REFRESH_INTERVAL;
        }
        let ends = plans.borrow_and_update().as_ref().map(|plan| plan.tunnel_ends.clone());
        let missing = &ends.unwrap_or_default() - &done;
        let table = if missing.is_empty() { Table::new() } else { read_table(&netlink).await? };
        let mut problem = None;
        for &end in &missing {
            match set_neighbour(control, &netlink, &table, internal_ports, end).await {
                Ok(true) => drop(done.insert(end)),
                Ok(false) => {}
                Err(error) => drop(problem.get_or_insert_with(|| format!("{end}: {error:#}"))),
            }
        }
        // The host's address may come a moment after its switch.
        if let Some(text) = problem.as_ref().filter(|_| pause == LAST_RETRY && problem != logged) {
            tracing::warn!("the userspace datapath cannot tunnel to {text}");
            logged = problem;
        }
        let wake = if missing.is_subset(&done) { refresh } else { Instant::now() + pause };
        pause = tokio::select! {
            Ok(()) = plans.changed() => FIRST_RETRY,
            () = sleep_until(wake) => if wake == refresh { FIRST_RETRY } else { LAST_RETRY.min(pause * 2) },
        };
    }
}

/// Whether the hop was known. In either case the kernel is made to check it.
async fn set_neighbour(
    control: &Control,
    netlink: &Handle,
    table: &Table,
    internal_ports: &watch::Receiver<InternalPorts>,
    end: IpAddr,
) -> Result<bool> {
    let route = control.ask("ovs/route/lookup", [end.to_string()]).await.context("there is no route")?;
    let (device, hop) = next_hop(&route, end).with_context(|| format!("its route is {route:?}"))?;
    let bridge = internal_ports.borrow().get(device).cloned().with_context(|| {
        format!("the route leaves by {device}; move local_ip to a netdev bridge that holds that interface")
    })?;
    let link = if_nametoindex(device).with_context(|| format!("cannot find {device}"))?;
    let entry = table.get(&(link, hop));
    if !entry.is_some_and(|entry| entry.is_static) {
        let request = netlink.neighbours().add(link, hop).state(NeighbourState::None);
        request
            .flags(NeighbourFlags::Use)
            .replace()
            .execute()
            .await
            .context("cannot resolve its next hop")?;
    }
    let Some(mac) = entry.and_then(|entry| entry.mac) else { return Ok(false) };
    control.ask("tnl/neigh/set", [bridge, hop.to_string(), mac.to_string()]).await?;
    Ok(true)
}

/// Reads the answer to `ovs/route/lookup`.
fn next_hop(route: &str, end: IpAddr) -> Option<(&str, IpAddr)> {
    let field = |name| route.lines().find_map(|line| line.strip_prefix(name));
    let gateway: IpAddr = field("gateway ")?.parse().ok()?;
    Some((field("dev ")?, if gateway.is_unspecified() { end } else { gateway }))
}

async fn read_table(netlink: &Handle) -> Result<Table> {
    let messages: Vec<_> =
        netlink.neighbours().get().execute().try_collect().await.context("cannot list the neighbours")?;
    Ok(messages.into_iter().filter_map(read_entry).collect())
}

fn read_entry(message: NeighbourMessage) -> Option<((u32, IpAddr), Entry)> {
    let (mut address, mut mac) = (None, None);
    for attribute in message.attributes {
        match attribute {
            NeighbourAttribute::Destination(NeighbourAddress::Inet(v4)) => address = Some(v4.into()),
            NeighbourAttribute::Destination(NeighbourAddress::Inet6(v6)) => address = Some(v6.into()),
            // The kernel gives it only for a valid entry.
            NeighbourAttribute::LinkLayerAddress(bytes) => mac = bytes.try_into().ok().map(Mac),
            _ => {}
        }
    }
    let is_static = matches!(message.header.state, NeighbourState::Permanent | NeighbourState::Noarp);
    Some(((message.header.ifindex, address?), Entry { mac, is_static }))
}
