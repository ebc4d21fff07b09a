//! Compiling change by change gives the same flows as compiling from nothing, and costs far less.

use std::cell::RefCell;
use std::collections::BTreeSet;

use deuteron_ofcontroller::FEATURES;
use deuteron_ofcontroller::compiler::{Item, ItemKey};
use deuteron_ofcontroller::pipeline::Table;
use deuteron_protocol::Bridge;
use deuteron_topology::{KINDS, Kind, Port, PortStatus};
use proptest::prelude::*;

use crate::cloud::bridges;
use crate::properties::{CloudChange, check, seed, steps};
use crate::{Run, from_nothing};

/// What the random clouds have had.
#[derive(Default)]
struct Coverage {
    kinds: BTreeSet<Kind>,
    tables: BTreeSet<u8>,
    migration_stages: BTreeSet<(usize, bool)>,
}

impl Coverage {
    fn add(&mut self, Run { cloud, switches, .. }: &Run) {
        self.kinds.extend(cloud.model.iter().map(|record| record.reference().kind));
        for port in cloud.model.all::<Port>().filter(|port| port.node_bindings().count() == 2) {
            self.migration_stages.insert((port.awaited_at().count(), port.has_moved));
        }
        let br_int = switches.iter().filter(|(bridge, _)| bridge.1 == Bridge::Integration);
        let keys = br_int.flat_map(|(_, switch)| switch.items.keys());
        self.tables.extend(
            keys.filter_map(|key| if let ItemKey::Flow(flow) = key { Some(flow.table()) } else { None }),
        );
    }
}

/// Whether to compile after the change. Otherwise it joins the next in a batch.
type Step = (CloudChange, bool);

impl Run {
    fn take_steps(&mut self, steps: Vec<Step>, coverage: &RefCell<Coverage>) {
        for batch in [&[][..]].into_iter().chain(steps.chunks(20)) {
            for &(change, compiles) in batch {
                let changed_bridge = change.apply(&mut self.cloud);
                self.follow_cloud(changed_bridge);
                if compiles {
                    self.compile();
                }
            }
            self.compile();
            self.assert_as_from_nothing();
            coverage.borrow_mut().add(self);
        }
    }

    fn assert_removal_leaves_no_flow(mut self) {
        while self.cloud.remove_one().is_some() {
            self.follow_cloud(None);
            self.compile();
        }
        assert!(self.switches.values().all(|switch| switch.items.is_empty()), "flows were left behind");
    }

    fn assert_as_from_nothing(&mut self) {
        let fresh = from_nothing(&self.cloud);
        for bridge in bridges() {
            let (program, held) =
                (fresh.program(&bridge), &self.switches.entry(bridge.clone()).or_default().items);
            let edits = program.edits_from(held.values().cloned());
            let lines = |items: &[Item]| items.iter().map(Item::to_string).collect::<Vec<_>>();
            let keys: BTreeSet<_> = program.items().map(Item::key).collect();
            assert_eq!(keys.len(), program.items().count(), "two scopes want one match");
            assert!(
                edits.is_empty(),
                "{bridge:?} lacks {:#?} and has {:#?}",
                lines(&edits.add),
                lines(&edits.remove)
            );
        }
    }
}

#[test]
fn incremental_equals_from_nothing() {
    let (coverage, compiles) = (RefCell::default(), prop::bool::weighted(0.55));
    check(2, (seed(), steps((CloudChange::any(), compiles), 880)), |(seed, steps)| {
        let mut run = Run::new(seed);
        run.take_steps(steps, &coverage);
        run.assert_removal_leaves_no_flow();
    });
    // The core's changes soon break an orderly cloud, so the features' changes come first.
    let (first, then) =
        (steps((CloudChange::of_feature(), compiles), 200), steps((CloudChange::any(), compiles), 680));
    check(2, (seed(), first, then), |(seed, first, then)| {
        let mut run = Run::orderly(seed);
        run.take_steps([first, then].concat(), &coverage);
        run.assert_removal_leaves_no_flow();
    });

    let Coverage { kinds, mut tables, migration_stages } = coverage.take();
    // The switch fills the first, only a crowded node the second, and sessions the third.
    tables.extend([Table::Fdb, Table::FloodPart, Table::Flushes].map(u8::from));
    let all_tables = FEATURES.layout.tables(&Bridge::Integration).map(|table| table.number);
    assert_eq!(migration_stages.len(), 4, "the clouds must have every stage of a migration");
    assert_eq!(kinds, KINDS.iter().copied().collect(), "the clouds must have every kind of record");
    assert_eq!(tables, all_tables.collect(), "the clouds must fill every table");
}

#[test]
fn a_change_of_one_port_recomputes_no_other_and_one_of_status_nothing() {
    let mut run = Run::new(7);
    (0..600).for_each(|_| run.change());
    run.compile();
    let bound: Vec<Port> =
        run.cloud.model.all::<Port>().filter(|port| port.node().is_some()).cloned().collect();
    assert!(bound.len() > 2);
    let mut put = |port: Port| {
        run.cloud.model.put(port).unwrap();
        run.compiler.set_model(run.cloud.model.clone());
        run.compiler.compile()
    };
    for port in bound {
        let compiled = put(Port { status: PortStatus::Active, ..port.clone() });
        assert!(compiled.recomputed.is_empty() && compiled.changed.is_empty());
        let compiled = put(Port { admin_state_up: !port.admin_state_up, ..port.clone() });
        let ports = compiled.recomputed.iter().filter_map(|subject| subject.record().id::<Port>());
        assert_eq!(ports.collect::<Vec<_>>(), [port.id]);
    }
}
