//! Works out how to make records agree that hold the same number, or refer to one that is missing.

mod orphans;
mod rivals;

use std::collections::BTreeSet;

use deuteron_topology::{Mac, Model, Record, RecordRef, Stored};

use crate::server::built_in_kinds;
use crate::store::Fallible;
use crate::store::database::{Row, StoredRow};

#[derive(Default)]
struct Mending {
    model: Model,
    steps: Vec<String>,
    touched: BTreeSet<RecordRef>,
}

/// The steps in words, and the rows that they change.
pub(super) fn plan(rows: &[StoredRow], base_mac: Mac) -> Fallible<(Vec<String>, Vec<Row>)> {
    let kinds = built_in_kinds();
    let decode = |(name, id, body): &StoredRow| {
        let record = kinds.iter().find(|kind| kind.name == name)?.decode(body).ok()?;
        (record.reference().uuid.to_string() == *id).then_some(record)
    };
    // Nobody knows what a record that cannot be read holds, so nothing can be decided around it.
    let Some(records) = rows.iter().map(decode).collect() else { return Ok(Default::default()) };
    let mut mending = Mending::default();
    rivals::load(&mut mending, records, base_mac)?;
    orphans::resolve(&mut mending)?;
    let rows = mending.touched.iter().map(|&record| {
        let body = mending.model.stored(record).map(|it| it.to_json()).transpose()?;
        Ok(Row { kind: record.kind.name, id: record.uuid.to_string(), body })
    });
    let rows = rows.collect::<Fallible<_>>()?;
    Ok((mending.steps, rows))
}

impl Mending {
    fn note(&mut self, record: RecordRef, step: String) {
        self.touched.insert(record);
        self.steps.push(step);
    }
}

/// The next revision of `record`, if it is a `T` and `edit` changes it.
fn edited<T: Record>(record: &Stored, edit: impl FnOnce(&mut T)) -> Option<Stored> {
    let old = record.downcast::<T>()?;
    let mut new = old.clone();
    edit(&mut new);
    (new != *old).then(|| {
        new.meta_mut().into_iter().for_each(|meta| meta.revision_number += 1);
        Stored::new(new)
    })
}
