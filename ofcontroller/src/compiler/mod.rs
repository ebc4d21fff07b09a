//! Turns the model into each bridge's [`Program`], recomputing only what a change touches. No I/O.

mod output;
mod overrides;
mod program;
mod rules;
mod sheets;
mod view;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::mem;

use deuteron_topology::{Bridge, Graph, Id, Model, Node, RecordRef, Scope, Settings};

use crate::wiring::{Wiring, Wirings};
use output::Placed;
pub use output::{Cookie, Output, Page};
pub use overrides::Override;
pub use program::{Edits, Item, ItemKey, Program};
pub use rules::{Rules, Subject};
use sheets::Sheets;
use view::Input;
pub use view::View;

/// One bridge of one node.
pub type BridgeId = (Id<Node>, Bridge);

#[derive(Default)]
struct Fragment {
    inputs: Box<[Input]>,
    items: Box<[Placed]>,
}

/// What one run of [`Compiler::compile`] did.
#[derive(Debug, Default)]
pub struct Compiled {
    pub recomputed: BTreeSet<Subject>,
    /// Records that changed only in ways that no flow depends on.
    pub restated: Vec<RecordRef>,
    /// Subjects whose flows became, or ceased to be, impossible to encode.
    pub refaulted: Vec<Subject>,
    pub changed: HashSet<BridgeId>,
}

pub struct Compiler {
    rules: Rules,
    settings: Settings,
    model: Model,
    graph: Graph,
    wirings: Wirings,
    fragments: HashMap<Subject, Fragment>,
    readers: BTreeSet<(Input, Subject)>,
    /// Subjects whose flows cannot be encoded. They have no flows at all.
    faults: HashSet<Subject>,
    sheets: Sheets,
    programs: HashMap<BridgeId, Program>,
    stale: BTreeSet<Subject>,
    pending: Compiled,
    /// Scopes that a node began or ceased to hold since the last run.
    reheld: Vec<(Id<Node>, Scope)>,
}

impl Compiler {
    pub fn new(rules: Rules, settings: Settings) -> Self {
        Self {
            rules,
            settings,
            model: Model::default(),
            graph: Graph::default(),
            wirings: Wirings::default(),
            fragments: HashMap::new(),
            readers: BTreeSet::new(),
            faults: HashSet::new(),
            sheets: Sheets::default(),
            programs: HashMap::new(),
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
        View::new(&self.settings, &self.model, &self.graph, &self.wirings)
    }

    pub fn program(&self, bridge: &BridgeId) -> Program {
        self.programs.get(bridge).cloned().unwrap_or_default()
    }

    /// The bridges for which this record causes flows.
    pub fn bridges_with(&self, record: RecordRef) -> BTreeSet<BridgeId> {
        let held = self.graph.holders(Scope { record, part: 0 }).map(|node| Subject::Holding(node, record));
        let fragments = held.chain([Subject::Record(record)]).filter_map(|it| self.fragments.get(&it));
        let pages: BTreeSet<_> =
            fragments.flat_map(|it| &it.items).map(|it| (it.scope, &it.bridge)).collect();
        let bridges = |(scope, bridge): (Scope, &Bridge)| {
            self.graph.holders(scope).map(|node| (node, bridge.clone())).collect::<Vec<_>>()
        };
        pages.into_iter().flat_map(bridges).collect()
    }

    pub fn faults(&self) -> &HashSet<Subject> {
        &self.faults
    }

    pub fn set_model(&mut self, model: Model) {
        let older = mem::replace(&mut self.model, model.clone());
        let changes: Vec<_> = model.changes_since(&older).collect();
        for change in &changes {
            if change.before.zip(change.after).is_some_and(|(before, after)| before.works_like(after)) {
                self.pending.restated.push(change.record);
                continue;
            }
            self.stale.insert(Subject::Record(change.record));
            self.touch(Input::Record(change.record));
            for link in change.before.into_iter().chain(change.after).flat_map(|record| record.any_links()) {
                self.touch(Input::Referrers(change.record.kind, link));
            }
            if let (Some(node), None) = (change.record.id(), change.after) {
                self.wirings.forget(node);
            }
        }
        let graph = self.graph.apply(changes);
        graph.recaused.into_iter().for_each(|need| self.touch(Input::Causes(need)));
        graph.rewired.into_iter().for_each(|need| self.touch(Input::Needers(need.needed)));
        self.stale.extend(graph.holdings.iter().filter_map(|&(node, scope)| rules::holding(node, scope)));
        self.reheld.extend(graph.holdings);
    }

    pub fn set_wiring(&mut self, (node, bridge): BridgeId, wiring: Wiring) {
        let rewiring = self.wirings.set(node, bridge, wiring);
        rewiring.guests.into_iter().for_each(|port| self.touch(Input::Plug(node, port)));
        if rewiring.links {
            self.touch(Input::Wiring(node));
        }
    }

    /// Brings every program up to date with the model and the wiring.
    pub fn compile(&mut self) -> Compiled {
        let mut recomputed = mem::take(&mut self.stale);
        recomputed.retain(|&subject| !self.rules.of(subject).is_empty());
        recomputed.iter().for_each(|&subject| self.recompute(subject));

        let mut pages = Vec::new();
        for (node, scope) in mem::take(&mut self.reheld) {
            pages.extend(self.sheets.bridges(scope).map(|bridge| ((node, bridge.clone()), scope)));
            // A sheet that has just been emptied is no longer listed, and must go too.
            pages.extend(self.sheets.edited_bridges(scope).map(|bridge| ((node, bridge.clone()), scope)));
        }
        for (scope, bridge) in self.sheets.take_edited() {
            pages.extend(self.graph.holders(scope).map(|node| ((node, bridge.clone()), scope)));
        }
        let mut changed = HashSet::new();
        for (id, scope) in pages {
            let sheet = self.sheets.get(scope, &id.1).filter(|_| self.graph.holds(id.0, scope));
            let program = self.programs.entry(id.clone()).or_default();
            program.set(scope, sheet);
            if program.is_empty() {
                self.programs.remove(&id);
            }
            changed.insert(id);
        }
        Compiled { recomputed, changed, ..mem::take(&mut self.pending) }
    }

    fn touch(&mut self, input: Input) {
        let readers = self.readers.range((input, Subject::FIRST)..).take_while(|(read, _)| *read == input);
        self.stale.extend(readers.map(|&(_, subject)| subject));
    }

    fn recompute(&mut self, subject: Subject) {
        let old = self.fragments.remove(&subject).unwrap_or_default();
        let was_faulty = self.faults.remove(&subject);
        let new = self.compute(subject).unwrap_or_default();
        if was_faulty != self.faults.contains(&subject) {
            self.pending.refaulted.push(subject);
        }
        if old.inputs != new.inputs {
            for &input in &old.inputs {
                self.readers.remove(&(input, subject));
            }
            self.readers.extend(new.inputs.iter().map(|&input| (input, subject)));
        }
        self.sheets.replace(&old.items, &new.items);
        if !new.inputs.is_empty() {
            self.fragments.insert(subject, new);
        }
    }

    /// `None` when the subject no longer exists.
    fn compute(&mut self, subject: Subject) -> Option<Fragment> {
        let record = subject.record();
        if matches!(subject, Subject::Holding(node, _) if !self.graph.holds(node, Scope { record, part: 0 }))
        {
            return None;
        }
        let view = self.view();
        let key = match subject {
            Subject::Record(_) => self.model.stored(record)?.any_key(),
            // The graph may hold a scope whose record is missing; its rules then note that they wait for it.
            Subject::Holding(..) => self.model.stored(record).and_then(|stored| stored.any_key()),
        };
        let mut output = Output::new(Cookie::of(record.kind, key));
        for rule in self.rules.of(subject) {
            rule(&view, subject, &mut output);
        }
        let inputs = view.into_inputs();
        let items = output.finish().unwrap_or_else(|error| {
            tracing::error!(%record, %error, "the record's flows cannot be encoded, so it has none");
            self.faults.insert(subject);
            Box::default()
        });
        Some(Fragment { inputs, items })
    }
}
