//! Indexes that last for one write, so that each record of a bulk request need not look at all the others.

use std::any::{Any, TypeId};
use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;

use deuteron_topology::{AnyRecord, Kind, Link, Model, Record};

/// What a check needs to know of the records that have one link.
pub trait Index: Default + 'static {
    type Record: Record;

    fn add(&mut self, record: &Self::Record);
}

/// An [`Index`] whose type is known only at run time.
trait AnyIndex: Any {
    fn add_any(&mut self, record: &dyn Any);
}

impl<I: Index> AnyIndex for I {
    fn add_any(&mut self, record: &dyn Any) {
        record.downcast_ref().into_iter().for_each(|record| self.add(record));
    }
}

type ByLink = HashMap<Link, HashMap<TypeId, Box<dyn AnyIndex>>>;

/// New records are added to the indexes. Any other change drops the indexes of its kind, which are rebuilt
/// when needed.
#[derive(Default)]
pub(super) struct Indexes(RefCell<HashMap<Kind, ByLink>>);

impl Indexes {
    pub fn with<I: Index, T>(&self, model: &Model, link: Link, read: impl FnOnce(&mut I) -> T) -> T {
        let (kind, key) = (<I::Record as Record>::KIND, TypeId::of::<I>());
        let kept = self.0.borrow_mut().get_mut(kind).and_then(|it| it.get_mut(&link)?.remove(&key));
        let mut index =
            kept.and_then(|index| (index as Box<dyn Any>).downcast::<I>().ok()).unwrap_or_else(|| {
                let mut index = Box::<I>::default();
                model.referrers(link).for_each(|record| index.add(record));
                index
            });
        let answer = read(&mut index);
        self.0.borrow_mut().entry(kind).or_default().entry(link).or_default().insert(key, index);
        answer
    }

    /// Call it before `record` is stored in `model`.
    pub fn follow<R: Record>(&mut self, model: &Model, record: &R) {
        let Some(by_link) = self.0.get_mut().get_mut(R::KIND) else { return };
        if model.get(record.id()).is_some() {
            return by_link.clear();
        }
        let mut links = record.any_links();
        links.sort_unstable();
        links.dedup();
        for link in links {
            by_link
                .get_mut(&link)
                .into_iter()
                .flat_map(HashMap::values_mut)
                .for_each(|it| it.add_any(record));
        }
    }

    pub fn forget(&mut self, kind: Kind) {
        self.0.get_mut().remove(kind);
    }
}

/// Ranges that do not overlap, each with a value.
pub struct Ranges<K, V>(BTreeMap<K, (K, V)>);

impl<K, V> Default for Ranges<K, V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Copy + Ord, V> Ranges<K, V> {
    pub fn insert(&mut self, range: RangeInclusive<K>, value: V) {
        self.0.insert(*range.start(), (*range.end(), value));
    }

    /// The highest first.
    pub fn overlapping(&self, range: RangeInclusive<K>) -> impl Iterator<Item = &V> {
        let (first, last) = range.into_inner();
        self.0
            .range(..=last)
            .rev()
            .take_while(move |(_, (end, _))| *end >= first)
            .map(|(_, (_, value))| value)
    }
}
