//! The compiler, on random clouds.

mod admission;
mod budget;
mod closed;
mod cloud;
mod copies;
mod declarations;
mod deployment;
mod fairness;
mod feature_cost;
mod features;
mod floods;
mod growth;
mod incremental;
mod ovs;
mod properties;
mod reference;

use std::collections::BTreeMap;

use cloud::{Cloud, bridges};
use deuteron_ofcontroller::FEATURES;
use deuteron_ofcontroller::compiler::{BridgeId, Compiler, Cookie, Item, ItemKey, Program};

use deuteron_protocol::Bridge;
use deuteron_topology::Settings;

fn compiler() -> Compiler {
    Compiler::new(FEATURES.rules(), Settings::default())
}

fn from_nothing(cloud: &Cloud) -> Compiler {
    let mut compiler = compiler();
    compiler.set_model(cloud.model.clone());
    cloud
        .port_maps
        .iter()
        .for_each(|(bridge, port_map)| compiler.set_port_map(bridge.clone(), port_map.clone()));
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

    /// Starts with every feature in working order, which chance alone seldom brings about.
    fn orderly(seed: u64) -> Self {
        let cloud = Cloud::orderly(seed);
        let compiler = from_nothing(&cloud);
        let mut switches = BTreeMap::<_, Switch>::new();
        for bridge in bridges() {
            switches.entry(bridge.clone()).or_default().follow(compiler.program(&bridge));
        }
        Self { cloud, compiler, switches }
    }

    fn change(&mut self) {
        let changed_bridge = self.cloud.change();
        self.follow_cloud(changed_bridge);
    }

    fn follow_cloud(&mut self, changed_bridge: Option<BridgeId>) {
        self.compiler.set_model(self.cloud.model.clone());
        if let Some(bridge) = changed_bridge {
            self.compiler.set_port_map(bridge.clone(), self.cloud.port_maps[&bridge].clone());
        }
    }

    fn compile(&mut self) {
        for bridge in self.compiler.compile().changed {
            self.switches.entry(bridge.clone()).or_default().follow(self.compiler.program(&bridge));
        }
        assert!(self.compiler.faults().is_empty(), "{:?}", self.compiler.faults());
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
