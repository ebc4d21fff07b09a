//! Turns the model into each bridge's [`Program`], recomputing only what a change touches. No I/O.

mod cores;
mod dormant;
mod fragments;
mod output;
mod overrides;
mod owners;
mod program;
mod rules;
mod scheduler;
mod shards;
mod sheets;
mod view;
mod weight;

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use deuteron_openflow::EncodeError;
use deuteron_protocol::Bridge;
use deuteron_topology::{FastMap, FastSet, Graph, Id, Model, Node, RecordRef, Scope, Settings, Stored};

use crate::wiring::{Wiring, Wirings};
use dormant::can_be_dormant;
pub use dormant::{Dormant, FLOWS_IN_A_STEP};
use fragments::{Fragment, Fragments};
use output::Part;
pub use output::{Cookie, Output, Page};
pub use overrides::Override;
use owners::Plug;
use program::Sheet;
pub use program::{Edits, Item, ItemKey, Program};
pub use rules::{Rules, Subject};
pub use scheduler::{Fork, Merge, Scheduler};
use shards::ShardedMap;
use sheets::Sheets;
pub use view::View;
use view::{Input, Read};

/// Bounds the flows that are held twice, in their old and their new version.
const SUBJECTS_IN_A_BATCH: usize = 16_384;

/// One bridge of one node.
pub type BridgeId = (Id<Node>, Bridge);

/// What one run of [`Compiler::compile`] did.
#[derive(Debug, Default)]
pub struct Compiled {
    pub recomputed: BTreeSet<Subject>,
    /// Records that changed, or whose interfaces did, in ways that perhaps no flow depends on.
    pub restated: Vec<RecordRef>,
    /// Subjects whose flows became, or ceased to be, impossible to encode.
    pub refaulted: Vec<Subject>,
    pub changed: FastSet<BridgeId>,
    /// About how many flows changed on one bridge, at most.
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
        self.restated.extend(later.restated);
        self.refaulted.extend(later.refaulted);
        self.changed.extend(later.changed);
        self.edits += later.edits;
    }
}

/// What the rules made of one subject.
struct Outcome {
    inputs: Arc<[Input]>,
    parts: Result<Arc<[Part]>, EncodeError>,
}

pub struct Compiler {
    rules: Arc<Rules>,
    settings: Settings,
    model: Model,
    /// The model's, again. Rules find them several times faster here.
    records: ShardedMap<RecordRef, Stored>,
    graph: Arc<Graph>,
    wirings: Wirings,
    fragments: Fragments,
    /// Subjects whose flows cannot be encoded. They have no flows at all.
    faults: FastSet<Subject>,
    sheets: Sheets,
    programs: FastMap<BridgeId, Program>,
    stale: BTreeSet<Subject>,
    pending: Compiled,
    /// Scopes that a node began or ceased to hold since the last run.
    reheld: Vec<(Id<Node>, Scope)>,
}

impl Compiler {
    pub fn new(rules: Rules, settings: Settings) -> Self {
        Self {
            rules: Arc::new(rules),
            settings,
            model: Model::default(),
            records: ShardedMap::default(),
            graph: Arc::default(),
            wirings: Wirings::default(),
            fragments: Fragments::default(),
            faults: FastSet::default(),
            sheets: Sheets::default(),
            programs: FastMap::default(),
            stale: BTreeSet::new(),
            pending: Compiled::default(),
            reheld: Vec::new(),
        }
    }

    /// A copy of one that has nothing left to compile. The two share all that neither changes.
    fn fork(&self) -> Self {
        Self {
            rules: self.rules.clone(),
            settings: self.settings.clone(),
            model: self.model.clone(),
            records: self.records.clone(),
            graph: self.graph.clone(),
            wirings: self.wirings.clone(),
            fragments: self.fragments.clone(),
            faults: self.faults.clone(),
            sheets: self.sheets.clone(),
            programs: self.programs.clone(),
            stale: BTreeSet::new(),
            pending: Compiled::default(),
            reheld: Vec::new(),
        }
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn model(&self) -> &Model {
        &self.model
    }

    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    pub fn wirings(&self) -> &Wirings {
        &self.wirings
    }

    /// For reading the cloud as the rules do.
    pub fn view(&self) -> View<'_> {
        View::new(self)
    }

    pub fn program(&self, bridge: &BridgeId) -> Program {
        self.programs.get(bridge).cloned().unwrap_or_default()
    }

    /// The bridges for which this record causes flows.
    pub fn bridges_with(&self, record: RecordRef) -> BTreeSet<BridgeId> {
        let held = self.graph.holders(Scope { record, part: 0 }).map(|node| Subject::Holding(node, record));
        let parts = held.chain([Subject::Record(record)]).flat_map(|it| self.fragments.parts(it));
        let pages: BTreeSet<_> = parts.map(|it| (it.scope, &it.bridge)).collect();
        let bridges = |(scope, bridge): (Scope, &Bridge)| {
            self.graph.holders(scope).map(|node| (node, bridge.clone())).collect::<Vec<_>>()
        };
        pages.into_iter().flat_map(bridges).collect()
    }

    pub fn faults(&self) -> &FastSet<Subject> {
        &self.faults
    }

    pub fn set_model(&mut self, model: Model) {
        let older = mem::replace(&mut self.model, model.clone());
        let mut changes = Vec::new();
        for change in model.changes_since(&older) {
            let records = self.records.around(&change.record);
            match change.after {
                Some(record) => records.insert(change.record, record.clone()),
                None => records.remove(&change.record),
            };
            if change.before.zip(change.after).is_some_and(|(before, after)| before.forwards_like(after)) {
                self.pending.restated.push(change.record);
                continue;
            }
            changes.push(change);
            self.stale.insert(Subject::Record(change.record));
            self.touch(Read::Record(change.record));
            for link in change.before.into_iter().chain(change.after).flat_map(|record| record.any_links()) {
                self.touch(Read::Referrers(change.record.kind, link));
            }
            if let (Some(node), None) = (change.record.id(), change.after) {
                self.wirings.forget(node);
            }
        }
        if changes.is_empty() {
            return;
        }
        let graph = Arc::make_mut(&mut self.graph).apply(changes);
        graph.recaused.into_iter().for_each(|need| self.touch(Read::Causes(need)));
        graph.rewired.into_iter().for_each(|need| self.touch(Read::Needers(need.needed)));
        for &(node, scope) in graph.holdings.iter().filter(|(_, scope)| scope.is_common()) {
            self.touch(Read::Holds(node, scope));
        }
        let holdings = graph.holdings.iter().filter_map(|&(node, scope)| rules::holding(node, scope));
        self.stale.extend(holdings.filter(|&subject| !self.rules.of(subject).is_empty()));
        self.reheld.extend(graph.holdings);
    }

    pub fn set_wiring(&mut self, (node, bridge): BridgeId, wiring: Wiring) {
        let rewiring = self.wirings.set(node, bridge.clone(), wiring);
        for port in rewiring.guests {
            self.touch(Read::Plug(node, port));
            self.pending.restated.push(port.into());
        }
        for link in &rewiring.links {
            self.touch(Read::Link(node, &bridge, Some(link)));
        }
        if !rewiring.links.is_empty() {
            self.touch(Read::Link(node, &bridge, None));
        }
    }

    /// Returns the plug that undoes it.
    fn set_plug(&mut self, plug: &Plug) -> Plug {
        self.touch(Read::Plug(plug.bridge.0, plug.port));
        self.pending.restated.push(plug.port.into());
        let guest = self.wirings.set_guest(&plug.bridge, plug.port, plug.guest.clone()).unwrap_or_default();
        Plug { guest, ..plug.clone() }
    }

    /// Takes these changes in if compiling them means at most `max` flows, and says whether it did.
    /// Nothing else may be waiting to be compiled.
    fn take_if_small(&mut self, model: Model, plugs: &[Plug], max: usize) -> bool {
        let before = self.model.clone();
        self.set_model(model);
        let undoing: Vec<_> = plugs.iter().map(|plug| self.set_plug(plug)).collect();
        let is_small = self.is_pending_within(max);
        if !is_small {
            self.set_model(before);
            undoing.iter().rev().for_each(|plug| drop(self.set_plug(plug)));
            (self.stale, self.pending, self.reheld) = Default::default();
        }
        is_small
    }

    /// Brings every program up to date with the model and the wiring.
    pub fn compile(&mut self) -> Compiled {
        let moved = self.flows_reheld();
        let mut recomputed = mem::take(&mut self.stale);
        recomputed.retain(|&subject| !self.rules.of(subject).is_empty());
        for batch in Vec::from_iter(recomputed.iter().copied()).chunks(SUBJECTS_IN_A_BATCH) {
            let outcomes = cores::map(batch, |&subject| self.evaluate(subject));
            batch.iter().zip(outcomes).for_each(|(&subject, outcome)| self.keep(subject, outcome));
        }

        let mut changed = FastSet::default();
        let mut hand_out = |node, bridge: &Bridge, scope: Scope, sheet: Option<&Sheet>| {
            let id = (node, bridge.clone());
            let program = self.programs.entry(id.clone()).or_default();
            // A list that is in use is named even while it is empty, so that it is not taken for dormant.
            let list = can_be_dormant(scope).then(|| self.records.find(&scope.record)?.any_key()).flatten();
            program.set(scope, sheet.filter(|sheet| list.is_some() || !sheet.is_empty()), list);
            if program.is_empty() {
                self.programs.remove(&id);
            }
            changed.insert(id);
        };
        for (node, scope) in mem::take(&mut self.reheld) {
            let is_held = self.graph.holds(node, scope);
            if can_be_dormant(scope) {
                hand_out(node, &Bridge::Integration, scope, is_held.then(Sheet::new).as_ref());
            }
            for (bridge, sheet) in self.sheets.of(scope) {
                hand_out(node, bridge, scope, is_held.then_some(sheet));
            }
        }
        for (scope, bridge, sheet) in self.sheets.take_edited() {
            self.graph.holders(scope).for_each(|node| hand_out(node, &bridge, scope, Some(&sheet)));
        }
        Compiled {
            recomputed,
            changed,
            edits: moved + self.sheets.take_edit_count(),
            ..mem::take(&mut self.pending)
        }
    }

    fn touch(&mut self, read: Read) {
        self.stale.extend(self.fragments.readers(read.into()));
    }

    fn evaluate(&self, subject: Subject) -> Outcome {
        let view = self.view();
        let parts = self.run_rules(&view, subject).map_or(Ok(Arc::default()), Output::finish);
        Outcome { inputs: view.into_inputs(), parts }
    }

    fn keep(&mut self, subject: Subject, Outcome { inputs, parts }: Outcome) {
        let parts = parts.inspect_err(|error| {
            tracing::error!(record = %subject.record(), %error, "the record's flows cannot be encoded, so it has none");
        });
        let is_news = if parts.is_err() { self.faults.insert(subject) } else { self.faults.remove(&subject) };
        if is_news {
            self.pending.refaulted.push(subject);
        }
        let mut parts = parts.unwrap_or_default();
        self.sheets.replace(self.fragments.parts(subject), Arc::get_mut(&mut parts).unwrap_or_default());
        self.fragments.set(subject, Fragment { inputs, parts });
    }

    /// `None` when the subject does not exist.
    fn run_rules(&self, view: &View, subject: Subject) -> Option<Output> {
        let (node, stored) = match subject {
            // A change to the record itself makes it stale, so that needs no note.
            Subject::Record(record) => (None, self.records.find(&record)?),
            Subject::Holding(node, record) if !self.graph.holds(node, Scope { record, part: 0 }) => {
                return None;
            }
            // The graph may hold a scope whose record is missing. The view then notes that it is awaited.
            Subject::Holding(node, record) => (Some(view.get(node)?), view.stored(record)?),
        };
        let mut output = Output::new(Cookie::of(subject.record().kind, stored.any_key()));
        for rule in self.rules.of(subject) {
            rule(view, node, stored, &mut output);
        }
        Some(output)
    }
}
