//! The bridges themselves.

use std::collections::BTreeSet;

use deuteron_ovsdb::{Mutation, Operation, Row, Uuid};
use deuteron_protocol::{Attachment, Bridge as Role, DatapathId};
use deuteron_topology::Datapath;

use super::layout::WantedBridge;
use crate::switch::{Bridge, Interface, Map, Port, Switch, map};
use crate::transaction::Transaction;

/// The controller speaks 1.3. The others are for `ovs-ofctl`, which speaks 1.0 unless told otherwise.
const PROTOCOLS: [&str; 3] = ["OpenFlow10", "OpenFlow13", "OpenFlow15"];
/// Forwards nothing until it is programmed.
pub const SECURE: &str = "secure";
/// Starts as a learning switch. Controllers of the type `service` do not change that, by coming or going.
const STANDALONE: &str = "standalone";

pub fn reconcile(
    transaction: &mut Transaction,
    switch: &Switch,
    wanted: &[WantedBridge],
    datapath: Datapath,
    mut fresh_id: impl FnMut() -> DatapathId,
) {
    let mut taken = BTreeSet::new();
    for WantedBridge { name, role, .. } in wanted {
        let existing = switch.bridge(name);
        // An id that is not pinned follows the MAC addresses of the ports, and two bridges may share it.
        let present_id = existing.and_then(|(_, bridge)| bridge.pinned_id().or(bridge.running_id()));
        let id = present_id.filter(|&id| taken.insert(id)).unwrap_or_else(&mut fresh_id);
        let other_config = map([(Bridge::PINNED_ID, &id.to_string()), ("disable-in-band", "true")]);
        let fail_mode = fail_mode(switch, role, existing.map(|(_, bridge)| bridge));
        match existing {
            Some((row, bridge)) => {
                transaction.correct_bridge(row, bridge, datapath, fail_mode, &other_config)
            }
            None => {
                transaction.steps.push(format!("add the bridge {name} on the {} datapath", datapath.name()));
                let row = Row::new()
                    .with("protocols", BTreeSet::from(PROTOCOLS))
                    .with("other_config", other_config);
                transaction.add_bridge(name, datapath, fail_mode, row);
            }
        }
    }
}

/// The host's address may be on a physical bridge, and its way to the server too. Guests stay apart,
/// for br-int is secure, and tags what it sends.
fn fail_mode(switch: &Switch, role: &Role, present: Option<&Bridge>) -> &'static str {
    // A change of mode flushes the bridge's flows, so it waits while guests' traffic depends on them. A primary
    // controller, such as Neutron's, goes when a server names ours. A restart of the switch clears the status.
    let is_programmed = |bridge: &Bridge| {
        bridge.controller.iter().filter_map(|row| switch.controllers.get(row)).any(|controller| {
            controller.r#type.as_deref() != Some(super::controllers::TYPE)
                || controller.status.contains_key("sec_since_connect")
        })
    };
    match (role, present) {
        (Role::Physical(_), Some(bridge)) if is_secure(bridge) && is_programmed(bridge) => SECURE,
        (Role::Physical(_), _) => STANDALONE,
        _ => SECURE,
    }
}

fn is_secure(bridge: &Bridge) -> bool {
    bridge.fail_mode.as_deref() == Some(SECURE)
}

/// A bridge that stops being secure loses its flows, and those on br-int may count on them. So its patch
/// ports go until `ovs-vswitchd` has caught up, and return under numbers that no flow names. Its controllers
/// go too: they program a new connection at once, but are slow to undo what looks like an operator's change.
/// Returns the bridges that must wait.
pub fn defer_patch_ports(
    transaction: &mut Transaction,
    switch: &Switch,
    wanted: &mut [WantedBridge],
) -> Vec<Role> {
    let is_behind = switch.roots.values().any(|root| root.cur_cfg < root.next_cfg);
    let mut deferred = Vec::new();
    for WantedBridge { role, name, ports } in &*wanted {
        let Some((_, bridge)) = switch.bridge(name).filter(|_| matches!(role, Role::Physical(_))) else {
            continue;
        };
        let is_joined = switch.ports_of(bridge).any(|(_, port)| ports.iter().any(|it| it.name == port.name));
        if is_secure(bridge) && fail_mode(switch, role, Some(bridge)) == STANDALONE {
            transaction.mutate_root(Mutation::add("next_cfg", 1));
            for row in &bridge.controller {
                transaction.mutate_bridge(name, Mutation::delete("controller", row));
            }
            deferred.push(role.clone());
        } else if is_behind && !is_joined {
            deferred.push(role.clone());
        }
    }
    for WantedBridge { role, ports, .. } in wanted {
        ports.retain(|port| {
            !matches!(&port.attachment, Attachment::Patch(far) if deferred.contains(far) || deferred.contains(role))
        });
    }
    deferred
}

impl Transaction {
    pub(super) fn add_bridge(&mut self, name: &str, datapath: Datapath, fail_mode: &str, row: Row) {
        let interface = self.insert::<Interface>(Row::new().with("name", name).with("type", "internal"));
        let port = self.insert::<Port>(Row::new().with("name", name).with("interfaces", interface));
        let row = row.with("name", name).with("ports", port);
        let bridge =
            self.insert::<Bridge>(row.with("datapath_type", datapath.name()).with("fail_mode", fail_mode));
        self.mutate_root(Mutation::insert("bridges", bridge));
    }

    fn correct_bridge(
        &mut self,
        row: Uuid,
        bridge: &Bridge,
        datapath: Datapath,
        fail_mode: &str,
        other_config: &Map,
    ) {
        let before = self.operations.len();
        let mut set = |column, value| {
            self.operations.push(Operation::update::<Bridge>(row, Row::new().with(column, value)));
        };
        if bridge.datapath_name() != datapath.name() {
            set("datapath_type", datapath.name());
        }
        if bridge.fail_mode.as_deref() != Some(fail_mode) {
            set("fail_mode", fail_mode);
        }
        if !PROTOCOLS.iter().all(|&protocol| bridge.protocols.contains(protocol)) {
            self.mutate_bridge(&bridge.name, Mutation::insert("protocols", BTreeSet::from(PROTOCOLS)));
        }
        for (key, value) in other_config {
            if bridge.other_config.get(key) != Some(value) {
                self.set_other_config::<Bridge>(row, key, value);
            }
        }
        if self.operations.len() > before {
            self.steps.push(format!("correct the settings of {}", bridge.name));
        }
    }
}
