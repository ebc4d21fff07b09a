//! Reads and sets a record's [`Meta`]: its project, timestamps and revision.

use std::collections::HashMap;

use deuteron_topology::{Meta, Record};
use serde_json::{Map, Value as Json};
use uuid::Uuid;

use super::value::parse_time;
use super::{Field, Input, Value, parse};
use crate::access::Caller;
use crate::error::{ApiError, Result};

pub type Object = Map<String, Json>;
/// The records of an import, as their server showed them.
pub(crate) type Originals = HashMap<Uuid, Object>;

pub const PROJECT_ID: Field<String> = Field::new("project_id", parse::text);
pub(super) const TENANT_ID: Field<String> = Field::new("tenant_id", parse::text);

pub(super) fn show_meta<'a, R: Record>(record: &'a R, show: impl Fn(&'a Meta) -> Value<'a>) -> Value<'a> {
    record.meta().map_or(Value::Null, show)
}

pub(super) fn edit_meta<R: Record>(record: &mut R, edit: impl FnOnce(&mut Meta)) {
    if let Some(meta) = record.meta_mut() {
        edit(meta);
    }
}

/// The project that a new record is for.
pub(super) fn owner(input: &Input, caller: &Caller) -> Result<String> {
    let project = match (input.get(PROJECT_ID), input.get(TENANT_ID)) {
        (Some(project), Some(tenant)) if project != tenant => {
            return Err(ApiError::malformed("project_id and tenant_id name different projects."));
        }
        (Some(project), _) | (None, Some(project)) => project,
        (None, None) => caller.project_id(),
    };
    caller.require_project(project).map_err(ApiError::malformed)?;
    Ok(project.to_owned())
}

/// Gives a record the times and the revision that it had.
pub(super) fn restore_revision(meta: &mut Meta, original: &Object) {
    let time = |name| parse_time(original.get(name)?.as_str()?).ok();
    meta.created_at = time("created_at").unwrap_or(meta.created_at);
    meta.updated_at = time("updated_at").unwrap_or(meta.created_at);
    let revision = original.get("revision_number").and_then(Json::as_u64);
    meta.revision_number = revision.filter(|&it| it <= u32::MAX.into()).unwrap_or(meta.revision_number);
}
