//! Marks the nodes that have died, so that no flood is handed to them to relay and no gateway misses them.

use std::time::Duration;

use deuteron_protocol::{Leases, StatusUpdate};
use deuteron_topology::{FastMap, Id, Model, Node, may_have_relays, watchers};
use tokio::time::Instant;

use crate::controller::appliances::RECONNECT_TIMEOUT;
use crate::controller::since::Since;

/// Each mark changes flows on many nodes, so a moment's silence is let pass.
const PATIENCE: Duration = Duration::from_secs(1);

/// What a server knows of a node.
#[derive(Clone, Copy)]
pub struct Signs {
    /// Whether another node hears it by BFD. `None` if none listens.
    pub is_heard: Option<bool>,
    pub is_connected: bool,
}

#[derive(Default)]
pub struct DownNodes {
    silent: Since<Id<Node>>,
    returning: Since<Id<Node>>,
    /// Whether each was heard when this server last knew it to be alive. Any other may only not have connected yet.
    was_heard: FastMap<Id<Node>, bool>,
}

impl DownNodes {
    pub fn changes(
        &mut self,
        (model, flood_fanout): (&Model, u16),
        signs: impl Fn(&Node) -> Signs,
        leases: &Leases,
        now: Instant,
    ) -> Vec<StatusUpdate> {
        let has_relays = may_have_relays(model, flood_fanout);
        let is_asked = has_relays || model.referrers::<Node>(Node::GATEWAYS).next().is_some();
        let nodes = model.all::<Node>().map(|node| (node, signs(node)));
        let (alive, mut dying): (Vec<_>, Vec<_>) =
            nodes.partition(|(_, it)| !is_asked || it.is_heard.unwrap_or(it.is_connected));
        self.was_heard.retain(|&node, _| model.get(node).is_some());
        self.was_heard.extend(alive.iter().map(|(node, it)| (node.id, it.is_heard.is_some())));

        // Servers may see a node differently, so one that holds its lease has the last word.
        let returning = alive.iter().filter(|(node, _)| node.is_down && leases.owns(node.id));
        self.returning.refresh(returning.clone().map(|(node, _)| node.id), now);
        // While the watchers change, none listens for a moment.
        let returned = returning.filter(|(node, it)| {
            it.is_heard.is_some() || !has_relays || self.returning.has_held(&node.id, RECONNECT_TIMEOUT, now)
        });

        dying.retain(|(node, _)| !node.is_down);
        // When most fall silent at once, the fault is more likely with the watchers, or with this server.
        let is_credible = dying.len() <= alive.len();
        if !is_credible {
            let watchers = watchers(model, flood_fanout);
            dying.retain(|(node, it)| it.is_connected && watchers.iter().any(|it| it.id == node.id));
        }
        self.silent.refresh(dying.iter().map(|(node, _)| node.id), now);
        let dead = dying.iter().filter(|(node, it)| {
            // A node's first session, and a new watcher's, takes time to come up.
            let is_sudden = (is_credible || node.facts.gateway)
                && self.was_heard.get(&node.id).is_some_and(|&was_heard| was_heard || !it.is_connected);
            let patience = if is_sudden { PATIENCE } else { RECONNECT_TIMEOUT };
            leases.other_holder(node.id).is_none() && self.silent.has_held(&node.id, patience, now)
        });
        let changed = returned.chain(dead);
        changed.map(|(node, _)| StatusUpdate::Liveness { node: node.id, is_down: !node.is_down }).collect()
    }
}
