//! The ports of appliances, which look like guests' to the report.

use std::collections::BTreeMap;

use deuteron_ovsdb::{Mutation, Row};

use crate::appliances::{ApplianceInterface, ApplianceInterfaces};
use crate::switch::{Interface, Port, Switch, map};
use crate::transaction::Transaction;

/// Holds the appliance's id. These ports lack the agent's usual key, since ports with that are removed even with no plan.
const APPLIANCE_KEY: &str = "deuteron-appliance";
const PORT_KEY: &str = "iface-id";

impl Transaction {
    pub fn reconcile_appliance_ports(
        &mut self,
        switch: &Switch,
        bridge_name: &str,
        interfaces: &ApplianceInterfaces,
    ) {
        let mut missing: BTreeMap<_, _> = interfaces
            .iter()
            .filter_map(|(&appliance, interface)| Some((appliance, interface.as_ref()?)))
            .collect();
        for bridge in switch.bridges.values() {
            for (row, port) in switch.ports_of(bridge) {
                let Some(owner) = port.external_ids.get(APPLIANCE_KEY) else { continue };
                match owner.parse().ok().and_then(|owner| interfaces.get_key_value(&owner)) {
                    Some((_, None)) => {}
                    Some((owner, Some(interface)))
                        if bridge.name == bridge_name && is_correct(switch, port, interface) =>
                    {
                        missing.remove(owner);
                    }
                    _ => {
                        self.steps.push(format!("remove {} from {}", port.name, bridge.name));
                        self.mutate_bridge(&bridge.name, Mutation::delete("ports", row));
                    }
                }
            }
        }
        for (appliance, ApplianceInterface { link, port }) in missing {
            // Someone else's row of this name would fail the whole transaction.
            let is_conflicting =
                |row: &Port| row.name == *link && !row.external_ids.contains_key(APPLIANCE_KEY);
            for bridge in switch.bridges.values() {
                for (row, _) in switch.ports_of(bridge).filter(|(_, row)| is_conflicting(row)) {
                    self.mutate_bridge(&bridge.name, Mutation::delete("ports", row));
                }
            }
            self.steps.push(format!("add {link} to {bridge_name}"));
            let named = Row::new().with("name", link);
            let interface = named.clone().with("external_ids", map([(PORT_KEY, &port.to_string())]));
            let interface = self.insert::<Interface>(interface);
            let owned = named.with("external_ids", map([(APPLIANCE_KEY, &appliance.to_string())]));
            let row = self.insert::<Port>(owned.with("interfaces", interface));
            self.mutate_bridge(bridge_name, Mutation::insert("ports", row));
        }
    }
}

fn is_correct(switch: &Switch, row: &Port, ApplianceInterface { link, port }: &ApplianceInterface) -> bool {
    switch.interfaces_of(row).all(|interface| {
        interface.name == *link && interface.external_ids.get(PORT_KEY) == Some(&port.to_string())
    })
}
