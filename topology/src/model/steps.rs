//! Counts the steps that a write takes in the model, and notes what it reads.
//!
//! The count bounds the write's work. The reads tell whether a write that was computed on an older
//! model still holds on a newer one.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::Change;
use crate::hash::fingerprint;
use crate::{Claim, FastSet, Flows, Kind, Link, RecordRef, Space, Stored};

thread_local!(static METER: RefCell<Option<StepCounter>> = const { RefCell::new(None) });

#[derive(Clone, Copy, Hash)]
pub(crate) enum Read<'a> {
    Everything,
    Kind(Kind),
    Record(RecordRef),
    /// Of one kind, or of any.
    Referrers(Link, Option<Kind>),
    Owned(Kind, &'a str),
    /// Of a project.
    Flows(&'a str),
    Space(Space),
    Claim(Claim),
}

/// Why work did not come to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aborted {
    OverBudget,
    Cancelled,
    Panicked,
}

pub struct StepCounter {
    steps: u64,
    budget: u64,
    is_cancelled: Arc<AtomicBool>,
    /// Hashes. Two that collide cause a needless conflict, and never hide one.
    reads: FastSet<u64>,
}

impl StepCounter {
    /// Runs `work`, and meters its use of any model on this thread. It is unwound at the first step
    /// past `budget`, or after it is cancelled.
    pub fn run<T>(
        budget: u64,
        is_cancelled: Arc<AtomicBool>,
        work: impl FnOnce() -> T,
    ) -> Result<(T, Self), Aborted> {
        let reads = FastSet::with_capacity_and_hasher(64, Default::default());
        let outer = METER.replace(Some(Self { steps: 0, budget, is_cancelled, reads }));
        let outcome = catch_unwind(AssertUnwindSafe(work));
        let meter = METER.replace(outer).ok_or(Aborted::Panicked)?;
        let value =
            outcome.map_err(|cause| cause.downcast_ref::<Aborted>().copied().unwrap_or(Aborted::Panicked))?;
        Ok((value, meter))
    }

    /// Runs `work`, and returns the fingerprint of each read that it makes of any model on this thread.
    pub(crate) fn reads_of<T>(work: impl FnOnce() -> T) -> (T, FastSet<u64>) {
        let unlimited =
            Self { steps: 0, budget: u64::MAX, is_cancelled: Arc::default(), reads: FastSet::default() };
        let outer = METER.replace(Some(unlimited));
        let outcome = catch_unwind(AssertUnwindSafe(work));
        let reads = METER.replace(outer).map(|counter| counter.reads).unwrap_or_default();
        (outcome.unwrap_or_else(|panic| resume_unwind(panic)), reads)
    }

    pub fn steps(&self) -> u64 {
        self.steps
    }

    /// Whether the work might have gone otherwise after this change.
    pub fn conflicts_with(&self, &Change { record, before, after }: &Change) -> bool {
        let has = |read: Read| self.reads.contains(&fingerprint(read));
        let (kind, sides) = (record.kind, [before, after]);
        let links = sides.map(|side| side.map(|it| it.any_links()).unwrap_or_default());
        let claims = sides.map(|side| side.map(|it| it.any_claims()).unwrap_or_default());
        let projects = sides.map(|side: Option<&Stored>| Vec::from_iter(side.and_then(|it| it.any_meta())));
        let projects = projects.map(|metas| Vec::from_iter(metas.iter().map(|meta| meta.project_id.clone())));
        let charges = sides.map(|side| Vec::from_iter(side.and_then(Flows::charge)));
        [Read::Everything, Read::Kind(kind), Read::Record(record)].into_iter().any(has)
            || differs(&links, |&link| {
                has(Read::Referrers(link, Some(kind))) || has(Read::Referrers(link, None))
            })
            || differs(&claims, |&claim| has(Read::Claim(claim)) || has(Read::Space(claim.space)))
            || differs(&projects, |project| has(Read::Owned(kind, project)))
            || differs(&charges, |charge| has(Read::Flows(charge.0)))
    }
}

/// Whether one side has an item that was read, and the other lacks it.
fn differs<T: PartialEq>([old, new]: &[Vec<T>; 2], was_read: impl Fn(&T) -> bool) -> bool {
    let is_lost = |from: &[T], to: &[T]| from.iter().any(|item| was_read(item) && !to.contains(item));
    old != new && (is_lost(old, new) || is_lost(new, old))
}

pub(super) fn note(read: Read) {
    advance(1, Some(read));
}

pub(super) fn spend(steps: usize) {
    advance(steps as u64, None);
}

fn advance(steps: u64, read: Option<Read>) {
    let halt = METER.with_borrow_mut(|meter| {
        let meter = meter.as_mut()?;
        if let Some(read) = read {
            let hash = fingerprint(read);
            meter.reads.insert(hash);
        }
        meter.steps += steps;
        if meter.steps > meter.budget {
            return Some(Aborted::OverBudget);
        }
        meter.is_cancelled.load(Ordering::Relaxed).then_some(Aborted::Cancelled)
    });
    if let Some(halt) = halt {
        resume_unwind(Box::new(halt));
    }
}

#[cfg(test)]
mod tests {
    use serde::{Deserialize, Serialize};

    use super::*;
    use crate::{Id, Meta, Model, Record, standard_record};

    const NUMBERS: Space = Space::global("number");

    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Thing {
        id: Id<Thing>,
        meta: Meta,
        number: u8,
    }

    impl Record for Thing {
        standard_record!(200, "thing");

        fn claims(&self) -> Vec<Claim> {
            vec![NUMBERS.claim(self.number)]
        }
    }

    fn thing(id: u8, project: u8, number: u8) -> Thing {
        let meta = Meta { project_id: project.to_string(), ..Meta::default() };
        Thing { id: Id::new(uuid::Uuid::from_u128(id.into())), meta, number }
    }

    #[test]
    fn any_change_that_alters_a_read_is_a_conflict() {
        let reads: [fn(&Model) -> String; 13] = [
            |it| format!("{:?}", Vec::from_iter(it.any_referrers(Link::project("0")))),
            |it| format!("{:?}", it.get(thing(0, 0, 0).id)),
            |it| format!("{:?}", it.get(thing(2, 0, 0).id)),
            |it| format!("{:?}", Vec::from_iter(it.all::<Thing>())),
            |it| format!("{:?}", Vec::from_iter(it.refs(Thing::KIND))),
            |it| format!("{:?}", Vec::from_iter(it.iter())),
            |it| format!("{:?}", Vec::from_iter(it.referrers::<Thing>(Link::project("0")))),
            |it| format!("{:?}", Vec::from_iter(it.referrer_ids_from::<Thing>(Link::project("0"), Id::NIL))),
            |it| format!("{:?}", it.owned_by(Thing::KIND, "0")),
            |it| format!("{:?}", it.holder(NUMBERS.claim(2u8))),
            |it| format!("{:?}", Vec::from_iter(it.claimed(NUMBERS))),
            |it| format!("{:?}", it.first_free(NUMBERS, 0..=3)),
            |it| format!("{:?}", it.free_from(NUMBERS, 0..=3, 2)),
        ];
        let mut base = Model::default();
        (0..2).for_each(|n| base.put(thing(n, n, n)).unwrap());
        let mut passed = 0;
        // Each id, in each project, with each number or removed.
        for n in 0..3 * 2 * 5 {
            let (mut head, thing) = (base.clone(), thing(n % 3, n / 3 % 2, n / 6));
            if thing.number == 4 {
                head.remove(thing.id);
            } else {
                _ = head.put(thing);
            }
            for read in reads {
                let (seen, meter) = StepCounter::run(u64::MAX, Arc::default(), || read(&base)).unwrap();
                if head.changes_since(&base).all(|change| !meter.conflicts_with(&change)) {
                    assert_eq!(read(&head), seen);
                    passed += head.changes_since(&base).count();
                }
            }
        }
        assert!(passed > 0, "every change was a conflict");
    }
}
