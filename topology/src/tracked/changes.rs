//! The inputs that differ between two models.

use std::cell::OnceCell;
use std::hash::Hash;

use super::input::{Input, ViewRead};
use crate::model::Read;
use crate::{Change, FastSet, Model, Stored};

/// Nothing is compared until a reader asks, and then only once for all readers.
pub struct Changes<'a> {
    older: &'a Model,
    newer: &'a Model,
    changes: OnceCell<Vec<Change<'a>>>,
    records: OnceCell<Vec<Input>>,
    indexes: OnceCell<Vec<Input>>,
}

impl<'a> Changes<'a> {
    pub fn between(older: &'a Model, newer: &'a Model) -> Self {
        let (changes, records, indexes) = Default::default();
        Self { older, newer, changes, records, indexes }
    }

    /// The inputs that stand for records, and for all records of a kind.
    pub(super) fn records(&self) -> &[Input] {
        self.records.get_or_init(|| self.collect(changed_records))
    }

    /// The inputs that stand for lookups by link, claim or project. These cost far more to list.
    pub(super) fn indexes(&self) -> &[Input] {
        self.indexes.get_or_init(|| self.collect(changed_indexes))
    }

    fn collect(&self, list: fn(Change, &mut Vec<Input>)) -> Vec<Input> {
        let mut inputs = Vec::new();
        for &change in self.changes.get_or_init(|| self.newer.changes_since(self.older).collect()) {
            list(change, &mut inputs);
        }
        inputs.sort_unstable();
        inputs.dedup();
        inputs
    }
}

fn changed_records(Change { record, .. }: Change, inputs: &mut Vec<Input>) {
    inputs.extend([Read::Record(record), Read::Kind(record.kind), Read::Everything].map(Input::from));
}

fn changed_indexes(Change { record, before, after }: Change, inputs: &mut Vec<Input>) {
    let (kind, sides) = (record.kind, [before, after]);
    let links = sides.map(|side| side.map(|it| it.any_links()).unwrap_or_default());
    inputs.extend(links.iter().flatten().map(|&link| Input::from(ViewRead::Referrers(kind, link))));
    for link in on_one_side(links) {
        inputs.extend([Some(kind), None].map(|kind| Input::from(Read::Referrers(link, kind))));
    }
    for claim in on_one_side(sides.map(|side| side.map(|it| it.any_claims()).unwrap_or_default())) {
        inputs.extend([Read::Claim(claim), Read::Space(claim.space)].map(Input::from));
    }
    for meta in sides.into_iter().flatten().filter_map(|record: &Stored| record.any_meta()) {
        inputs.extend([Read::Owned(kind, &meta.project_id), Read::Flows(&meta.project_id)].map(Input::from));
    }
}

/// The items that one list has and the other lacks.
fn on_one_side<T: Copy + Eq + Hash>([old, new]: [Vec<T>; 2]) -> Vec<T> {
    if old == new {
        return Vec::new();
    }
    let [old, new] = [old, new].map(FastSet::from_iter);
    old.symmetric_difference(&new).copied().collect()
}
