//! Sends the server the tracked connections of the routers that are leaving this gateway.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use deuteron_protocol::AgentMessage;
use deuteron_protocol::connections::{Connection, ConnectionBatch, ConnectionState, Tuple};
use deuteron_topology::conntrack::ZoneUse;
use deuteron_topology::{ConnectionCopy, Datapath, Id, Node};
use tokio::time::{sleep, timeout};

use super::dpctl::Dpctl;
use super::{MAX_PAUSE, MIN_PAUSE, dump};
use crate::Settings;
use crate::directory::Directory;
use crate::state::{Reports, Shared};
use crate::vswitchd::Control;

/// A round that is still due after this has failed, here or at the server.
const RETRY_AFTER: Duration = Duration::from_secs(5);
/// The next gateway's agent gives a zone more room as it fills. So a router's bursts double, with time for that
/// in between.
const FIRST_BURST: usize = 1000;

/// A switch that has yet to learn of the move still opens connections here. So the last round is repeated until
/// it finds none, at most this often.
const MAX_REPEATS: usize = 10;

type Due = BTreeMap<u16, ConnectionCopy>;

struct Copier<'a> {
    shared: &'a Shared,
    /// What the last round compares with, by the router's slot and the node that its connections go to.
    sent: BTreeMap<(u16, Id<Node>), Vec<Connection>>,
    batches: usize,
}

pub async fn run(settings: &Settings, mut reports: Reports, shared: &Shared) -> Infallible {
    let (mut directory, mut copier) =
        (shared.directory.subscribe(), Copier { shared, sent: BTreeMap::new(), batches: 0 });
    loop {
        let wanted = due(&directory.borrow_and_update());
        copier.sent.retain(|(slot, _), _| directory.borrow().gateways.contains_key(slot));
        if wanted.is_empty() {
            drop(directory.changed().await);
            continue;
        }
        let report = reports.wait_for(Option::is_some).await.ok().and_then(|report| report.clone());
        let datapath = report.map_or(Datapath::System, |report| report.facts.datapath);
        let copy = async {
            let control = Control::connect(&settings.ovs_run_dir).await?;
            copier.run_rounds(&Dpctl { control, datapath }, &wanted).await
        };
        if let Err(error) = copy.await {
            tracing::warn!(
                "cannot copy the routers' connections to their next gateways: {error:#}; trying again"
            );
        }
        drop(timeout(RETRY_AFTER, directory.wait_for(|it| due(it) != wanted)).await);
    }
}

fn due(directory: &Directory) -> Due {
    directory.gateways.iter().filter_map(|(&slot, gateway)| Some((slot, gateway.copy_due?))).collect()
}

impl Copier<'_> {
    async fn run_rounds(&mut self, dpctl: &Dpctl, due: &Due) -> Result<()> {
        let mut count = self.send(dpctl, due).await?;
        let last = Due::from_iter(due.clone().into_iter().filter(|(_, copy)| copy.is_last));
        for _ in (0..MAX_REPEATS).filter(|_| !last.is_empty()) {
            sleep(MAX_PAUSE).await;
            match self.send(dpctl, &last).await? {
                0 => break,
                more => count += more,
            }
        }
        // If a last round must be done again, nothing of it can be relied on.
        self.sent.retain(|(slot, _), _| !last.contains_key(slot));
        let (rounds, batches) = (due.clone().into_iter().collect(), std::mem::take(&mut self.batches));
        self.shared.outbox.send(AgentMessage::Copied { rounds, batches }).await;
        tracing::info!("sent {count} connections of {} routers for their next gateways", due.len());
        Ok(())
    }

    /// Returns how many open connections it has sent.
    async fn send(&mut self, dpctl: &Dpctl, due: &Due) -> Result<usize> {
        let mut news = Vec::new();
        for ((&slot, &copy), open) in due.iter().zip(read(dpctl, due).await?) {
            let key = (slot, copy.to);
            if copy.is_last {
                news.push((slot, copy, changes(self.sent.get(&key).map_or(&[], Vec::as_slice), &open)));
                self.sent.insert(key, open);
            } else {
                // The server ignores a repetition if it has taken the first try after all.
                self.sent.entry(key).or_insert_with(|| open.clone());
                news.push((slot, copy, open));
            }
        }
        let mut burst = 0..FIRST_BURST;
        loop {
            for &(slot, copy, ref all) in &news {
                let part = &all[burst.start.min(all.len())..burst.end.min(all.len())];
                for connections in part.chunks(ConnectionBatch::MAX_CONNECTIONS).map(Vec::from) {
                    let batch = ConnectionBatch { slot, copy, connections };
                    self.shared.outbox.send(AgentMessage::Connections(batch)).await;
                    self.batches += 1;
                }
            }
            if news.iter().all(|it| it.2.len() <= burst.end) {
                return Ok(news
                    .iter()
                    .flat_map(|it| &it.2)
                    .filter(|it| it.state != ConnectionState::TcpClosed)
                    .count());
            }
            burst = burst.end..2 * burst.end;
            sleep(MAX_PAUSE + MIN_PAUSE).await;
        }
    }
}

/// The connections of each of the routers. The switch reads its whole table even for one zone.
async fn read(dpctl: &Dpctl, due: &Due) -> Result<Vec<Vec<Connection>>> {
    let (text, mut by_slot) =
        (dpctl.dump().await?, BTreeMap::from_iter(due.keys().map(|&slot| (slot, Vec::new()))));
    let parse = move || {
        for (slot, connection) in text.lines().filter_map(dump::parse) {
            by_slot.get_mut(&slot).into_iter().for_each(|all| all.push(connection));
        }
        by_slot.into_values().collect()
    };
    Ok(tokio::task::spawn_blocking(parse).await?)
}

/// A UDP connection that has expired here may be in use on the next gateway, so only TCP is ever closed.
fn changes(earlier: &[Connection], open: &[Connection]) -> Vec<Connection> {
    let key = |it: &Connection| -> (ZoneUse, bool, Tuple) {
        (it.zone, it.state == ConnectionState::Udp, it.original)
    };
    let mut gone = HashMap::<_, _>::from_iter(earlier.iter().map(|it| (key(it), it)));
    let mut changes = Vec::from_iter(open.iter().filter(|&it| gone.remove(&key(it)) != Some(it)).copied());
    let closed = gone.into_values().filter(|it| it.state != ConnectionState::Udp);
    changes.extend(closed.map(|&it| Connection { state: ConnectionState::TcpClosed, ..it }));
    changes
}

#[test]
fn the_last_round_holds_only_what_opened_or_closed() {
    use ConnectionState::*;
    let connection = |(port, state)| {
        let tuple = Tuple { source: ([10, 0, 0, 1], port).into(), destination: ([192, 0, 2, 1], 53).into() };
        Connection { zone: ZoneUse::Own, state, original: tuple, reply: tuple, mark: 1, label: 0 }
    };
    let earlier = [(1, TcpOpen), (3, TcpOpen), (4, Udp)].map(connection);
    let open = [(1, TcpOpen), (2, TcpOpen), (3, Udp)].map(connection);
    assert_eq!(changes(&earlier, &open), [(2, TcpOpen), (3, Udp), (3, TcpClosed)].map(connection));
}
