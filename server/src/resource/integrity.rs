//! No write leaves a reference to a record that is missing, whatever a plugin forgets to check.

use deuteron_topology::{Model, RecordRef, Stored};

use crate::error::{ApiError, Result};

/// Checks only what the write changed, so a stored record with a broken reference can still be updated or
/// deleted.
pub(super) fn check(start: &Model, end: &Model) -> Result<()> {
    end.changes_since(start).try_for_each(|change| match change.after {
        Some(record) => check_references(end, change.before, record),
        None => check_unused(end, change.record),
    })
}

fn check_references(model: &Model, before: Option<&Stored>, record: &Stored) -> Result<()> {
    let mut missing = record.any_references().into_iter().filter(|&it| model.stored(it).is_none());
    match missing.find(|it| before.is_none_or(|before| !before.any_references().contains(it))) {
        Some(RecordRef { kind, uuid }) => {
            Err(ApiError::not_found("NotFound", format_args!("No {} has the id {uuid}.", kind.name)))
        }
        None => Ok(()),
    }
}

fn check_unused(model: &Model, gone: RecordRef) -> Result<()> {
    match model.any_referrers(gone.into()).find(|user| user.any_references().contains(&gone)) {
        Some(user) => {
            let kind = user.reference().kind.name;
            let message = format_args!("The {gone} is in use by a {kind}. Change or delete that first.");
            Err(ApiError::conflict("InUse", message))
        }
        None => Ok(()),
    }
}
