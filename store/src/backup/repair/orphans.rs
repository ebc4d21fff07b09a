//! A record that refers to a missing record drops the reference, or is deleted if it cannot do without it.

use deuteron_topology::RecordRef;

use super::RepairPlan;
use crate::error::Fallible;

pub(crate) fn resolve(plan: &mut RepairPlan) -> Fallible<()> {
    // Deleting one record can orphan others.
    loop {
        let before = plan.model.clone();
        for record in before.iter() {
            let is_missing = |wanted: &RecordRef| before.stored(*wanted).is_none();
            let Some(missing) = record.any_references().into_iter().rfind(is_missing) else { continue };
            let this = record.reference();
            match record.without_reference(missing).filter(|new| !new.any_references().contains(&missing)) {
                Some(new) => {
                    plan.model.put_stored(new)?;
                    plan.note(this, format!("take the missing {missing} out of {this}"));
                }
                None => {
                    plan.model.remove(this);
                    plan.note(this, format!("delete {this}, as its {missing} is missing"));
                }
            }
        }
        if plan.model.changes_since(&before).next().is_none() {
            return Ok(());
        }
    }
}
