//! Points the bridges at the controllers.

use std::collections::BTreeSet;

use deuteron_ovsdb::{Mutation, Row};
use deuteron_protocol::Bridge as Role;

use super::layout::WantedBridge;
use crate::switch::{Controller, Switch, map};
use crate::transaction::Transaction;

/// Adding or removing a primary controller would flush the bridge's flows.
pub const TYPE: &str = "service";
const CONNECTION_MODE: &str = "out-of-band";
/// The least that Open vSwitch allows.
const MAX_BACKOFF_MS: i64 = 1000;

/// Open vSwitch backs off for up to 8 s, whatever `max_backoff` says, until it sees the database
/// change while the controller is connected. It forgets again when it restarts. Keeping the state
/// of the connection under this key of `other_config` makes that change. It also marks our rows.
const STATE_KEY: &str = "deuteron-connection";
/// How often `ovs-vswitchd` refreshes a controller's status.
const STATUS_INTERVAL_S: u64 = 5;

pub fn reconcile(
    transaction: &mut Transaction,
    switch: &Switch,
    wanted: &[WantedBridge],
    deferred: &[Role],
    targets: Option<BTreeSet<String>>,
) {
    for bridge in switch.bridges.values().filter(|bridge| wanted.iter().all(|each| each.name != bridge.name))
    {
        let is_ours =
            |row| switch.controllers.get(row).is_some_and(|row| row.other_config.contains_key(STATE_KEY));
        for row in bridge.controller.iter().filter(|&row| is_ours(row)) {
            transaction.steps.push(format!("let go of {}", bridge.name));
            transaction.mutate_bridge(&bridge.name, Mutation::delete("controller", row));
        }
    }
    if let Some(targets) = targets {
        for bridge in wanted.iter().filter(|bridge| !deferred.contains(&bridge.role)) {
            reconcile_bridge(transaction, switch, &bridge.name, targets.clone());
        }
    }
}

fn reconcile_bridge(
    transaction: &mut Transaction,
    switch: &Switch,
    name: &str,
    mut missing: BTreeSet<String>,
) {
    let rows = switch.bridge(name).into_iter().flat_map(|(_, bridge)| &bridge.controller);
    for (&row, controller) in rows.filter_map(|row| switch.controllers.get_key_value(row)) {
        if is_correct(controller) && missing.remove(&controller.target) {
            let state = connection_state(controller);
            if controller.other_config.get(STATE_KEY).is_none_or(|noted| noted != state) {
                transaction.set_other_config::<Controller>(row, STATE_KEY, state);
            }
        } else {
            transaction.steps.push(format!("disconnect {name} from {}", controller.target));
            transaction.mutate_bridge(name, Mutation::delete("controller", row));
        }
    }
    for target in missing {
        transaction.steps.push(format!("connect {name} to {target}"));
        let row = Row::new()
            .with("target", target)
            .with("type", TYPE)
            .with("connection_mode", CONNECTION_MODE)
            .with("max_backoff", MAX_BACKOFF_MS)
            .with("other_config", map([(STATE_KEY, connection_state(&Controller::default()))]));
        let row = transaction.insert::<Controller>(row);
        transaction.mutate_bridge(name, Mutation::insert("controller", row));
    }
}

fn is_correct(controller: &Controller) -> bool {
    controller.r#type.as_deref() == Some(TYPE)
        && controller.connection_mode.as_deref() == Some(CONNECTION_MODE)
        && controller.max_backoff == Some(MAX_BACKOFF_MS)
}

/// A restarted switch may connect before it ever shows as disconnected, so the age counts too.
fn connection_state(controller: &Controller) -> &'static str {
    let age = controller.status.get("sec_since_connect").and_then(|seconds| seconds.parse().ok());
    match (controller.is_connected, age) {
        (false, _) => "down",
        (true, Some(STATUS_INTERVAL_S..)) => "steady",
        (true, _) => "new",
    }
}
