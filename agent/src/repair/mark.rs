//! Keeps the database's mark with the switch, where it outlasts the agent and every server.

use deuteron_ovsdb::Mutation;
use deuteron_topology::LogPosition;

use super::Repair;
use crate::switch::{Switch, map};

const KEY: &str = "deuteron-database";

impl Switch {
    pub fn mark(&self) -> Option<LogPosition> {
        self.roots.values().find_map(|root| root.external_ids.get(KEY)?.parse().ok())
    }
}

impl Repair {
    pub fn keep_mark(&mut self, switch: &Switch, told: Option<LogPosition>) {
        if let Some(mark) = told.filter(|_| told != switch.mark()) {
            self.mutate_root(Mutation::delete("external_ids", KEY));
            self.mutate_root(Mutation::insert("external_ids", map([(KEY, &mark.to_string())])));
        }
    }
}
