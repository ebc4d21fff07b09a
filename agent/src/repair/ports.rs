//! Patch, tunnel and service ports. Every other port is someone else's.

use std::collections::BTreeMap;

use deuteron_ovsdb::{Mutation, Row};

use super::Repair;
use crate::layout::{WantedBridge, WantedPort};
use crate::switch::{Interface, Port, Switch, map};

pub fn repair(repair: &mut Repair, switch: &Switch, wanted: &[WantedBridge]) {
    let mut missing: BTreeMap<&str, (&str, &WantedPort)> = wanted
        .iter()
        .flat_map(|bridge| bridge.ports.iter().map(|port| (port.name.as_str(), (bridge.name.as_str(), port))))
        .collect();
    for bridge in switch.bridges.values() {
        for (row, port) in switch.ports_of(bridge) {
            match missing.get(port.name.as_str()) {
                Some((home, wanted)) if *home == bridge.name && is_right(switch, port, wanted) => {
                    missing.remove(port.name.as_str());
                }
                None if !port.is_ours() => {}
                _ => {
                    repair.steps.push(format!("remove {} from {}", port.name, bridge.name));
                    repair.mutate_bridge(&bridge.name, Mutation::delete("ports", row));
                }
            }
        }
    }
    for (name, (bridge, port)) in missing {
        repair.steps.push(format!("add {name} to {bridge}"));
        let named = Row::new().with("name", name);
        let interface = named.clone().with("type", port.interface_type).with("options", &port.options);
        let interface = repair.insert::<Interface>(interface.with("bfd", &port.bfd));
        let port = named.with("interfaces", interface).with("external_ids", map([(Port::OWNER_KEY, "true")]));
        let port = repair.insert::<Port>(port);
        repair.mutate_bridge(bridge, Mutation::insert("ports", port));
    }
}

fn is_right(switch: &Switch, port: &Port, wanted: &WantedPort) -> bool {
    port.is_ours()
        && switch.interfaces_of(port).all(|interface| {
            interface.name == wanted.name
                && interface.r#type == wanted.interface_type
                && interface.options == wanted.options
                && interface.bfd == wanted.bfd
        })
}
