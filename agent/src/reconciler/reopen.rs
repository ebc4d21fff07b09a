//! Makes the switch open a device again. A new OpenFlow number does that, and keeps the row that os-vif wrote.

use std::collections::BTreeSet;
use std::ops::Range;

use deuteron_ovsdb::{Operation, Row};

use crate::feature::FEATURE_OFPORTS;
use crate::switch::{Interface, Switch};
use crate::transaction::Transaction;

/// Open vSwitch gives none of these out by itself.
const SPARE_OFPORTS: Range<i64> = 0x8000..FEATURE_OFPORTS.start;

impl Transaction {
    pub fn reopen(&mut self, switch: &Switch, names: &BTreeSet<String>) {
        if names.is_empty() {
            return;
        }
        let numbers = switch.interfaces.values().flat_map(|it| [it.ofport, it.ofport_request]);
        let mut taken: BTreeSet<i64> = numbers.flatten().collect();
        for (&row, interface) in switch.interfaces.iter().filter(|(_, it)| names.contains(&it.name)) {
            if interface.ofport_request.is_some_and(|request| interface.ofport != Some(request)) {
                continue;
            }
            // The kernel's indexes only grow, so this is no number that flows of a port just gone may name.
            let start = interface.ifindex.unwrap_or(0).rem_euclid(SPARE_OFPORTS.end - SPARE_OFPORTS.start);
            let mut candidates = SPARE_OFPORTS.skip(start as usize).chain(SPARE_OFPORTS);
            if let Some(number) = candidates.find(|&number| taken.insert(number)) {
                self.steps.push(format!("open {} again", interface.name));
                let request = Row::new().with("ofport_request", number);
                self.operations.push(Operation::update::<Interface>(row, request));
            }
        }
    }
}
