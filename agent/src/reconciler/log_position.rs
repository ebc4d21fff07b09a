//! Stores the database's log position in OVSDB, where it outlasts the agent and every server.

use deuteron_ovsdb::Mutation;
use deuteron_topology::LogPosition;

use crate::switch::{Switch, map};
use crate::transaction::Transaction;

const KEY: &str = "deuteron-database";

impl Switch {
    pub fn log_position(&self) -> Option<LogPosition> {
        self.roots.values().find_map(|root| root.external_ids.get(KEY)?.parse().ok())
    }
}

impl Transaction {
    pub fn store_log_position(&mut self, switch: &Switch, received: Option<LogPosition>) {
        if let Some(log_position) = received.filter(|_| received != switch.log_position()) {
            self.mutate_root(Mutation::delete("external_ids", KEY));
            self.mutate_root(Mutation::insert("external_ids", map([(KEY, &log_position.to_string())])));
        }
    }
}
