//! Keeps what each connected agent should be told in step with the model, at a cost that follows
//! what has changed.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;

use deuteron_topology::dns::{Host, HostId, ZoneId};
use deuteron_topology::{
    Change, Id, Model, Network, Node, NodePlan, Port, Record, ServerMessage, ZoneUpdate,
};
use imbl::OrdMap;
use imbl::ordmap::DiffItem;
use tokio::sync::watch;

use super::plan;
use crate::plugins::dns;

/// Shared by every node that sees it, and cheap to compare with an earlier state.
type Zone = OrdMap<HostId, Arc<Host>>;

/// All that one agent should know.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Knowledge {
    plan: Option<Arc<NodePlan>>,
    zones: BTreeMap<ZoneId, Zone>,
}

pub(super) struct Planner {
    controllers: Vec<SocketAddr>,
    servers: Vec<String>,
    dns_domain: String,
    model: Model,
    zones: HashMap<ZoneId, Zone>,
    agents: HashMap<Id<Node>, watch::Sender<Knowledge>>,
    /// The nodes whose knowledge holds each zone.
    readers: HashMap<ZoneId, HashSet<Id<Node>>>,
}

#[derive(Default)]
struct Stale {
    plans: HashSet<Id<Node>>,
    zones: HashSet<ZoneId>,
}

impl Knowledge {
    /// The messages that bring an agent from `known` to this. Names come before the plan that uses them.
    pub fn messages_since(&self, known: &Self) -> Vec<ServerMessage> {
        let empty = Zone::new();
        let names = self.zones.iter().filter_map(|(&zone, hosts)| {
            let before = known.zones.get(&zone);
            let changes = before.unwrap_or(&empty).diff(hosts).map(|item| match item {
                DiffItem::Add(&id, host) | DiffItem::Update { new: (&id, host), .. } => {
                    (id, Some(Host::clone(host)))
                }
                DiffItem::Remove(&id, _) => (id, None),
            });
            let update = ZoneUpdate { zone, is_whole: before.is_none(), hosts: changes.collect() };
            (update.is_whole || !update.hosts.is_empty()).then_some(ServerMessage::Names(update))
        });
        let plan = self.plan.as_deref().filter(|_| self.plan != known.plan);
        names.chain(plan.cloned().map(ServerMessage::Plan)).collect()
    }
}

impl Planner {
    pub fn new(dns_domain: String) -> Self {
        let (controllers, servers, model, zones, agents, readers) = Default::default();
        Self { controllers, servers, dns_domain, model, zones, agents, readers }
    }

    pub fn direct_to(&mut self, controllers: Vec<SocketAddr>, servers: Vec<String>) {
        if (&controllers, &servers) != (&self.controllers, &self.servers) {
            (self.controllers, self.servers) = (controllers, servers);
            let nodes: Vec<_> = self.agents.keys().copied().collect();
            nodes.into_iter().for_each(|node| self.replan(node));
        }
    }

    pub fn subscribe(&mut self, node: Id<Node>) -> watch::Receiver<Knowledge> {
        let knowledge = self.agents.entry(node).or_default().subscribe();
        self.replan(node);
        knowledge
    }

    pub fn advance(&mut self, model: Model) {
        let old = std::mem::replace(&mut self.model, model.clone());
        let mut stale = Stale::default();
        for change in model.changes_since(&old) {
            self.rename(change, &mut stale);
            self.find_stale_plans(change, &mut stale.plans);
        }
        for node in stale.plans {
            self.replan(node);
        }
        for zone in stale.zones {
            let readers = self.readers.get(&zone).into_iter().flatten();
            for agent in readers.filter_map(|node| self.agents.get(node)) {
                agent.send_modify(|knowledge| drop(knowledge.zones.insert(zone, self.zone(zone))));
            }
        }
    }

    fn zone(&self, zone: ZoneId) -> Zone {
        self.zones.get(&zone).cloned().unwrap_or_default()
    }

    fn rename(&mut self, change: Change, stale: &mut Stale) {
        let [before, after] =
            [change.before, change.after].map(|record| dns::host(record?, &self.dns_domain));
        if before == after {
            return;
        }
        let id = HostId::new(change.record.uuid);
        if let Some((zone, _)) = before {
            stale.zones.insert(zone);
            let hosts = self.zones.entry(zone).or_default();
            hosts.remove(&id);
            if hosts.is_empty() {
                self.zones.remove(&zone);
            }
        }
        if let Some((zone, host)) = after {
            stale.zones.insert(zone);
            self.zones.entry(zone).or_default().insert(id, Arc::new(host));
        }
    }

    fn find_stale_plans(&self, change: Change, stale: &mut HashSet<Id<Node>>) {
        let readers = |network| self.readers.get(&ZoneId::of_network(network)).into_iter().flatten();
        if let Some(ports) =
            differing(change, |port: &Port| (Vec::from_iter(port.placements()), plan::caller(port)))
        {
            stale.extend(ports.flat_map(Port::placements).map(|placement| placement.node));
        }
        for port in differing(change, Port::interface_of).into_iter().flatten() {
            let Some(router) = port.interface_of() else { continue };
            stale.extend(plan::networks_of(&self.model, router).chain([port.network]).flat_map(readers));
        }
        if let Some(networks) = differing(change, |network: &Network| network.dns_domain.clone()) {
            stale.extend(networks.flat_map(|network| readers(network.id)));
        }
        for changed in differing(change, |node: &Node| node.facts.clone()).into_iter().flatten() {
            let peers = plan::watched_by(&self.model, changed.facts.gateway);
            stale.extend(peers.map(|node| node.id).chain([changed.id]));
        }
    }

    /// Also forgets an agent that has gone.
    fn replan(&mut self, node: Id<Node>) {
        let Some(agent) = self.agents.remove(&node) else { return };
        for zone in agent.borrow().zones.keys() {
            if self.readers.get_mut(zone).is_some_and(|readers| readers.remove(&node) && readers.is_empty()) {
                self.readers.remove(zone);
            }
        }
        if agent.is_closed() {
            return;
        }
        let plan = NodePlan {
            controllers: self.controllers.clone(),
            servers: self.servers.clone(),
            peers: plan::peers(&self.model, node),
            services: plan::services(&self.model, node, &self.dns_domain),
        };
        let zones: BTreeMap<_, _> = plan.services.zones.keys().map(|&zone| (zone, self.zone(zone))).collect();
        for &zone in zones.keys() {
            self.readers.entry(zone).or_default().insert(node);
        }
        agent.send_replace(Knowledge { plan: Some(Arc::new(plan)), zones });
        self.agents.insert(node, agent);
    }
}

/// Both versions of a record of type `T`, if they differ in `aspect`.
fn differing<'a, T: Record, A: PartialEq>(
    change: Change<'a>,
    aspect: impl Fn(&T) -> A,
) -> Option<impl Iterator<Item = &'a T>> {
    let [before, after] = [change.before, change.after].map(|record| record?.downcast::<T>());
    (before.map(&aspect) != after.map(&aspect)).then(|| before.into_iter().chain(after))
}
