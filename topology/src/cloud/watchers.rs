//! The nodes that have a BFD session with every other node.

use crate::{Model, Node};

/// With two, a node that one of them cannot hear is told from a watcher that hears nobody.
const MIN_WATCHERS: usize = 2;

/// Whether the cloud has so many nodes that a network can have flood relays.
pub fn may_have_relays(model: &Model, flood_fanout: u16) -> bool {
    model.all::<Node>().nth(flood_fanout.into()).is_some()
}

/// They are the gateways. A dead flood relay must be noticed, so the oldest other nodes make up their number.
pub fn watchers(model: &Model, flood_fanout: u16) -> Vec<&Node> {
    let mut watchers = Vec::from_iter(model.referrers::<Node>(Node::GATEWAYS));
    if watchers.len() < MIN_WATCHERS && may_have_relays(model, flood_fanout) {
        let can_watch = |Node { facts, .. }: &Node| {
            !facts.gateway && facts.local_ip.is_some() && facts.capabilities.answers_echoes
        };
        let mut others = Vec::from_iter(model.all::<Node>().filter(|it| can_watch(it)));
        others.sort_by_key(|it| (it.is_down, it.meta.created_at, it.key));
        let missing = MIN_WATCHERS - watchers.len();
        watchers.extend(others.into_iter().filter(|it| !it.is_revoked(model)).take(missing));
    }
    watchers
}
