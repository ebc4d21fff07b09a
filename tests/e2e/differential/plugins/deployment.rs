//! Makes a lab hold a cloud's [`Plugins`], through the API.

use std::collections::{BTreeSet, HashMap};

use deuteron_tests::{Api, Mac, Record, Value, json};

use super::super::deployment::{Deployment, mac_text};
use super::generator::QOS_POLICIES;
use super::*;

pub fn balancer_mac(balancer: usize) -> Mac {
    [2, 0, 0, 0xd2, 0, balancer as u8]
}

/// A new port on `network`, which carries `subport` alone.
pub fn trunk_parent(api: &Api, network: &Record, subport: &Record, vlan: u16) -> Record {
    let parent = api.port(network, json!({"security_groups": []}));
    let subport = json!({"port_id": subport.id(), "segmentation_type": "vlan", "segmentation_id": vlan});
    api.create("trunk", json!({"port_id": parent.id(), "sub_ports": [subport]}));
    parent
}

pub struct PluginRecords {
    firewalls: Vec<Record>,
    policies: Vec<Record>,
    /// Policies share the rules that they have in common.
    rules: HashMap<FirewallRule, Record>,
    /// By router.
    forwarding_ips: Vec<Record>,
    forwardings: HashMap<usize, Record>,
    balancers: Vec<BalancerRecords>,
    qos_policies: Vec<Record>,
    logs: HashMap<usize, Record>,
}

struct BalancerRecords {
    port: Record,
    floating_ip: Record,
    /// Each with its guest's port.
    members: Vec<(usize, Record)>,
}

impl PluginRecords {
    pub fn new(api: &Api, cloud: &Cloud, external: &Record, networks: &[(Record, [Record; 2])]) -> Self {
        let floating_ip = |address: IpAddr| {
            api.create(
                "floatingip",
                json!({"floating_network_id": external.id(), "floating_ip_address": address}),
            )
        };
        let balancer = |(index, balancer): (usize, &Balancer)| {
            let fields = json!({
                "mac_address": mac_text(balancer_mac(index)),
                "fixed_ips": [{"ip_address": cloud.vip(index)}],
                "security_groups": [],
            });
            let port = api.port(&networks[balancer.network].0, fields);
            let members = create_balancer(api, cloud, balancer, &port);
            BalancerRecords { port, floating_ip: floating_ip(balancer_floating_address(index)), members }
        };
        let plugins = &cloud.plugins;
        Self {
            firewalls: plugins.firewalls.iter().map(|_| api.create("firewall_group", json!({}))).collect(),
            policies: plugins.policies.iter().map(|_| api.create("firewall_policy", json!({}))).collect(),
            rules: HashMap::new(),
            forwarding_ips: (0..cloud.routers.len()).map(forwarding_address).map(floating_ip).collect(),
            forwardings: HashMap::new(),
            balancers: plugins.balancers.iter().enumerate().map(balancer).collect(),
            qos_policies: (0..QOS_POLICIES).map(|index| create_qos_policy(api, index)).collect(),
            logs: HashMap::new(),
        }
    }
}

fn create_balancer(api: &Api, cloud: &Cloud, balancer: &Balancer, port: &Record) -> Vec<(usize, Record)> {
    let (record, mut members) = (api.create("loadbalancer", json!({"vip_port_id": port.id()})), Vec::new());
    for protocol in ["TCP", "UDP"] {
        let fields =
            json!({"loadbalancer_id": record.id(), "protocol": protocol, "protocol_port": LISTENER_PORT});
        let listener = api.create("listener", fields);
        let fields =
            json!({"listener_id": listener.id(), "protocol": protocol, "lb_algorithm": "SOURCE_IP_PORT"});
        let pool = api.create("pool", fields);
        for guest in cloud.ports_on(balancer.network) {
            let fields = json!({
                "address": cloud.fixed_ip(guest, balancer.family),
                "protocol_port": member_port(guest),
                "admin_state_up": guest == balancer.member,
            });
            members.push((guest, api.create_in(&pool, "member", fields)));
        }
    }
    members
}

/// The limits are far above what the probes need.
fn create_qos_policy(api: &Api, index: usize) -> Record {
    let policy = api.create("policy", json!({"name": format!("generous{index}")}));
    api.create_in(&policy, "dscp_marking_rule", json!({"dscp_mark": 16 + 10 * index}));
    for direction in ["ingress", "egress"] {
        api.create_in(
            &policy,
            "bandwidth_limit_rule",
            json!({"max_kbps": 1_000_000, "direction": direction}),
        );
        if index > 0 {
            api.create_in(
                &policy,
                "packet_rate_limit_rule",
                json!({"max_kpps": 100, "direction": direction}),
            );
        }
    }
    policy
}

fn protocol_name(number: u8) -> &'static str {
    match number {
        6 => "tcp",
        17 => "udp",
        _ => "icmp",
    }
}

fn range_text(Ports(first, last): Ports) -> String {
    if first == last { first.to_string() } else { format!("{first}:{last}") }
}

fn rule_fields(rule: &FirewallRule) -> Value {
    json!({
        "enabled": rule.enabled,
        "action": if rule.allows { "allow" } else { "deny" },
        "ip_version": rule.family.pick(4, 6),
        "protocol": rule.protocol.map(protocol_name),
        "source_ip_address": rule.source,
        "destination_ip_address": rule.destination,
        "source_port": rule.source_ports.map(range_text),
        "destination_port": rule.destination_ports.map(range_text),
    })
}

impl Deployment<'_> {
    pub fn update_plugins(&mut self, old: &Plugins) {
        self.update_firewall_policies(old);
        self.update_firewalls(old);
        self.update_forwardings(old);
        self.update_balancers(old);
        self.update_qos(old);
        self.update_logs(old);
    }

    fn update_firewall_policies(&mut self, old: &Plugins) {
        let (api, records, policies) = (&self.lab.api, &mut self.plugins, &self.cloud.plugins.policies);
        for (index, rules) in
            policies.iter().enumerate().filter(|&(index, rules)| *rules != old.policies[index])
        {
            let id = |rule: &FirewallRule| {
                let create = || api.create("firewall_rule", rule_fields(rule));
                json!(records.rules.entry(*rule).or_insert_with(create).id())
            };
            let ids: Value = rules.iter().map(id).collect();
            api.update(&records.policies[index], json!({"firewall_rules": ids}));
        }
        let unused = records.rules.extract_if(|rule, _| !policies.iter().any(|rules| rules.contains(rule)));
        unused.for_each(|(_, record)| api.delete(&record));
    }

    fn update_firewalls(&self, old: &Plugins) {
        let (api, new) = (&self.lab.api, &self.cloud.plugins);
        for (index, firewall) in
            new.firewalls.iter().enumerate().filter(|&(index, it)| *it != old.firewalls[index])
        {
            let policy = |policy: Option<usize>| policy.map(|it| self.plugins.policies[it].id());
            let fields = json!({
                "admin_state_up": firewall.enabled,
                "ingress_firewall_policy_id": policy(firewall.ingress),
                "egress_firewall_policy_id": policy(firewall.egress),
            });
            api.update(&self.plugins.firewalls[index], fields);
        }
        // A port leaves one group before it joins the next.
        for (these, those) in [(&old.guarded, &new.guarded), (&new.guarded, &old.guarded)] {
            for (_, &firewall) in these.iter().filter(|&(place, it)| those.get(place) != Some(it)) {
                let places = new.guarded.iter().filter(|it| *it.1 == firewall);
                let ports: Value = places.flat_map(|(&place, _)| self.guarded_ports(place)).collect();
                api.update(&self.plugins.firewalls[firewall], json!({"ports": ports}));
            }
        }
    }

    /// A router may have an interface for each family.
    fn guarded_ports(&self, place: Place) -> Vec<String> {
        let Place::Network(network) = place else { return vec![self.record_of(place).id().into()] };
        let is_interface = |port: &Record| {
            port["network_id"] == self.networks[network].0.id()
                && port.text("device_owner").contains("_interface")
        };
        self.lab.api.list("port").into_iter().filter(is_interface).map(|port| port.id().into()).collect()
    }

    fn record_of(&self, place: Place) -> &Record {
        match place {
            Place::Port(index) => &self.ports[index],
            Place::Network(index) => &self.networks[index].0,
            Place::FloatingIp(index) => &self.floating_ips[index],
        }
    }

    fn update_forwardings(&mut self, old: &Plugins) {
        let (api, all) = (&self.lab.api, self.cloud.plugins.forwardings.iter().enumerate());
        for (index, forwarding) in all.filter(|&(index, it)| *it != old.forwardings[index]) {
            self.plugins.forwardings.remove(&index).into_iter().for_each(|record| api.delete(&record));
            let &Some(Forwarding { router, protocol, external, port, internal }) = forwarding else {
                continue;
            };
            let mut fields = json!({
                "protocol": protocol_name(protocol),
                "internal_port_id": self.ports[port].id(),
                "internal_ip_address": self.cloud.fixed_ip(port, Family::V4),
            });
            if external.0 == external.1 {
                (fields["external_port"], fields["internal_port"]) = (external.0.into(), internal.0.into());
            } else {
                fields["external_port_range"] = range_text(external).into();
                fields["internal_port_range"] = range_text(internal).into();
            }
            let record = api.create_in(&self.plugins.forwarding_ips[router], "port_forwarding", fields);
            self.plugins.forwardings.insert(index, record);
        }
    }

    fn update_balancers(&self, old: &Plugins) {
        let pairs = self.cloud.plugins.balancers.iter().zip(&old.balancers);
        for ((new, old), records) in pairs.zip(&self.plugins.balancers) {
            for (guest, member) in &records.members {
                if (*guest == new.member) != (*guest == old.member) {
                    self.lab.api.update(member, json!({"admin_state_up": *guest == new.member}));
                }
            }
            if new.floating != old.floating {
                self.lab.api.update(
                    &records.floating_ip,
                    json!({"port_id": new.floating.map(|_| records.port.id())}),
                );
            }
        }
    }

    fn update_qos(&self, old: &Plugins) {
        let (old, new) = (&old.governed, &self.cloud.plugins.governed);
        let places: BTreeSet<_> = old.keys().chain(new.keys()).collect();
        for place in places.into_iter().filter(|place| old.get(place) != new.get(place)) {
            let policy = new.get(place).map(|&it| self.plugins.qos_policies[it].id());
            self.lab.api.update(self.record_of(*place), json!({"qos_policy_id": policy}));
        }
    }

    fn update_logs(&mut self, old: &Plugins) {
        let (api, all) = (&self.lab.api, self.cloud.plugins.logs.iter().enumerate());
        for (index, log) in all.filter(|&(index, it)| *it != old.logs[index]) {
            self.plugins.logs.remove(&index).into_iter().for_each(|record| api.delete(&record));
            let &Some(Log { of_firewall, group, event }) = log else { continue };
            let (kind, groups) = if of_firewall {
                ("firewall_group", &self.plugins.firewalls)
            } else {
                ("security_group", &self.groups)
            };
            let fields = json!({"resource_type": kind, "resource_id": group.map(|it| groups[it].id()), "event": event});
            self.plugins.logs.insert(index, api.create("log", fields));
        }
    }
}
