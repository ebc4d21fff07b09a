//! The attributes that nearly every resource has, kept in its [`Meta`].

use deuteron_topology::{Link, Meta, Record};

use super::meta::{PROJECT_ID, TENANT_ID, edit_meta, show_meta};
use super::value::parse_time;
use super::{Attribute, Condition, Field, Resource, Scalar, Value, parse};
use crate::error::Result;

pub const ADMIN_STATE_UP: Field<bool> = Field::new("admin_state_up", parse::boolean);
pub const NAME: Field<String> = Field::new("name", parse::text);
pub const DESCRIPTION: Field<String> = Field::new("description", parse::text_or_null);

impl<R: Record> Resource<R> {
    pub fn with_name(&mut self) -> &mut Self {
        self.attributes([Attribute::stored(NAME, |record: &mut R, name| {
            edit_meta(record, |meta| meta.name = name)
        })
        .shown(|record, _| show_meta(record, |meta| (&meta.name).into()))
        .searchable(Scalar::Text)])
    }

    pub fn with_description(&mut self) -> &mut Self {
        let store = |record: &mut R, text| edit_meta(record, |meta| meta.description = text);
        self.attributes([Attribute::stored(DESCRIPTION, store)
            .shown(|record, _| show_meta(record, |meta| (&meta.description).into()))
            .searchable(Scalar::Text)])
    }

    /// Project, description, timestamps, revision number and tags.
    pub fn with_standard_attributes(&mut self) -> &mut Self {
        self.with_project_and_revision().with_description().with_tags()
    }

    pub fn with_project(&mut self) -> &mut Self {
        let project = |field| {
            Attribute::<R>::input(field)
                .create_only()
                .shown(|record, _| show_meta(record, |meta| (&meta.project_id).into()))
                .searchable(Scalar::Text)
                .indexed(|project| Some(Link::project(project)))
        };
        self.attributes([project(PROJECT_ID), project(TENANT_ID)])
    }

    /// Project, timestamps and revision number.
    pub fn with_project_and_revision(&mut self) -> &mut Self {
        let derived = |name, scalar, show: fn(&Meta) -> Value<'_>| {
            Attribute::<R>::derived(name, move |record, _| show_meta(record, show)).searchable(scalar)
        };
        self.with_project().attributes([
            derived("created_at", Scalar::Time, |meta| meta.created_at.into()),
            derived("updated_at", Scalar::Time, |meta| meta.updated_at.into()),
            derived("revision_number", Scalar::Number, |meta| meta.revision_number.into()),
        ]);
        self.filter_on("updated_at", "changed_since", changed_since)
    }
}

fn changed_since<R: Record>(values: &[&str]) -> Result<Condition<R>> {
    let since = values.first().copied().map(parse_time).transpose()?;
    Ok(Condition::new(move |record: &R, _| record.meta().map(|meta| meta.updated_at) >= since))
}
