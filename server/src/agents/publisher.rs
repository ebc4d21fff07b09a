//! Gathers the planner's values by node, and wakes the connections of the nodes whose state has changed.
//!
//! A connection may send some changes of one commit before the others.

use std::sync::Arc;

use deuteron_protocol::appliance::AppliancePlan;
use deuteron_protocol::{LocalPort, NodePlan};
use deuteron_topology::dns::{Host, HostId, ZoneId};
use deuteron_topology::{Appliance, FastMap, FastSet, Id, Node, NodeBinding};
use tokio::sync::watch;

use super::desired::{DesiredState, SlotOwner, Zone};

/// The nodes that run an appliance, each with its plan.
pub(super) type HostedPlans = Vec<(Id<Node>, Arc<AppliancePlan>)>;

#[derive(Default)]
pub(super) struct Publisher {
    nodes: Nodes,
    zones: FastMap<ZoneId, Arc<Zone>>,
    /// Stands for every zone that has neither a host nor a domain.
    empty_zone: Arc<Zone>,
    /// Those that nodes have yet to get.
    changed_zones: FastSet<ZoneId>,
    /// How many local ports on each node see each zone.
    zone_users: FastMap<ZoneId, FastMap<Id<Node>, usize>>,
}

#[derive(Default)]
struct Nodes {
    dns_domain: String,
    states: FastMap<Id<Node>, watch::Sender<DesiredState>>,
}

impl Nodes {
    fn state(&mut self, node: Id<Node>) -> &watch::Sender<DesiredState> {
        let blank = || DesiredState { dns_domain: self.dns_domain.clone(), ..DesiredState::default() };
        self.states.entry(node).or_insert_with(|| watch::Sender::new(blank()))
    }
}

impl Publisher {
    pub fn new(dns_domain: String) -> Self {
        Self { nodes: Nodes { dns_domain, ..Nodes::default() }, ..Self::default() }
    }

    /// Also forgets the nodes that have been deleted.
    pub fn subscribe(&mut self, node: Id<Node>) -> watch::Receiver<DesiredState> {
        self.nodes.states.retain(|_, state| !state.is_closed() || !state.borrow().is_empty());
        self.nodes.state(node).subscribe()
    }

    pub fn set_plan(&mut self, node: Id<Node>, plan: Option<Arc<NodePlan>>) {
        self.nodes.state(node).send_modify(|state| state.plan = plan);
    }

    pub fn set_appliance(&mut self, id: Id<Appliance>, old: HostedPlans, new: HostedPlans) {
        // An agent would tear down an appliance that was missing for a moment.
        for (node, _) in old.into_iter().filter(|old| new.iter().all(|new| new.0 != old.0)) {
            self.nodes.state(node).send_modify(|state| drop(state.appliances.remove(&id)));
        }
        for (node, plan) in new {
            self.nodes.state(node).send_modify(|state| drop(state.appliances.insert(id, plan)));
        }
    }

    /// A node has a zone for as long as one of its local ports sees it.
    pub fn set_slot(&mut self, NodeBinding { node, slot }: NodeBinding, owner: Option<SlotOwner>) {
        self.nodes.state(node).send_modify(|state| {
            let (old_port, mut new_port) = (state.local_ports.get(&slot).cloned(), None);
            match owner {
                Some(SlotOwner::Port(port)) => {
                    state.gateways.remove(&slot);
                    state.local_ports.insert(slot, new_port.insert(port).clone());
                }
                Some(SlotOwner::Gateway(gateway)) => {
                    state.local_ports.remove(&slot);
                    state.gateways.insert(slot, gateway);
                }
                None => drop((state.local_ports.remove(&slot), state.gateways.remove(&slot))),
            }
            let zones = |port: Option<Arc<LocalPort>>| {
                FastSet::from_iter(port.iter().flat_map(|port| port.zones.iter().copied()))
            };
            let (before, after) = (zones(old_port), zones(new_port));
            for &zone in after.difference(&before) {
                let count = self.zone_users.entry(zone).or_default().entry(node).or_default();
                *count += 1;
                if *count == 1 {
                    state.zones.insert(zone, self.zones.get(&zone).unwrap_or(&self.empty_zone).clone());
                }
            }
            for zone in before.difference(&after) {
                let users = self.zone_users.entry(*zone).or_default();
                match users.remove(&node) {
                    Some(count @ 2..) => _ = users.insert(node, count - 1),
                    _ => _ = state.zones.remove(zone),
                }
                if users.is_empty() {
                    self.zone_users.remove(zone);
                }
            }
        });
    }

    pub fn set_host(&mut self, zone: ZoneId, id: HostId, host: Option<Host>) {
        let present = self.zones.get(&zone).and_then(|zone| zone.hosts.get(&id));
        if present.map(|host| &**host) != host.as_ref() {
            self.edit_zone(zone, |zone| match host {
                Some(host) => drop(zone.hosts.insert(id, host.into())),
                None => drop(zone.hosts.remove(&id)),
            });
        }
    }

    pub fn set_domain(&mut self, zone: ZoneId, domain: &str) {
        if self.zones.get(&zone).map_or("", |zone| &zone.domain) != domain {
            self.edit_zone(zone, |zone| zone.domain = domain.into());
        }
    }

    /// Gives each changed zone to its nodes once, however many of its hosts have changed.
    pub fn publish_zones(&mut self) {
        for id in std::mem::take(&mut self.changed_zones) {
            let zone = self.zones.get(&id).unwrap_or(&self.empty_zone).clone();
            for (&node, _) in self.zone_users.get(&id).into_iter().flatten() {
                self.nodes.state(node).send_modify(|state| drop(state.zones.insert(id, zone.clone())));
            }
        }
    }

    fn edit_zone(&mut self, id: ZoneId, edit: impl FnOnce(&mut Zone)) {
        self.changed_zones.insert(id);
        let zone = Arc::make_mut(self.zones.entry(id).or_default());
        edit(zone);
        if zone.hosts.is_empty() && zone.domain.is_empty() {
            self.zones.remove(&id);
        }
    }
}
