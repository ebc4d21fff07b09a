//! Decides which gateway nodes are alive, from BFD and from the controller's own connections.

use std::mem;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use deuteron_protocol::{Bridge, NodeReport};
use deuteron_topology::tracked::{Changes, Derived, Update};
use deuteron_topology::{FastMap, Id, Model, Node};
use tokio::time::Instant;

use crate::port_map::{BridgeId, PortStates, peer_states};

/// For a node that other nodes watch by BFD, and none can reach.
const BFD_TIMEOUT: Duration = Duration::from_secs(2);
/// For a node that no other watches, and that is not connected. A switch may wait 8 s before it connects again.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Up,
    /// It shows no sign of life, and its timeout is running.
    Suspect,
    Down,
}

/// The BFD sessions that other nodes have with one tunnel address.
#[derive(Clone, Copy, Default)]
struct Sessions {
    all: usize,
    live: usize,
}

#[derive(Default)]
pub struct Liveness {
    /// The reports of the last refresh.
    reports: Model,
    /// For each node whose br-tun is connected, the addresses that it watches and whether each answers.
    watched: Derived<Id<Node>, Arc<[(IpAddr, bool)]>>,
    sessions: FastMap<IpAddr, Sessions>,
    /// The gateway nodes that are not up, each with the end of its timeout.
    failing: FastMap<Id<Node>, (Health, Instant)>,
}

impl Liveness {
    pub fn of(&self, node: Id<Node>) -> Health {
        self.failing.get(&node).map_or(Health::Up, |&(health, _)| health)
    }

    pub fn br_tun_changed(&mut self, node: Id<Node>) {
        self.watched.mark_stale(node);
    }

    /// Lets go of the reports while nobody asks. The next refresh takes them all for new.
    pub fn pause(&mut self) {
        self.reports = Model::default();
    }

    /// Returns the nodes whose health has changed.
    pub fn refresh<'a>(
        &mut self,
        model: &Model,
        reports: &Model,
        ports_of: &impl Fn(&BridgeId) -> Option<&'a PortStates>,
        now: Instant,
    ) -> Vec<Id<Node>> {
        self.count_sessions(reports, ports_of);
        let mut before = mem::take(&mut self.failing);
        let mut changed = Vec::new();
        for node in model.referrers::<Node>(Node::GATEWAYS) {
            let timeout = match node.facts.local_ip.and_then(|address| self.sessions.get(&address)) {
                Some(Sessions { live: 0, .. }) => BFD_TIMEOUT,
                None if ports_of(&(node.id, Bridge::Integration)).is_none() => RECONNECT_TIMEOUT,
                _ => continue,
            };
            let (was, deadline) = before.remove(&node.id).unwrap_or((Health::Up, now + timeout));
            let deadline = deadline.min(now + timeout);
            let health = if now < deadline { Health::Suspect } else { Health::Down };
            self.failing.insert(node.id, (health, deadline));
            changed.extend((health != was).then_some(node.id));
        }
        changed.extend(before.into_keys());
        changed
    }

    fn count_sessions<'a>(
        &mut self,
        reports: &Model,
        ports_of: &impl Fn(&BridgeId) -> Option<&'a PortStates>,
    ) {
        let older = mem::replace(&mut self.reports, reports.clone());
        self.watched.invalidate(&Changes::between(&older, reports));
        let updates = self.watched.refresh(reports, |view, &node| {
            let (ports, report) = (ports_of(&(node, Bridge::Tunnel))?, view.get(NodeReport::id_of(node)));
            Some(report.into_iter().flat_map(|report| peer_states(report, ports)).collect())
        });
        for Update { before, after, .. } in updates {
            for &(address, is_live) in after.unwrap_or_default().iter() {
                let sessions = self.sessions.entry(address).or_default();
                *sessions = Sessions { all: sessions.all + 1, live: sessions.live + usize::from(is_live) };
            }
            for &(address, is_live) in before.unwrap_or_default().iter() {
                if let Some(Sessions { all: all @ 2.., live }) = self.sessions.remove(&address) {
                    self.sessions
                        .insert(address, Sessions { all: all - 1, live: live - usize::from(is_live) });
                }
            }
        }
    }
}
