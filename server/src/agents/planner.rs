//! Keeps each node's desired state in step with the model, at a cost that follows what has changed.
//!
//! Each value is a pure function of the tracked view, and is computed again when something that it read has
//! changed. This file says only which values exist: each changed record names its own.

use std::net::SocketAddr;
use std::sync::Arc;

use deuteron_protocol::{FeatureConfigs, NodePlan};
use deuteron_topology::dhcp::{DhcpSettings, SubnetConfig};
use deuteron_topology::dns::{HostId, ZoneId};
use deuteron_topology::tracked::{Changes, Derived, Update, View};
use deuteron_topology::{
    Appliance, Change, Id, Model, Network, Node, NodeBinding, Port, Router, SecurityGroup, Subnet,
};
use tokio::sync::watch;

use super::desired::{DesiredState, SlotOwner};
use super::node_config::NodeConfig;
use super::peers::{self, NodeSet, TunnelEndpoint};
use super::publisher::{HostedPlans, Publisher};
use super::slots::{self, NetworkSummary};
use crate::cluster::Epochs;
use crate::plugins::appliances::{self, Job};
use crate::plugins::dns;
use crate::trust;

/// A value that is not in the model, as an input of other values.
#[derive(Hash)]
enum Input {
    Servers,
    Epoch(Id<Node>),
    Endpoints(NodeSet),
    FeatureConfigs(Id<Node>),
    Network(Id<Network>),
    Group(Id<SecurityGroup>),
    Subnet(Id<Subnet>),
}

#[derive(Default)]
pub(super) struct Planner {
    node_configs: Vec<NodeConfig>,
    appliance_jobs: Vec<Job>,
    dns_domain: String,
    dhcp: Arc<DhcpSettings>,
    flood_fanout: u16,
    controllers: Vec<SocketAddr>,
    servers: Vec<String>,
    epochs: Arc<Epochs>,
    model: Model,
    /// These four are each read by many others, and change far less often than the records that they come from.
    endpoints: Derived<NodeSet, Arc<[TunnelEndpoint]>>,
    networks: Derived<Id<Network>, Arc<NetworkSummary>>,
    /// `None` if its guests are told nothing.
    subnets: Derived<Id<Subnet>, Option<Arc<SubnetConfig>>>,
    stateful_groups: Derived<Id<SecurityGroup>, bool>,
    /// By the node, and the index in `node_configs`.
    feature_configs: Derived<(Id<Node>, usize), FeatureConfigs>,
    plans: Derived<Id<Node>, Arc<NodePlan>>,
    slots: Derived<NodeBinding, SlotOwner>,
    appliances: Derived<Id<Appliance>, HostedPlans>,
    publisher: Publisher,
}

impl Planner {
    pub fn new(
        node_configs: Vec<NodeConfig>,
        appliance_jobs: Vec<Job>,
        dns_domain: String,
        dhcp: Arc<DhcpSettings>,
        flood_fanout: u16,
    ) -> Self {
        let publisher = Publisher::new(dns_domain.clone());
        let mut planner = Self {
            node_configs,
            appliance_jobs,
            dns_domain,
            dhcp,
            flood_fanout,
            publisher,
            ..Self::default()
        };
        planner.endpoints.mark_stale(NodeSet::All);
        planner.endpoints.mark_stale(NodeSet::Watchers);
        planner
    }

    /// It takes effect with the next [`advance`](Self::advance).
    pub fn set_servers(&mut self, controllers: Vec<SocketAddr>, servers: Vec<String>) {
        if (&controllers, &servers) != (&self.controllers, &self.servers) {
            (self.controllers, self.servers) = (controllers, servers);
            self.plans.invalidate_external(Input::Servers);
        }
    }

    /// It takes effect with the next [`advance`](Self::advance).
    pub fn set_epochs(&mut self, epochs: Arc<Epochs>) {
        let (old, new) = (std::mem::replace(&mut self.epochs, epochs), &self.epochs);
        if !Arc::ptr_eq(&old, new) {
            let changed = old.keys().chain(new.keys()).filter(|node| old.get(node) != new.get(node));
            changed.for_each(|&node| self.plans.invalidate_external(Input::Epoch(node)));
        }
    }

    pub fn subscribe(&mut self, node: Id<Node>) -> watch::Receiver<DesiredState> {
        self.publisher.subscribe(node)
    }

    pub fn advance(&mut self, model: Model) {
        let old = std::mem::replace(&mut self.model, model.clone());
        let changes = Changes::between(&old, &model);
        self.endpoints.invalidate(&changes);
        self.networks.invalidate(&changes);
        self.subnets.invalidate(&changes);
        self.stateful_groups.invalidate(&changes);
        self.feature_configs.invalidate(&changes);
        self.plans.invalidate(&changes);
        self.slots.invalidate(&changes);
        self.appliances.invalidate(&changes);
        for change in model.changes_since(&old) {
            self.mark_own_values(change);
            self.update_host(change);
        }
        self.refresh_appliances();
        self.refresh_plans();
        self.refresh_slots();
        self.publisher.publish_zones();
    }

    /// A value starts with the record that it is for, and ends with it.
    fn mark_own_values(&mut self, Change { record, before, after }: Change) {
        for stored in before.into_iter().chain(after) {
            let of_port = stored.downcast().into_iter().flat_map(Port::node_bindings);
            let of_router = stored.downcast().into_iter().flat_map(Router::gateway_nodes).copied();
            of_port.chain(of_router).for_each(|binding| self.slots.mark_stale(binding));
        }
        if before.is_some() {
            return;
        }
        if let Some(node) = record.id() {
            self.plans.mark_stale(node);
            (0..self.node_configs.len()).for_each(|index| self.feature_configs.mark_stale((node, index)));
        }
        record.id().into_iter().for_each(|network| self.networks.mark_stale(network));
        record.id().into_iter().for_each(|subnet| self.subnets.mark_stale(subnet));
        record.id().into_iter().for_each(|group| self.stateful_groups.mark_stale(group));
        record.id().into_iter().for_each(|appliance| self.appliances.mark_stale(appliance));
    }

    /// A host follows from its own record, and from its network's project, which never changes. So it has no
    /// reads to track, and a cloud's many hosts cost no memory for that.
    fn update_host(&mut self, Change { record, before, after }: Change) {
        let [before, after] = [before, after].map(|it| dns::host(it?, &self.model, &self.dns_domain));
        let id = HostId::new(record.uuid);
        let (old_zone, new_zone) = (before.map(|(zone, _)| zone), after.as_ref().map(|&(zone, _)| zone));
        if let Some(zone) = old_zone.filter(|_| old_zone != new_zone) {
            self.publisher.set_host(zone, id, None);
        }
        if let Some((zone, host)) = after {
            self.publisher.set_host(zone, id, Some(host));
        }
    }

    fn refresh_appliances(&mut self) {
        let jobs = &self.appliance_jobs;
        let updates = self.appliances.refresh(&self.model, |view, &id| {
            let appliance = view.get(id)?;
            let plans = view.with_model(|model| appliances::plans(jobs, model, appliance));
            Some(plans.into_iter().map(|(node, plan)| (node, plan.into())).collect())
        });
        for Update { key, before, after } in updates {
            self.publisher.set_appliance(key, before.unwrap_or_default(), after.unwrap_or_default());
        }
    }

    fn refresh_plans(&mut self) {
        let Self {
            model,
            node_configs,
            endpoints,
            feature_configs,
            plans,
            controllers,
            servers,
            epochs,
            flood_fanout,
            ..
        } = self;
        for update in endpoints.refresh(model, |view, &set| Some(peers::endpoints(view, set, *flood_fanout)))
        {
            plans.invalidate_external(Input::Endpoints(update.key));
        }
        let config = |view: &View, &(node, index): &(Id<Node>, usize)| {
            Some(node_configs[index].compute(view, view.get(node)?))
        };
        for Update { key: (node, _), .. } in feature_configs.refresh(model, config) {
            plans.invalidate_external(Input::FeatureConfigs(node));
        }
        let updates = plans.refresh(model, |view, &id| {
            let node = view.get(id)?;
            view.note(Input::Servers);
            view.note(Input::Epoch(id));
            view.note(Input::FeatureConfigs(id));
            let endpoints_of = |set| {
                view.note(Input::Endpoints(set));
                endpoints.get(&set).map_or(&[][..], |endpoints| endpoints)
            };
            let mut features = FeatureConfigs::default();
            let configs = (0..node_configs.len()).filter_map(|index| feature_configs.get(&(id, index)));
            configs.for_each(|config| features.merge(config));
            Some(Arc::new(NodePlan {
                controllers: controllers.clone(),
                servers: servers.clone(),
                epoch: epochs.get(&id).copied(),
                peers: peers::bfd_peers(node, endpoints_of),
                echoes: peers::echoes(node, endpoints_of),
                tunnel_ends: peers::tunnel_ends(node, endpoints_of),
                must_update_trust: view.with_model(|model| trust::is_behind(model, node.host())),
                features,
            }))
        });
        updates.into_iter().for_each(|update| self.publisher.set_plan(update.key, update.after));
    }

    fn refresh_slots(&mut self) {
        let Self { model, dhcp, networks, subnets, stateful_groups, slots, publisher, .. } = self;
        for update in
            networks.refresh(model, |view, &id| Some(NetworkSummary::of(view, view.get(id)?).into()))
        {
            slots.invalidate_external(Input::Network(update.key));
            let domain = update.after.as_ref().map_or("", |summary| &summary.dns_domain);
            publisher.set_domain(ZoneId::of_network(update.key), domain);
        }
        let subnet_config = |view: &View, &id: &Id<Subnet>| {
            let subnet = view.get(id)?;
            Some(view.with_model(|model| SubnetConfig::of(model, subnet, dhcp)).map(Arc::new))
        };
        for update in subnets.refresh(model, subnet_config) {
            slots.invalidate_external(Input::Subnet(update.key));
        }
        for update in stateful_groups.refresh(model, |view, &id| Some(view.get(id)?.stateful)) {
            slots.invalidate_external(Input::Group(update.key));
        }
        let updates = slots.refresh(model, |view, binding| {
            let summary = |network| {
                view.note(Input::Network(network));
                networks.get(&network).map(|summary| &**summary)
            };
            let is_stateful = |group| {
                view.note(Input::Group(group));
                stateful_groups.get(&group) == Some(&true)
            };
            let subnet = |id| {
                view.note(Input::Subnet(id));
                subnets.get(&id)?.clone()
            };
            // Any change to the holder marks the slot, so this read needs no tracking.
            let holder = model.stored(model.holder(binding.claim())?)?;
            Some(match holder.downcast::<Router>() {
                Some(router) => {
                    SlotOwner::Gateway(slots::gateway(view, (binding.node, router), summary)?.into())
                }
                None => {
                    let port = holder.downcast()?;
                    let mut local = slots::local_port(port, summary, is_stateful, subnet);
                    // So that one tenant's busy appliance takes nothing from another's share of the node.
                    local.project_id = appliances::project_of(view, port).map_or(local.project_id, Arc::from);
                    SlotOwner::Port(local.into())
                }
            })
        });
        updates.into_iter().for_each(|update| publisher.set_slot(update.key, update.after));
    }
}
