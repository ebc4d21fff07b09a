//! The resource framework, on which the plugins and the features build.
//!
//! A [`Resource`] lists the [`Attribute`]s of one type of record, and the callbacks that keep it
//! consistent. Validation, bulk requests, filters, sorting, pages, tags, revisions and policy
//! rules follow from that. Nothing here does I/O.

mod access;
mod attribute;
mod cursor;
mod declaration;
mod describe;
mod endpoint;
mod extension;
mod fields;
mod filter;
mod import;
mod index;
mod input;
mod integrity;
mod listing;
mod meta;
mod nesting;
mod notify;
mod optional;
pub mod parse;
mod permission;
mod policy;
mod registry;
mod reply;
mod request;
mod route;
mod rows;
mod seed;
mod standard;
mod tags;
mod transaction;
mod value;
mod visibility;

use std::any::{Any, TypeId};
use std::collections::{BTreeMap, HashMap};

use axum::http::Method;
use deuteron_topology::{Id, Kind, Meta, Model};
use serde_json::Value as Json;

pub use crate::error::Result;
pub use access::children_of;
pub use attribute::Attribute;
pub(crate) use cursor::next_free;
pub(crate) use describe::{AttributeInfo, Description};
pub(crate) use endpoint::Endpoint;
pub use extension::Extension;
pub(crate) use fields::fields;
pub use filter::Condition;
pub(crate) use import::is_blank;
pub use index::{Index, Ranges};
pub use input::{Field, Input};
pub(crate) use meta::Originals;
pub use meta::{Object, PROJECT_ID};
pub use permission::PlannedWrite;
pub(crate) use reply::{CHUNK_BYTES, StreamedBody, Write};
pub use reply::{Reply, Step};
pub use request::{Query, Request};
pub(crate) use route::is_same_name;
pub use rows::Row;
pub use standard::{ADMIN_STATE_UP, DESCRIPTION, NAME};
pub use transaction::Transaction;
pub use value::{Scalar, Value};

type Constructor<R> = fn(&Transaction, Meta) -> Result<R>;
type Filter<R> = fn(&[&str]) -> Result<Condition<R>>;
type Action<R> = fn(&mut Transaction, Id<R>, &Json) -> Result<Json>;
type HasDefault = fn(&Model, &str) -> bool;
type CreateDefault = fn(&mut Transaction, &str) -> Result<()>;
type BeforeCreate<R> = Box<dyn Fn(&mut Transaction, &mut R, &Input) -> Result<()> + Send + Sync>;
type BeforeUpdate<R> = Box<dyn Fn(&mut Transaction, &R, &mut R, &Input) -> Result<()> + Send + Sync>;
type Updated<R> = Box<dyn Fn(&mut Transaction, &R, &R) -> Result<()> + Send + Sync>;
type Written<R> = fn(&mut Transaction, Id<R>, &Input) -> Result<()>;
type Cascade<R> = fn(&mut Transaction, Id<R>) -> Result<()>;
type OnRecord<R> = Box<dyn Fn(&mut Transaction, &R) -> Result<()> + Send + Sync>;
type AtEnd = Box<dyn Fn(&mut Transaction, &Model) -> Result<()> + Send + Sync>;
type Notifier = Box<dyn Fn(&mut Transaction, &str, Json) -> Result<()> + Send + Sync>;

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
    policy_name: &'static str,
    has_room: Option<permission::HasRoom>,
    nesting: Option<nesting::Nesting>,
    cascade: Option<Cascade<R>>,
    translation: Option<fn(&mut Object)>,
    written: Vec<Written<R>>,
    attributes: Vec<Attribute<R>>,
    /// Each with its name, and the attribute that it reads.
    filters: Vec<(&'static str, &'static str, Filter<R>)>,
    actions: Vec<(Method, &'static str, Action<R>)>,
    has_tags: bool,
    is_not_found_for_other_writers: bool,
    ignores_unknown_markers: bool,
    blank: Option<Constructor<R>>,
    sharing: Option<access::Sharing<R>>,
    parent: Option<access::Parent<R>>,
    project_default: Option<(HasDefault, CreateDefault)>,
    seeds: Option<fn() -> Vec<R>>,
    before_create: Vec<BeforeCreate<R>>,
    created: Vec<OnRecord<R>>,
    before_update: Vec<BeforeUpdate<R>>,
    updated: Vec<Updated<R>>,
    before_delete: Vec<OnRecord<R>>,
    deleted: Vec<OnRecord<R>>,
}

/// Everything that the plugins and the features have registered. It is defined beside [`Resource`] because
/// the two types are mutually recursive: a resource's callbacks reach other resources through it.
pub struct Registry {
    resources: BTreeMap<Kind, Box<dyn Endpoint>>,
    /// The resources, in the order of their declarations.
    declared: Vec<Kind>,
    imported_lists: Vec<(&'static str, Box<import::ImportItem>)>,
    after_import: Vec<fn(&mut Transaction) -> Result<()>>,
    extensions: Vec<Extension>,
    kinds: Vec<Kind>,
    routes: Vec<route::Route>,
    /// The resource name that notifications use for each route pattern.
    notified: BTreeMap<&'static str, &'static str>,
    pub(crate) optional_prefixes: Vec<&'static str>,
    pub(crate) supplements: Vec<&'static str>,
    at_end_of_write: Vec<AtEnd>,
    notifier: Option<Notifier>,
    /// One value of each type, which the layers above keep here.
    state: HashMap<TypeId, Box<dyn Any + Send + Sync>>,
}
