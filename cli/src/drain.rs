//! `deuteron node drain`, `undrain` and `rebalance`

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use deuteron_diagnostics::ofctl::WaitQuery;
use deuteron_ofcontroller::operator::Synchronised;
use deuteron_protocol::drain::{DrainRequest, DrainStatus, Rebalanced};

use crate::client::Client;
use crate::ofctl::counted;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
const SYNC_SECONDS: u64 = 30;
const MAX_NAMED: usize = 5;

pub fn drain(client: &Client, host: &str, timeout: Duration) -> Result<()> {
    let (path, start) = (["nodes", host, "drain"], Instant::now());
    let mut status: DrainStatus = client.post(&path, None, &DrainRequest { draining: true })?;
    let (undo, mut shown) = (format!("`deuteron node undrain {host}`"), None);
    while !status.is_free() {
        let DrainStatus { draining, routers, appliances, finishing, ref stuck, .. } = status;
        ensure!(draining, "someone has undone the drain of {host}");
        let counts = (routers, appliances, finishing);
        if shown.replace(counts) != Some(counts) {
            let moved = (finishing > 0).then(|| format!(" ({finishing} moved, and finishing connections)"));
            let (routers, appliances) = (counted(routers, "router"), counted(appliances, "appliance"));
            eprintln!("{host} has {routers} and {appliances} left{}", moved.unwrap_or_default());
        }
        if stuck.len() == routers + appliances {
            let others = stuck.len().saturating_sub(MAX_NAMED);
            let more = if others > 0 { format!(" and {others} more") } else { String::new() };
            let named = stuck[..stuck.len() - others].join(", ");
            bail!(
                "{host} is not free, because no other node can take {named}{more}; add a gateway, or run {undo}"
            );
        }
        let reason = match finishing == routers + appliances {
            true => "only open connections are left, which end by `connection_drain_timeout`; run",
            false => "work moves only to nodes that answer, so run `deuteron doctor`, and then",
        };
        ensure!(
            start.elapsed() < timeout,
            "{host} is not free yet, and goes on draining; {reason} this command again or {undo}"
        );
        sleep(POLL_INTERVAL);
        status = client
            .get(&path, None)
            .with_context(|| format!("{host} goes on draining, but cannot be watched"))?;
    }
    let Synchronised { confirmed, .. } = client.query(&["sync"], &WaitQuery { seconds: SYNC_SECONDS })?;
    ensure!(confirmed, "some switches may still send work to {host}; `deuteron ofctl wait` names them");
    client.print(&status, |status| {
        let guests =
            (status.ports > 0).then(|| format!("{} guests' ports are still bound there.", status.ports));
        [format!("{host} is free of routers, appliances and flood relays.")]
            .into_iter()
            .chain(guests)
            .collect()
    })
}

pub fn undrain(client: &Client, host: &str) -> Result<()> {
    let status: DrainStatus =
        client.post(&["nodes", host, "drain"], None, &DrainRequest { draining: false })?;
    client.print(&status, |DrainStatus { routers, .. }| {
        let rebalance = "`deuteron node rebalance` makes it the active one for its share.";
        let gateway = (*routers > 0)
            .then(|| format!("It is a gateway of {}. {rebalance}", counted(*routers, "router")));
        [format!("{host} takes work again.")].into_iter().chain(gateway).collect()
    })
}

pub fn rebalance(client: &Client) -> Result<()> {
    let outcome: Rebalanced = client.post(&["gateways", "rebalance"], None, &())?;
    client
        .print(&outcome, |Rebalanced { moved }| vec![format!("{moved} routers have another active gateway.")])
}
