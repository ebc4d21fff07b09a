//! A snapshot of every record, with its indexes.

mod claims;
mod flows;
mod log_position;
mod revision;
mod steps;

use std::ops::RangeInclusive;

use imbl::ordmap::DiffItem;
use imbl::{OrdMap, OrdSet};

use crate::{Claim, ClaimTaken, Id, Kind, Link, Record, RecordRef, Space, Stored};
use claims::Claims;
pub use flows::FlowUsage;
pub use log_position::{LogPosition, Timeline};
pub use revision::{Publication, Revision};
pub(crate) use steps::Read;
pub use steps::{Aborted, StepCounter};

/// What storing or removing a record costs on a [`StepCounter`], besides its links and claims. A read costs one.
const STEPS_TO_WRITE: usize = 20;

/// Cloning is O(1), and a clone is not affected by later changes to the original.
///
/// Each method must tell the [`StepCounter`] what it reads, or a long write could miss a conflict.
#[derive(Clone, Debug, Default)]
pub struct Model {
    /// The commit that this model shows, or that a draft started from.
    pub edition: Publication,
    records: OrdMap<RecordRef, Stored>,
    referrers: OrdSet<(Link, RecordRef)>,
    claims: Claims,
    owned: OrdMap<(Kind, String), usize>,
    /// By project. One with none is left out.
    flows: OrdMap<String, FlowUsage>,
}

/// One record that differs between two models.
#[derive(Clone, Copy, Debug)]
pub struct Change<'a> {
    pub record: RecordRef,
    pub before: Option<&'a Stored>,
    pub after: Option<&'a Stored>,
}

impl Model {
    pub fn revision(&self) -> Revision {
        self.edition.revision
    }

    pub fn get<T: Record>(&self, id: Id<T>) -> Option<&T> {
        self.stored(id.into())?.downcast()
    }

    pub fn stored(&self, record: RecordRef) -> Option<&Stored> {
        steps::note(Read::Record(record));
        self.records.get(&record)
    }

    /// Every record of one type, in the order of their ids.
    pub fn all<T: Record>(&self) -> impl DoubleEndedIterator<Item = &T> {
        self.scan(RecordRef::all_of(T::KIND)).filter_map(|(_, record)| record.downcast())
    }

    /// As [`all`](Self::all), leaving out the ids below `first`.
    pub fn all_from<T: Record>(&self, first: Id<T>) -> impl Iterator<Item = &T> {
        let range = RecordRef::from(first)..=*RecordRef::all_of(T::KIND).end();
        self.scan(range).filter_map(|(_, record)| record.downcast())
    }

    /// As [`all`](Self::all), for a kind that is known only at run time.
    pub fn refs(&self, kind: Kind) -> impl Iterator<Item = RecordRef> {
        self.scan(RecordRef::all_of(kind)).map(|(&record, _)| record)
    }

    fn scan(
        &self,
        range: RangeInclusive<RecordRef>,
    ) -> impl DoubleEndedIterator<Item = (&RecordRef, &Stored)> {
        steps::note(Read::Kind(range.start().kind));
        self.records.range(range).inspect(|_| steps::spend(1))
    }

    /// Every record, by kind and then by id.
    pub fn iter(&self) -> impl Iterator<Item = &Stored> {
        steps::note(Read::Everything);
        self.records.values().inspect(|_| steps::spend(1))
    }

    /// The records of one type that point at `target`, in the order of their ids.
    pub fn referrers<T: Record>(&self, target: impl Into<Link>) -> impl Iterator<Item = &T> {
        self.referrer_refs(T::KIND, target.into()).filter_map(|record| self.stored(record)?.downcast())
    }

    pub fn referrer_refs(&self, kind: Kind, target: Link) -> impl Iterator<Item = RecordRef> {
        let (first, last) = RecordRef::all_of(kind).into_inner();
        steps::note(Read::Referrers(target, Some(kind)));
        self.referrers
            .range((target, first)..=(target, last))
            .map(|&(_, record)| record)
            .inspect(|_| steps::spend(1))
    }

    /// The records of every kind that point at `target`.
    pub fn any_referrers(&self, target: Link) -> impl Iterator<Item = &Stored> {
        steps::note(Read::Referrers(target, None));
        let from_first = self.referrers.range((target, RecordRef::FIRST)..);
        from_first.take_while(move |(link, _)| *link == target).filter_map(|&(_, record)| self.stored(record))
    }

    /// The ids of the records that point at `target`, ascending from `first`.
    pub fn referrer_ids_from<T: Record>(&self, target: Link, first: Id<T>) -> impl Iterator<Item = Id<T>> {
        let range = (target, RecordRef::from(first))..=(target, *RecordRef::all_of(T::KIND).end());
        steps::note(Read::Referrers(target, Some(T::KIND)));
        self.referrers.range(range).inspect(|_| steps::spend(1)).filter_map(|(_, record)| record.id())
    }

    /// How many records of one kind a project has, without counting them.
    pub fn owned_by(&self, kind: Kind, project_id: &str) -> usize {
        steps::note(Read::Owned(kind, project_id));
        self.owned.get(&(kind, project_id.to_owned())).copied().unwrap_or(0)
    }

    pub fn holder(&self, claim: Claim) -> Option<RecordRef> {
        steps::note(Read::Claim(claim));
        self.claims.holder(claim)
    }

    /// The values claimed in `space`, ascending, with who holds each.
    pub fn claimed(&self, space: Space) -> impl Iterator<Item = (u128, RecordRef)> {
        steps::note(Read::Space(space));
        self.claims.within(space).inspect(|_| steps::spend(1))
    }

    /// The lowest unclaimed value in `range`. The cost does not depend on how full the range is.
    pub fn first_free(&self, space: Space, range: RangeInclusive<u128>) -> Option<u128> {
        steps::note(Read::Space(space));
        self.claims.first_free(space, range)
    }

    /// The first unclaimed value from `start` on, going round. With a random start, a value
    /// that was just released is unlikely to be given out while some switch still knows it.
    pub fn free_from(&self, space: Space, range: RangeInclusive<u128>, start: u128) -> Option<u128> {
        let rest = start.max(*range.start())..=*range.end();
        let free = self.claims.first_free(space, rest).or_else(|| self.claims.first_free(space, range));
        // Any free value would have done, so it matters only that this one stays free.
        steps::note(free.map_or(Read::Space(space), |value| Read::Claim(space.claim(value))));
        free
    }

    /// Adds or replaces a record. Nothing changes if another record holds one of its claims.
    pub fn put<T: Record>(&mut self, record: T) -> Result<(), ClaimTaken> {
        self.put_stored(Stored::new(record))
    }

    pub fn put_stored(&mut self, record: Stored) -> Result<(), ClaimTaken> {
        let this = record.reference();
        let (links, claims) = (record.any_links(), record.any_claims());
        steps::note(Read::Record(this));
        steps::spend(STEPS_TO_WRITE + links.len());
        for &claim in &claims {
            if let Some(holder) = self.holder(claim).filter(|&holder| holder != this) {
                return Err(ClaimTaken { claim, holder });
            }
        }
        let old = self.records.insert(this, record.clone());
        self.recount(this.kind, old.as_ref(), Some(&record));
        self.reindex(this, old.as_ref(), &links, &claims);
        Ok(())
    }

    pub fn remove(&mut self, record: impl Into<RecordRef>) -> Option<Stored> {
        let record = record.into();
        steps::note(Read::Record(record));
        steps::spend(STEPS_TO_WRITE);
        let old = self.records.remove(&record);
        self.recount(record.kind, old.as_ref(), None);
        self.reindex(record, old.as_ref(), &[], &[]);
        old
    }

    /// Repeats the changes between two other models.
    pub fn apply(&mut self, changes: &[Change]) -> Result<(), ClaimTaken> {
        // All go before any returns, as a number may have passed from one of them to another.
        changes.iter().for_each(|change| drop(self.remove(change.record)));
        changes
            .iter()
            .filter_map(|change| change.after)
            .try_for_each(|record| self.put_stored(record.clone()))
    }

    /// What differs from `older`, at a cost that follows the number of differences when one
    /// model descends from the other.
    pub fn changes_since<'a>(&'a self, older: &'a Self) -> impl Iterator<Item = Change<'a>> {
        older.records.diff(&self.records).map(|item| match item {
            DiffItem::Add(&record, new) => Change { record, before: None, after: Some(new) },
            DiffItem::Remove(&record, old) => Change { record, before: Some(old), after: None },
            DiffItem::Update { old: (&record, old), new: (_, new) } => {
                Change { record, before: Some(old), after: Some(new) }
            }
        })
    }

    fn recount(&mut self, kind: Kind, old: Option<&Stored>, new: Option<&Stored>) {
        self.recount_flows(old, new);
        let [old, new] = [old, new].map(|record| Some(&record?.any_meta()?.project_id));
        if old == new {
            return;
        }
        if let Some(project) = new {
            *self.owned.entry((kind, project.clone())).or_default() += 1;
        }
        if let Some(project) = old {
            match self.owned.get(&(kind, project.clone())).copied().unwrap_or(0) {
                ..=1 => self.owned.remove(&(kind, project.clone())),
                count => self.owned.insert((kind, project.clone()), count - 1),
            };
        }
    }

    fn reindex(&mut self, record: RecordRef, old: Option<&Stored>, links: &[Link], claims: &[Claim]) {
        let old_links = old.map(|old| old.any_links()).unwrap_or_default();
        if old_links != links {
            for link in old_links {
                self.referrers.remove(&(link, record));
            }
            self.referrers.extend(links.iter().map(|&link| (link, record)));
        }
        let old_claims = old.map(|old| old.any_claims()).unwrap_or_default();
        if old_claims != claims {
            old_claims.into_iter().for_each(|claim| self.claims.release(claim));
            claims.iter().for_each(|&claim| self.claims.take(claim, record));
        }
    }
}
