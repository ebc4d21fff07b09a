//! Carries out the flushes of conntrack that are pending on one switch.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use deuteron_openflow::{BundleOp, EncodedFlow, Message};
use tokio::time::{Instant, sleep_until};

use super::SessionError;
use super::connection::{Bundle, Connection};
use crate::compiler::{Edits, Item};
use crate::pipeline::conntrack::Flush;

const BUNDLE: u32 = Bundle::Flushes as u32;
/// The datapath's cache follows the flows within this, and OpenFlow cannot tell when it has. Until then, a
/// packet can bring back an entry that was just flushed, which would last as long as its traffic.
const CACHE_LAG: Duration = Duration::from_secs(2);
/// Each flush walks the whole table, and the switch takes no change meanwhile.
const MAX_TURN: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Flushes {
    due: BTreeMap<Flush, Instant>,
    soonest_first: BTreeSet<(Instant, Flush)>,
    paused_until: Option<Instant>,
}

/// What these edits make due. Their flows belong in the same bundle.
pub fn caused_by(edits: &Edits) -> BTreeSet<Flush> {
    let gone = edits.remove.iter().chain(&edits.overwritten);
    let flush = |item: &Item| if let Item::Flow(flow) = item { Flush::of(flow) } else { None };
    let all = BTreeSet::from_iter(gone.filter_map(flush));
    all.iter().copied().filter(|&flush| flush == flush.of_slot() || !all.contains(&flush.of_slot())).collect()
}

impl Flushes {
    /// Takes over what an earlier session left on the switch.
    pub fn resume(&mut self, pending: &[EncodedFlow]) {
        for flush in pending.iter().filter_map(Flush::of) {
            if !self.due.contains_key(&flush) {
                self.schedule(flush);
            }
        }
    }

    /// Call this once the edits are in force. `is_recorded` says whether the switch took their flows too.
    pub async fn begin(
        &mut self,
        connection: &mut Connection,
        flushes: BTreeSet<Flush>,
        is_recorded: bool,
    ) -> Result<(), SessionError> {
        let mut done = Vec::new();
        for flush in flushes {
            match flush {
                Flush::Slot(_) if is_recorded => self.schedule(flush),
                // A second flush would cut the occupant's new connections.
                Flush::Zone(_) => {
                    send(connection, flush).await?;
                    done.push(flush);
                }
                // An address's are picked up again as they were.
                Flush::Address(..) | Flush::Slot(_) => {
                    send(connection, flush).await?;
                    self.schedule(flush);
                }
            }
        }
        self.finish(connection, done).await
    }

    fn schedule(&mut self, flush: Flush) {
        self.forget(flush);
        let due = Instant::now() + CACHE_LAG;
        self.due.insert(flush, due);
        self.soonest_first.insert((due, flush));
    }

    fn forget(&mut self, flush: Flush) {
        if let Some(due) = self.due.remove(&flush) {
            self.soonest_first.remove(&(due, flush));
        }
    }

    /// Waits until it is time for [`Self::take_turn`]. Safe to cancel.
    pub async fn wait(&self) {
        let Some(&(soonest, _)) = self.soonest_first.first() else { return std::future::pending().await };
        sleep_until(soonest.max(self.paused_until.unwrap_or(soonest))).await;
    }

    /// Carries out some of those that are due, and then leaves the switch as much time for other work.
    pub async fn take_turn(&mut self, connection: &mut Connection) -> Result<(), SessionError> {
        let (start, mut done) = (Instant::now(), Vec::new());
        connection.begin();
        for &(_, flush) in self.soonest_first.iter().take_while(|&&(due, _)| due <= start) {
            send(connection, flush).await?;
            connection.call(&Message::BarrierRequest).await?;
            done.push(flush);
            if start.elapsed() >= MAX_TURN {
                break;
            }
        }
        self.finish(connection, done).await?;
        self.paused_until = Some(Instant::now() + start.elapsed());
        Ok(())
    }

    async fn finish(&mut self, connection: &mut Connection, done: Vec<Flush>) -> Result<(), SessionError> {
        if done.is_empty() {
            return Ok(());
        }
        connection.send(&Message::BundleControl { id: BUNDLE, op: BundleOp::Open }).await?;
        for flush in done {
            self.forget(flush);
            for flow in flush.flows() {
                connection.put(|xid, out| flow.put_delete(xid, Some(BUNDLE), out)).await?;
            }
        }
        connection.call(&Message::BundleControl { id: BUNDLE, op: BundleOp::Commit }).await.map(drop)
    }
}

async fn send(connection: &mut Connection, flush: Flush) -> Result<(), SessionError> {
    for message in flush.messages() {
        connection.send(&message).await?;
    }
    Ok(())
}
