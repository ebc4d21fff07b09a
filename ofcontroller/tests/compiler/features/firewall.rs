//! What a change to a firewall costs.

use deuteron_topology::features::firewall::{FirewallAction, FirewallGroup, FirewallPolicy, FirewallRule};
use deuteron_topology::*;

use crate::deployment::{Deployment, GATEWAYS};
use crate::feature_cost::{assert_cost_is_constant, attach};

/// The ingress policy of a new group.
fn firewall_policy(deployment: &mut Deployment, guest: &Port) -> Id<FirewallPolicy> {
    let ((id, key), meta) = (deployment.name(), Meta::default);
    deployment
        .model
        .put(FirewallPolicy { id, meta: meta(), key, shared: false, audited: false, rules: vec![] })
        .unwrap();
    let (ingress, (group, key)) = (Some(id), deployment.name());
    let group = FirewallGroup {
        id: group,
        meta: meta(),
        key,
        admin_state_up: true,
        shared: false,
        ingress,
        egress: None,
    };
    attach(deployment, guest.id, group);
    id
}

fn add_firewall_rule(deployment: &mut Deployment, policy: Id<FirewallPolicy>, port: u16) {
    let (id, key) = deployment.name();
    let rule = FirewallRule {
        id,
        meta: Meta::default(),
        key,
        shared: false,
        enabled: true,
        action: FirewallAction::Allow,
        family: Family::V4,
        protocol: Some(IpProtocol::Tcp),
        source: None,
        destination: None,
        source_port: None,
        destination_port: Some(PortRange::one(port)),
    };
    deployment.model.put(rule).unwrap();
    let mut policy = deployment.model.get(policy).unwrap().clone();
    policy.rules.push(id);
    deployment.model.put(policy).unwrap();
}

#[test]
fn a_rule_costs_the_same_among_ten_times_the_ports() {
    assert_cost_is_constant(GATEWAYS + 1..GATEWAYS + 2, |deployment, own| {
        let policy = firewall_policy(deployment, &own.guests[1]);
        add_firewall_rule(deployment, policy, 22);
        move |deployment: &mut Deployment| add_firewall_rule(deployment, policy, 80)
    });
}
