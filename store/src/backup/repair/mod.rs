//! Plans the repair of records that hold the same unique number, or that refer to a missing record.

mod duplicates;
mod orphans;

use std::collections::BTreeSet;

use deuteron_topology::{Kind, Mac, Model, RecordRef};

use crate::error::Fallible;
use crate::sql::database::{Row, StoredRow};

#[derive(Default)]
struct RepairPlan {
    model: Model,
    steps: Vec<String>,
    touched: BTreeSet<RecordRef>,
}

/// Returns a description of each step, and the rows that the steps change.
pub(crate) fn plan(rows: &[StoredRow], kinds: &[Kind], base_mac: Mac) -> Fallible<(Vec<String>, Vec<Row>)> {
    let decode = |(name, id, body): &StoredRow| {
        let record = kinds.iter().find(|kind| kind.name == name)?.decode(body).ok()?;
        (record.reference().uuid.to_string() == *id).then_some(record)
    };
    // An unreadable record may hold any number, so no safe repair can be planned.
    let Some(records) = rows.iter().map(decode).collect() else { return Ok(Default::default()) };
    let mut plan = RepairPlan::default();
    duplicates::load(&mut plan, records, base_mac)?;
    orphans::resolve(&mut plan)?;
    let rows = plan.touched.iter().map(|&record| {
        let body = plan.model.stored(record).map(|it| it.to_json()).transpose()?;
        Ok(Row { kind: record.kind.name, id: record.uuid.to_string(), body })
    });
    let rows = rows.collect::<Fallible<_>>()?;
    Ok((plan.steps, rows))
}

impl RepairPlan {
    fn note(&mut self, record: RecordRef, step: String) {
        self.touched.insert(record);
        self.steps.push(step);
    }
}
