//! Patch, tunnel and service ports, and those of features. Every other port is someone else's.

use std::collections::BTreeMap;

use deuteron_ovsdb::{Mutation, Operation, Row};

use super::feature_ports;
use super::layout::{WantedBridge, WantedPort};
use crate::switch::{Interface, OWNER_KEY, Port, Switch, map};
use crate::transaction::Transaction;

pub fn reconcile(transaction: &mut Transaction, switch: &Switch, wanted: &[WantedBridge]) {
    let mut missing: BTreeMap<&str, (&str, &WantedPort)> = wanted
        .iter()
        .flat_map(|bridge| bridge.ports.iter().map(|port| (port.name.as_str(), (bridge.name.as_str(), port))))
        .collect();
    for bridge in switch.bridges.values() {
        for (row, port) in switch.ports_of(bridge) {
            match missing.get(port.name.as_str()) {
                Some((bridge_name, wanted))
                    if *bridge_name == bridge.name && is_correct(switch, port, wanted) =>
                {
                    correct_bfd(transaction, switch, port, wanted);
                    missing.remove(port.name.as_str());
                }
                None if !port.is_ours() => {}
                _ => {
                    transaction.steps.push(format!("remove {} from {}", port.name, bridge.name));
                    transaction.mutate_bridge(&bridge.name, Mutation::delete("ports", row));
                }
            }
        }
    }
    for (name, (bridge, port)) in missing {
        transaction.steps.push(format!("add {name} to {bridge}"));
        let named = Row::new().with("name", name);
        let interface = named.clone().with("type", &port.interface_type).with("options", &port.options);
        let interface = interface.with("bfd", &port.bfd).with("ofport_request", port.ofport_request);
        let interface = transaction.insert::<Interface>(interface);
        let mut external_ids = map([(OWNER_KEY, "true")]);
        external_ids.extend(feature_ports::external_ids(&port.attachment));
        let port = named.with("interfaces", interface).with("external_ids", external_ids);
        let port = transaction.insert::<Port>(port);
        transaction.mutate_bridge(bridge, Mutation::insert("ports", port));
    }
}

/// In place, so that the port keeps its number and its session stays up.
fn correct_bfd(transaction: &mut Transaction, switch: &Switch, port: &Port, wanted: &WantedPort) {
    if switch.interfaces_of(port).any(|interface| interface.bfd != wanted.bfd) {
        transaction.steps.push(format!("correct the BFD settings of {}", port.name));
        let (named, bfd) = (Row::new().with("name", &port.name), Row::new().with("bfd", &wanted.bfd));
        transaction.operations.push(Operation::update::<Interface>(named, bfd));
    }
}

fn is_correct(switch: &Switch, port: &Port, wanted: &WantedPort) -> bool {
    port.is_ours()
        && switch.interfaces_of(port).all(|interface| {
            interface.name == wanted.name
                && interface.r#type == wanted.interface_type
                && interface.options == wanted.options
                && (wanted.ofport_request.is_none() || interface.ofport_request == wanted.ofport_request)
        })
}
