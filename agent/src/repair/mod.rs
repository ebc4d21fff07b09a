//! Works out the transaction that makes a switch right. It is empty when the switch is.
//!
//! Repeating one is harmless: names are unique, so a second insert fails and changes nothing.

mod bridges;
mod controllers;
mod managers;
mod mark;
mod plugs;
mod ports;
mod queues;
mod reopen;
mod ssl;

use deuteron_ovsdb::{Mutation, NewRow, Operation, Row, Table, Uuid};
use deuteron_protocol::{DatapathId, NodePlan};
use deuteron_topology::Datapath;

use crate::datapath::{self, PROBE_BRIDGE};
use crate::switch::{Bridge, NotReady, Root, Switch};
use crate::{Settings, layout, peers};
pub use managers::OS_VIF;

#[derive(Debug, Default)]
pub struct Repair {
    pub operations: Vec<Operation>,
    /// What the operations do, for the log.
    pub steps: Vec<String>,
}

/// Without a plan, the bridges keep the controllers, peers and queues that they have.
pub fn repair(
    switch: &Switch,
    settings: &Settings,
    plan: Option<&NodePlan>,
    service_link: Option<&str>,
    fresh_id: impl FnMut() -> DatapathId,
) -> Result<Repair, NotReady> {
    let mut repair = Repair::default();
    let Some(datapath) = datapath::choose(switch, settings)? else {
        repair.steps.push("try the kernel datapath".to_owned());
        repair.add_bridge(PROBE_BRIDGE, Datapath::System, bridges::SECURE, Row::new());
        // `ovs-vswitchd` copies this to `cur_cfg` once it has tried.
        repair.mutate_root(Mutation::add("next_cfg", 1));
        return Ok(repair);
    };
    repair.remove_probe(switch);
    let peers = plan.map_or_else(|| peers::present(switch), |plan| plan.peers.clone());
    let mut wanted = layout::bridges(settings, &peers, service_link);
    bridges::repair(&mut repair, switch, &wanted, datapath, fresh_id);
    let withheld = bridges::withhold(&mut repair, switch, &mut wanted);
    ports::repair(&mut repair, switch, &wanted);
    if let Some(plan) = plan {
        let capacities = datapath::bandwidths(settings, datapath);
        queues::repair(&mut repair, switch, &settings.bridge_mappings, &capacities, &plan.guarantees);
    }
    if let Some(keys) = &settings.keys {
        ssl::repair(&mut repair, switch, keys);
    }
    let scheme = if settings.keys.is_some() { "ssl" } else { "tcp" };
    let targets = plan.map(|plan| plan.controllers.iter().map(|at| format!("{scheme}:{at}")).collect());
    controllers::repair(&mut repair, switch, &wanted, &withheld, targets);
    Ok(repair)
}

impl Repair {
    pub fn remove_probe(&mut self, switch: &Switch) {
        if let Some((probe, _)) = switch.bridge(PROBE_BRIDGE) {
            self.mutate_root(Mutation::delete("bridges", probe));
        }
    }

    fn insert<T: Table>(&mut self, row: Row) -> NewRow {
        let id = NewRow(self.operations.len());
        self.operations.push(Operation::insert::<T>(id, row));
        id
    }

    fn mutate_root(&mut self, mutation: Mutation) {
        self.operations.push(Operation::mutate::<Root>(Row::new(), &[mutation]));
    }

    /// Goes by name, which also finds a bridge that this transaction adds.
    fn mutate_bridge(&mut self, name: &str, mutation: Mutation) {
        self.operations.push(Operation::mutate::<Bridge>(Row::new().with("name", name), &[mutation]));
    }

    /// Sets one key of `other_config`, and spares the others.
    fn configure<T: Table>(&mut self, row: Uuid, key: &str, value: &str) {
        let pair = crate::switch::map([(key, value)]);
        let mutations = [Mutation::delete("other_config", key), Mutation::insert("other_config", pair)];
        self.operations.push(Operation::mutate::<T>(row, &mutations));
    }
}
