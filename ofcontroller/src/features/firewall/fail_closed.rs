//! What a firewall would have filtered stops when one of its flows is missing.

use deuteron_topology::features::firewall::{FirewallGroup, FirewallPolicy};
use deuteron_topology::{Direction, Port, Stored};

use super::layout::FirewallTable::{self, FirewallPolicies, PortFirewall, RouterFirewall};
use super::layout::{AT_FIREWALL, DENY, GROUPS_DONE};
use crate::pipeline::fail_closed::{FailClosedPolicy, Gates, Missing};
use crate::pipeline::matching::{any, at_slot};
use crate::pipeline::register::INGRESS_RULES;
use crate::pipeline::{Table, stages};

pub struct Policy;

impl FailClosedPolicy for Policy {
    fn record_lacks(&self, gates: &mut Gates, record: &Stored, missing: Missing) -> Option<()> {
        if let Some(port) = record.downcast() {
            port_lacks(gates, port, missing)
        } else if let Some(policy) = record.downcast() {
            policy_lacks(gates, policy)
        } else {
            let group = record.downcast::<FirewallGroup>()?;
            if !(missing.is_everything() || missing.is_in(&[FirewallPolicies]) || missing.is_of(&[DENY])) {
                gates.close_all(group, &[FirewallPolicies]);
            }
            gates.fail_with_ports(group.id)
        }
    }

    fn users_of_node_flow(&self, missing: Missing) -> Option<&'static [u8]> {
        let is_own = missing.is_in(FirewallTable::ALL)
            || missing.matches_on(AT_FIREWALL)
            || missing.matches_on(GROUPS_DONE);
        is_own.then_some(&[PortFirewall as u8, RouterFirewall as u8])
    }

    fn users_of_node(&self) -> &'static [u8] {
        &[FirewallPolicies as u8]
    }
}

fn port_lacks(gates: &mut Gates, port: &Port, missing: Missing) -> Option<()> {
    let (model, group) = (gates.model(), port.attached.get::<FirewallGroup>()?);
    let is_unfiltered = missing.is_everything()
        || missing.is_in(&[stages::ACL_PASS.table, PortFirewall.into(), RouterFirewall.into()]);
    if let Some(router) = port.interface_of() {
        gates.fail(group);
        gates.stop_router(router);
        // The interface's firewall filters at the ports of the guests.
        if is_unfiltered && gates.is_first_visit(port.network) {
            model.referrers::<Port>(port.network).for_each(|guest| _ = gates.stop_guest(guest));
        }
    } else if is_unfiltered {
        let slot = gates.slot_of(port)?;
        gates.fail(group);
        // Its verdict on a flood may stand for other ports with the same firewall.
        gates.close(model.get(port.network)?, Table::Output, at_slot(slot));
    }
    Some(())
}

/// A policy's rules hold only all together, so every connection that it would decide on is refused.
fn policy_lacks(gates: &mut Gates, policy: &FirewallPolicy) -> Option<()> {
    gates.is_first_visit(policy.id).then_some(())?;
    for group in gates.model().referrers::<FirewallGroup>(policy.id) {
        for direction in [Direction::Ingress, Direction::Egress] {
            if group.policy(direction) == Some(policy.id) {
                let connections = any().bits(INGRESS_RULES, direction == Direction::Ingress);
                gates.close(group, FirewallPolicies, connections);
            }
        }
        gates.fail_with_ports(group.id);
    }
    Some(())
}
