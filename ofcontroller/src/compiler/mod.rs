//! Turns the model into each bridge's [`Program`], recomputing only what a change touches. No I/O.
//!
//! It knows no table and no feature: the pipeline gives it [`Rules`].

mod dormant;
mod flow_sets;
mod output;
mod parallel;
mod program;
mod rules;
mod scheduler;
mod view;

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use deuteron_openflow::EncodeError;
use deuteron_protocol::Bridge;
use deuteron_topology::tracked::{IndexedModel, Input, Inputs, Source, Tracker};
use deuteron_topology::{FastMap, FastSet, Graph, Id, Model, Node, RecordRef, Scope, Settings};

pub use crate::port_map::BridgeId;
use crate::port_map::{GuestChange, PortMap, PortMaps};
pub use dormant::{Dormant, FLOWS_IN_A_STEP};
use flow_sets::FlowSets;
use output::ScopedFlows;
pub use output::{Cookie, FlowWriter, Output};
use parallel::Pool;
pub use program::{Edits, Item, ItemKey, Program};
use program::{FlowSet, ListId};
pub use rules::{MatchedBy, Rules, Subject};
pub use scheduler::{Fork, Merge, Scheduler};
use view::PortRead;
pub use view::View;

/// Bounds the flows that are held twice, in their old and their new version.
const SUBJECTS_IN_A_BATCH: usize = 16_384;

/// What one run of [`Compiler::compile`] did.
#[derive(Debug, Default)]
pub struct Compiled {
    pub recomputed: BTreeSet<Subject>,
    /// Records whose status or interface changed, which may not have recomputed any flow.
    pub status_changed: Vec<RecordRef>,
    /// Subjects whose flows became, or ceased to be, impossible to encode.
    pub fault_changed: Vec<Subject>,
    pub changed: FastSet<BridgeId>,
    /// An estimate of the most flows that changed on one bridge.
    pub edits: usize,
}

impl Compiled {
    /// Adds what a later run did.
    pub fn absorb(&mut self, later: Self) {
        if self.recomputed.is_empty() {
            self.recomputed = later.recomputed;
        } else {
            self.recomputed.extend(later.recomputed);
        }
        self.status_changed.extend(later.status_changed);
        self.fault_changed.extend(later.fault_changed);
        self.changed.extend(later.changed);
        self.edits += later.edits;
    }
}

/// What the rules made of one subject.
struct Evaluation {
    inputs: Inputs,
    flows: Result<Arc<[ScopedFlows]>, EncodeError>,
}

pub struct Compiler {
    rules: Arc<Rules>,
    settings: Settings,
    model: IndexedModel,
    port_maps: PortMaps,
    /// Each subject's flows, and what its rules read.
    subjects: Tracker<Subject, Arc<[ScopedFlows]>>,
    /// Subjects whose flows cannot be encoded. They have no flows at all.
    faults: FastSet<Subject>,
    flow_sets: FlowSets,
    programs: FastMap<BridgeId, Program>,
    stale: BTreeSet<Subject>,
    /// What the next run will report.
    pending: Compiled,
    /// Scopes that a node began or ceased to hold since the last run.
    holding_changes: Vec<(Id<Node>, Scope)>,
}

impl Compiler {
    pub fn new(rules: Rules, settings: Settings) -> Self {
        Self {
            rules: Arc::new(rules),
            settings,
            model: IndexedModel::default(),
            port_maps: PortMaps::default(),
            subjects: Tracker::default(),
            faults: FastSet::default(),
            flow_sets: FlowSets::default(),
            programs: FastMap::default(),
            stale: BTreeSet::new(),
            pending: Compiled::default(),
            holding_changes: Vec::new(),
        }
    }

    /// Copies a compiler that has nothing left to compile. The two share all that neither changes.
    fn fork(&self) -> Self {
        Self {
            rules: self.rules.clone(),
            settings: self.settings.clone(),
            model: self.model.clone(),
            port_maps: self.port_maps.clone(),
            subjects: self.subjects.clone(),
            faults: self.faults.clone(),
            flow_sets: self.flow_sets.clone(),
            programs: self.programs.clone(),
            stale: BTreeSet::new(),
            pending: Compiled::default(),
            holding_changes: Vec::new(),
        }
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn model(&self) -> &Model {
        self.model.model()
    }

    pub fn graph(&self) -> &Graph {
        self.model.graph()
    }

    pub fn port_maps(&self) -> &PortMaps {
        &self.port_maps
    }

    /// For reading the cloud as the rules do.
    pub fn view(&self) -> View<'_> {
        View::new(&self.model, &self.port_maps, &self.settings)
    }

    pub fn program(&self, bridge: &BridgeId) -> Program {
        self.programs.get(bridge).cloned().unwrap_or_default()
    }

    /// The bridges for which this record causes flows.
    pub fn bridges_with(&self, record: RecordRef) -> BTreeSet<BridgeId> {
        let held = self.graph().holders(Scope { record, part: 0 }).map(|node| Subject::Holding(node, record));
        let flows = held.chain([Subject::Record(record)]).filter_map(|it| self.subjects.get(&it));
        let sets: BTreeSet<_> = flows.flat_map(|it| it.iter()).map(|it| (it.scope, &it.bridge)).collect();
        let bridges = |(scope, bridge): (Scope, &Bridge)| {
            self.graph().holders(scope).map(|node| (node, bridge.clone())).collect::<Vec<_>>()
        };
        sets.into_iter().flat_map(bridges).collect()
    }

    pub fn faults(&self) -> &FastSet<Subject> {
        &self.faults
    }

    pub fn set_model(&mut self, model: Model) {
        let advance = self.model.advance(model, |input| self.stale.extend(self.subjects.readers(input)));
        for record in advance.changed {
            self.stale.insert(Subject::Record(record));
            if let Some(node) = record.id::<Node>().filter(|_| self.model.record(record).is_none()) {
                self.port_maps.remove_node(node);
            }
        }
        self.pending.status_changed.extend(advance.status_changed);
        let holdings = advance.holdings.iter().filter_map(|&(node, scope)| rules::holding(node, scope));
        self.stale.extend(holdings.filter(|&subject| !self.rules.of(subject).is_empty()));
        self.holding_changes.extend(advance.holdings);
    }

    pub fn set_port_map(&mut self, (node, bridge): BridgeId, port_map: PortMap) {
        let changed = self.port_maps.set(node, bridge.clone(), port_map);
        for port in changed.guests {
            self.invalidate(PortRead::Guest(node, port));
            self.pending.status_changed.push(port.into());
        }
        for attachment in &changed.bridge_ports {
            self.invalidate(PortRead::BridgePort(node, &bridge, attachment));
        }
        if !changed.bridge_ports.is_empty() {
            self.invalidate(PortRead::BridgePorts(node, &bridge));
        }
    }

    /// Returns the change that undoes it.
    fn set_guest(&mut self, change: &GuestChange) -> GuestChange {
        self.invalidate(PortRead::Guest(change.bridge.0, change.port));
        self.pending.status_changed.push(change.port.into());
        GuestChange { guest: self.port_maps.set_guest(change).unwrap_or_default(), ..change.clone() }
    }

    fn invalidate(&mut self, read: PortRead) {
        self.stale.extend(self.subjects.readers(Input::external(read)));
    }

    /// Brings every program up to date with the model and the port maps.
    pub fn compile(&mut self) -> Compiled {
        self.compile_on(Pool::Foreground)
    }

    fn compile_on(&mut self, pool: Pool) -> Compiled {
        let moved = self.flows_moved_with_scopes();
        let mut recomputed = mem::take(&mut self.stale);
        recomputed.retain(|&subject| !self.rules.of(subject).is_empty());
        for batch in Vec::from_iter(recomputed.iter().copied()).chunks(SUBJECTS_IN_A_BATCH) {
            let evaluations = pool.map(batch, |&subject| self.evaluate(subject));
            batch.iter().zip(evaluations).for_each(|(&subject, evaluation)| self.store(subject, evaluation));
        }
        let changed = self.update_programs();
        let edits = moved + self.flow_sets.take_edit_count();
        Compiled { recomputed, changed, edits, ..mem::take(&mut self.pending) }
    }

    /// The most flows that one node is about to gain and lose with whole scopes.
    fn flows_moved_with_scopes(&self) -> usize {
        let mut by_node = FastMap::<_, usize>::default();
        for &(node, scope) in &self.holding_changes {
            *by_node.entry(node).or_default() += self.flow_sets.of(scope).map(|it| it.1.len()).sum::<usize>();
        }
        by_node.into_values().max().unwrap_or(0)
    }

    fn evaluate(&self, subject: Subject) -> Evaluation {
        let view = self.view();
        let flows = self.run_rules(&view, subject).map_or(Ok(Arc::default()), Output::finish);
        Evaluation { inputs: view.into_inputs(), flows }
    }

    /// `None` when the subject does not exist.
    fn run_rules(&self, view: &View, subject: Subject) -> Option<Output> {
        let (node, stored) = match subject {
            // A change to the record itself always makes it stale, so this read needs no note.
            Subject::Record(record) => (None, self.model.record(record)?),
            Subject::Holding(node, record) if !self.graph().holds(node, Scope { record, part: 0 }) => {
                return None;
            }
            // The graph may hold a scope whose record is missing. The view notes that read too.
            Subject::Holding(node, record) => (Some(view.get(node)?), view.stored(record)?),
        };
        let mut output = Output::new(Cookie::of(subject.record().kind, stored.any_key()));
        for rule in self.rules.of(subject) {
            rule(view, node, stored, &mut output);
        }
        Some(output)
    }

    fn store(&mut self, subject: Subject, Evaluation { inputs, flows }: Evaluation) {
        let flows = flows.inspect_err(|error| {
            tracing::error!(record = %subject.record(), %error, "the record's flows cannot be encoded, so it has none");
        });
        let has_changed =
            if flows.is_err() { self.faults.insert(subject) } else { self.faults.remove(&subject) };
        if has_changed {
            self.pending.fault_changed.push(subject);
        }
        let mut flows = flows.unwrap_or_default();
        let old = self.subjects.get(&subject).map_or(&[][..], |old| old);
        self.flow_sets.replace(old, Arc::get_mut(&mut flows).unwrap_or_default());
        if inputs.is_empty() && flows.is_empty() {
            self.subjects.remove(&subject);
        } else {
            self.subjects.insert(subject, inputs, flows);
        }
    }

    /// Hands each flow set that has changed to the nodes that hold its scope. Returns the bridges concerned.
    fn update_programs(&mut self) -> FastSet<BridgeId> {
        let (mut changed, graph) = (FastSet::default(), self.model.graph());
        let mut assign = |node, bridge: &Bridge, scope: Scope, set: Option<&FlowSet>| {
            let id = (node, bridge.clone());
            let program = self.programs.entry(id.clone()).or_default();
            let list = self.rules.preloaded(scope).and_then(|matched_by| {
                let key = self.model.record(scope.record)?.any_key()?;
                Some(if matched_by == MatchedBy::Key { ListId::Key(key) } else { ListId::Record })
            });
            // A list that is in use stays in the program even while it is empty, so that it is not taken for dormant.
            program.set(scope, set.filter(|set| list.is_some() || !set.is_empty()), list);
            if program.is_empty() {
                self.programs.remove(&id);
            }
            changed.insert(id);
        };
        for (node, scope) in mem::take(&mut self.holding_changes) {
            let is_held = graph.holds(node, scope);
            if self.rules.preloaded(scope).is_some() {
                assign(node, &Bridge::Integration, scope, is_held.then(FlowSet::new).as_ref());
            }
            for (bridge, set) in self.flow_sets.of(scope) {
                assign(node, bridge, scope, is_held.then_some(set));
            }
        }
        for (scope, bridge, set) in self.flow_sets.take_edited() {
            graph.holders(scope).for_each(|node| assign(node, &bridge, scope, Some(&set)));
        }
        changed
    }
}
