//! One attribute of a resource, and how records are read from and written to JSON by their attributes.

use std::any::{Any, TypeId};

use deuteron_topology::{Id, Link, Model, Record};
use serde_json::Value as Json;

use super::input::Parsed;
use super::{Field, Input, Resource, Scalar, Value};
use crate::access::{Caller, Decision};
use crate::error::{ApiError, Result};

const USUAL_RECORD_BYTES: usize = 1024;

/// The last argument is the project that is looking.
pub(super) type Show<R> = dyn for<'a> Fn(&'a R, &'a Model, &str) -> Value<'a> + Send + Sync;
type Parse = dyn Fn(&Json) -> Result<Parsed> + Send + Sync;
type Echo = fn(&Input) -> Option<Value<'static>>;
type Store<R> = dyn Fn(&mut R, &Parsed) + Send + Sync;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operation {
    Create,
    Update,
}

pub struct Attribute<R> {
    pub(super) name: &'static str,
    /// The policy rule for reading it, such as `get_port:name`. It is precomputed, because every response
    /// needs it.
    pub(super) read_rule: String,
    pub(super) show: Option<Box<Show<R>>>,
    pub(super) parse: Option<Box<Parse>>,
    pub(super) input_type: Option<TypeId>,
    pub(super) store: Option<Box<Store<R>>>,
    pub(super) only_on: Option<Operation>,
    pub(super) required: bool,
    pub(super) hidden: bool,
    pub(super) is_secret: bool,
    echo: Option<Echo>,
    only_for: Option<fn(&R) -> bool>,
    absent_for: Option<fn(&R) -> bool>,
    pub(super) is_admin_writable: bool,
    pub(super) is_admin_readable: bool,
    pub(super) scalar: Option<Scalar>,
    pub(super) link: Option<fn(&str) -> Option<Link>>,
}

impl<R: Record> Attribute<R> {
    pub(super) fn named(name: &'static str) -> Self {
        Self {
            name,
            read_rule: String::new(),
            show: None,
            parse: None,
            input_type: None,
            store: None,
            only_on: None,
            required: false,
            hidden: false,
            is_secret: false,
            echo: None,
            only_for: None,
            absent_for: None,
            is_admin_writable: false,
            is_admin_readable: false,
            scalar: None,
            link: None,
        }
    }

    /// An attribute that clients can only read.
    pub fn derived(
        name: &'static str,
        show: impl for<'a> Fn(&'a R, &'a Model) -> Value<'a> + Send + Sync + 'static,
    ) -> Self {
        Self::named(name).shown(show)
    }

    /// As [`derived`](Self::derived), for a value that depends on the project that is looking.
    pub fn derived_for(
        name: &'static str,
        show: impl for<'a> Fn(&'a R, &'a Model, &str) -> Value<'a> + Send + Sync + 'static,
    ) -> Self {
        Self::named(name).shown_to(show)
    }

    /// An attribute that clients send, and a callback reads from the [`Input`].
    pub fn input<T: Any + Send>(field: Field<T>) -> Self {
        let parse = move |json: &Json| Ok(Box::new((field.parse)(json)?) as Parsed);
        Self { parse: Some(Box::new(parse)), input_type: Some(TypeId::of::<T>()), ..Self::named(field.name) }
    }

    /// An attribute that clients send, and `store` puts in the record before any callback runs.
    pub fn stored<T: Any + Send + Clone>(field: Field<T>, store: fn(&mut R, T)) -> Self {
        let store = move |record: &mut R, value: &Parsed| {
            if let Some(value) = value.downcast_ref::<T>() {
                store(record, value.clone());
            }
        };
        Self { store: Some(Box::new(store)), ..Self::input(field) }
    }

    pub fn shown(self, show: impl for<'a> Fn(&'a R, &'a Model) -> Value<'a> + Send + Sync + 'static) -> Self {
        self.shown_to(move |record, model, _| show(record, model))
    }

    /// For a value that depends on the project that is looking.
    pub fn shown_to(
        self,
        show: impl for<'a> Fn(&'a R, &'a Model, &str) -> Value<'a> + Send + Sync + 'static,
    ) -> Self {
        Self { show: Some(Box::new(show)), ..self }
    }

    /// Records that fail `test` show it only in the response to their creation.
    pub fn shown_only_for(self, test: fn(&R) -> bool) -> Self {
        Self { only_for: Some(test), ..self }
    }

    /// The answer to a write shows what `echo` gives, if anything, in place of the record's value.
    pub fn echoed(self, echo: Echo) -> Self {
        Self { echo: Some(echo), ..self }
    }

    /// These records never show it.
    pub fn absent_for(self, test: fn(&R) -> bool) -> Self {
        Self { absent_for: Some(test), ..self }
    }

    pub fn create_only(self) -> Self {
        Self { only_on: Some(Operation::Create), ..self }
    }

    pub fn required(self) -> Self {
        Self { required: true, ..self }
    }

    /// Left out of answers: it is there for filters and policy rules.
    pub fn hidden(self) -> Self {
        Self { hidden: true, ..self }
    }

    /// Left out of notifications. Its parser must not quote it.
    pub fn secret(self) -> Self {
        Self { is_secret: true, ..self }
    }

    /// By default, only admins can set it. A policy file can change that.
    pub fn admin_writable(self) -> Self {
        Self { is_admin_writable: true, ..self }
    }

    /// By default, only admins can set or see it.
    pub fn admin_only(self) -> Self {
        Self { is_admin_readable: true, ..self.admin_writable() }
    }

    /// Allows lists to filter and sort by it.
    pub fn searchable(self, scalar: Scalar) -> Self {
        Self { scalar: Some(scalar), ..self }
    }

    /// A filter on it needs no scan: every record with that value has the link that `link` gives.
    pub fn indexed(self, link: fn(&str) -> Option<Link>) -> Self {
        Self { link: Some(link), ..self }
    }

    /// It holds the id of a record of type `T` that this one links to.
    pub fn reference<T: Record>(self) -> Self {
        self.searchable(Scalar::Id).indexed(|id| id.parse::<Id<T>>().ok().map(Link::from))
    }
}

impl<R: Record> Resource<R> {
    /// Checks all that can be checked without the model.
    pub(super) fn parse(&self, json: &Json, operation: Operation) -> Result<Input> {
        let singular = self.names.singular;
        let refuse = |problem: std::fmt::Arguments| ApiError::malformed(problem);
        let object =
            json.as_object().ok_or_else(|| refuse(format_args!("The {singular} must be an object.")))?;
        let (mut values, mut sent) = (Vec::new(), Vec::new());
        for (name, value) in object {
            let attribute = self.attribute(name);
            let attribute =
                attribute.ok_or_else(|| refuse(format_args!("'{name}' is no attribute of {singular}.")))?;
            let parse =
                attribute.parse.as_ref().ok_or_else(|| refuse(format_args!("'{name}' is read-only.")))?;
            if attribute.only_on.is_some_and(|only| only != operation) {
                return Err(refuse(format_args!("'{name}' cannot change once the {singular} exists.")));
            }
            let parsed = parse(value).map_err(|error| error.about(name))?;
            if !is_default(value, operation, attribute.is_admin_writable) {
                sent.push((attribute.name, value.clone()));
            }
            values.push((attribute.name, parsed));
        }
        let is_missing =
            |attribute: &&Attribute<R>| attribute.required && !object.contains_key(attribute.name);
        match self.attributes.iter().find(is_missing).filter(|_| operation == Operation::Create) {
            Some(attribute) => Err(refuse(format_args!("A new {singular} needs '{}'.", attribute.name))),
            None => Ok(Input { values, sent: Some(sent) }),
        }
    }

    pub(super) fn fill(&self, record: &mut R, input: &Input) {
        for attribute in &self.attributes {
            if let (Some(store), Some(value)) = (&attribute.store, input.find(attribute.name)) {
                store(record, value);
            }
        }
    }

    /// The attributes that the caller may see: those in `fields`, or all if it is empty.
    pub(super) fn view<'a>(&'a self, caller: &'a Caller, fields: &[&str]) -> View<'a, R> {
        let wanted = |attribute: &&Attribute<R>| {
            !attribute.hidden && (fields.is_empty() || fields.contains(&attribute.name))
        };
        let column = |attribute: &'a Attribute<R>| {
            Some((attribute, attribute.show.as_deref()?, caller.decision(&attribute.read_rule)))
        };
        View {
            resource: self,
            caller,
            is_creation: false,
            input: None,
            columns: self.attributes.iter().filter(wanted).filter_map(column).collect(),
        }
    }
}

pub(super) struct View<'a, R> {
    resource: &'a Resource<R>,
    caller: &'a Caller,
    is_creation: bool,
    input: Option<&'a Input>,
    columns: Vec<(&'a Attribute<R>, &'a Show<R>, Decision<'a>)>,
}

impl<'a, R: Record> View<'a, R> {
    pub fn answering(self, input: &'a Input) -> Self {
        Self { input: Some(input), ..self }
    }

    pub fn of_creation(self) -> Self {
        Self { is_creation: true, ..self }
    }

    pub fn write(&self, record: &R, model: &Model, out: &mut Vec<u8>) {
        let policy_target = self.resource.policy_target(record, model, self.caller);
        out.push(b'{');
        let shown = self.columns.iter().filter(|(attribute, _, visibility)| {
            visibility.allows(&policy_target)
                && !attribute.absent_for.is_some_and(|test| test(record))
                && (self.is_creation || attribute.only_for.is_none_or(|test| test(record)))
        });
        for (index, (attribute, show, _)) in shown.enumerate() {
            out.extend_from_slice(if index == 0 { b"\"" } else { b",\"" });
            out.extend_from_slice(attribute.name.as_bytes());
            out.extend_from_slice(b"\":");
            let echoed = self.input.and_then(|input| attribute.echo?(input));
            echoed.unwrap_or_else(|| show(record, model, self.caller.project_id())).write(out);
        }
        out.push(b'}');
    }

    pub fn write_list(&self, records: &[&R], model: &Model, out: &mut Vec<u8>) {
        out.reserve(records.len() * USUAL_RECORD_BYTES);
        out.push(b'[');
        for (index, record) in records.iter().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            self.write(record, model, out);
        }
        out.push(b']');
    }
}

/// Clients send defaults such as `"shared": false` for any user, so those need no permission.
fn is_default(value: &Json, operation: Operation, is_admin_writable: bool) -> bool {
    operation == Operation::Create
        && match value {
            Json::Null => true,
            Json::Bool(flag) => !flag && is_admin_writable,
            Json::Number(_) => false,
            Json::String(text) => text.is_empty(),
            Json::Array(items) => items.is_empty(),
            Json::Object(map) => map.is_empty(),
        }
}
