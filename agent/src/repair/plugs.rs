//! The ports of appliances, which look like guests' to the report.

use std::collections::BTreeMap;

use deuteron_ovsdb::{Mutation, Row};

use super::Repair;
use crate::appliances::{Plug, Plugs};
use crate::switch::{Interface, Port, Switch, map};

/// Holds the appliance's id. It differs from [`Port::OWNER_KEY`], whose ports go even with no plan.
const OWNER_KEY: &str = "deuteron-appliance";
const PORT_KEY: &str = "iface-id";

impl Repair {
    pub fn keep_plugs(&mut self, switch: &Switch, home: &str, plugs: &Plugs) {
        let mut missing: BTreeMap<_, _> =
            plugs.iter().filter_map(|(&appliance, plug)| Some((appliance, plug.as_ref()?))).collect();
        for bridge in switch.bridges.values() {
            for (row, port) in switch.ports_of(bridge) {
                let Some(owner) = port.external_ids.get(OWNER_KEY) else { continue };
                match owner.parse().ok().and_then(|owner| plugs.get_key_value(&owner)) {
                    Some((_, None)) => {}
                    Some((owner, Some(plug))) if bridge.name == home && is_right(switch, port, plug) => {
                        missing.remove(owner);
                    }
                    _ => {
                        self.steps.push(format!("remove {} from {}", port.name, bridge.name));
                        self.mutate_bridge(&bridge.name, Mutation::delete("ports", row));
                    }
                }
            }
        }
        for (appliance, Plug { link, port }) in missing {
            // Someone else's row of this name would fail the whole transaction.
            let is_usurper = |row: &Port| row.name == *link && !row.external_ids.contains_key(OWNER_KEY);
            for bridge in switch.bridges.values() {
                for (row, _) in switch.ports_of(bridge).filter(|(_, row)| is_usurper(row)) {
                    self.mutate_bridge(&bridge.name, Mutation::delete("ports", row));
                }
            }
            self.steps.push(format!("add {link} to {home}"));
            let named = Row::new().with("name", link);
            let interface = named.clone().with("external_ids", map([(PORT_KEY, &port.to_string())]));
            let interface = self.insert::<Interface>(interface);
            let owned = named.with("external_ids", map([(OWNER_KEY, &appliance.to_string())]));
            let row = self.insert::<Port>(owned.with("interfaces", interface));
            self.mutate_bridge(home, Mutation::insert("ports", row));
        }
    }
}

fn is_right(switch: &Switch, row: &Port, Plug { link, port }: &Plug) -> bool {
    switch.interfaces_of(row).all(|interface| {
        interface.name == *link && interface.external_ids.get(PORT_KEY) == Some(&port.to_string())
    })
}
