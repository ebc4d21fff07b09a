//! Keeps what each connected agent should be told in step with the model, at a cost that follows
//! what has changed.

use std::net::SocketAddr;
use std::sync::Arc;

use deuteron_protocol::{LocalPort, NodePlan};
use deuteron_topology::dns::{HostId, ZoneId};
use deuteron_topology::features::qos::{MinimumBandwidth, QosRule};
use deuteron_topology::{
    Appliance, Change, Enrolment, FastMap, FastSet, Id, Model, Network, Node, NodeBinding, Port, Record,
    Router, Stored,
};
use tokio::sync::watch;

use super::knowledge::{Knowledge, Zone};
use super::plan::{self, Callers};
use crate::plugins::{appliances, dns};
use crate::trust::{self, NodeTrust, StoredAuthority};

#[derive(Default)]
pub(super) struct Planner {
    controllers: Vec<SocketAddr>,
    servers: Vec<String>,
    dns_domain: String,
    jobs: Vec<appliances::Job>,
    model: Model,
    zones: FastMap<ZoneId, Zone>,
    agents: FastMap<Id<Node>, watch::Sender<Knowledge>>,
    /// How many callers on each node see each zone.
    readers: FastMap<ZoneId, FastMap<Id<Node>, usize>>,
}

#[derive(Default)]
struct Stale {
    plans: FastSet<Id<Node>>,
    tunnel_ends: bool,
    callers: Vec<NodeBinding>,
    gateways: Vec<NodeBinding>,
    /// Their guests may see other zones now.
    networks: FastSet<Id<Network>>,
    zones: FastSet<ZoneId>,
    appliances: FastSet<(Id<Node>, Id<Appliance>)>,
}

impl Planner {
    pub fn new(dns_domain: String, jobs: Vec<appliances::Job>) -> Self {
        Self { dns_domain, jobs, ..Self::default() }
    }

    pub fn direct_to(&mut self, controllers: Vec<SocketAddr>, servers: Vec<String>) {
        if (&controllers, &servers) != (&self.controllers, &self.servers) {
            (self.controllers, self.servers) = (controllers, servers);
            self.agents.keys().for_each(|&node| self.replan(node));
        }
    }

    /// Also forgets the agents that have gone.
    pub fn subscribe(&mut self, node: Id<Node>) -> watch::Receiver<Knowledge> {
        let gone = self.agents.iter().filter(|(_, agent)| agent.is_closed());
        Vec::from_iter(gone.map(|(&node, _)| node)).into_iter().for_each(|node| self.forget(node));
        let blank = || Knowledge { dns_domain: self.dns_domain.clone(), ..Knowledge::default() };
        let knowledge = self.agents.entry(node).or_insert_with(|| watch::Sender::new(blank())).subscribe();
        self.replan(node);
        let hosted = self.model.referrers::<Port>(node).filter_map(|port| port.attached.get());
        hosted.for_each(|appliance| self.refresh_appliance(node, appliance));
        let node_bindings = self.model.referrers::<Port>(node).flat_map(Port::node_bindings);
        self.refresh_callers(node_bindings.filter(|node_binding| node_binding.node == node).collect());
        let gateways = self.model.referrers::<Router>(node).flat_map(Router::gateway_nodes);
        gateways.filter(|node_binding| node_binding.node == node).for_each(|&it| self.refresh_gateway(it));
        knowledge
    }

    pub fn advance(&mut self, model: Model) {
        let old = std::mem::replace(&mut self.model, model.clone());
        let mut stale = Stale::default();
        let has_appliances = [&old, &model].iter().any(|it| it.refs(Appliance::KIND).next().is_some());
        let minimum = QosRule::<MinimumBandwidth>::KIND;
        let has_guarantees = [&old, &model].iter().any(|it| it.refs(minimum).next().is_some());
        for change in model.changes_since(&old) {
            self.rename(change, &mut stale);
            if !self.agents.is_empty() {
                self.find_stale(change, &mut stale);
                if has_appliances {
                    stale.appliances.extend(appliances::touched_by(&self.jobs, &model, change));
                }
                if has_guarantees {
                    self.find_stale_guarantees(change, &mut stale);
                }
            }
        }
        stale.appliances.into_iter().for_each(|(node, appliance)| self.refresh_appliance(node, appliance));
        if stale.tunnel_ends {
            stale
                .plans
                .extend(self.agents.keys().filter(|&&node| plan::userspace_end(&model, node).is_some()));
        }
        stale.plans.into_iter().for_each(|node| self.replan(node));
        // A shared network has everyone's guests, and another project's router means nothing to them.
        stale.networks.retain(|&it| plan::visible_networks(&old, it).ne(plan::visible_networks(&model, it)));
        let guests = stale.networks.into_iter().flat_map(|network| model.referrers::<Port>(network));
        stale.callers.extend(guests.flat_map(Port::node_bindings));
        self.refresh_callers(stale.callers);
        stale.gateways.into_iter().for_each(|node_binding| self.refresh_gateway(node_binding));
        for zone in stale.zones {
            let readers = self.readers.get(&zone).into_iter().flatten();
            for agent in readers.filter_map(|(node, _)| self.agents.get(node)) {
                agent.send_modify(|knowledge| drop(knowledge.zones.insert(zone, self.zone(zone))));
            }
        }
    }

    fn zone(&self, zone: ZoneId) -> Zone {
        self.zones.get(&zone).cloned().unwrap_or_default()
    }

    fn rename(&mut self, change: Change, stale: &mut Stale) {
        let [before, after] =
            [change.before, change.after].map(|record| dns::host(record?, &self.model, &self.dns_domain));
        let mut edit = |id: ZoneId, edit: &dyn Fn(&mut Zone)| {
            stale.zones.insert(id);
            let zone = self.zones.entry(id).or_default();
            edit(zone);
            if zone.hosts.is_empty() && zone.domain.is_empty() {
                self.zones.remove(&id);
            }
        };
        if before != after {
            let id = HostId::new(change.record.uuid);
            if let Some((zone, _)) = before {
                edit(zone, &|zone| drop(zone.hosts.remove(&id)));
            }
            if let Some((zone, host)) = after {
                let host = Arc::new(host);
                edit(zone, &|zone| drop(zone.hosts.insert(id, host.clone())));
            }
        }
        if let Some(network) = change.record.id::<Network>() {
            let domain = self.model.get(network).map_or("", |it| it.dns_domain.trim_end_matches('.'));
            edit(ZoneId::of_network(network), &|zone| zone.domain = domain.into());
        }
    }

    fn find_stale(&self, change: Change, stale: &mut Stale) {
        let as_caller = |port: &Port| {
            (Vec::from_iter(port.node_bindings()), plan::caller(port), port.mac, port.security.clone())
        };
        let on_other_segments =
            differing(change, plan::segment_ids).take(1).flat_map(|it| self.model.referrers::<Port>(it.id));
        for port in differing(change, as_caller).chain(on_other_segments) {
            stale.callers.extend(port.node_bindings());
            stale.gateways.extend(self.model.referrers::<Router>(port.id).flat_map(Router::gateway_nodes));
        }
        let routers = differing(change, |router: &Router| router.gateway.clone());
        stale.gateways.extend(routers.flat_map(Router::gateway_nodes));
        for port in differing(change, Port::interface_of) {
            let Some(router) = port.interface_of() else { continue };
            stale.networks.extend(plan::networks_of(&self.model, router).chain([port.network]));
        }
        stale.tunnel_ends |= differing(change, |node: &Node| node.facts.local_ip).next().is_some();
        if change.record.kind == StoredAuthority::KIND {
            stale.plans.extend(self.agents.keys().copied());
        }
        stale.plans.extend(change.record.id::<NodeTrust>().map(|id| Id::new(id.uuid())));
        let is_revoked = |record: Option<&Stored>| {
            record.and_then(|it| it.downcast::<Enrolment>()).is_some_and(Enrolment::is_revoked)
        };
        let enrolment = change.before.or(change.after).and_then(|it| it.downcast::<Enrolment>());
        let revoked = enrolment.filter(|_| is_revoked(change.before) != is_revoked(change.after));
        let revoked = revoked.and_then(|enrolment| self.model.get(Node::id_of(&enrolment.host)));
        for changed in differing(change, |node: &Node| node.facts.clone()).chain(revoked) {
            let peers = plan::watched_by(&self.model, changed.facts.gateway);
            stale.plans.extend(peers.map(|node| node.id).chain([changed.id]));
        }
    }

    fn find_stale_guarantees(&self, change: Change, stale: &mut Stale) {
        let ports = differing(change, |port: &Port| (port.node_binding(), port.attached.clone()));
        stale.plans.extend(ports.filter_map(Port::node));
        if differing(change, |network: &Network| network.attached.clone()).any(|_| change.before.is_some())
            || change.record.kind == QosRule::<MinimumBandwidth>::KIND
        {
            let offering =
                self.model.all::<Node>().filter(|node| !node.facts.capabilities.bandwidths.is_empty());
            stale.plans.extend(offering.map(|node| node.id));
        }
    }

    fn refresh_appliance(&self, node: Id<Node>, id: Id<Appliance>) {
        let Some(agent) = self.agents.get(&node) else { return };
        let here = self.model.get(id).filter(|appliance| appliance.node(&self.model) == Some(node));
        let plan = here.and_then(|appliance| appliances::plan(&self.jobs, &self.model, appliance));
        agent.send_modify(|knowledge| match plan {
            Some(plan) => drop(knowledge.appliances.insert(id, plan.into())),
            None => drop(knowledge.appliances.remove(&id)),
        });
    }

    fn refresh_gateway(&self, node_binding: NodeBinding) {
        let Some(agent) = self.agents.get(&node_binding.node) else { return };
        agent.send_modify(|knowledge| match plan::gateway_at(&self.model, node_binding) {
            Some(gateway) => drop(knowledge.gateways.insert(node_binding.slot, gateway.into())),
            None => drop(knowledge.gateways.remove(&node_binding.slot)),
        });
    }

    fn replan(&self, node: Id<Node>) {
        let Some(agent) = self.agents.get(&node) else { return };
        let plan = NodePlan {
            controllers: self.controllers.clone(),
            servers: self.servers.clone(),
            peers: plan::peers(&self.model, node),
            features: deuteron_protocol::FeatureConfigs::of(&deuteron_protocol::features::qos::Queues(
                plan::guarantees(&self.model, node),
            )),
            tunnel_ends: plan::tunnel_ends(&self.model, node),
            must_update_trust: self
                .model
                .get(node)
                .is_some_and(|it| trust::is_behind(&self.model, it.host())),
        };
        agent.send_modify(|knowledge| knowledge.plan = Some(plan.into()));
    }

    /// An agent may be told of some of these before the others.
    fn refresh_callers(&mut self, node_bindings: Vec<NodeBinding>) {
        let model = self.model.clone();
        let mut callers = Callers::new(&model);
        for node_binding in node_bindings {
            self.set_caller(node_binding, callers.at(node_binding));
        }
    }

    fn set_caller(&mut self, NodeBinding { node, slot }: NodeBinding, caller: Option<LocalPort>) {
        let Some(agent) = self.agents.get(&node) else { return };
        agent.send_if_modified(|knowledge| {
            let old = knowledge.callers.get(&slot).cloned();
            if old.as_deref() == caller.as_ref() {
                return false;
            }
            // Each guest behind a router sees all of its networks, of which one has come or gone.
            let zones =
                |it: Option<&LocalPort>| FastSet::from_iter(it.iter().flat_map(|it| &*it.zones).copied());
            let (before, after) = (zones(old.as_deref()), zones(caller.as_ref()));
            for &zone in after.difference(&before) {
                *self.readers.entry(zone).or_default().entry(node).or_default() += 1;
                knowledge.zones.insert(zone, self.zones.get(&zone).cloned().unwrap_or_default());
            }
            for zone in before.difference(&after) {
                let readers = self.readers.entry(*zone).or_default();
                match readers.remove(&node) {
                    Some(count @ 2..) => _ = readers.insert(node, count - 1),
                    _ => _ = knowledge.zones.remove(zone),
                }
                if readers.is_empty() {
                    self.readers.remove(zone);
                }
            }
            match caller {
                Some(caller) => knowledge.callers.insert(slot, caller.into()),
                None => knowledge.callers.remove(&slot),
            };
            true
        });
    }

    fn forget(&mut self, node: Id<Node>) {
        let callers = self.agents.get(&node).map(|agent| agent.borrow().callers.clone());
        for (slot, _) in callers.unwrap_or_default() {
            self.set_caller(NodeBinding { node, slot }, None);
        }
        self.agents.remove(&node);
    }
}

/// Both versions of a record of type `T`, if they differ in `aspect`.
fn differing<'a, T: Record, A: PartialEq>(
    change: Change<'a>,
    aspect: impl Fn(&T) -> A,
) -> impl Iterator<Item = &'a T> {
    let [before, after] = [change.before, change.after].map(|record| record?.downcast::<T>());
    let differs = before.map(&aspect) != after.map(&aspect);
    before.into_iter().chain(after).filter(move |_| differs)
}
