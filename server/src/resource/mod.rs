//! Declared resources: all that a plugin builds on.
//!
//! A [`Resource`] lists the [`Attribute`]s of one type of record, and the callbacks that keep it
//! consistent. Validation, bulk requests, filters, sorting, pages, tags, revisions and policy
//! rules follow from that. Nothing here does I/O.

mod attribute;
mod cursor;
mod deferred;
mod describe;
mod endpoint;
mod fields;
mod filter;
mod import;
mod index;
mod input;
mod integrity;
mod listing;
mod nesting;
mod notify;
mod optional;
pub mod parse;
mod reach;
mod registry;
mod route;
mod rows;
mod rules;
mod sight;
mod standard;
mod stock;
mod tags;
mod transaction;
mod value;

use axum::http::Method;
use deuteron_topology::{Id, Meta, Model, Record};
use serde_json::Value as Json;

use crate::error::ApiError;
pub use crate::error::Result;
pub use attribute::Attribute;
pub(crate) use cursor::next_free;
pub(crate) use describe::{AttributeFacts, Description};
pub(crate) use endpoint::{Endpoint, PART_BYTES, Rest, Write};
pub use endpoint::{Query, Reply, Request, Step};
pub(crate) use fields::fields;
pub use filter::Condition;
pub use import::Object;
pub(crate) use import::{Originals, is_blank};
pub use index::{Index, Ranges};
pub use input::{Field, Input};
pub use reach::children_of;
pub use registry::{Extension, Registry};
pub(crate) use route::is_same_name;
pub use rows::Row;
pub use standard::{DESCRIPTION, NAME, PROJECT_ID};
pub use transaction::Transaction;
pub use value::{Scalar, Value};

type Blank<R> = fn(&Transaction, Meta) -> Result<R>;
type Filter<R> = fn(&[&str]) -> Result<Condition<R>>;
type Action<R> = fn(&mut Transaction, Id<R>, &Json) -> Result<Json>;
type IsProvided = fn(&Model, &str) -> bool;
type Provide = fn(&mut Transaction, &str) -> Result<()>;
type BeforeCreate<R> = Box<dyn Fn(&mut Transaction, &mut R, &Input) -> Result<()> + Send + Sync>;
type BeforeUpdate<R> = Box<dyn Fn(&mut Transaction, &R, &mut R, &Input) -> Result<()> + Send + Sync>;
type Updated<R> = Box<dyn Fn(&mut Transaction, &R, &R) -> Result<()> + Send + Sync>;
type Written<R> = fn(&mut Transaction, Id<R>, &Input) -> Result<()>;
type Cascade<R> = fn(&mut Transaction, Id<R>) -> Result<()>;
type OnRecord<R> = Box<dyn Fn(&mut Transaction, &R) -> Result<()> + Send + Sync>;

/// The names of a resource in paths, bodies and errors.
#[derive(Clone, Copy)]
pub struct Names {
    /// Below `/v2.0/`, such as `security-groups`. A `*` stands for a [parent](Resource::below).
    pub path: &'static str,
    pub singular: &'static str,
    pub plural: &'static str,
    /// The error type for an id that does not exist.
    pub not_found: &'static str,
}

/// Callbacks run inside the write, in the order of their registration, and any of them can refuse it.
/// The `before_` ones run ahead of the change to the model, and the others after it.
pub struct Resource<R> {
    names: Names,
    /// What follows the verb in the names of its policy rules.
    ruled_as: &'static str,
    nest: Option<nesting::Nest>,
    cascade: Option<Cascade<R>>,
    translation: Option<fn(&mut Object)>,
    written: Vec<Written<R>>,
    attributes: Vec<Attribute<R>>,
    /// Each with its name, and the attribute that it reads.
    filters: Vec<(&'static str, &'static str, Filter<R>)>,
    actions: Vec<(Method, &'static str, Action<R>)>,
    has_tags: bool,
    is_missing_to_other_writers: bool,
    ignores_unknown_markers: bool,
    blank: Option<Blank<R>>,
    sharing: Option<reach::Sharing<R>>,
    parent: Option<reach::Parent<R>>,
    provision: Option<(IsProvided, Provide)>,
    stock: Option<fn() -> Vec<R>>,
    before_create: Vec<BeforeCreate<R>>,
    created: Vec<OnRecord<R>>,
    before_update: Vec<BeforeUpdate<R>>,
    updated: Vec<Updated<R>>,
    before_delete: Vec<OnRecord<R>>,
    deleted: Vec<OnRecord<R>>,
}

impl<R: Record> Resource<R> {
    fn new(names: Names) -> Self {
        let mut resource = Self {
            names,
            ruled_as: names.singular,
            nest: None,
            cascade: None,
            translation: None,
            written: Vec::new(),
            attributes: Vec::new(),
            filters: Vec::new(),
            actions: Vec::new(),
            has_tags: false,
            is_missing_to_other_writers: false,
            ignores_unknown_markers: false,
            blank: None,
            sharing: None,
            parent: None,
            provision: None,
            stock: None,
            before_create: Vec::new(),
            created: Vec::new(),
            before_update: Vec::new(),
            updated: Vec::new(),
            before_delete: Vec::new(),
            deleted: Vec::new(),
        };
        resource.attributes([
            Attribute::derived("id", |record: &R, _| record.id().into()).searchable(Scalar::Id)
        ]);
        resource
    }

    /// Allows creation. `blank` makes a record with every default, which the request then fills in.
    pub fn created_from(&mut self, blank: Blank<R>) -> &mut Self {
        self.blank = Some(blank);
        self
    }

    pub fn attributes(&mut self, attributes: impl IntoIterator<Item = Attribute<R>>) -> &mut Self {
        for mut attribute in attributes {
            attribute.sight_rule = self.sight_rule(attribute.name);
            self.attributes.push(attribute);
        }
        self
    }

    /// For a resource whose policy rules do not end in its singular. It comes before any attribute.
    pub fn ruled_as(&mut self, name: &'static str) -> &mut Self {
        self.ruled_as = name;
        self
    }

    /// What a deletion with `?cascade=true` does first.
    pub fn cascading(&mut self, cascade: Cascade<R>) -> &mut Self {
        self.cascade = Some(cascade);
        self
    }

    /// Turns a record as its API shows it into what an import can send.
    pub fn imported_as(&mut self, translation: fn(&mut Object)) -> &mut Self {
        self.translation = Some(translation);
        self
    }

    /// Runs last in a creation or an update, for input that changes other records.
    pub fn written(&mut self, callback: Written<R>) -> &mut Self {
        self.written.push(callback);
        self
    }

    /// A refused write to another project's record is a 404, even for a caller who can read it.
    pub fn missing_to_other_writers(&mut self) -> &mut Self {
        self.is_missing_to_other_writers = true;
        self
    }

    /// A page's marker that the caller cannot read counts as none, and is no 404.
    pub fn ignoring_unknown_markers(&mut self) -> &mut Self {
        self.ignores_unknown_markers = true;
        self
    }

    /// Each project has a record from the start: a list for one that lacks it calls `provide` first.
    pub fn provided_to_projects(&mut self, is_provided: IsProvided, provide: Provide) -> &mut Self {
        self.provision = Some((is_provided, provide));
        self
    }

    /// A query parameter that is more than a comparison. `filter` gets each value given for it.
    pub fn filter(&mut self, name: &'static str, filter: Filter<R>) -> &mut Self {
        self.filter_on(name, name, filter)
    }

    /// As [`filter`](Self::filter), where the attribute that it would give away has another name.
    pub fn filter_on(&mut self, attribute: &'static str, name: &'static str, filter: Filter<R>) -> &mut Self {
        self.filters.push((name, attribute, filter));
        self
    }

    /// A write at `<collection>/<id>/<name>`, under the policy rule of that name.
    pub fn action(&mut self, method: Method, name: &'static str, action: Action<R>) -> &mut Self {
        self.actions.push((method, name, action));
        self
    }

    pub fn before_create(
        &mut self,
        callback: impl Fn(&mut Transaction, &mut R, &Input) -> Result<()> + Send + Sync + 'static,
    ) -> &mut Self {
        self.before_create.push(Box::new(callback));
        self
    }

    pub fn created(
        &mut self,
        callback: impl Fn(&mut Transaction, &R) -> Result<()> + Send + Sync + 'static,
    ) -> &mut Self {
        self.created.push(Box::new(callback));
        self
    }

    /// The callback gets the old record, then the new one.
    pub fn before_update(
        &mut self,
        callback: impl Fn(&mut Transaction, &R, &mut R, &Input) -> Result<()> + Send + Sync + 'static,
    ) -> &mut Self {
        self.before_update.push(Box::new(callback));
        self
    }

    /// The callback gets the old record, then the new one, and only if they differ.
    pub fn updated(
        &mut self,
        callback: impl Fn(&mut Transaction, &R, &R) -> Result<()> + Send + Sync + 'static,
    ) -> &mut Self {
        self.updated.push(Box::new(callback));
        self
    }

    pub fn before_delete(
        &mut self,
        callback: impl Fn(&mut Transaction, &R) -> Result<()> + Send + Sync + 'static,
    ) -> &mut Self {
        self.before_delete.push(Box::new(callback));
        self
    }

    /// Runs ahead of the callbacks so far, to clear away what they would refuse the deletion for.
    pub fn first_before_delete(
        &mut self,
        callback: impl Fn(&mut Transaction, &R) -> Result<()> + Send + Sync + 'static,
    ) -> &mut Self {
        self.before_delete.insert(0, Box::new(callback));
        self
    }

    pub fn deleted(
        &mut self,
        callback: impl Fn(&mut Transaction, &R) -> Result<()> + Send + Sync + 'static,
    ) -> &mut Self {
        self.deleted.push(Box::new(callback));
        self
    }

    fn attribute(&self, name: &str) -> Option<&Attribute<R>> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }

    fn parse_id(&self, text: &str) -> Result<Id<R>> {
        text.parse().map_err(|_| self.missing(text))
    }

    fn missing(&self, id: impl std::fmt::Display) -> ApiError {
        let Names { singular, not_found, .. } = self.names;
        ApiError::not_found(not_found, format_args!("No {singular} has the id {id}."))
    }
}
