//! The bridges themselves.

use std::collections::BTreeSet;

use deuteron_ovsdb::{Mutation, Operation, Row, Uuid};
use deuteron_topology::{Datapath, DatapathId};

use super::Repair;
use crate::layout::WantedBridge;
use crate::switch::{Bridge, Interface, Map, Port, Switch, map};

/// The controller speaks 1.3. The others are for `ovs-ofctl`, which speaks 1.0 unless told otherwise.
const PROTOCOLS: [&str; 3] = ["OpenFlow10", "OpenFlow13", "OpenFlow15"];
const FAIL_MODE: &str = "secure";

pub fn repair(
    repair: &mut Repair,
    switch: &Switch,
    wanted: &[WantedBridge],
    datapath: Datapath,
    mut fresh_id: impl FnMut() -> DatapathId,
) {
    let mut taken = BTreeSet::new();
    for WantedBridge { name, .. } in wanted {
        let existing = switch.bridge(name);
        // An id that is not pinned follows the MAC addresses of the ports, and two bridges may share it.
        let present_id = existing.and_then(|(_, bridge)| bridge.pinned_id().or(bridge.running_id()));
        let id = present_id.filter(|&id| taken.insert(id)).unwrap_or_else(&mut fresh_id);
        let other_config = map([(Bridge::PINNED_ID, &id.to_string()), ("disable-in-band", "true")]);
        match existing {
            Some((row, bridge)) => repair.correct_bridge(row, bridge, datapath, &other_config),
            None => {
                repair.steps.push(format!("add the bridge {name} on the {} datapath", datapath.name()));
                let row = Row::new()
                    .with("protocols", BTreeSet::from(PROTOCOLS))
                    .with("other_config", other_config);
                repair.add_bridge(name, datapath, row);
            }
        }
    }
}

impl Repair {
    pub(super) fn add_bridge(&mut self, name: &str, datapath: Datapath, row: Row) {
        let interface = self.insert::<Interface>(Row::new().with("name", name).with("type", "internal"));
        let port = self.insert::<Port>(Row::new().with("name", name).with("interfaces", interface));
        let row = row.with("name", name).with("ports", port);
        let bridge =
            self.insert::<Bridge>(row.with("datapath_type", datapath.name()).with("fail_mode", FAIL_MODE));
        self.mutate_root(Mutation::insert("bridges", bridge));
    }

    fn correct_bridge(&mut self, row: Uuid, bridge: &Bridge, datapath: Datapath, other_config: &Map) {
        let before = self.operations.len();
        let mut set = |column, value| {
            self.operations.push(Operation::update::<Bridge>(row, Row::new().with(column, value)));
        };
        if bridge.datapath_name() != datapath.name() {
            set("datapath_type", datapath.name());
        }
        if bridge.fail_mode.as_deref() != Some(FAIL_MODE) {
            set("fail_mode", FAIL_MODE);
        }
        if !PROTOCOLS.iter().all(|&protocol| bridge.protocols.contains(protocol)) {
            self.mutate_bridge(&bridge.name, Mutation::insert("protocols", BTreeSet::from(PROTOCOLS)));
        }
        for (key, value) in other_config {
            if bridge.other_config.get(key) != Some(value) {
                self.configure::<Bridge>(row, key, value);
            }
        }
        if self.operations.len() > before {
            self.steps.push(format!("correct the settings of {}", bridge.name));
        }
    }
}
