//! An appliance's port is guarded against forgery like any other, and needs no security group.

use deuteron_topology::{Appliance, Scope};

use crate::compiler::{Output, Rules, View};
use crate::pipeline::Table;
use crate::pipeline::matching::{at_slot, raise};
use crate::pipeline::register::ALLOWED;

pub fn register(rules: &mut Rules) {
    rules.each(appliance);
}

fn appliance(view: &View, appliance: &Appliance, out: &mut Output) -> Option<()> {
    let node_binding = view.get(appliance.port)?.node_binding()?;
    out.br_int(Scope::of(node_binding.node)).flow(
        Table::Groups,
        150,
        at_slot(node_binding.slot),
        [raise(ALLOWED)],
    );
    Some(())
}
