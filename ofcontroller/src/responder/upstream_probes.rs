//! Finds the gateway nodes whose uplink has a carrier, but leads to no upstream router.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use deuteron_openflow::Action;
use deuteron_topology::{Id, Neighbour, Network, Node, RecordRef, service};
use tokio::time::Instant;

use super::Context;
use super::neighbour_discovery::probe;
use super::neighbours::Neighbours;
use crate::compiler::View;
use crate::pipeline::register::NETWORK;
use crate::pipeline::upstream_probes::targets;
use crate::pipeline::upstream_routers::default_gateways;
use crate::pipeline::{Table, resubmit};

const INTERVAL: Duration = Duration::from_secs(1);
/// So many probes in a row must go unanswered on one node, and be answered on another.
const PROBES: u32 = 5;
/// A node that has lost one answer still has its run.
const MAX_GAP: Duration = Duration::from_millis(2500);
/// In intervals. It outlasts the search for a dead connection or server, by which no question gets out.
const LONG_SILENCE: u32 = 15;

#[derive(Default)]
pub struct UpstreamProbes {
    networks: BTreeMap<Id<Network>, BTreeMap<Id<Node>, Answers>>,
    due: Option<Instant>,
}

/// A gateway whose lease this server holds, on a network whose upstream routers answer no node at all.
pub struct UnansweredUpstream {
    pub network: Id<Network>,
    pub node: Id<Node>,
    /// How many it has asked in vain, one each second.
    pub questions: u32,
    /// They once answered such probes, or ignore routers' ordinary requests too. A working router may ignore a probe,
    /// whose sender has no address.
    pub is_certain: bool,
}

#[derive(Default)]
struct Answers {
    /// How many probes this server has sent since the last answer. Only the holder of the node's lease sends any.
    unanswered: u32,
    /// For how many intervals the node has had no answer, whichever server asks. `None` unless it is connected.
    unheard: Option<u32>,
    /// The first and the last of a run of answers. Every server hears them.
    run: Option<(Instant, Instant)>,
}

impl Answers {
    fn hear(&mut self, now: Instant) {
        let first = self.run.filter(|&(_, last)| now < last + MAX_GAP).map_or(now, |(first, _)| first);
        *self = Self { unanswered: 0, unheard: Some(0), run: Some((first, now)) };
    }

    fn is_steady(&self, now: Instant) -> bool {
        self.run.is_some_and(|(first, last)| now < last + MAX_GAP && first + INTERVAL * (PROBES - 1) <= last)
    }
}

impl UpstreamProbes {
    pub fn record_changed(&mut self, context: &Context, record: RecordRef) {
        if let Some(network) = record.id::<Network>().and_then(|id| context.model().get(id))
            && network.external
        {
            self.networks.entry(network.id).or_default();
            self.due.get_or_insert(context.now + INTERVAL);
        }
    }

    pub fn receive(&mut self, node: Id<Node>, network: &Network, now: Instant) -> Option<()> {
        self.networks.get_mut(&network.id)?.get_mut(&node).map(|answers| answers.hear(now))
    }

    /// The nodes that hear no upstream router of a network, while another node does.
    pub fn cut_off(&self, now: Instant) -> BTreeSet<(Id<Node>, Id<Network>)> {
        let answering = self.networks.iter().filter(|(_, nodes)| nodes.values().any(|it| it.is_steady(now)));
        let nodes = answering.flat_map(|(&network, nodes)| nodes.iter().map(move |it| (network, it)));
        nodes
            .filter(|(_, (_, it))| it.unanswered > PROBES)
            .map(|(network, (&node, _))| (node, network))
            .collect()
    }

    pub(super) fn unanswered(
        &self,
        view: &View,
        neighbours: &Neighbours,
        now: Instant,
    ) -> Vec<UnansweredUpstream> {
        self.silent(view, neighbours, now).into_iter().filter(|it| it.questions > 0).collect()
    }

    /// With the gateways that other servers ask for.
    fn silent(&self, view: &View, neighbours: &Neighbours, now: Instant) -> Vec<UnansweredUpstream> {
        let mut found = Vec::new();
        for (&network, nodes) in &self.networks {
            let silent_from = nodes.values().filter_map(|it| Some(it.run?.1 + MAX_GAP)).max();
            let Some(record) = view.get(network).filter(|_| silent_from.is_none_or(|it| it <= now)) else {
                continue;
            };
            let routers = default_gateways(view, record).map(|address| Neighbour::id_of(network, address));
            let (failing, others): (Vec<_>, Vec<_>) =
                routers.partition(|&id| neighbours.is_silent_gateway(id, now));
            // A stored neighbour has answered an ordinary request, and is asked again and again.
            let works = |&id: &Id<Neighbour>| match silent_from {
                Some(since) => neighbours.last_answer(id).is_some_and(|at| at >= since),
                None => view.get(id).is_some(),
            };
            if !others.iter().any(works) {
                let is_certain = silent_from.is_some() || !failing.is_empty();
                found.extend(nodes.iter().map(|(&node, it)| UnansweredUpstream {
                    network,
                    node,
                    questions: it.unanswered,
                    is_certain,
                }));
            }
        }
        found
    }

    /// The networks on which no connected gateway has long had an answer, to a probe or to anything else. Any
    /// server can tell that, whichever asks.
    pub(super) fn long_silent(
        &self,
        view: &View,
        neighbours: &Neighbours,
        now: Instant,
    ) -> BTreeSet<Id<Network>> {
        let is_long = |network: &Id<Network>| {
            let unheard = self.networks[network].values().filter_map(|it| it.unheard);
            unheard.min().is_some_and(|least| least >= LONG_SILENCE)
        };
        let silent = self.silent(view, neighbours, now).into_iter().filter(|it| it.is_certain);
        BTreeSet::from_iter(silent.map(|it| it.network)).into_iter().filter(is_long).collect()
    }

    /// Whether another node is steadily answered, and this one is not. Every server can tell that.
    pub fn lags(&self, node: Id<Node>, network: Id<Network>, now: Instant) -> bool {
        let Some(nodes) = self.networks.get(&network) else { return false };
        nodes.values().any(|it| it.is_steady(now)) && !nodes.get(&node).is_some_and(|it| it.is_steady(now))
    }

    /// Does what is due, and returns when more will be.
    pub fn poll(&mut self, context: &mut Context) -> Option<Instant> {
        if context.now < self.due? {
            return self.due;
        }
        let (model, compiler) = (context.model(), context.compiler);
        self.networks.retain(|&network, _| model.get(network).is_some_and(|it| it.external));
        for (&network, nodes) in &mut self.networks {
            let Some(network) = model.get(network) else { continue };
            let gateways = model.referrers::<Node>(Node::GATEWAYS);
            let mut asking = Vec::from_iter(gateways.map(|it| (it, targets(&compiler.view(), it, network))));
            asking.retain(|(_, targets)| !targets.is_empty());
            nodes.retain(|&node, _| asking.iter().any(|(it, _)| it.id == node));
            for (node, targets) in asking {
                let answers = nodes.entry(node.id).or_default();
                answers.unheard =
                    (context.is_connected)(node.id).then(|| answers.unheard.unwrap_or(0).saturating_add(1));
                if !context.leases.owns(node.id) || !(context.is_connected)(node.id) {
                    answers.unanswered = 0;
                    continue;
                }
                answers.unanswered = answers.unanswered.saturating_add(1);
                for frame in targets.into_iter().filter_map(|target| probe(service::node_mac(node), target)) {
                    context.send(
                        node.id,
                        frame,
                        vec![Action::load(NETWORK, network.key), resubmit(Table::ToPhysnet)],
                    );
                }
            }
        }
        self.due = (!self.networks.is_empty()).then_some(context.now + INTERVAL);
        self.due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_cut_off_only_while_another_has_long_been_answered() {
        let (network, [silent, other], start) =
            (Id::random(), [(); 2].map(|()| Id::random()), Instant::now());
        let nodes = [(silent, Answers { unanswered: 60, ..Answers::default() }), (other, Answers::default())];
        let mut probes = UpstreamProbes { networks: [(network, nodes.into())].into(), due: None };
        let mut is_cut_off_after = |second| {
            let now = start + INTERVAL * second;
            probes.networks.get_mut(&network).unwrap().get_mut(&other).unwrap().hear(now);
            probes.cut_off(now).contains(&(silent, network))
        };
        // An upstream router that has been down for all may answer one node a moment before the others.
        assert_eq!(
            [0, 1, 2, 3, 4, 6, 10].map(&mut is_cut_off_after),
            [false, false, false, false, true, true, false]
        );
    }
}
