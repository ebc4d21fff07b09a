//! One project's large change beside another's small ones.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use deuteron_ofcontroller::compiler::{
    BridgeId, Compiled, Compiler, Dormant, FLOWS_IN_A_STEP, Fork, Merge, Program, Scheduler,
};
use deuteron_ofcontroller::port_map::{PortMap, PortState};
use deuteron_protocol::*;
use deuteron_topology::*;
use proptest::prelude::*;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::Value;
use tokio::time::Instant;

use crate::Switch;
use crate::cloud::{Cloud, bridges};
use crate::deployment::{Deployment, Net};
use crate::properties::{CloudChange, check, seed, steps};

/// The same record in `project`, if its kind has projects.
pub fn owned_by(record: &Stored, project: &str) -> Stored {
    let mut json: Value = serde_json::from_str(&record.to_json().unwrap()).unwrap();
    if let Some(meta) = json.get_mut("meta").filter(|_| record.reference().kind != Node::KIND) {
        meta["project_id"] = project.into();
    }
    record.reference().kind.decode(&json.to_string()).unwrap()
}

/// A scheduler, and the switches that follow it. Forks run only when they are told to.
struct Stage {
    scheduler: Scheduler,
    compiler: Compiler,
    fork: Option<Box<Fork>>,
    switches: BTreeMap<BridgeId, Switch>,
    /// The records as the tests make them, and as they are with their projects.
    plain: Model,
    model: Model,
    now: Instant,
}

impl Stage {
    fn new(scheduler: Scheduler) -> Self {
        let (fork, switches, plain, model) = Default::default();
        Self { scheduler, compiler: crate::compiler(), fork, switches, plain, model, now: Instant::now() }
    }

    fn commit(&mut self, plain: &Model, project_of: impl Fn(RecordRef) -> &'static str) {
        let changes = Vec::from_iter(plain.changes_since(&self.plain));
        changes.iter().for_each(|change| drop(self.model.remove(change.record)));
        for record in changes.iter().filter_map(|change| change.after) {
            self.model.put_stored(owned_by(record, project_of(record.reference()))).unwrap();
        }
        self.plain = plain.clone();
        self.scheduler.set_model(self.model.clone());
    }

    fn step(&mut self, mut compiled: Compiled) {
        compiled.absorb(self.scheduler.step(&mut self.compiler, self.now));
        for bridge in compiled.changed {
            self.switches.entry(bridge.clone()).or_default().follow(self.compiler.program(&bridge));
        }
        self.fork.take_if(|_| !self.scheduler.has_fork());
        self.fork = self.fork.take().or_else(|| self.scheduler.fork(&self.compiler, self.now));
    }

    /// Says what became of the fork.
    fn run_fork(&mut self) -> Option<&'static str> {
        let mut fork = self.fork.take()?;
        fork.run();
        let (outcome, compiled) = match self.scheduler.merge(&mut self.compiler, fork, self.now) {
            Merge::Done { compiled, .. } => ("merged", compiled),
            Merge::Refused(_) => ("refused", Compiled::default()),
            Merge::Behind(fork) => {
                self.fork = Some(fork);
                ("behind", Compiled::default())
            }
        };
        self.step(compiled);
        Some(outcome)
    }

    /// Lets time pass until nothing is deferred.
    fn finish(&mut self) {
        while !self.scheduler.is_complete() {
            self.now = self.now.max(self.scheduler.next_fork(self.now).unwrap_or(self.now));
            self.step(Compiled::default());
            self.run_fork();
        }
    }

    fn assert_switches_hold(&mut self, model: &Model, port_maps: &BTreeMap<BridgeId, PortMap>, when: &str) {
        let mut fresh = crate::compiler();
        fresh.set_model(model.clone());
        port_maps.iter().for_each(|(bridge, port_map)| fresh.set_port_map(bridge.clone(), port_map.clone()));
        fresh.compile();
        for bridge in port_maps.keys() {
            let held = self.switches.entry(bridge.clone()).or_default().items.values().cloned();
            let edits = fresh.program(bridge).edits_from(held);
            assert!(edits.is_empty(), "{when}, {bridge:?} needs {edits:?}");
        }
    }
}

fn port_maps_of(compiler: &Compiler, bridges: impl Iterator<Item = BridgeId>) -> BTreeMap<BridgeId, PortMap> {
    bridges.filter_map(|id| Some((id.clone(), compiler.port_maps().bridge(id.0, &id.1)?.clone()))).collect()
}

const PROJECTS: [&str; 3] = ["red", "green", "blue"];

fn any_project(record: RecordRef) -> &'static str {
    PROJECTS[(record.uuid.as_u128() % 3) as usize]
}

/// Unplugs some of a node's guests, and leaves all else.
fn unplug_guests(cloud: &mut Cloud, rng: &mut StdRng) -> Option<BridgeId> {
    let bridge = bridges().filter(|it| it.1 == Bridge::Integration).nth(rng.random_range(0..3))?;
    let report = cloud.reports.get(&bridge)?;
    let is_seen = |it: &&SwitchPort| !matches!(it.attachment, Attachment::Guest(_)) || rng.random_bool(0.9);
    let seen = |port: &SwitchPort| {
        (port.ofport, PortState { name: String::new(), is_live: true, is_blocked: false })
    };
    let port_map = PortMap::agreed(report, &report.ports.iter().filter(is_seen).map(seen).collect());
    cloud.port_maps.insert(bridge.clone(), port_map);
    Some(bridge)
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Cloud(CloudChange),
    UnplugGuests(u64),
}

#[test]
fn the_switches_always_hold_a_whole_cloud_with_each_project_at_one_of_its_commits() {
    let (outcomes, overtakings) = (RefCell::new(BTreeMap::<_, usize>::new()), Cell::new(0));
    let step =
        prop_oneof![7 => CloudChange::any().prop_map(Step::Cloud), 1 => seed().prop_map(Step::UnplugGuests)];
    let (large, runs_fork) = ((100..400usize).no_shrink(), prop::bool::weighted(0.25));
    check(4, (seed(), large, steps((step, runs_fork), 400)), |(seed, large, steps)| {
        let (mut cloud, mut stage) = (Cloud::orderly(seed), Stage::new(Scheduler::new(large)));
        stage.commit(&cloud.model, any_project);
        for (bridge, port_map) in &cloud.port_maps {
            stage.scheduler.set_port_map(&stage.compiler, bridge.clone(), port_map.clone());
        }
        let (mut history, mut commits) = (vec![stage.model.clone()], [0; 3]);
        stage.step(Compiled::default());
        let count = steps.len();
        for (number, (step, runs_fork)) in (1..).zip(steps) {
            let when = format!("after step {number}");
            let changed_bridge = match step {
                Step::Cloud(change) => change.apply(&mut cloud),
                Step::UnplugGuests(seed) => unplug_guests(&mut cloud, &mut StdRng::seed_from_u64(seed)),
            };
            stage.commit(&cloud.model, any_project);
            history.push(stage.model.clone());
            if let Some(bridge) = changed_bridge {
                stage.scheduler.set_port_map(
                    &stage.compiler,
                    bridge.clone(),
                    cloud.port_maps[&bridge].clone(),
                );
            }
            stage.now += std::time::Duration::from_millis(20);
            let (before, had_fork) = (stage.compiler.model().clone(), stage.fork.is_some());
            stage.step(Compiled::default());
            let has_moved = stage.compiler.model().changes_since(&before).next().is_some();
            overtakings.update(|it| it + usize::from(had_fork && has_moved && stage.fork.is_some()));
            if let Some(outcome) = runs_fork.then(|| stage.run_fork()).flatten() {
                *outcomes.borrow_mut().entry(outcome).or_default() += 1;
            }

            let compiled = stage.compiler.model().clone();
            for (project, commit) in PROJECTS.iter().zip(&mut commits) {
                let is_own = |it: &Stored| it.any_meta().is_some_and(|meta| meta.project_id == *project);
                let agrees = |model: &Model| {
                    !model.changes_since(&compiled).any(|it| it.after.or(it.before).is_some_and(is_own))
                };
                let ahead = history[*commit..].iter().position(agrees);
                *commit +=
                    ahead.unwrap_or_else(|| panic!("{when}, {project} is at none of its later commits"));
            }
            if number % 20 == 0 || number == count {
                stage.assert_switches_hold(&compiled, &port_maps_of(&stage.compiler, bridges()), &when);
            }
            if stage.scheduler.is_complete() {
                assert!(compiled.changes_since(&stage.model).next().is_none(), "{when}");
                assert_eq!(port_maps_of(&stage.compiler, bridges()), cloud.port_maps, "{when}");
            }
        }
        stage.finish();
        stage.assert_switches_hold(&stage.model.clone(), &cloud.port_maps, "at the end");
    });
    let (outcomes, overtakings) = (outcomes.take(), overtakings.get());
    assert!(overtakings > 50 && outcomes["merged"] > 50, "{overtakings} overtakings, {outcomes:?}");
    assert!(outcomes.contains_key("behind"), "{outcomes:?}");
}

/// Two projects with a guest each, on one node and one network.
struct Neighbours {
    deployment: Deployment,
    stage: Stage,
    network: Net,
    heavy_group: Id<SecurityGroup>,
    quiet_group: Id<SecurityGroup>,
}

impl Neighbours {
    fn new() -> Self {
        let mut deployment = Deployment::new(1);
        let (network, heavy_group) = (deployment.overlay(false), deployment.group());
        deployment.guest(network, 0, Some(heavy_group));
        let stage = Stage::new(Scheduler::default());
        let mut this = Self { deployment, stage, network, heavy_group, quiet_group: heavy_group };
        this.commit("heavy");
        this.quiet_group = this.deployment.group();
        this.boot(this.quiet_group);
        this
    }

    fn br_int(&self) -> BridgeId {
        (self.deployment.nodes[0], Bridge::Integration)
    }

    fn program(&self) -> Program {
        self.stage.compiler.program(&self.br_int())
    }

    fn port_maps(&self) -> BTreeMap<BridgeId, PortMap> {
        port_maps_of(&self.deployment.compiler, [self.br_int()].into_iter())
    }

    fn commit(&mut self, project: &'static str) {
        self.deployment.compile();
        self.stage.commit(&self.deployment.model, |_| project);
        for (bridge, port_map) in self.port_maps() {
            self.stage.scheduler.set_port_map(&self.stage.compiler, bridge, port_map);
        }
        self.stage.step(Compiled::default());
    }

    /// The quiet project boots a guest. Says whether that was compiled at once.
    fn boot(&mut self, group: Id<SecurityGroup>) -> bool {
        let port = self.deployment.guest(self.network, 0, Some(group)).id;
        self.commit("quiet");
        let compiler = &self.stage.compiler;
        compiler.model().get(port).is_some() && compiler.port_maps().ofport(self.br_int().0, port).is_some()
    }

    /// Lets the heavy project's guest receive from a new group of scattered addresses.
    fn admit(&mut self, count: u32) -> (AddressGroup, SecurityRule) {
        let (id, key) = self.deployment.name();
        let addresses = (0..count).map(|it| IpAddr::from(Ipv4Addr::from_bits(11 << 24 | it << 1)).into());
        let group = AddressGroup { id, meta: Meta::default(), key, addresses: addresses.collect() };
        let like = self.deployment.model.referrers::<SecurityRule>(self.heavy_group).next().unwrap().clone();
        let (id, key) = self.deployment.name();
        let rule = SecurityRule { id, key, remote: Remote::AddressGroup(group.id), ..like };
        self.deployment.model.put(group.clone()).unwrap();
        self.deployment.model.put(rule.clone()).unwrap();
        self.commit("heavy");
        (group, rule)
    }

    fn settle(&mut self) {
        self.stage.finish();
        self.stage.assert_switches_hold(&self.stage.model.clone(), &self.port_maps(), "at the end");
    }
}

#[test]
fn a_guest_boots_while_a_large_change_on_its_node_and_network_has_not_even_begun() {
    let mut cloud = Neighbours::new();
    let before = cloud.program().flow_count();
    cloud.admit(5000);
    assert!(cloud.boot(cloud.quiet_group) && cloud.boot(cloud.quiet_group));
    assert!(!cloud.stage.scheduler.is_complete() && cloud.program().flow_count() < before + 200);
    assert!(!cloud.boot(cloud.heavy_group), "a port went ahead of the rules of its group");
    cloud.settle();
    assert!(cloud.program().flow_count() > before + 5000);
}

#[test]
fn a_stream_of_small_changes_counts_as_a_large_one() {
    let mut cloud = Neighbours::new();
    let before = cloud.program().flow_count();
    (0..20).for_each(|_| drop(cloud.admit(200)));
    assert!(cloud.boot(cloud.quiet_group));
    assert!((before + 200..before + 2500).contains(&cloud.program().flow_count()));
    cloud.settle();
}

#[test]
fn a_port_waits_for_the_change_that_frees_its_slot() {
    let mut cloud = Neighbours::new();
    let old = cloud.deployment.model.referrers::<Port>(cloud.heavy_group).next().unwrap().clone();
    cloud.deployment.model.remove(old.id);
    cloud.admit(5000);
    let mut new = cloud.deployment.guest(cloud.network, 0, Some(cloud.quiet_group));
    new.binding = old.binding;
    cloud.deployment.model.put(new.clone()).unwrap();
    cloud.commit("quiet");
    assert!(cloud.stage.compiler.model().get(new.id).is_none());
    cloud.settle();
}

#[test]
fn a_fork_that_saw_a_slot_taken_for_a_while_is_not_merged() {
    let mut cloud = Neighbours::new();
    let passing = cloud.deployment.guest(cloud.network, 0, Some(cloud.heavy_group));
    cloud.admit(5000);
    cloud.deployment.model.remove(passing.id);
    cloud.commit("heavy");
    let mut new = cloud.deployment.guest(cloud.network, 0, Some(cloud.quiet_group));
    new.binding = passing.binding;
    cloud.deployment.model.put(new.clone()).unwrap();
    cloud.commit("quiet");
    assert!(cloud.stage.compiler.model().get(new.id).is_some());
    assert_eq!(cloud.stage.run_fork(), Some("refused"));
    cloud.settle();
}

#[test]
fn a_project_that_stalls_a_switch_rests_and_the_others_do_not() {
    let mut cloud = Neighbours::new();
    let (group, _) = cloud.admit(5000);
    cloud.settle();
    let start = cloud.stage.now;
    for addresses in [Default::default(), group.addresses.clone()] {
        assert_eq!(cloud.stage.now, start, "a list that came ahead of its rule stalled nothing");
        let is_second = !addresses.is_empty();
        cloud.deployment.model.put(AddressGroup { addresses, ..group.clone() }).unwrap();
        cloud.commit("heavy");
        assert_eq!(cloud.stage.fork.is_none(), is_second);
        assert!(cloud.boot(cloud.quiet_group));
        cloud.settle();
    }
    assert_eq!(cloud.stage.now - start, std::time::Duration::from_millis(1250));
}

#[test]
fn a_project_that_only_waited_for_a_large_change_does_not_rest() {
    let mut cloud = Neighbours::new();
    let (group, _) = cloud.admit(5000);
    cloud.settle();
    for addresses in [Default::default(), group.addresses.clone()] {
        cloud.deployment.model.put(AddressGroup { addresses, ..group.clone() }).unwrap();
        cloud.commit("heavy");
        assert!(!cloud.boot(cloud.heavy_group));
        let start = cloud.stage.now;
        cloud.settle();
        assert_eq!(cloud.stage.now, start, "the quiet project waited for the heavy one's rest");
    }
    cloud.deployment.model.put(AddressGroup { addresses: Default::default(), ..group }).unwrap();
    cloud.commit("heavy");
    assert!(cloud.stage.fork.is_none() && !cloud.boot(cloud.heavy_group) && cloud.stage.fork.is_some());
}

#[test]
fn a_node_and_its_own_ports_change_while_a_large_change_waits() {
    let mut cloud = Neighbours::new();
    cloud.admit(5000);
    let (mut node, before) = (cloud.deployment.model.get(cloud.br_int().0).unwrap().clone(), cloud.program());
    node.facts.datapath = Datapath::Netdev;
    cloud.deployment.model.put(node).unwrap();
    cloud.commit("");
    let changed = cloud.program();
    assert!((1..1000).contains(&distance(&before, &changed)));

    let guests = cloud.deployment.model.all::<Port>().filter_map(|port| {
        let ofport = cloud.stage.compiler.port_maps().ofport(cloud.br_int().0, port.id)?;
        Some(SwitchPort { name: String::new(), ofport, attachment: Attachment::Guest(port.id) })
    });
    let (role, name, ports) = (Bridge::Integration, String::new(), Vec::from_iter(guests));
    let seen = ports
        .iter()
        .map(|it| (it.ofport, PortState { name: String::new(), is_live: true, is_blocked: false }))
        .collect();
    let unlinked = PortMap::agreed(&BridgeReport { role, name, datapath_id: DatapathId(1), ports }, &seen);
    cloud.deployment.compiler.set_port_map(cloud.br_int(), unlinked);
    cloud.commit("");
    assert!((1..1000).contains(&distance(&changed, &cloud.program())));
    assert_eq!(cloud.stage.run_fork(), Some("merged"));
    cloud.settle();
}

pub fn distance(from: &Program, to: &Program) -> usize {
    let edits = to.edits_since(from);
    edits.add.len() + edits.remove.len()
}

/// Returns what the switch holds in the end.
pub fn work_off(dormant: &mut Dormant, program: &Program) -> Program {
    let mut held = dormant.beside(program.clone());
    while dormant.has_work() {
        dormant.step();
        let next = dormant.beside(program.clone());
        assert!(distance(&held, &next) <= FLOWS_IN_A_STEP);
        held = next;
    }
    held
}

#[test]
fn a_long_list_comes_before_its_rule_and_goes_after_it_in_small_steps() {
    let (mut cloud, mut dormant) = (Neighbours::new(), Dormant::default());
    let without = dormant.beside(cloud.program());
    let (_, rule) = cloud.admit(5000);
    cloud.settle();
    let with = cloud.program();
    dormant.expect(&with);
    let ready = work_off(&mut dormant, &without);
    assert!(distance(&ready, &with) < 5 && distance(&without, &ready) == 5000);
    assert_eq!(distance(&dormant.beside(with.clone()), &with), 0);

    cloud.deployment.model.remove(rule.id);
    cloud.commit("heavy");
    cloud.settle();
    assert!(distance(&with, &dormant.beside(cloud.program())) < 5);
    assert_eq!(distance(&work_off(&mut dormant, &cloud.program()), &without), 0);
}

#[test]
fn a_list_goes_at_once_if_a_rule_would_still_meet_it() {
    for is_replaced in [false, true] {
        let (mut cloud, mut dormant) = (Neighbours::new(), Dormant::default());
        let (group, rule) = cloud.admit(5000);
        cloud.settle();
        dormant.beside(cloud.program());
        // It is emptied, or an empty one takes over its key.
        let id = if is_replaced { cloud.deployment.name().0 } else { group.id };
        cloud.deployment.model.remove(group.id);
        cloud.deployment.model.put(AddressGroup { id, addresses: Default::default(), ..group }).unwrap();
        cloud.deployment.model.put(SecurityRule { remote: Remote::AddressGroup(id), ..rule }).unwrap();
        cloud.commit("heavy");
        cloud.settle();
        assert_eq!(distance(&dormant.beside(cloud.program()), &cloud.program()), 0);
    }
}
