//! Chooses each router's gateway nodes, and their order.

use deuteron_topology::{Id, Kind, KindInfo, Model, Network, Node, Placement, Record, Router, SLOTS};
use serde::{Deserialize, Serialize};

use crate::resource::{Registry, Result, Transaction};

/// How many routers have a node in each place of their order. It saves counting them at each request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct GatewayLoad {
    id: Id<GatewayLoad>,
    by_place: Vec<u32>,
}

impl GatewayLoad {
    fn id_of(node: Id<Node>) -> Id<Self> {
        Id::derived("gateway load", &node.to_string())
    }
}

impl Record for GatewayLoad {
    const KIND: Kind = &KindInfo::of::<Self>(109, "gateway_load");

    fn id(&self) -> Id<Self> {
        self.id
    }
}

pub(super) fn register(registry: &mut Registry, limit: usize) {
    registry
        .extend::<Router>()
        .before_create(move |tx, router, _| schedule(tx, router, limit))
        .before_update(move |tx, _, router, _| schedule(tx, router, limit))
        .created(|tx, router| count(tx, router, 1))
        .updated(|tx, old, new| count(tx, old, -1).and_then(|()| count(tx, new, 1)))
        .deleted(|tx, router| count(tx, router, -1));
    registry
        .extend::<Node>()
        .created(|tx, node| reconsider(tx, node.facts.gateway))
        .updated(|tx, old, new| {
            let matters = old.facts != new.facts || old.admin_state_up != new.admin_state_up;
            reconsider(tx, matters && (old.facts.gateway || new.facts.gateway))
        })
        .deleted(|tx, node| reconsider(tx, node.facts.gateway));
    registry
        .extend::<Network>()
        .updated(|tx, old, new| reconsider(tx, new.external && old.segment != new.segment));
}

/// Any update of a router schedules it again.
fn reconsider(tx: &mut Transaction, needed: bool) -> Result<()> {
    if !needed {
        return Ok(());
    }
    let routers = tx.model().all::<Router>().filter(|router| router.gateway.is_some());
    let routers: Vec<_> = routers.map(|router| router.id).collect();
    routers.into_iter().try_for_each(|router| tx.change(router, |_| {}))
}

/// Nodes that can still serve keep their order, and new ones go last: nothing that works is moved.
fn schedule(tx: &Transaction, router: &mut Router, limit: usize) -> Result<()> {
    let Some(gateway) = &mut router.gateway else { return Ok(()) };
    let (model, segment) = (tx.model(), &tx.get(gateway.network)?.segment);
    let can_serve = |node: &Node| node.facts.gateway && node.admin_state_up && node.facts.carries(segment);
    let nodes = &mut gateway.nodes;
    nodes.retain(|placement| model.get(placement.node).is_some_and(can_serve));
    nodes.truncate(limit);
    while nodes.len() < limit {
        let is_new = |node: &Node| nodes.iter().all(|placement| placement.node != node.id);
        let candidates =
            model.referrers::<Node>(Node::GATEWAYS).filter(|node| can_serve(node) && is_new(node));
        // Ties are broken by chance, so that the routers of a dead node do not all fall on one other.
        let rank = |placement: &Placement| (load(model, placement.node, nodes.len()), rand::random::<u32>());
        let Some(best) = candidates.filter_map(|node| place(model, node.id)).min_by_key(rank) else { break };
        nodes.push(best);
    }
    Ok(())
}

fn place(model: &Model, node: Id<Node>) -> Option<Placement> {
    let slot = model.free_from(Node::slots(node), SLOTS, rand::random_range(SLOTS))?;
    Some(Placement { node, slot: slot.try_into().ok()? })
}

fn load(model: &Model, node: Id<Node>, place: usize) -> u32 {
    model.get(GatewayLoad::id_of(node)).and_then(|load| load.by_place.get(place)).copied().unwrap_or(0)
}

fn count(tx: &mut Transaction, router: &Router, change: i32) -> Result<()> {
    for (place, placement) in router.gateway_nodes().iter().enumerate() {
        let id = GatewayLoad::id_of(placement.node);
        let mut by_place = tx.model().get(id).map(|load| load.by_place.clone()).unwrap_or_default();
        by_place.resize(by_place.len().max(place + 1), 0);
        by_place[place] = by_place[place].saturating_add_signed(change);
        if by_place.iter().all(|&routers| routers == 0) {
            tx.remove(id);
        } else {
            tx.put(GatewayLoad { id, by_place })?;
        }
    }
    Ok(())
}
