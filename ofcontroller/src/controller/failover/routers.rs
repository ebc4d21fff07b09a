//! Puts each router's failing gateways behind those that work.

use std::collections::BTreeSet;
use std::time::Duration;

use deuteron_protocol::echo::Uplink;
use deuteron_protocol::{Leases, StatusUpdate};
use deuteron_topology::{ConnectionCopy, Id, Model, Network, Node, Router};
use tokio::time::Instant;

use crate::controller::bfd::BfdSessions;
use crate::controller::since::Since;
use crate::responder::UpstreamProbes;

/// The switches have moved the traffic already, so there is no hurry to record it.
const PATIENCE: Duration = Duration::from_secs(2);
/// For each round of copying, which a dead agent would never finish.
const COPY_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Evidence<'a> {
    pub bfd: &'a BfdSessions,
    pub probes: &'a UpstreamProbes,
    pub is_programmed: &'a dyn Fn(Id<Node>) -> bool,
    pub now: Instant,
}

impl Evidence<'_> {
    /// Ordinary BFD stands in for the echoes of a gateway that answers none.
    fn is_ready(&self, node: &Node, uplink: Uplink) -> Option<bool> {
        self.bfd.answers(node, Some(uplink)).or_else(|| self.bfd.answers(node, None))
    }
}

/// How fit a gateway is to serve a router.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fitness {
    Good,
    /// Nothing speaks against it, but too little for it. Or it drains, and its connections are not yet copied.
    Unknown,
    /// It works, and is better than one that does not.
    Draining,
    /// It serves all but a VLAN behind the router.
    LacksInside,
    /// It answers echoes, but hears no upstream router, or lacks the router's flows.
    Failing,
    /// The switches pass it over. It may only be holding back until it is behind the others.
    NotReady,
}

#[derive(Default)]
pub struct Gateways {
    not_ready: Since<(Id<Node>, Uplink)>,
    cut_off: BTreeSet<(Id<Node>, Id<Network>)>,
    copying: Since<(Id<Node>, Id<Router>, ConnectionCopy)>,
}

impl Gateways {
    pub fn refresh(&mut self, model: &Model, evidence: &Evidence) {
        let not_ready = model.referrers::<Node>(Node::GATEWAYS).flat_map(|node| {
            let uplinks = Uplink::first(node.facts.bridge_mappings.len().max(1));
            uplinks.filter(|&it| evidence.is_ready(node, it) == Some(false)).map(|it| (node.id, it))
        });
        self.not_ready.refresh(not_ready, evidence.now);
        self.cut_off = evidence.probes.cut_off(evidence.now);
        let draining = model.referrers::<Node>(Node::GATEWAYS).filter(|node| node.is_draining);
        let copying = draining.flat_map(|node| {
            let routers = model.referrers::<Router>(node.id);
            routers
                .filter_map(|router| Some((node.id, router.id, node.copy_due(router, |it| model.get(it))?)))
        });
        self.copying.refresh(copying, evidence.now);
    }

    /// Tells the scheduler where not to put routers. Only the holder of a node's lease knows it to be cut off.
    pub fn dead_physnets(&self, model: &Model, leases: &Leases, now: Instant) -> Vec<StatusUpdate> {
        let update = |node: &Node| {
            let uplinks = Uplink::first(usize::MAX).zip(node.facts.bridge_mappings.keys());
            let not_ready =
                uplinks.filter(|&(uplink, _)| self.not_ready.has_held(&(node.id, uplink), PATIENCE, now));
            let cut_off = self.cut_off.iter().filter(|it| it.0 == node.id);
            let cut_off =
                cut_off.filter_map(|&(_, network)| model.get(network)?.segment_on(&node.facts)?.physnet());
            let physnets = not_ready.map(|it| it.1.as_str()).chain(cut_off).map(String::from).collect();
            (physnets != node.dead_physnets).then_some(StatusUpdate::DeadPhysnets { node: node.id, physnets })
        };
        let gateways = model.referrers::<Node>(Node::GATEWAYS);
        gateways.filter(|node| leases.other_holder(node.id).is_none()).filter_map(update).collect()
    }

    pub fn moves(&self, model: &Model, evidence: &Evidence) -> Vec<StatusUpdate> {
        let (now, cut_off) = (evidence.now, &self.cut_off);
        let is_copying = |node: &Node, router: &Router| {
            let is_overdue = |copy| self.copying.has_held(&(node.id, router.id, copy), COPY_TIMEOUT, now);
            node.copy_due(router, |it| model.get(it)).is_some_and(|copy| !is_overdue(copy))
        };
        let fitness = |node: &Node, router: &Router, outside: &Network| {
            let uplink = Uplink::towards(outside, &node.facts);
            if self.not_ready.has_held(&(node.id, uplink), PATIENCE, now) {
                Fitness::NotReady
            } else if evidence.is_ready(node, uplink) != Some(true) {
                Fitness::Unknown
            } else if cut_off.contains(&(node.id, outside.id)) || node.failed.contains(&router.id.uuid()) {
                Fitness::Failing
            } else if router.has_dead_inside_uplink_on(node, model) {
                Fitness::LacksInside
            } else if node.is_draining {
                let is_active = router.gateway_nodes().first().is_some_and(|it| it.node == node.id);
                if is_active && is_copying(node, router) { Fitness::Unknown } else { Fitness::Draining }
            } else if !node.is_down
                && (evidence.is_programmed)(node.id)
                && !evidence.probes.lags(node.id, outside.id, now)
            {
                Fitness::Good
            } else {
                Fitness::Unknown
            }
        };
        let mut suspects = BTreeSet::from_iter(self.not_ready.holding().map(|&(node, _)| node));
        suspects.extend(cut_off.iter().map(|&(node, _)| node));
        let gateways = || model.referrers::<Node>(Node::GATEWAYS);
        suspects.extend(gateways().filter(|node| !node.failed.is_empty()).map(|it| it.id));
        // A gateway may stay dead for long, and has nowhere to go once it is the last.
        let ahead_of_others = suspects.into_iter().flat_map(|node| {
            let routers = model.referrers::<Router>(node);
            routers.filter(move |router| router.gateway_nodes().last().is_some_and(|last| last.node != node))
        });
        let draining = gateways().filter(|node| node.is_draining);
        let routers = ahead_of_others.chain(draining.flat_map(|node| model.referrers::<Router>(node.id)));
        let mut seen = BTreeSet::new();
        let wanted_move = |router: &Router| {
            let outside = model.get(router.gateway.as_ref()?.network)?;
            let from = Vec::from_iter(router.gateway_nodes().iter().map(|binding| binding.node));
            let nodes = from.iter().filter_map(|&node| model.get(node));
            let may_go = |node: &Node| node.is_draining && !is_copying(node, router);
            let to = reordered(nodes.map(|it| (it.id, fitness(it, router, outside), may_go(it))).collect());
            (to != from).then_some(StatusUpdate::GatewayOrder { router: router.id, from, to })
        };
        routers.filter(|router| seen.insert(router.id)).filter_map(wanted_move).collect()
    }
}

/// Takes each gateway with its fitness and whether it wants to go. It goes only once another is known to
/// be ahead of it, so that packets on their way to it are still served.
fn reordered<T>(mut gateways: Vec<(T, Fitness, bool)>) -> Vec<T> {
    if gateways.first().is_some_and(|first| first.1 == Fitness::Good) {
        gateways.retain(|&(_, _, may_go)| !may_go);
    }
    // One of which too little is known keeps its place among the best.
    let best = gateways.iter().map(|it| it.1).filter(|&it| it != Fitness::Unknown).min();
    if let Some(best) = best {
        gateways.sort_by_key(|it| if it.1 <= best.max(Fitness::Unknown) { best } else { it.1 });
    }
    gateways.into_iter().map(|(node, ..)| node).collect()
}

#[cfg(test)]
mod tests {
    use super::Fitness::*;
    use super::*;

    #[test]
    fn a_gateway_gives_way_only_to_one_that_is_known_to_work() {
        let cases: [(&[Fitness], &[usize]); 11] = [
            (&[Failing, LacksInside], &[1, 0]),
            (&[NotReady, Failing], &[1, 0]),
            (&[Failing, Good, Good], &[1, 2, 0]),
            (&[Good, Failing, Good], &[0, 2, 1]),
            (&[Unknown, Good], &[0, 1]),
            (&[Failing, Unknown], &[0, 1]),
            (&[Failing, Failing], &[0, 1]),
            (&[Draining, Failing], &[0, 1]),
            (&[Failing, Draining], &[1, 0]),
            (&[Draining, Good], &[1, 0]),
            (&[Good, Draining], &[0]),
        ];
        for (fitness, order) in cases {
            let gateways = fitness.iter().enumerate().map(|(node, &it)| (node, it, it == Draining));
            assert_eq!(reordered(gateways.collect()), order, "{fitness:?}");
        }
    }
}
