//! An appliance's port has anti-spoofing like any other, and needs no security group.

use deuteron_topology::{Appliance, Family, NodeBinding, Scope};

use super::Table;
use super::matching::{at_slot, set_flag};
use super::port_security::allow_address;
use super::register::ALLOWED;
use crate::compiler::{Output, Rules, View};

pub fn register(rules: &mut Rules) {
    rules.each(appliance);
}

fn appliance(view: &View, appliance: &Appliance, out: &mut Output) -> Option<()> {
    let first = view.get(appliance.port)?;
    for port in appliance.ports().filter_map(|port| view.get(port)) {
        let Some(NodeBinding { node, slot }) = port.node_binding() else { continue };
        let mut flows = out.br_int(Scope::of(node));
        flows.flow(Table::Groups, 150, at_slot(slot), [set_flag(ALLOWED)]);
        if port.id != first.id {
            let own = Family::BOTH.map(|family| first.addresses().find(|&address| family == address.into()));
            own.into_iter()
                .flatten()
                .for_each(|address| allow_address(&mut flows, slot, port.mac, address.into()));
        }
    }
    Some(())
}
