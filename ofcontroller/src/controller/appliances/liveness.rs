//! Decides which gateway nodes are alive, from BFD and from the controller's own connections.

use std::mem;
use std::time::Duration;

use deuteron_topology::{FastMap, Id, Model, Node};
use tokio::time::Instant;

use crate::controller::bfd::BfdSessions;

/// For a node that other nodes watch by BFD, and none can reach.
const BFD_TIMEOUT: Duration = Duration::from_secs(2);
/// For a node that no other watches, and that is not connected. A switch may wait 8 s before it connects again.
pub const RECONNECT_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Up,
    /// It shows no sign of life, and its timeout is running.
    Suspect,
    Down,
}

#[derive(Default)]
pub struct Liveness {
    /// The gateway nodes that are not up, each with the end of its timeout.
    failing: FastMap<Id<Node>, (Health, Instant)>,
}

impl Liveness {
    pub fn of(&self, node: Id<Node>) -> Health {
        self.failing.get(&node).map_or(Health::Up, |&(health, _)| health)
    }

    /// Returns the nodes whose health has changed.
    pub fn refresh(
        &mut self,
        model: &Model,
        sessions: &BfdSessions,
        is_connected: &impl Fn(Id<Node>) -> bool,
        now: Instant,
    ) -> Vec<Id<Node>> {
        let mut before = mem::take(&mut self.failing);
        let mut changed = Vec::new();
        for node in model.referrers::<Node>(Node::GATEWAYS) {
            let timeout = match sessions.answers(node, None) {
                Some(false) => BFD_TIMEOUT,
                None if !is_connected(node.id) => RECONNECT_TIMEOUT,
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
}
