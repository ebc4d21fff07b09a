//! One write's work. It is computed on one model, and rebased onto later models as long as nothing that it
//! read has changed.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use deuteron_topology::{Aborted, Model, StepCounter};

use crate::draft::Draft;

pub(crate) type Value = Box<dyn Any + Send>;
/// What the work returned: its own value or its own error.
pub(crate) type Outcome = Result<Value, Value>;
type Work = Box<dyn FnMut(&mut Draft) -> Outcome + Send>;

pub(crate) struct Task {
    work: Work,
    pub computed: Option<Computed>,
}

pub(crate) struct Computed {
    /// The draft is what the work makes of this model.
    base: Model,
    steps: StepCounter,
    pub draft: Draft,
    pub outcome: Outcome,
}

pub(crate) enum Interruption {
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

    /// Runs the work on `head`, or rebases its earlier result onto `head`. The result is in
    /// [`computed`](Self::computed).
    pub fn advance(
        &mut self,
        head: Model,
        budget: u64,
        is_cancelled: &Arc<AtomicBool>,
    ) -> Result<(), Interruption> {
        let computed = match self.computed.take() {
            Some(computed) => {
                let rebased = catch_unwind(AssertUnwindSafe(|| computed.rebase_onto(head)));
                rebased
                    .map_err(|_| Interruption::Aborted(Aborted::Panicked))?
                    .ok_or(Interruption::Conflict)?
            }
            None => {
                let mut draft = Draft::of(head.clone());
                let run = StepCounter::run(budget, is_cancelled.clone(), || (self.work)(&mut draft));
                let (outcome, steps) = run.map_err(Interruption::Aborted)?;
                if outcome.is_err() {
                    draft = Draft::of(head.clone());
                }
                Computed { base: head, steps, draft, outcome }
            }
        };
        self.computed = Some(computed);
        Ok(())
    }
}

impl Computed {
    /// Applies the other writes' changes to the draft, so the cost does not depend on the draft's size.
    fn rebase_onto(mut self, head: Model) -> Option<Self> {
        let changes: Vec<_> = head.changes_since(&self.base).collect();
        if changes.iter().any(|change| self.steps.conflicts_with(change)) {
            return None;
        }
        self.draft.model.apply(&changes).ok()?;
        self.draft.model.edition = head.edition.clone();
        self.base = head;
        Some(self)
    }
}
