//! One write's work: computed on one model, and carried over to later ones while nothing that it read changes.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use deuteron_topology::{Aborted, Model, StepCounter};

use super::Draft;
use crate::error::Result;

pub(super) type Value = Box<dyn Any + Send>;
type Work = Box<dyn FnMut(&mut Draft) -> Result<Value> + Send>;

pub(super) struct Task {
    work: Work,
    pub computed: Option<Computed>,
}

pub(super) struct Computed {
    /// The draft is what the work makes of this model.
    base: Model,
    meter: StepCounter,
    pub draft: Draft,
    pub outcome: Result<Value>,
}

pub(super) enum Setback {
    /// Something that the work read has changed, so it must run again.
    Conflict,
    Aborted(Aborted),
}

impl Task {
    pub fn new(work: Work) -> Self {
        Self { work, computed: None }
    }

    /// Whether `model` has a commit that the computed draft lacks.
    pub fn is_behind(&self, model: &Model) -> bool {
        self.computed.as_ref().is_some_and(|computed| computed.base.revision() < model.revision())
    }

    /// A record that cannot be encoded is left for the commit to fail on.
    pub fn encode_records(&mut self) {
        let Some(Computed { base, draft, .. }) = &mut self.computed else { return };
        for record in draft.model.changes_since(base).filter_map(|change| change.after) {
            draft.bodies.extend(record.to_json().map(|body| (record.reference(), (record.clone(), body))));
        }
    }

    /// Makes [`computed`](Self::computed) what running the work on `head` could give.
    pub fn advance(
        &mut self,
        head: Model,
        budget: u64,
        is_cancelled: &Arc<AtomicBool>,
    ) -> Result<(), Setback> {
        let computed = match self.computed.take() {
            Some(computed) => {
                let carried = catch_unwind(AssertUnwindSafe(|| computed.carried_to(head)));
                carried.map_err(|_| Setback::Aborted(Aborted::Panicked))?.ok_or(Setback::Conflict)?
            }
            None => {
                let mut draft = Draft::of(head.clone());
                let run = StepCounter::run(budget, is_cancelled.clone(), || (self.work)(&mut draft));
                let (outcome, meter) = run.map_err(Setback::Aborted)?;
                if outcome.is_err() {
                    draft = Draft::of(head.clone());
                }
                Computed { base: head, meter, draft, outcome }
            }
        };
        self.computed = Some(computed);
        Ok(())
    }
}

impl Computed {
    /// Repeats the others' changes in the draft, so the cost does not depend on the draft's size.
    fn carried_to(mut self, head: Model) -> Option<Self> {
        let changes: Vec<_> = head.changes_since(&self.base).collect();
        if changes.iter().any(|change| self.meter.conflicts_with(change)) {
            return None;
        }
        self.draft.model.apply(&changes).ok()?;
        self.draft.model.edition = head.edition.clone();
        self.base = head;
        Some(self)
    }
}
