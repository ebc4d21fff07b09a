//! What a change to a firewall costs.

use deuteron_topology::features::firewall::{FirewallAction, FirewallGroup, FirewallPolicy, FirewallRule};
use deuteron_topology::*;

use crate::estate::{Estate, GATEWAYS};
use crate::feature_cost::{assert_cost_is_constant, attach};

/// The ingress policy of a new group.
fn firewall_policy(estate: &mut Estate, guest: &Port) -> Id<FirewallPolicy> {
    let ((id, key), meta) = (estate.name(), Meta::default);
    estate
        .model
        .put(FirewallPolicy { id, meta: meta(), key, shared: false, audited: false, rules: vec![] })
        .unwrap();
    let (ingress, (group, key)) = (Some(id), estate.name());
    let group = FirewallGroup {
        id: group,
        meta: meta(),
        key,
        admin_state_up: true,
        shared: false,
        ingress,
        egress: None,
    };
    attach(estate, guest.id, group);
    id
}

fn add_firewall_rule(estate: &mut Estate, policy: Id<FirewallPolicy>, port: u16) {
    let (id, key) = estate.name();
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
    estate.model.put(rule).unwrap();
    let mut policy = estate.model.get(policy).unwrap().clone();
    policy.rules.push(id);
    estate.model.put(policy).unwrap();
}

#[test]
fn a_rule_costs_the_same_among_ten_times_the_ports() {
    assert_cost_is_constant(GATEWAYS + 1..GATEWAYS + 2, |estate, own| {
        let policy = firewall_policy(estate, &own.guests[1]);
        add_firewall_rule(estate, policy, 22);
        move |estate: &mut Estate| add_firewall_rule(estate, policy, 80)
    });
}
