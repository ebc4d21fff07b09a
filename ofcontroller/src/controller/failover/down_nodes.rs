//! Marks the nodes that have died, so that no flood is handed to them to relay and no gateway misses them.

use std::time::Duration;

use deuteron_protocol::{Leases, StatusUpdate};
use deuteron_topology::{FastSet, Id, Model, Node};
use tokio::time::Instant;

use crate::controller::appliances::RECONNECT_TIMEOUT;
use crate::controller::since::Since;

/// Each mark changes flows on many nodes, so a moment's silence is let pass.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct DownNodes {
    silent: Since<Id<Node>>,
    /// The nodes that this server has known to be alive. Any other may only not have connected yet.
    seen: FastSet<Id<Node>>,
}

impl DownNodes {
    pub fn changes(
        &mut self,
        model: &Model,
        is_alive: impl Fn(&Node) -> bool,
        is_connected: impl Fn(&Node) -> bool,
        leases: &Leases,
        now: Instant,
    ) -> Vec<StatusUpdate> {
        let (alive, silent): (Vec<&Node>, Vec<_>) = model.all().partition(|node| is_alive(node));
        self.seen.retain(|&node| model.get(node).is_some());
        self.seen.extend(alive.iter().map(|node| node.id));

        // Servers may see a node differently, so one that holds its lease has the last word.
        let returned = alive.iter().filter(|node| node.is_down && leases.owns(node.id));
        let dying = silent.iter().filter(|node| !node.is_down);
        // When most fall silent at once, the fault is more likely with whoever listens. A connected gateway that
        // none hears is cut off, whoever is at fault.
        let is_credible = dying.clone().count() <= alive.len();
        let dying = dying.filter(|node| is_credible || node.facts.gateway && is_connected(node));
        self.silent.refresh(dying.clone().map(|node| node.id), now);
        let dead = dying.filter(|node| {
            let patience = if self.seen.contains(&node.id) { PATIENCE } else { RECONNECT_TIMEOUT };
            leases.other_holder(node.id).is_none() && self.silent.has_held(&node.id, patience, now)
        });
        returned
            .chain(dead)
            .map(|node| StatusUpdate::Liveness { node: node.id, is_down: !node.is_down })
            .collect()
    }
}
