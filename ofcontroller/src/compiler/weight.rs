//! How much work a change will be, in flows, before any rule has run.

use deuteron_topology::{Change, FastMap, Model};

use super::owners::Owner;
use super::{Compiler, Subject};

/// Running a subject's rules costs about as much as this many flows.
const SUBJECT: usize = 4;
/// A record that has no fragment yet is taken to bring at least this many flows, as a pool's member does.
const NEW_RECORD: usize = 8;
/// A flow costs about as much as this many reads, or as handing a node this many scopes.
const READS_TO_A_FLOW: usize = 8;

/// From the record alone.
pub(super) fn first_guess(Change { before, after, .. }: Change) -> usize {
    if before.zip(after).is_some_and(|(before, after)| before.forwards_like(after)) {
        return 1;
    }
    SUBJECT + before.into_iter().chain(after).map(|it| it.any_flows().listed).max().unwrap_or(0)
}

impl Compiler {
    /// Whether all that waits to be compiled comes to at most `max`.
    pub(super) fn is_pending_within(&self, max: usize) -> bool {
        let room = max.checked_sub(self.flows_reheld() + self.reheld.len() / READS_TO_A_FLOW);
        let mut stale = self.stale.iter();
        room.and_then(|room| stale.try_fold(room, |room, &it| room.checked_sub(self.weight(it)))).is_some()
    }

    /// The weight of each owner's fragments that wait to be compiled. They were last compiled from `older`.
    pub(super) fn pending_by_owner(&self, older: &Model) -> FastMap<Owner, usize> {
        let mut weights = FastMap::<_, usize>::default();
        for &subject in &self.stale {
            *weights.entry(Owner::of(subject.record(), older, &self.model)).or_default() +=
                self.weight(subject);
        }
        weights
    }

    /// A fragment is taken to be as large as it was, or as its record says.
    fn weight(&self, subject: Subject) -> usize {
        let flows: usize = self.fragments.parts(subject).iter().map(|part| part.items.len()).sum();
        let reads = self.fragments.get(subject).map_or(0, |fragment| fragment.inputs.len());
        let stated = match subject {
            Subject::Record(record) => {
                let least = if self.fragments.get(subject).is_none() && !self.rules.of(subject).is_empty() {
                    NEW_RECORD
                } else {
                    0
                };
                self.records.find(&record).map(|it| it.any_flows().listed.max(least))
            }
            Subject::Holding(..) => None,
        };
        SUBJECT + reads / READS_TO_A_FLOW + flows.max(stated.unwrap_or(0))
    }

    /// The most flows that one node gains and loses with whole scopes.
    pub(super) fn flows_reheld(&self) -> usize {
        let mut by_node = FastMap::<_, usize>::default();
        for &(node, scope) in &self.reheld {
            *by_node.entry(node).or_default() += self.sheets.of(scope).map(|it| it.1.len()).sum::<usize>();
        }
        by_node.into_values().max().unwrap_or(0)
    }
}
