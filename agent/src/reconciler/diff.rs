//! Works out the transaction that brings the bridges and their ports to the wanted state.

use deuteron_ovsdb::{Mutation, Row};
use deuteron_protocol::{DatapathId, DecodeError, NodePlan};
use deuteron_topology::Datapath;

use super::bfd::{self, Sessions};
use super::datapath::{self, PROBE_BRIDGE};
use super::{bridges, controllers, feature_ports, layout, ports, ssl};
use crate::Settings;
use crate::feature::Features;
use crate::switch::{NotReady, Switch};
use crate::transaction::Transaction;

/// Without a plan, the bridges keep the controllers, peers and features' ports that they have.
/// The errors are those of the features' configurations.
pub fn diff(
    switch: &Switch,
    settings: &Settings,
    features: Features,
    plan: Option<&NodePlan>,
    service_link: Option<&str>,
    fresh_id: impl FnMut() -> DatapathId,
) -> Result<(Transaction, Vec<DecodeError>), NotReady> {
    let mut transaction = Transaction::default();
    let Some(datapath) = datapath::choose(switch, settings)? else {
        transaction.steps.push("try the kernel datapath".to_owned());
        transaction.add_bridge(PROBE_BRIDGE, Datapath::System, bridges::SECURE, Row::new());
        // `ovs-vswitchd` copies this to `cur_cfg` once it has tried.
        transaction.mutate_root(Mutation::add("next_cfg", 1));
        return Ok((transaction, Vec::new()));
    };
    transaction.remove_probe(switch);
    let sessions = plan.map_or_else(|| Sessions::present(switch), Sessions::planned);
    let mut wanted = layout::bridges(settings, sessions.ports(settings), service_link);
    bfd::stop_changed_echoes(&mut wanted, switch);
    let errors = feature_ports::add(&mut wanted, switch, settings, features, plan);
    bridges::reconcile(&mut transaction, switch, &wanted, datapath, fresh_id);
    let deferred = bridges::defer_patch_ports(&mut transaction, switch, &mut wanted);
    ports::reconcile(&mut transaction, switch, &wanted);
    if let Some(keys) = &settings.keys {
        ssl::reconcile(&mut transaction, switch, keys);
    }
    let scheme = if settings.keys.is_some() { "ssl" } else { "tcp" };
    let targets = plan.map(|plan| plan.controllers.iter().map(|at| format!("{scheme}:{at}")).collect());
    controllers::reconcile(&mut transaction, switch, &wanted, &deferred, targets);
    Ok((transaction, errors))
}

impl Transaction {
    pub fn remove_probe(&mut self, switch: &Switch) {
        if let Some((probe, _)) = switch.bridge(PROBE_BRIDGE) {
            self.mutate_root(Mutation::delete("bridges", probe));
        }
    }
}
