//! Which agents are connected, and what each last reported. None of it is stored.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use deuteron_protocol::health::NodeHealth;
use deuteron_protocol::{NodeReport, Version};
use deuteron_topology::{Id, Model, Node};
use jiff::Timestamp;
use tokio::sync::{mpsc, oneshot, watch};

use crate::captures::Captures;

/// How long the holder of a host name has to show that it is alive, when another agent claims the name.
const CHALLENGE_TIMEOUT: Duration = Duration::from_secs(2);

/// Answered by a connection whose agent has just been heard from.
pub(crate) type Challenge = oneshot::Sender<()>;

#[derive(Clone)]
pub(crate) struct AgentVersion {
    /// That of its connection to this server.
    pub protocol: Version,
    pub release: Option<String>,
}

/// What this server knows of a node's agent. The timestamps are for people to read. Nothing is decided by them, so
/// a jump of the clock does no harm.
#[derive(Clone)]
pub(crate) struct AgentLiveness {
    pub is_connected: bool,
    pub since: Timestamp,
    pub last: Timestamp,
    pub version: Arc<AgentVersion>,
}

/// What a connected agent tells the doctor.
#[derive(Clone, Debug, Default)]
pub struct AgentState {
    /// `None` from an agent of version 1, and until the first comes.
    pub health: Option<Arc<NodeHealth>>,
    pub is_too_old: bool,
    /// Its connection is open, but not even its pings arrive.
    pub is_silent: bool,
}

#[derive(Default)]
pub(crate) struct Presence {
    state: Mutex<State>,
    reports: watch::Sender<Model>,
    pub captures: Captures,
}

#[derive(Default)]
struct State {
    /// The channel to each node's connection. Dropping it ends that connection.
    sessions: HashMap<Id<Node>, mpsc::Sender<Challenge>>,
    last_seen: HashMap<Id<Node>, (AgentLiveness, Instant)>,
    /// Of the nodes that have sessions.
    agents: HashMap<Id<Node>, AgentState>,
    /// Since when each has had no OVSDB, and for how long that is let pass. It outlasts the session.
    blind: HashMap<Id<Node>, (Instant, Duration)>,
    /// From agents that cannot open a session, for lack of a switch. Each lasts while its connection holds it.
    waiting: HashMap<Id<Node>, Weak<NodeHealth>>,
}

impl State {
    fn absence(&self, node: Id<Node>) -> Option<Duration> {
        let blind = self.blind.get(&node);
        if self.sessions.contains_key(&node) {
            return blind
                .and_then(|&(since, patience)| Some(since.elapsed()).filter(|&time| time >= patience));
        }
        // The messages of an agent without a switch do not count.
        let last = blind.map(|(since, _)| since).or(self.last_seen.get(&node).map(|(_, last)| last));
        last.map(Instant::elapsed)
    }
}

fn is_blind(health: &NodeHealth) -> bool {
    health.ovsdb.is_some() || health.not_ready.is_some()
}

/// One connection's right to speak for a node.
pub(crate) struct AgentSession {
    presence: Arc<Presence>,
    node: Id<Node>,
    own: mpsc::WeakSender<Challenge>,
    since: Timestamp,
    version: Arc<AgentVersion>,
    /// Closes when the session is over.
    pub challenges: mpsc::Receiver<Challenge>,
}

impl Presence {
    pub fn reports(&self) -> watch::Receiver<Model> {
        self.reports.subscribe()
    }

    /// The nodes whose agents have a session, and have not [gone](Self::absence).
    pub fn connected(&self) -> BTreeSet<Id<Node>> {
        let state = self.state();
        state.sessions.keys().copied().filter(|&node| state.absence(node).is_none()).collect()
    }

    /// The nodes that can be given work now: their agents are heard, and see nothing wrong with the switch.
    pub fn ready(&self) -> BTreeSet<Id<Node>> {
        let state = self.state();
        let is_ready = |it: &AgentState| !it.is_silent && !it.health.as_deref().is_some_and(is_blind);
        state.sessions.keys().copied().filter(|node| state.agents.get(node).is_some_and(is_ready)).collect()
    }

    pub fn agents(&self) -> BTreeMap<Id<Node>, AgentState> {
        let state = self.state();
        let waiting = state.waiting.iter().filter_map(|(&node, health)| {
            Some((node, AgentState { health: Some(health.upgrade()?), ..AgentState::default() }))
        });
        let mut agents = BTreeMap::from_iter(waiting);
        for &node in state.sessions.keys() {
            let agent = state.agents.get(&node).cloned().unwrap_or_default();
            // A restarted agent's old connection may linger.
            if !agent.is_silent || !agents.contains_key(&node) {
                agents.insert(node, agent);
            }
        }
        agents
    }

    pub(crate) fn note_waiting(&self, node: Id<Node>, health: &Arc<NodeHealth>) {
        self.state().waiting.insert(node, Arc::downgrade(health));
    }

    pub fn disconnect_all(&self) {
        self.state().sessions.clear();
    }

    /// How long ago an agent that has gone was last heard. One not heard since the server started has
    /// not gone: it may be about to connect. One that has long had no OVSDB can plug nothing, and counts as gone.
    pub fn absence(&self, node: Id<Node>) -> Option<Duration> {
        self.state().absence(node)
    }

    pub(crate) fn liveness(&self, node: Id<Node>) -> Option<AgentLiveness> {
        let state = self.state();
        let (liveness, _) = state.last_seen.get(&node)?;
        Some(AgentLiveness { is_connected: state.sessions.contains_key(&node), ..liveness.clone() })
    }

    pub(crate) fn forget(&self, node: Id<Node>) {
        let mut state = self.state();
        state.sessions.remove(&node);
        state.last_seen.remove(&node);
        state.agents.remove(&node);
        state.blind.remove(&node);
        state.waiting.remove(&node);
        self.reports.send_if_modified(|reports| reports.remove(NodeReport::id_of(node)).is_some());
    }

    /// Starts a session for the node, unless another connection has one and is alive. Asking it is the
    /// only way to tell a second machine from one that lost power and left its connection open.
    pub(crate) async fn claim(
        self: &Arc<Self>,
        node: Id<Node>,
        version: AgentVersion,
    ) -> Option<AgentSession> {
        let holder = self.state().sessions.get(&node).cloned();
        if let Some(holder) = &holder {
            let (challenge, answer) = oneshot::channel();
            let is_alive = async { holder.send(challenge).await.is_ok() && answer.await.is_ok() };
            if tokio::time::timeout(CHALLENGE_TIMEOUT, is_alive).await == Ok(true) {
                return None;
            }
        }
        let mut state = self.state();
        let is_newcomer = |present| holder.as_ref().is_none_or(|holder| !holder.same_channel(present));
        if state.sessions.get(&node).is_some_and(is_newcomer) {
            return None;
        }
        let (sender, challenges) = mpsc::channel(1);
        let own = sender.downgrade();
        state.sessions.insert(node, sender);
        state
            .agents
            .insert(node, AgentState { is_too_old: version.protocol < Version::V2, ..AgentState::default() });
        state.blind.remove(&node);
        Some(AgentSession {
            presence: self.clone(),
            node,
            own,
            since: Timestamp::now(),
            version: version.into(),
            challenges,
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl AgentSession {
    pub fn node(&self) -> Id<Node> {
        self.node
    }

    pub fn note_heartbeat(&self) {
        if let Some(mut state) = self.state_while_held() {
            state.last_seen.insert(self.node, self.seen_now());
        }
    }

    pub fn note_health(&self, health: Arc<NodeHealth>, down_time: Duration) {
        let Some(mut state) = self.state_while_held() else { return };
        if is_blind(&health) {
            state.blind.entry(self.node).or_insert((Instant::now(), down_time));
        } else {
            state.blind.remove(&self.node);
        }
        state.agents.entry(self.node).or_default().health = Some(health);
    }

    pub fn note_silence(&self, is_silent: bool) {
        if let Some(mut state) = self.state_while_held() {
            state.agents.entry(self.node).or_default().is_silent = is_silent;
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

    /// Hands the report to the controller. Does nothing once the session is over.
    pub fn publish(&self, report: NodeReport) -> Result<(), String> {
        let Some(mut state) = self.state_while_held() else { return Ok(()) };
        self.check_datapath_ids(&report)?;
        state.last_seen.insert(self.node, self.seen_now());
        self.presence.reports.send_if_modified(|reports| {
            reports.get(NodeReport::id_of(self.node)) != Some(&report) && reports.put(report).is_ok()
        });
        Ok(())
    }

    fn seen_now(&self) -> (AgentLiveness, Instant) {
        let (since, version) = (self.since, self.version.clone());
        (AgentLiveness { is_connected: true, since, last: Timestamp::now(), version }, Instant::now())
    }

    fn state_while_held(&self) -> Option<MutexGuard<'_, State>> {
        let (own, state) = (self.own.upgrade()?, self.presence.state());
        state.sessions.get(&self.node)?.same_channel(&own).then_some(state)
    }
}

impl Drop for AgentSession {
    fn drop(&mut self) {
        if let Some(mut state) = self.state_while_held() {
            state.sessions.remove(&self.node);
            state.agents.remove(&self.node);
        }
    }
}

/// A node that is silent may still be forwarding, so what it holds is freed only by deleting its agent.
pub(crate) fn taken(what: impl std::fmt::Display, holder: &str) -> String {
    format!("{what} belongs to the node {holder}; if that node is gone, delete its agent")
}

#[cfg(test)]
mod tests {
    use deuteron_protocol::health::Outage;

    use super::*;

    #[tokio::test]
    async fn an_agent_without_ovsdb_gets_no_work_and_at_last_counts_as_gone() {
        let (presence, node) = (Arc::new(Presence::default()), Node::id_of("a"));
        let session =
            presence.claim(node, AgentVersion { protocol: Version::V2, release: None }).await.unwrap();
        let blind = Arc::new(NodeHealth { ovsdb: Some(Outage::Gone), ..NodeHealth::default() });
        let standing =
            || (presence.ready().len(), presence.connected().len(), presence.absence(node).is_some());
        session.note_health(blind.clone(), Duration::from_secs(75));
        assert_eq!(standing(), (0, 1, false));
        session.note_health(Arc::default(), Duration::ZERO);
        assert_eq!(standing(), (1, 1, false));
        session.note_health(blind, Duration::ZERO);
        assert_eq!(standing(), (0, 0, true));

        // Neither its heartbeats nor its leaving start the time again.
        let long = Duration::from_secs(5);
        presence.state().blind.get_mut(&node).unwrap().0 -= long;
        session.note_heartbeat();
        assert!(presence.liveness(node).unwrap().is_connected);
        drop(session);
        assert!(presence.absence(node) >= Some(long));
    }
}
