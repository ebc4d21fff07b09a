//! Empties the datapath's cache after each change, in the releases that can leave a cached flow stale.
//!
//! They look up the cached flow that they mean to change by its packet, and so can hit a wider one. The
//! flow that was meant then drops or allows as before, for as long as traffic keeps it alive.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep};

use crate::control::Control;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// The first tells at once of a change to the flow tables. The second counts the cached flows that were
/// changed for any reason, such as a dead peer, and lags by up to a second.
const COUNTERS: [&str; 2] = ["rev_flow_table", "dpif_flow_put"];
/// The switch forwards no packet of a kernel device during a purge, so each earns this much more rest.
const REST_FACTOR: u32 = 10;

pub async fn keep_true(control: &Control) -> Result<Infallible> {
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
        let mut rest = POLL_INTERVAL;
        if counts != seen {
            let start = Instant::now();
            control.run("revalidator/purge").await?;
            // A switch that was merely stalled must not stay stale for long.
            rest = (start.elapsed() * REST_FACTOR).clamp(POLL_INTERVAL, POLL_INTERVAL * REST_FACTOR);
            seen = counts;
        }
        sleep(rest).await;
    }
}
