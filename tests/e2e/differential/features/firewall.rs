//! Firewall groups, on ports and on routers' interfaces.

use std::collections::{BTreeMap, HashMap};

use deuteron_tests::{Record, Value, json};
use ipnet::IpNet;

use super::load_balancer::WITH_REMOTE_MEMBERS;
use crate::differential::cloud::*;
use crate::differential::coverage::Case;
use crate::differential::deployment::Deployment;
use crate::differential::feature::{Feature, Records};
use crate::differential::generator::*;
use crate::differential::model::{DropReason, Hop, Step, Walk};

pub const FIREWALLS: usize = 3;
const POLICIES: usize = 3;

const ON_PORT: Step = Step::Feature("firewall on a port");
const ON_INTERFACE: Step = Step::Feature("firewall on an interface");
const ESTABLISHED: Step = Step::Feature("answer through a firewall");
const DENIED: DropReason = DropReason::Feature("firewall");

#[derive(Clone, Debug, Default)]
pub struct Firewalls {
    groups: [Firewall; FIREWALLS],
    policies: [Vec<FirewallRule>; POLICIES],
    /// The firewall of each port, and of the router's interfaces on each network.
    attached: BTreeMap<Place, usize>,
    /// The router of each network, at the last change.
    routers: Vec<Option<usize>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Firewall {
    disabled: bool,
    ingress: Option<usize>,
    egress: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct FirewallRule {
    enabled: bool,
    allows: bool,
    family: Family,
    protocol: Option<u8>,
    source: Option<IpNet>,
    destination: Option<IpNet>,
    source_ports: Option<PortRange>,
    destination_ports: Option<PortRange>,
}

impl Feature for Firewalls {
    fn weight(&self) -> usize {
        18
    }

    fn change(&mut self, generator: &mut Generator, cloud: &Cloud) {
        match generator.below(46) {
            0..18 => self.change_policy(generator, cloud),
            18..28 => {
                let [ingress, egress] = [(); 2].map(|()| generator.maybe(92, POLICIES));
                self.groups[generator.below(FIREWALLS)] =
                    Firewall { disabled: generator.chance(8), ingress, egress };
            }
            28..38 => self.attach(Place::Port(generator.below(PORTS)), generator.maybe(35, FIREWALLS)),
            _ => {
                // The API refuses a firewall between a load balancer and its members.
                let network = generator.below(NETWORKS);
                let router = cloud.networks[network].router.filter(|_| network != WITH_REMOTE_MEMBERS);
                self.attach(Place::Network(network), router.and(generator.maybe(60, FIREWALLS)));
            }
        }
    }

    fn prune(&mut self, cloud: &Cloud) {
        let routers = Vec::from_iter(cloud.networks.iter().map(|network| network.router));
        self.attached
            .retain(|place, _| !matches!(*place, Place::Network(it) if routers[it] != self.routers[it]));
        self.routers = routers;
    }

    fn required_cases(&self) -> Vec<Case> {
        let others = [Case::Delivered(ESTABLISHED), Case::Reason(DENIED)];
        [Case::both(ON_PORT), Case::both(ON_INTERFACE), others].concat()
    }

    fn deploy(&self, deployment: &Deployment) -> Option<Box<dyn Records>> {
        let create = |kind, count| (0..count).map(|_| deployment.lab.api.create(kind, json!({}))).collect();
        let (groups, policies) = (create("firewall_group", FIREWALLS), create("firewall_policy", POLICIES));
        Some(Box::new(FirewallRecords { groups, policies, rules: HashMap::new() }))
    }

    fn filter(
        &self,
        walk: &mut Walk,
        port: usize,
        direction: Direction,
        hop: Hop,
        flow: Flow,
    ) -> Result<(), DropReason> {
        let own = self.attached.get(&Place::Port(port));
        let interface = self.attached.get(&Place::Network(walk.cloud.ports[port].network));
        let known = walk.model.at_ports.get(&(port, flow)).copied();
        let (direction, first, first_hop) = known.unwrap_or((direction, flow, hop));
        // The interface sees only half of this connection.
        if interface.is_some() && first_hop != hop {
            return Err(DropReason::Unspecified);
        }
        let interface = interface.filter(|_| hop == Hop::Routed);
        for (step, firewall) in [(ON_PORT, own), (ON_INTERFACE, interface)] {
            let Some(&firewall) = firewall else { continue };
            walk.steps.push(step);
            walk.steps.extend(known.map(|_| ESTABLISHED));
            if !first.can_open() {
                return Err(DropReason::Invalid);
            }
            if !self.allows(firewall, direction, first) {
                return Err(DENIED);
            }
        }
        Ok(())
    }
}

impl Firewalls {
    fn attach(&mut self, place: Place, firewall: Option<usize>) {
        self.attached.remove(&place);
        self.attached.extend(firewall.map(|firewall| (place, firewall)));
    }

    /// Most policies end by allowing the rest, or few packets would get far enough to test anything else.
    fn change_policy(&mut self, generator: &mut Generator, cloud: &Cloud) {
        let (policy, rule) = (generator.below(POLICIES), FirewallRule::random(generator, cloud));
        let rules = &mut self.policies[policy];
        let rest = FAMILIES.map(FirewallRule::allow_all);
        rules.retain(|rule| !rest.contains(rule));
        generator.add_or_remove(rules, rule, 5);
        let turn = generator.below(rules.len().max(1));
        rules.rotate_left(turn);
        let rest: Vec<_> =
            rest.into_iter().filter(|rule| !rules.contains(rule) && generator.chance(85)).collect();
        rules.extend(rest);
    }

    fn allows(&self, firewall: usize, direction: Direction, flow: Flow) -> bool {
        let Firewall { disabled, ingress, egress } = self.groups[firewall];
        let policy = if direction == Direction::Ingress { ingress } else { egress };
        let rule = policy.and_then(|policy| self.policies[policy].iter().find(|rule| rule.matches(flow)));
        !disabled && rule.is_some_and(|rule| rule.allows)
    }
}

impl FirewallRule {
    fn random(generator: &mut Generator, cloud: &Cloud) -> Self {
        let family = generator.one_of(&[Family::V4, Family::V4, Family::V6]);
        let protocol = generator.chance(80).then(|| generator.one_of(&[6, 6, 17, 17, family.pick(1, 58)]));
        let has_ports = matches!(protocol, Some(6 | 17));
        let [source, destination] =
            [(); 2].map(|()| generator.chance(30).then(|| generator.prefix(cloud, family)));
        let [one, other] =
            [(); 2].map(|()| SERVICE_PORTS.start + generator.below(SERVICE_PORTS.len()) as u16);
        let service = PortRange(one.min(other), one.max(other));
        let senders = generator.one_of(&[service, PortRange(FIRST_CLIENT_PORT, u16::MAX)]);
        Self {
            enabled: generator.chance(85),
            allows: generator.chance(45),
            family,
            protocol,
            source,
            destination,
            source_ports: (has_ports && generator.chance(25)).then_some(senders),
            destination_ports: (has_ports && generator.chance(70)).then_some(service),
        }
    }

    fn allow_all(family: Family) -> Self {
        let (protocol, source, destination, source_ports, destination_ports) = Default::default();
        Self {
            enabled: true,
            allows: true,
            family,
            protocol,
            source,
            destination,
            source_ports,
            destination_ports,
        }
    }

    fn matches(&self, flow: Flow) -> bool {
        let (from, to) = flow.ports().unzip();
        let has = |ports: Option<PortRange>, port: Option<u16>| {
            ports.is_none_or(|it| port.is_some_and(|port| it.contains(port)))
        };
        self.enabled
            && self.family == flow.family()
            && self.protocol.is_none_or(|protocol| protocol == flow.protocol())
            && self.source.is_none_or(|prefix| prefix.contains(&flow.source))
            && self.destination.is_none_or(|prefix| prefix.contains(&flow.destination))
            && has(self.source_ports, from)
            && has(self.destination_ports, to)
    }

    fn fields(&self) -> Value {
        json!({
            "enabled": self.enabled,
            "action": if self.allows { "allow" } else { "deny" },
            "ip_version": self.family.pick(4, 6),
            "protocol": self.protocol.map(protocol_name),
            "source_ip_address": self.source,
            "destination_ip_address": self.destination,
            "source_port": self.source_ports.map(PortRange::text),
            "destination_port": self.destination_ports.map(PortRange::text),
        })
    }
}

pub struct FirewallRecords {
    pub groups: Vec<Record>,
    policies: Vec<Record>,
    /// Policies share the rules that they have in common.
    rules: HashMap<FirewallRule, Record>,
}

impl Records for FirewallRecords {
    fn update(&mut self, deployment: &Deployment, old: &Cloud) {
        self.update_policies(deployment, old.feature());
        self.update_groups(deployment, old.feature());
    }
}

impl FirewallRecords {
    fn update_policies(&mut self, deployment: &Deployment, old: &Firewalls) {
        let (api, Firewalls { policies, .. }) = (&deployment.lab.api, deployment.cloud.feature());
        for index in (0..POLICIES).filter(|&index| policies[index] != old.policies[index]) {
            let id = |rule: &FirewallRule| {
                json!(
                    self.rules
                        .entry(*rule)
                        .or_insert_with(|| api.create("firewall_rule", rule.fields()))
                        .id()
                )
            };
            let ids: Value = policies[index].iter().map(id).collect();
            api.update(&self.policies[index], json!({"firewall_rules": ids}));
        }
        let unused = self.rules.extract_if(|rule, _| !policies.iter().any(|rules| rules.contains(rule)));
        unused.for_each(|(_, record)| api.delete(&record));
    }

    fn update_groups(&self, deployment: &Deployment, old: &Firewalls) {
        let (api, new) = (&deployment.lab.api, deployment.cloud.feature::<Firewalls>());
        for index in (0..FIREWALLS).filter(|&index| new.groups[index] != old.groups[index]) {
            let Firewall { disabled, ingress, egress } = new.groups[index];
            let policy = |policy: Option<usize>| policy.map(|it| self.policies[it].id());
            let fields = json!({
                "admin_state_up": !disabled,
                "ingress_firewall_policy_id": policy(ingress),
                "egress_firewall_policy_id": policy(egress),
            });
            api.update(&self.groups[index], fields);
        }
        // A port leaves one group before it joins the next.
        for (these, those) in [(&old.attached, &new.attached), (&new.attached, &old.attached)] {
            for (_, &firewall) in these.iter().filter(|&(place, it)| those.get(place) != Some(it)) {
                let places = new.attached.iter().filter(|it| *it.1 == firewall);
                let ports: Value = places.flat_map(|(&place, _)| port_ids(deployment, place)).collect();
                api.update(&self.groups[firewall], json!({"ports": ports}));
            }
        }
    }
}

/// A router may have an interface for each family.
fn port_ids(deployment: &Deployment, place: Place) -> Vec<String> {
    let id = deployment.record_of(place).id();
    let Place::Network(_) = place else { return vec![id.into()] };
    let is_interface =
        |port: &Record| port["network_id"] == id && port.text("device_owner").contains("_interface");
    deployment.lab.api.list("port").into_iter().filter(is_interface).map(|port| port.id().into()).collect()
}
