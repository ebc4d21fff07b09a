//! Empties the datapath's cache where the switch leaves it stale.
//!
//! Some releases look up the cached flow that they mean to change by its packet, and so can hit a wider one.
//! The server's flows avoid that for a change between passing and dropping, but not for a change of path.

use std::convert::Infallible;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use futures_util::TryStreamExt;
use rtnetlink::packet_route::address::AddressAttribute;
use tokio::time::{Instant, sleep};

use crate::linux::netdev::netlink;
use crate::vswitchd::Control;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
const ADDRESS_INTERVAL: Duration = Duration::from_secs(1);
/// The first tells at once of a change to the flow tables. The second counts the cached flows that were
/// changed for any reason, such as a dead peer, and lags by up to a second.
const COUNTERS: [&str; 2] = ["rev_flow_table", "dpif_flow_put"];
/// The switch forwards no packet of a kernel device during a purge, so a pause of this many times its length follows.
const PAUSE_FACTOR: u32 = 10;

/// When the tunnels' address is set, even to what it was, the switch can cache a flow that hands their
/// packets to the kernel.
pub async fn follow_address(control: &Control, address: Option<IpAddr>) -> Result<Infallible> {
    let Some(address) = address else { return std::future::pending().await };
    let (netlink, mut seen) = (netlink()?, None);
    loop {
        let found: Vec<_> =
            netlink.address().get().set_address_filter(address).execute().try_collect().await?;
        let set_at = found.iter().flat_map(|it| &it.attributes).find_map(|attribute| match attribute {
            AddressAttribute::CacheInfo(times) => Some(times.tstamp),
            _ => None,
        });
        // This also lets the switch learn of the address first.
        sleep(ADDRESS_INTERVAL).await;
        if std::mem::replace(&mut seen, set_at) != set_at {
            control.run("revalidator/purge").await?;
        }
    }
}

pub async fn purge_stale_flows(control: &Control) -> Result<Infallible> {
    let version = control.version().await?;
    if !version.leaves_stale_flows() {
        return std::future::pending().await;
    }
    tracing::info!(
        "Open vSwitch {version} can keep stale flows, so its cache is emptied after each change; \
         its later bug-fix releases need none of that"
    );
    let mut seen = None;
    loop {
        let read = |counter| control.ask("coverage/read-counter", [counter]);
        let counts = Some(tokio::try_join!(read(COUNTERS[0]), read(COUNTERS[1]))?);
        let mut pause = POLL_INTERVAL;
        if counts != seen {
            let start = Instant::now();
            control.run("revalidator/purge").await?;
            // A switch that was merely stalled must not stay stale for long.
            pause = (start.elapsed() * PAUSE_FACTOR).clamp(POLL_INTERVAL, POLL_INTERVAL * PAUSE_FACTOR);
            seen = counts;
        }
        sleep(pause).await;
    }
}
