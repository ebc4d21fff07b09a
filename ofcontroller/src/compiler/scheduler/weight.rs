//! Estimates how much work a change will be, in flows, before any rule has run.

use deuteron_topology::tracked::Source;
use deuteron_topology::{Change, FastMap, Model};

use super::backlog::Owner;
use crate::compiler::Compiler;
use crate::compiler::rules::Subject;
use crate::port_map::GuestChange;

/// Running a subject's rules costs about as much as this many flows.
const SUBJECT: usize = 4;
/// A record that has never been compiled is taken to bring at least this many flows.
const NEW_RECORD: usize = 8;
/// A flow costs about as much as this many reads, or as handing a node this many scopes.
const READS_TO_A_FLOW: usize = 8;

/// An estimate from the record alone.
pub(super) fn estimate(Change { before, after, .. }: Change) -> usize {
    if before.zip(after).is_some_and(|(before, after)| before.forwards_like(after)) {
        return 1;
    }
    SUBJECT + before.into_iter().chain(after).map(|it| it.any_flows().listed).max().unwrap_or(0)
}

impl Compiler {
    /// Takes these changes in if compiling them means at most `max` flows, and says whether it did.
    /// Nothing else may be waiting to be compiled.
    pub(super) fn take_if_small(&mut self, model: Model, guests: &[GuestChange], max: usize) -> bool {
        let before = self.model().clone();
        self.set_model(model);
        let undo: Vec<_> = guests.iter().map(|change| self.set_guest(change)).collect();
        let is_small = self.is_pending_within(max);
        if !is_small {
            self.set_model(before);
            undo.iter().rev().for_each(|change| drop(self.set_guest(change)));
            (self.stale, self.pending, self.holding_changes) = Default::default();
        }
        is_small
    }

    /// Whether all that waits to be compiled comes to at most `max`.
    fn is_pending_within(&self, max: usize) -> bool {
        let room =
            max.checked_sub(self.flows_moved_with_scopes() + self.holding_changes.len() / READS_TO_A_FLOW);
        let mut stale = self.stale.iter();
        room.and_then(|room| stale.try_fold(room, |room, &it| room.checked_sub(self.weight(it)))).is_some()
    }

    /// The weight of each owner's subjects that wait to be compiled. They were last compiled from `older`.
    pub(super) fn pending_by_owner(&self, older: &Model) -> FastMap<Owner, usize> {
        let mut weights = FastMap::<_, usize>::default();
        for &subject in &self.stale {
            *weights.entry(Owner::of(subject.record(), older, self.model())).or_default() +=
                self.weight(subject);
        }
        weights
    }

    /// A subject is taken to have as many flows as it had, or as its record says if that is more.
    fn weight(&self, subject: Subject) -> usize {
        let known = self.subjects.entry(&subject);
        let (reads, flows) = known
            .map_or((0, 0), |(inputs, flows)| (inputs.len(), flows.iter().map(|it| it.items.len()).sum()));
        let stated = match subject {
            Subject::Record(record) => {
                let min = if known.is_none() && !self.rules.of(subject).is_empty() { NEW_RECORD } else { 0 };
                self.model.record(record).map_or(0, |it| it.any_flows().listed.max(min))
            }
            Subject::Holding(..) => 0,
        };
        SUBJECT + reads / READS_TO_A_FLOW + stated.max(flows)
    }
}
