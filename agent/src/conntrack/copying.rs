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

type Due = BTreeMap<u16, ConnectionCopy>;
/// What each first round held, by the router's slot and the node that it went to.
type FirstRounds = BTreeMap<(u16, Id<Node>), Vec<Connection>>;

pub async fn run(settings: &Settings, mut reports: Reports, shared: &Shared) -> Infallible {
    let (mut directory, mut first_rounds) = (shared.directory.subscribe(), FirstRounds::new());
    loop {
        let wanted = due(&directory.borrow_and_update());
        first_rounds.retain(|(slot, _), _| directory.borrow().gateways.contains_key(slot));
        if wanted.is_empty() {
            drop(directory.changed().await);
            continue;
        }
        let report = reports.wait_for(Option::is_some).await.ok().and_then(|report| report.clone());
        let datapath = report.map_or(Datapath::System, |report| report.facts.datapath);
        if let Err(error) = send(settings, datapath, &wanted, &mut first_rounds, shared).await {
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

async fn send(
    settings: &Settings,
    datapath: Datapath,
    due: &Due,
    first_rounds: &mut FirstRounds,
    shared: &Shared,
) -> Result<()> {
    // The switch reads its whole table even for one zone.
    let text = Dpctl { control: Control::connect(&settings.ovs_run_dir).await?, datapath }.dump().await?;
    let mut by_slot = BTreeMap::from_iter(due.keys().map(|&slot| (slot, Vec::new())));
    let by_slot = tokio::task::spawn_blocking(move || {
        for (slot, connection) in text.lines().filter_map(dump::parse) {
            by_slot.get_mut(&slot).into_iter().for_each(|all| all.push(connection));
        }
        by_slot
    });
    let mut news = Vec::new();
    for ((slot, open), &copy) in by_slot.await?.into_iter().zip(due.values()) {
        let earlier = first_rounds.get(&(slot, copy.to)).filter(|_| copy.is_last);
        news.push((slot, copy, changes(earlier.map_or(&[], Vec::as_slice), &open)));
        if !copy.is_last {
            first_rounds.insert((slot, copy.to), open);
        }
    }
    let count: usize = news.iter().map(|it| it.2.len()).sum();
    let (mut sent, mut goal) = (0, FIRST_BURST);
    loop {
        for &(slot, copy, ref all) in &news {
            let burst = &all[sent.min(all.len())..goal.min(all.len())];
            for connections in burst.chunks(ConnectionBatch::MAX_CONNECTIONS).map(Vec::from) {
                shared
                    .outbox
                    .send(AgentMessage::Connections(ConnectionBatch { slot, copy, connections }))
                    .await;
            }
        }
        if news.iter().all(|it| it.2.len() <= goal) {
            break;
        }
        (sent, goal) = (goal, 2 * goal);
        sleep(MAX_PAUSE + MIN_PAUSE).await;
    }
    shared.outbox.send(AgentMessage::Copied(due.clone().into_iter().collect())).await;
    tracing::info!("sent {count} connections of {} routers for their next gateways", due.len());
    Ok(())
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
fn the_last_round_holds_only_what_opened_advanced_or_closed() {
    use ConnectionState::*;
    let connection = |(port, state)| {
        let tuple = Tuple { source: ([10, 0, 0, 1], port).into(), destination: ([192, 0, 2, 1], 53).into() };
        Connection { zone: ZoneUse::Own, state, original: tuple, reply: tuple, mark: 1, label: 0 }
    };
    let earlier = [(1, TcpOpen), (2, TcpOpening), (3, TcpOpen), (4, Udp)].map(connection);
    let open = [(1, TcpOpen), (2, TcpOpen), (3, Udp)].map(connection);
    assert_eq!(changes(&earlier, &open), [(2, TcpOpen), (3, Udp), (3, TcpClosed)].map(connection));
}
