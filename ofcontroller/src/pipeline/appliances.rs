//! An appliance's port has anti-spoofing like any other, and needs no security group.

use deuteron_topology::{Appliance, Scope};

use super::Table;
use super::matching::{at_slot, set_flag};
use super::register::ALLOWED;
use crate::compiler::{Output, Rules, View};

pub fn register(rules: &mut Rules) {
    rules.each(appliance);
}

fn appliance(view: &View, appliance: &Appliance, out: &mut Output) -> Option<()> {
    for binding in appliance.ports().filter_map(|port| view.get(port)?.node_binding()) {
        out.br_int(Scope::of(binding.node)).flow(
            Table::Groups,
            150,
            at_slot(binding.slot),
            [set_flag(ALLOWED)],
        );
    }
    Some(())
}
