//! The builder methods with which a plugin declares a resource.

use axum::http::Method;
use deuteron_topology::{Id, Record};
use serde_json::Value as Json;

use super::{
    Action, Attribute, Cascade, Constructor, CreateDefault, Filter, HasDefault, Input, Names, Object,
    Resource, Scalar, Transaction, Written,
};
use crate::error::{ApiError, Result};

impl<R: Record> Resource<R> {
    pub(super) fn new(names: Names) -> Self {
        let mut resource = Self {
            names,
            policy_name: names.singular,
            has_room: None,
            nesting: None,
            cascade: None,
            translation: None,
            written: Vec::new(),
            attributes: Vec::new(),
            filters: Vec::new(),
            actions: Vec::new(),
            has_tags: false,
            is_not_found_for_other_writers: false,
            ignores_unknown_markers: false,
            blank: None,
            sharing: None,
            parent: None,
            project_default: None,
            seeds: None,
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

    /// Allows creation. `blank` builds a record with default values, which the request then fills in.
    pub fn with_defaults(&mut self, blank: Constructor<R>) -> &mut Self {
        self.blank = Some(blank);
        self
    }

    pub fn attributes(&mut self, attributes: impl IntoIterator<Item = Attribute<R>>) -> &mut Self {
        for mut attribute in attributes {
            attribute.read_rule = self.read_rule(attribute.name);
            self.attributes.push(attribute);
        }
        self
    }

    /// Lets clients send one more key inside another plugin's object attribute. `check` may refuse the
    /// key's value, and the attribute's own parser never sees it.
    ///
    /// # Panics
    /// At startup, if clients cannot send that attribute.
    pub fn accept_key(
        &mut self,
        attribute: &str,
        key: &'static str,
        check: fn(&Json) -> Result<()>,
    ) -> &mut Self {
        let found = self.attributes.iter_mut().find(|it| it.name == attribute);
        let (parse, found) = found.and_then(|it| Some((it.parse.take()?, it))).expect("a writable attribute");
        found.parse = Some(Box::new(move |json| {
            // Without its only key the object would be empty, which has a meaning of its own.
            let Some(object) = json.as_object().filter(|it| it.contains_key(key) && it.len() > 1) else {
                return parse(json);
            };
            let mut rest = object.clone();
            rest.remove(key).iter().try_for_each(check)?;
            parse(&rest.into())
        }));
        self
    }

    /// For a resource whose policy rules do not end in its singular. It comes before any attribute.
    pub fn policy_name(&mut self, name: &'static str) -> &mut Self {
        self.policy_name = name;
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
    pub fn not_found_for_other_writers(&mut self) -> &mut Self {
        self.is_not_found_for_other_writers = true;
        self
    }

    /// A page's marker that the caller cannot read counts as none, and is no 404.
    pub fn ignoring_unknown_markers(&mut self) -> &mut Self {
        self.ignores_unknown_markers = true;
        self
    }

    /// Gives each project a default record, which `create_default` creates the first time that the project
    /// lists the collection.
    pub fn with_project_default(
        &mut self,
        has_default: HasDefault,
        create_default: CreateDefault,
    ) -> &mut Self {
        self.project_default = Some((has_default, create_default));
        self
    }

    /// Adds a custom filter. `filter` gets every value of the query parameter.
    pub fn filter(&mut self, name: &'static str, filter: Filter<R>) -> &mut Self {
        self.filter_on(name, name, filter)
    }

    /// As [`filter`](Self::filter), for a filter that reads an attribute of another name, whose policy rule
    /// then applies.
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

    /// Runs before the callbacks registered so far, to remove records that would make them refuse the
    /// deletion.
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

    pub(super) fn attribute(&self, name: &str) -> Option<&Attribute<R>> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }

    pub(super) fn parse_id(&self, text: &str) -> Result<Id<R>> {
        text.parse().map_err(|_| self.missing(text))
    }

    pub(super) fn missing(&self, id: impl std::fmt::Display) -> ApiError {
        let Names { singular, not_found, .. } = self.names;
        ApiError::not_found(not_found, format_args!("No {singular} has the id {id}."))
    }
}
