//! A copy of the compiler that compiles a large change on another thread.

use deuteron_protocol::Bridge;
use deuteron_topology::{FastMap, FastSet, Model};

use super::backlog::Owner;
use crate::compiler::parallel::Pool;
use crate::compiler::program::Program;
use crate::compiler::{Compiled, Compiler};
use crate::port_map::{BridgeId, GuestChange};

/// Any thread may [`run`](Self::run) it.
pub struct Fork {
    pub(super) compiler: Compiler,
    /// What the next run compiles.
    pub(super) work: Option<(Model, Vec<GuestChange>)>,
    /// `None` until it has run.
    pub(super) compiled: Option<Compiled>,
    /// The programs that it started from.
    programs: FastMap<BridgeId, Program>,
    /// The owners for which it was started, each with the weight of its own changes.
    pub(super) owners: Vec<(Owner, usize)>,
    /// The most flows that one switch must commit at once for them.
    pub(super) live_edits: usize,
}

impl Fork {
    pub(super) fn new(compiler: &Compiler, work: (Model, Vec<GuestChange>), owners: &FastSet<Owner>) -> Self {
        Self {
            compiler: compiler.fork(),
            work: Some(work),
            compiled: None,
            programs: compiler.programs.clone(),
            owners: owners.iter().map(|owner| (owner.clone(), 0)).collect(),
            live_edits: 0,
        }
    }

    pub fn run(&mut self) {
        let Some((model, guests)) = self.work.take() else { return };
        let (older, is_first) = (self.compiler.model().clone(), self.compiled.is_none());
        self.compiler.set_model(model);
        guests.iter().for_each(|change| drop(self.compiler.set_guest(change)));
        if is_first {
            let weights = self.compiler.pending_by_owner(&older);
            self.owners
                .iter_mut()
                .for_each(|(owner, weight)| *weight = weights.get(owner).copied().unwrap_or(0));
        }
        self.compile_on(Pool::Background);
        if is_first {
            self.live_edits = self.count_live_edits();
        }
    }

    fn count_live_edits(&self) -> usize {
        let mut counted = FastMap::<&Bridge, _>::default();
        let counts = self.changes().map(|((_, bridge), before, after)| {
            after.live_edits_since(&before, counted.entry(bridge).or_default())
        });
        counts.max().unwrap_or(0)
    }

    pub(super) fn compile_on(&mut self, pool: Pool) {
        let compiled = self.compiler.compile_on(pool);
        match &mut self.compiled {
            // A later run only repeats small changes, which were reported when they were first compiled.
            Some(first) => {
                first.changed.extend(compiled.changed);
                first.fault_changed.extend(compiled.fault_changed);
            }
            None => self.compiled = Some(compiled),
        }
    }

    /// An estimate of the most flows that it changes on one bridge.
    pub fn edits(&self) -> usize {
        self.compiled.as_ref().map_or(0, |compiled| compiled.edits)
    }

    /// Each bridge that it changes, with its program before and after.
    pub fn changes(&self) -> impl Iterator<Item = (&BridgeId, Program, Program)> {
        let changed = self.compiled.iter().flat_map(|compiled| &compiled.changed);
        changed.map(|id| (id, self.programs.get(id).cloned().unwrap_or_default(), self.compiler.program(id)))
    }
}
