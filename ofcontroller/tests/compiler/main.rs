//! The compiler, on random clouds.

mod admission;
mod budget;
mod closed;
mod cloud;
mod estate;
mod fairness;
mod floods;
mod growth;
mod plugin_growth;

use std::collections::{BTreeMap, BTreeSet};

use cloud::{Cloud, bridges};
use deuteron_ofcontroller::FEATURES;
use deuteron_ofcontroller::compiler::{BridgeId, Compiler, Cookie, Item, ItemKey, Program};
use deuteron_ofcontroller::pipeline::Table;
use deuteron_protocol::Bridge;
use deuteron_topology::{KINDS, Kind, Port, PortStatus, Settings};

fn compiler() -> Compiler {
    Compiler::new(FEATURES.rules(), Settings::default())
}

fn from_nothing(cloud: &Cloud) -> Compiler {
    let mut compiler = compiler();
    compiler.set_model(cloud.model.clone());
    cloud.wirings.iter().for_each(|(bridge, wiring)| compiler.set_port_map(bridge.clone(), wiring.clone()));
    compiler.compile();
    compiler
}

/// Knows only the edits that it was sent, and only when the compiler said that its program changed.
#[derive(Default)]
struct Switch {
    installed: Program,
    items: BTreeMap<ItemKey, Item>,
}

impl Switch {
    fn follow(&mut self, program: Program) {
        let edits = program.edits_since(&self.installed);
        for item in &edits.remove {
            assert_eq!(self.items.remove(&item.key()).as_ref(), Some(item));
        }
        let overwritten: Vec<_> =
            edits.add.into_iter().filter_map(|item| self.items.insert(item.key(), item)).collect();
        assert_eq!(overwritten, edits.overwritten);
        self.installed = program;
    }
}

struct Run {
    cloud: Cloud,
    compiler: Compiler,
    switches: BTreeMap<BridgeId, Switch>,
}

impl Run {
    fn new(seed: u64) -> Self {
        Self { cloud: Cloud::new(seed), compiler: compiler(), switches: BTreeMap::new() }
    }

    /// Starts with every plugin in working order, which chance alone seldom brings about.
    fn orderly(seed: u64) -> Self {
        let cloud = Cloud::orderly(seed);
        let compiler = from_nothing(&cloud);
        let mut switches = BTreeMap::<_, Switch>::new();
        for bridge in bridges() {
            switches.entry(bridge.clone()).or_default().follow(compiler.program(&bridge));
        }
        Self { cloud, compiler, switches }
    }

    fn change_plugin(&mut self) {
        self.cloud.change_plugin();
        self.compiler.set_model(self.cloud.model.clone());
    }

    fn change(&mut self) {
        let rewired = self.cloud.change();
        self.compiler.set_model(self.cloud.model.clone());
        if let Some(bridge) = rewired {
            self.compiler.set_port_map(bridge.clone(), self.cloud.wirings[&bridge].clone());
        }
    }

    fn compile(&mut self) {
        for bridge in self.compiler.compile().changed {
            self.switches.entry(bridge.clone()).or_default().follow(self.compiler.program(&bridge));
        }
        assert!(self.compiler.faults().is_empty(), "{:?}", self.compiler.faults());
    }

    fn assert_as_from_nothing(&mut self, when: &str) {
        let fresh = from_nothing(&self.cloud);
        for bridge in bridges() {
            let (program, held) =
                (fresh.program(&bridge), &self.switches.entry(bridge.clone()).or_default().items);
            let edits = program.edits_from(held.values().cloned());
            let lines = |items: &[Item]| items.iter().map(Item::to_string).collect::<Vec<_>>();
            let keys: BTreeSet<_> = program.items().map(Item::key).collect();
            assert_eq!(keys.len(), program.items().count(), "{when}, two scopes want one match");
            assert!(
                edits.is_empty(),
                "{when}, {bridge:?} lacks {:#?} and has {:#?}",
                lines(&edits.add),
                lines(&edits.remove)
            );
        }
    }
}

#[test]
fn incremental_equals_from_nothing() {
    // The switch fills the first, only a crowded node the second, and sessions the third.
    let unfilled = [Table::Fdb, Table::FloodPart, Table::Flushes];
    let (mut kinds, mut tables) = (BTreeSet::<Kind>::new(), BTreeSet::from(unfilled.map(u8::from)));
    let mut stages = BTreeSet::new();
    for seed in 0..4 {
        let is_orderly = seed >= 2;
        let mut run = if is_orderly { Run::orderly(seed) } else { Run::new(seed) };
        for step in 0..=900 {
            match step {
                0 => {}
                // The core's changes soon break an orderly cloud, so the plugins have it to themselves first.
                _ if step % 4 == 0 || is_orderly && step < 200 => run.change_plugin(),
                _ => run.change(),
            }
            // One change at a time, and batches too.
            if step % 10 < 6 {
                run.compile();
            }
            if step % 20 == 0 {
                run.assert_as_from_nothing(&format!("seed {seed}, step {step}"));
                kinds.extend(run.cloud.model.iter().map(|record| record.reference().kind));
                for port in run.cloud.model.all::<Port>().filter(|port| port.node_bindings().count() == 2) {
                    stages.insert((port.awaited_at().count(), port.has_moved));
                }
                let br_int = run.switches.iter().filter(|(bridge, _)| bridge.1 == Bridge::Integration);
                let keys = br_int.flat_map(|(_, switch)| switch.items.keys());
                tables.extend(
                    keys.filter_map(
                        |key| if let ItemKey::Flow(flow) = key { Some(flow.table()) } else { None },
                    ),
                );
            }
        }
        while run.cloud.remove_one().is_some() {
            run.compiler.set_model(run.cloud.model.clone());
            run.compile();
        }
        assert!(run.switches.values().all(|switch| switch.items.is_empty()), "seed {seed} left flows behind");
    }
    assert_eq!(stages.len(), 4, "the clouds must have every stage of a migration");
    assert_eq!(kinds, KINDS.iter().copied().collect(), "the clouds must have every kind of record");
    assert_eq!(
        tables,
        FEATURES.layout.tables(&Bridge::Integration).map(|table| table.number).collect(),
        "the clouds must fill every table"
    );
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

#[test]
fn every_cookie_names_a_record() {
    let mut run = Run::new(8);
    (0..600).for_each(|_| run.change());
    run.compile();
    [run, Run::orderly(8)].iter().for_each(assert_cookies_name_records);
}

fn assert_cookies_name_records(run: &Run) {
    let items = run.switches.values().flat_map(|switch| switch.items.values());
    let flows: Vec<_> =
        items.filter_map(|item| if let Item::Flow(flow) = item { Some(flow) } else { None }).collect();
    assert!(flows.len() > 300);
    for flow in flows {
        assert!(Cookie(flow.cookie()).record(&run.cloud.model).is_some(), "{}", flow.decode());
    }
}

#[test]
fn on_the_userspace_datapath_only_a_checked_recirculation_follows_conntrack() {
    use deuteron_openflow::Action;
    let is_checked = |table| FEATURES.layout.conntrack_targets().any(|it| it == table);
    let mut seen = 0;
    for run in (0..4).map(Run::orderly) {
        let compiler = from_nothing(&run.cloud);
        for node in run.cloud.model.all::<deuteron_topology::Node>() {
            let program = compiler.program(&(node.id, Bridge::Integration));
            for item in program.items().filter(|_| node.facts.datapath == deuteron_topology::Datapath::Netdev)
            {
                let Item::Flow(flow) = item else { continue };
                for action in flow.decode().actions {
                    assert!(!matches!(action, Action::Ct(_)), "{item}");
                    if let Action::Clone(inner) = action
                        && let Some(Action::Ct(ct)) = inner.last()
                    {
                        assert!(ct.table.is_none_or(is_checked), "{item}");
                        seen += 1;
                    }
                }
            }
        }
    }
    assert!(seen > 0);
}
