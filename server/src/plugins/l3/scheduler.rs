//! Chooses each router's gateway nodes, and their order.

use std::collections::BTreeSet;
use std::sync::Arc;

use deuteron_topology::{Id, Kind, KindInfo, Model, Network, Node, NodeBinding, Record, Router, SLOTS};
use serde::{Deserialize, Serialize};

use super::manual_scheduling::ManualSchedule;
use crate::Config;
use crate::plugins::agents::{Agent, AgentType};
use crate::plugins::availability_zones;
use crate::presence::Presence;
use crate::resource::{Registry, Result, Transaction};

/// How many routers use a node at each priority. It avoids counting them for each request.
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

#[derive(Clone)]
struct Scheduler {
    presence: Arc<Presence>,
    limit: usize,
    default_zones: Vec<String>,
}

/// A node that could serve the router.
struct Candidate<'a> {
    node: &'a Node,
    /// Its agent is disconnected or has long had no OVSDB, or it is cut off from the external network.
    is_unfit: bool,
    /// As in [`GatewayLoad`].
    load: &'a [u32],
}

pub(super) fn register(registry: &mut Registry, presence: &Arc<Presence>, config: &Config) {
    let on_create = Scheduler {
        presence: presence.clone(),
        limit: config.l3.max_gateway_nodes,
        default_zones: config.default_availability_zones.clone(),
    };
    let on_update = on_create.clone();
    registry
        .extend::<Router>()
        .before_create(move |tx, router, _| schedule(tx, router, &on_create))
        .before_update(move |tx, _, router, _| schedule(tx, router, &on_update))
        .created(|tx, router| count(tx, router, 1))
        .updated(|tx, old, new| count(tx, old, -1).and_then(|()| count(tx, new, 1)))
        .deleted(|tx, router| count(tx, router, -1));
    let limit = config.l3.max_gateway_nodes;
    registry.extend::<Node>().updated(move |tx, old, new| {
        let matters = old.facts != new.facts
            || (old.admin_state_up, old.is_draining) != (new.admin_state_up, new.is_draining)
            || (old.is_down, &old.dead_physnets) != (new.is_down, &new.dead_physnets)
                && tx.model().referrers::<Node>(Node::GATEWAYS).any(|node| node.is_draining);
        if matters && (old.facts.gateway || new.facts.gateway) {
            node_changed(tx, new.id, limit)
        } else {
            Ok(())
        }
    });
    let agent_changed = move |tx: &mut Transaction, agent: &Agent| {
        if agent.kind == AgentType::Routing { node_changed(tx, agent.node, limit) } else { Ok(()) }
    };
    registry
        .extend::<Agent>()
        .created(agent_changed)
        .updated(
            move |tx, old, new| {
                if old.admin_state_up == new.admin_state_up { Ok(()) } else { agent_changed(tx, new) }
            },
        )
        .deleted(agent_changed);
    registry.extend::<Network>().updated(|tx, old, new| {
        if new.external && old.segment != new.segment { reschedule(tx, |_| true) } else { Ok(()) }
    });
}

/// Reschedules the routers that the node could affect. A router with enough other nodes that stay is left alone, unless
/// an admin wants it on this one.
fn node_changed(tx: &mut Transaction, node: Id<Node>, limit: usize) -> Result<()> {
    let wanting: BTreeSet<_> =
        tx.model().referrers::<ManualSchedule>(node).map(|choice| choice.router).collect();
    let draining = tx.model().referrers::<Node>(Node::GATEWAYS).filter(|node| node.is_draining);
    let draining = BTreeSet::from_iter(draining.map(|node| node.id));
    reschedule(tx, |router| {
        let nodes = router.gateway_nodes();
        nodes.len() != node_limit(router, limit)
            || nodes.iter().any(|it| it.node == node || draining.contains(&it.node))
            || wanting.contains(&router.id)
    })
}

/// Any update of a router schedules it again.
fn reschedule(tx: &mut Transaction, is_concerned: impl Fn(&Router) -> bool) -> Result<()> {
    let routers =
        tx.model().all::<Router>().filter(|router| router.gateway.is_some() && is_concerned(router));
    let routers: Vec<_> = routers.map(|router| router.id).collect();
    routers.into_iter().try_for_each(|router| tx.change(router, |_| {}))
}

pub(super) fn can_route(model: &Model, node: Id<Node>) -> bool {
    model.get(node).is_some_and(|node| node.facts.gateway && node.admin_state_up)
        && model.get(Agent::id_of(node, AgentType::Routing)).is_some_and(|agent| agent.admin_state_up)
}

pub(super) fn can_serve(model: &Model, node: Id<Node>, router: &Router) -> bool {
    let outside = router.gateway.as_ref().and_then(|gateway| model.get(gateway.network));
    can_route(model, node)
        && outside
            .zip(model.get(node))
            .is_none_or(|(network, node)| network.segment_on(&node.facts).is_some())
}

fn is_cut_off(model: &Model, node: &Node, router: &Router) -> bool {
    let outside = router.gateway.as_ref().and_then(|gateway| model.get(gateway.network));
    node.is_down
        || outside.is_some_and(|network| network.has_dead_uplink_on(node))
        || router.has_dead_inside_uplink_on(node, model)
}

pub(super) fn node_limit(router: &Router, configured: usize) -> usize {
    if router.options.ha == Some(false) { 1 } else { configured }
}

/// Eligible nodes keep their priority and new ones get the lowest, so a working gateway never moves. A node
/// that is unfit is chosen only if no other is left.
fn schedule(tx: &Transaction, router: &mut Router, scheduler: &Scheduler) -> Result<()> {
    let Some(gateway) = &router.gateway else { return Ok(()) };
    let (model, mut nodes) = (tx.model(), gateway.nodes.clone());
    let ManualSchedule { wanted, excluded, .. } = ManualSchedule::of(model, router.id);
    let zone = |node| model.get::<Node>(node).map(|node| &node.facts.availability_zone);
    let is_in_zones = |node| {
        zone(node).is_some_and(|zone| {
            availability_zones::admit(&router.options.zone_hints, &scheduler.default_zones, zone)
        })
    };
    let may_stay = |node| {
        !excluded.contains(&node)
            && can_serve(model, node, router)
            && (wanted.contains(&node) || is_in_zones(node))
    };
    let is_new = |nodes: &[NodeBinding], node| nodes.iter().all(|node_binding| node_binding.node != node);
    nodes.retain(|node_binding| may_stay(node_binding.node));
    // A node that drains keeps its place, and is not counted, until the controller has seen another take over.
    let is_draining = |node| model.get::<Node>(node).is_some_and(|node| node.is_draining);
    let is_eligible = |node| may_stay(node) && !is_draining(node);
    let limit = node_limit(router, scheduler.limit)
        + nodes.iter().filter(|node_binding| is_draining(node_binding.node)).count();
    nodes.truncate(limit);
    // A node that drains cannot leave for standbys that have failed, so one of them makes room for another.
    let has_failed = |node| model.get(node).is_none_or(|node| is_cut_off(model, node, router));
    let works = |node| is_eligible(node) && !has_failed(node);
    if nodes.len() == limit
        && nodes.iter().any(|it| is_draining(it.node))
        && !nodes.iter().any(|it| works(it.node))
        && model.referrers::<Node>(Node::GATEWAYS).any(|node| works(node.id))
        && let Some(last) = nodes.iter().rposition(|it| !wanted.contains(&it.node) && !is_draining(it.node))
    {
        nodes.remove(last);
    }
    // The last of the scheduler's own picks make room for an admin's.
    let waiting = wanted.iter().filter(|&&node| is_eligible(node) && is_new(&nodes, node)).count();
    while nodes.len() + waiting > limit
        && let Some(last) = nodes.iter().rposition(|it| !wanted.contains(&it.node) && !is_draining(it.node))
    {
        nodes.remove(last);
    }
    let mut candidates = Vec::new();
    if nodes.len() < limit {
        let gateways = model.referrers::<Node>(Node::GATEWAYS);
        let fit = gateways.filter(|node| is_new(&nodes, node.id) && is_eligible(node.id));
        candidates.extend(fit.map(|node| Candidate {
            node,
            is_unfit: scheduler.presence.absence(node.id).is_some() || is_cut_off(model, node, router),
            load: model.get(GatewayLoad::id_of(node.id)).map_or(&[], |load| &load.by_place),
        }));
    }
    while nodes.len() < limit {
        let zones: Vec<_> = nodes.iter().filter_map(|node_binding| zone(node_binding.node)).collect();
        // Ties are broken by chance, so that the routers of a dead node do not all fall on one other.
        let rank = |&Candidate { node, is_unfit, load }: &Candidate| {
            let in_its_zone = zones.iter().filter(|&&zone| *zone == node.facts.availability_zone).count();
            let load = load.get(nodes.len()).copied().unwrap_or(0);
            (!wanted.contains(&node.id), is_unfit, in_its_zone, load, rand::random::<u32>())
        };
        let Some(best) = (0..candidates.len()).min_by_key(|&index| rank(&candidates[index])) else { break };
        nodes.extend(place(model, candidates.swap_remove(best).node.id));
    }
    if let Some(gateway) = &mut router.gateway {
        gateway.nodes = nodes;
    }
    Ok(())
}

/// Gives the router's gateways this order, and drops those that it does not name.
pub(crate) fn reorder(tx: &mut Transaction, router: Id<Router>, order: &[Id<Node>]) -> Result<()> {
    tx.change(router, |router| {
        if let Some(gateway) = &mut router.gateway {
            let binding = |node: &Id<Node>| gateway.nodes.iter().find(|it| it.node == *node).copied();
            gateway.nodes = order.iter().filter_map(binding).collect();
        }
    })
}

/// Makes a standby active wherever it serves at least two routers fewer. Returns how many routers move.
pub(crate) fn rebalance(tx: &mut Transaction, ready: &BTreeSet<Id<Node>>) -> Result<usize> {
    let routers = tx.model().all::<Router>().filter(|router| router.gateway_nodes().len() > 1);
    let mut moved = 0;
    for router in Vec::from_iter(routers.map(|router| router.id)) {
        let model = tx.model();
        let active = |node| model.get(GatewayLoad::id_of(node)).map_or(0, |load| load.by_place[0]);
        let Some(record) = model.get(router) else { continue };
        let is_fit = |node| {
            ready.contains(&node)
                && model.get(node).is_some_and(|it| !it.is_draining && !is_cut_off(model, it, record))
        };
        let mut order = Vec::from_iter(record.gateway_nodes().iter().map(|node_binding| node_binding.node));
        let lighter =
            (1..order.len()).filter(|&at| is_fit(order[at]) && active(order[at]) + 1 < active(order[0]));
        if let Some(at) = lighter.min_by_key(|&at| active(order[at])) {
            order[..=at].rotate_right(1);
            reorder(tx, router, &order)?;
            moved += 1;
        }
    }
    Ok(moved)
}

fn place(model: &Model, node: Id<Node>) -> Option<NodeBinding> {
    let slot = crate::resource::next_free(model, Node::slots(node), SLOTS)?;
    Some(NodeBinding { node, slot: slot.try_into().ok()? })
}

fn count(tx: &mut Transaction, router: &Router, change: i32) -> Result<()> {
    for (place, node_binding) in router.gateway_nodes().iter().enumerate() {
        let id = GatewayLoad::id_of(node_binding.node);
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
