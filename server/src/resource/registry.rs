//! What the plugins have registered.

use std::any::{Any, TypeId};
use std::collections::{BTreeMap, BTreeSet, HashMap};

use axum::http::Method;
use deuteron_topology::{KINDS, Kind, Model, Record, RecordRef};

use super::import::ImportItem;
use super::route::{self, Route};
use super::{
    Description, Endpoint, Extension, Names, Object, Registry, Request, Resource, Result, Step, Transaction,
};
use crate::access::Caller;
use crate::policy::DeclaredRules;

impl Registry {
    pub(crate) fn new() -> Self {
        let mut registry = Self {
            resources: BTreeMap::new(),
            declared: Vec::new(),
            imported_lists: Vec::new(),
            after_import: Vec::new(),
            extensions: Vec::new(),
            kinds: KINDS.to_vec(),
            routes: Vec::new(),
            notified: BTreeMap::new(),
            optional_prefixes: Vec::new(),
            supplements: Vec::new(),
            state: HashMap::new(),
            at_end_of_write: Vec::new(),
            notifier: None,
        };
        registry.store::<super::seed::Seeded>();
        registry
            .extension(
                "empty-string-filtering",
                "Empty String Filtering Extension",
                "An empty filter value matches an empty attribute.",
            )
            .extension("filter-validation", "Filter parameters validation", "An unknown filter is refused.")
            .extension("pagination", "Pagination support", "Lists take limit, marker and page_reverse.")
            .extension("project-id", "project_id field enabled", "project_id stands beside tenant_id.")
            .extension(
                "revision-if-match",
                "If-Match constraints based on revision_number",
                "A write can require a revision number.",
            )
            .extension("sort-key-validation", "Sort keys validation", "An unknown sort key is refused.")
            .extension("sorting", "Sorting support", "Lists take sort_key and sort_dir.")
            .extension(
                "standard-attr-description",
                "standard-attr-description",
                "Resources have a description.",
            )
            .extension(
                "standard-attr-revisions",
                "Resource revision numbers",
                "Resources have a revision number.",
            )
            .extension(
                "standard-attr-tag",
                "Tag support for resources with standard attribute",
                "Resources have tags.",
            )
            .extension(
                "standard-attr-timestamp",
                "Resource timestamps",
                "Resources have created_at and updated_at.",
            )
            .extension(
                "tag-creation",
                "Tag creation extension",
                "Tags can be given at creation, and added by POST.",
            );
        registry
    }

    pub fn extension(
        &mut self,
        alias: &'static str,
        name: &'static str,
        description: &'static str,
    ) -> &mut Self {
        self.extensions.push(Extension { alias, name, description });
        self
    }

    /// Registers a plugin that may be [switched off](super::optional).
    pub fn optional(&mut self, is_on: bool, plugin: impl FnOnce(&mut Self)) {
        let checkpoints: BTreeMap<_, _> =
            self.resources.iter().map(|(&kind, it)| (kind, it.checkpoint())).collect();
        let (extensions, routes) = (self.extensions.len(), self.routes.len());
        plugin(self);
        if !is_on {
            self.resources.iter_mut().for_each(|(kind, it)| it.hide_since(checkpoints.get(kind).copied()));
            self.extensions.truncate(extensions);
            self.routes.truncate(routes);
        }
    }

    /// The value of this type that a layer above keeps beside the resources.
    pub fn state<T: Any>(&self) -> Option<&T> {
        self.state.get(&TypeId::of::<T>())?.downcast_ref()
    }

    pub fn state_mut<T: Any + Default + Send + Sync>(&mut self) -> &mut T {
        let value = self.state.entry(TypeId::of::<T>()).or_insert_with(|| Box::new(T::default()));
        value.downcast_mut().expect("each value is stored under its own type")
    }

    /// Adds to an extension point of another module, which defines the type `T` and reads [`hooks`](Self::hooks).
    pub fn add_hook<T: Any + Send + Sync>(&mut self, hook: T) -> &mut Self {
        self.state_mut::<Vec<T>>().push(hook);
        self
    }

    /// The hooks of type `T`, in the order in which they were added.
    pub fn hooks<T: Any>(&self) -> &[T] {
        self.state::<Vec<T>>().map_or(&[], Vec::as_slice)
    }

    /// Enables notifications. `notifier` runs inside the write, with each event's type and payload.
    pub(crate) fn notify_with(
        &mut self,
        notifier: impl Fn(&mut Transaction, &str, serde_json::Value) -> Result<()> + Send + Sync + 'static,
    ) {
        self.notifier = Some(Box::new(notifier));
    }

    /// Makes the routes at `pattern` and `pattern/*` send notifications as a collection does.
    pub fn notify_for_route(&mut self, pattern: &'static str, singular: &'static str) -> &mut Self {
        self.notified.insert(pattern, singular);
        self
    }

    /// Serves the paths that start with this segment without it too, as Neutron does for its plugins.
    pub fn optional_prefix(&mut self, prefix: &'static str) -> &mut Self {
        self.optional_prefixes.push(prefix);
        self
    }

    /// Adds to the OpenAPI document what declarations cannot say, in the form of `openapi/supplement.yaml`.
    pub fn describe(&mut self, yaml: &'static str) -> &mut Self {
        self.supplements.push(yaml);
        self
    }

    /// Serves records of type `R` as a collection.
    pub fn declare<R: Record>(&mut self, names: Names) -> &mut Resource<R> {
        self.store::<R>();
        self.declared.push(R::KIND);
        self.resources.insert(R::KIND, Box::new(Resource::<R>::new(names)));
        self.extend()
    }

    /// Gives records of type `R` callbacks, but no collection.
    pub fn declare_internal<R: Record>(&mut self) -> &mut Resource<R> {
        self.declare(Names { path: "", singular: R::KIND.name, plural: "", not_found: "NotFound" })
    }

    /// Serves a path below `/v2.0/`, ahead of any collection. The handler gets the segments that stand
    /// where `pattern` has `*`, and must check for itself what the caller may do.
    pub fn route(
        &mut self,
        method: Method,
        pattern: &'static str,
        handler: impl Fn(&Request, &[&str], &Model) -> Result<Step> + Send + Sync + 'static,
    ) -> &mut Self {
        self.routes.push(Route { method, pattern, handler: Box::new(handler) });
        self
    }

    pub(crate) fn match_route(
        &self,
        request: &Request,
        path: &[&str],
        model: &Model,
        has_other_methods: bool,
    ) -> Option<Result<Step>> {
        route::follow(&self.routes, request, path, model, has_other_methods)
    }

    /// Runs last in every write that succeeds, and is given the model as it was before.
    pub(crate) fn at_end_of_write(
        &mut self,
        callback: impl Fn(&mut Transaction, &Model) -> Result<()> + Send + Sync + 'static,
    ) {
        self.at_end_of_write.push(Box::new(callback));
    }

    /// Makes imports read a list that is not a collection. `take` gets each item after all the records, and
    /// returns the keys that it omitted.
    pub fn import_list(
        &mut self,
        path: &'static str,
        take: impl Fn(&mut Transaction, &Object) -> Result<Vec<String>> + Send + Sync + 'static,
    ) -> &mut Self {
        self.imported_lists.push((path, Box::new(take)));
        self
    }

    /// Runs `work` at the end of an import, as an ordinary write in the same commit, to create what the
    /// import omitted.
    pub fn after_import(&mut self, work: fn(&mut Transaction) -> Result<()>) -> &mut Self {
        self.after_import.push(work);
        self
    }

    pub(crate) fn complete_import(&self, tx: &mut Transaction) -> Result<()> {
        self.after_import.iter().try_for_each(|work| work(tx))?;
        tx.run_deferred()
    }

    pub(crate) fn imported_lists(&self) -> impl Iterator<Item = (&'static str, &ImportItem)> {
        self.imported_lists.iter().map(|(path, take)| (*path, &**take))
    }

    /// The collections that an import carries, in the order of their declarations.
    pub(crate) fn importable(&self) -> impl Iterator<Item = &dyn Endpoint> {
        let declared = self.declared.iter().filter_map(|kind| Some(&**self.resources.get(kind)?));
        declared.filter(|endpoint| endpoint.is_created_by_clients() && !endpoint.names().path.is_empty())
    }

    /// Lets the store load records of type `R` that have no collection.
    pub fn store<R: Record>(&mut self) {
        match self.kinds.iter().find(|kind| kind.code == R::KIND.code || kind.name == R::KIND.name) {
            Some(kind) => assert_eq!((kind.code, kind.name), (R::KIND.code, R::KIND.name), "kinds collide"),
            None => self.kinds.push(R::KIND),
        }
    }

    /// Another plugin's resource, to add attributes, filters, actions and callbacks to.
    ///
    /// # Panics
    /// At the start, if that plugin comes later in the list.
    pub fn extend<R: Record>(&mut self) -> &mut Resource<R> {
        let resource =
            self.resources.get_mut(R::KIND).and_then(|found| (&mut **found as &mut dyn Any).downcast_mut());
        resource.unwrap_or_else(|| panic!("{} is extended before it is declared", R::KIND.name))
    }

    pub(super) fn resource<R: Record>(&self) -> Option<&Resource<R>> {
        (&**self.resources.get(R::KIND)? as &dyn Any).downcast_ref()
    }

    /// A record that has no collection is for admins alone.
    pub(crate) fn can_read(&self, model: &Model, caller: &Caller, record: RecordRef) -> bool {
        let endpoint = self.collection_of(record.kind);
        endpoint.map_or(caller.is_admin(), |endpoint| endpoint.can_read(model, caller, record))
    }

    pub(crate) fn collection_of(&self, kind: Kind) -> Option<&dyn Endpoint> {
        self.resources.get(kind).map(|endpoint| &**endpoint).filter(|it| !it.names().path.is_empty())
    }

    pub(crate) fn endpoints(&self) -> impl Iterator<Item = &dyn Endpoint> {
        self.resources
            .values()
            .map(|endpoint| &**endpoint)
            .filter(|endpoint| !endpoint.names().path.is_empty())
    }

    /// The actions and custom routes. A `*` stands for an id.
    pub fn custom_routes(&self) -> Vec<(Method, String)> {
        let actions = self.endpoints().flat_map(|endpoint| {
            let path = endpoint.names().path;
            endpoint.actions().into_iter().map(move |(method, name)| (method, format!("{path}/*/{name}")))
        });
        actions.chain(self.routes.iter().map(|route| (route.method.clone(), route.pattern.into()))).collect()
    }

    pub(crate) fn declared_rules(&self) -> DeclaredRules {
        DeclaredRules {
            implied: self.endpoints().flat_map(Endpoint::rules).collect(),
            attribute_rules: self.attribute_rules(),
            defaults: self.hooks().to_vec(),
        }
    }

    /// The names of the rules that attributes could have, such as `get_port:name`.
    fn attribute_rules(&self) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        for Description { policy_name, attributes, .. } in self.endpoints().map(|it| it.describe()) {
            for attribute in attributes {
                names.extend(
                    ["get", "create", "update"]
                        .map(|verb| format!("{verb}_{policy_name}:{}", attribute.name)),
                );
            }
        }
        names
    }

    pub(crate) fn extensions(&self) -> &[Extension] {
        &self.extensions
    }

    pub(crate) fn kinds(&self) -> Vec<Kind> {
        self.kinds.clone()
    }
}
