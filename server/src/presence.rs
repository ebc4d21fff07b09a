//! Which agents are connected, and what each last reported. None of it is stored.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use deuteron_protocol::NodeReport;
use deuteron_topology::{Id, Model, Node};
use jiff::Timestamp;
use tokio::sync::{mpsc, oneshot, watch};

/// How long the holder of a host name has to show that it is alive, when another agent claims the name.
const CHALLENGE_TIMEOUT: Duration = Duration::from_secs(2);

/// Answered by a connection whose agent has just been heard from.
pub(crate) type Challenge = oneshot::Sender<()>;

/// The times are for people to read. Nothing is decided by them, so a jump of the clock does no harm.
#[derive(Clone, Copy)]
pub(crate) struct Sighting {
    pub is_connected: bool,
    pub since: Timestamp,
    pub last: Timestamp,
}

#[derive(Default)]
pub(crate) struct Presence {
    state: Mutex<State>,
    reports: watch::Sender<Model>,
}

#[derive(Default)]
struct State {
    /// The way to each node's connection. Dropping it ends that connection.
    seats: HashMap<Id<Node>, mpsc::Sender<Challenge>>,
    heard: HashMap<Id<Node>, (Timestamp, Timestamp, Instant)>,
}

/// One connection's right to speak for a node.
pub(crate) struct Seat {
    presence: Arc<Presence>,
    node: Id<Node>,
    own: mpsc::WeakSender<Challenge>,
    since: Timestamp,
    /// Closes when the seat is lost.
    pub challenges: mpsc::Receiver<Challenge>,
}

impl Presence {
    pub fn reports(&self) -> watch::Receiver<Model> {
        self.reports.subscribe()
    }

    pub fn connected(&self) -> BTreeSet<Id<Node>> {
        self.state().seats.keys().copied().collect()
    }

    pub fn disconnect_all(&self) {
        self.state().seats.clear();
    }

    /// How long ago an agent that has gone was last heard. One not heard since the server started has
    /// not gone: it may be about to connect.
    pub fn absence(&self, node: Id<Node>) -> Option<Duration> {
        let state = self.state();
        let (.., last) = state.heard.get(&node).filter(|_| !state.seats.contains_key(&node))?;
        Some(last.elapsed())
    }

    pub(crate) fn sighting(&self, node: Id<Node>) -> Option<Sighting> {
        let state = self.state();
        let &(since, last, _) = state.heard.get(&node)?;
        Some(Sighting { is_connected: state.seats.contains_key(&node), since, last })
    }

    pub(crate) fn forget(&self, node: Id<Node>) {
        let mut state = self.state();
        state.seats.remove(&node);
        state.heard.remove(&node);
        self.reports.send_if_modified(|reports| reports.remove(NodeReport::id_of(node)).is_some());
    }

    /// Gives the node's seat to a new connection, unless the one that has it is alive. Asking it is the
    /// only way to tell a second machine from one that lost power and left its connection open.
    pub(crate) async fn claim(self: &Arc<Self>, node: Id<Node>) -> Option<Seat> {
        let holder = self.state().seats.get(&node).cloned();
        if let Some(holder) = &holder {
            let (challenge, answer) = oneshot::channel();
            let is_alive = async { holder.send(challenge).await.is_ok() && answer.await.is_ok() };
            if tokio::time::timeout(CHALLENGE_TIMEOUT, is_alive).await == Ok(true) {
                return None;
            }
        }
        let mut state = self.state();
        let is_newcomer = |present| holder.as_ref().is_none_or(|holder| !holder.same_channel(present));
        if state.seats.get(&node).is_some_and(is_newcomer) {
            return None;
        }
        let (sender, challenges) = mpsc::channel(1);
        let own = sender.downgrade();
        state.seats.insert(node, sender);
        Some(Seat { presence: self.clone(), node, own, since: Timestamp::now(), challenges })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Seat {
    pub fn node(&self) -> Id<Node> {
        self.node
    }

    pub fn note_heartbeat(&self) {
        if let Some(mut state) = self.state_while_held() {
            state.heard.insert(self.node, (self.since, Timestamp::now(), Instant::now()));
        }
    }

    pub fn check_datapath_ids(&self, report: &NodeReport) -> Result<(), String> {
        let reports = self.presence.reports.borrow();
        for id in report.bridges.iter().map(|bridge| bridge.datapath_id) {
            if let Some(other) = reports.referrers::<NodeReport>(id).find(|other| other.host != report.host) {
                return Err(taken(format_args!("datapath id {id}"), &other.host));
            }
        }
        Ok(())
    }

    /// Hands the report to the controller. Does nothing once the seat is lost.
    pub fn publish(&self, report: NodeReport) -> Result<(), String> {
        let Some(mut state) = self.state_while_held() else { return Ok(()) };
        self.check_datapath_ids(&report)?;
        state.heard.insert(self.node, (self.since, Timestamp::now(), Instant::now()));
        self.presence.reports.send_if_modified(|reports| {
            reports.get(NodeReport::id_of(self.node)) != Some(&report) && reports.put(report).is_ok()
        });
        Ok(())
    }

    fn state_while_held(&self) -> Option<MutexGuard<'_, State>> {
        let (own, state) = (self.own.upgrade()?, self.presence.state());
        state.seats.get(&self.node)?.same_channel(&own).then_some(state)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        if let Some(mut state) = self.state_while_held() {
            state.seats.remove(&self.node);
        }
    }
}

/// A node that is silent may still be forwarding, so what it holds is freed only by deleting its agent.
pub(crate) fn taken(what: impl std::fmt::Display, holder: &str) -> String {
    format!("{what} belongs to the node {holder}; if that node is gone, delete its agent")
}
