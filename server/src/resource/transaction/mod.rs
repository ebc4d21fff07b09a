//! One write in progress. All changes go through it, so that every plugin's callbacks run.

mod deferred;

use std::collections::BTreeSet;

use deuteron_topology::{Id, KEYS, Key, Link, Meta, Model, Record, Space};
use jiff::Timestamp;

use super::attribute::Operation;
use super::index::{Index, Indexes};
use super::meta::restore_revision;
use super::meta::{edit_meta, owner};
use super::{Input, Object, Originals, Registry, Resource};
use crate::access::Caller;
use crate::error::{ApiError, Result};
use deferred::Deferred;
use deuteron_store::{Destination, Draft, Message, ProjectKey};

/// Sees every earlier write and no later one. If it ends in an error, nothing has changed.
///
/// A long one may be stopped at any use of the model, and run again. So it must have no other effect.
pub struct Transaction<'a> {
    draft: &'a mut Draft,
    start: Model,
    registry: &'a Registry,
    caller: Caller,
    now: Timestamp,
    originals: Option<&'a Originals>,
    indexes: Indexes,
    deferred: Deferred,
}

impl<'a> Transaction<'a> {
    pub(crate) fn new(draft: &'a mut Draft, registry: &'a Registry, caller: Caller) -> Self {
        let now = Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default();
        Self {
            start: draft.model.clone(),
            draft,
            registry,
            caller,
            now,
            originals: None,
            indexes: Indexes::default(),
            deferred: Deferred::default(),
        }
    }

    pub(crate) fn importing(self, originals: &'a Originals) -> Self {
        Self { originals: Some(originals), ..self }
    }

    /// An import brings the records that callbacks would otherwise create. It ignores quotas and sends no
    /// notifications.
    pub fn is_importing(&self) -> bool {
        self.originals.is_some()
    }

    /// A record that is being imported, as its server showed it.
    pub fn original<R>(&self, id: Id<R>) -> Option<&'a Object> {
        self.originals?.get(&id.uuid())
    }

    pub fn model(&self) -> &Model {
        &self.draft.model
    }

    /// Reads an index of the records that point at `target`. It is built once in a write.
    pub fn indexed<I: Index, T>(&self, target: impl Into<Link>, read: impl FnOnce(&mut I) -> T) -> T {
        self.indexes.with(self.model(), target.into(), read)
    }

    /// Whether the record did not exist before this write.
    pub fn is_new<R: Record>(&self, id: Id<R>) -> bool {
        self.start.get(id).is_none()
    }

    /// Whether the API serves records of this type.
    pub fn serves<R: Record>(&self) -> bool {
        self.registry.collection_of(R::KIND).is_some()
    }

    pub fn serves_extension(&self, alias: &str) -> bool {
        self.registry.extensions().iter().any(|extension| extension.alias == alias)
    }

    /// See [`Registry::hooks`].
    pub fn hooks<T: std::any::Any>(&self) -> &'a [T] {
        self.registry.hooks()
    }

    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    /// Does something on the caller's behalf that the caller could not ask for.
    pub fn as_admin<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let elevated = self.caller.elevated();
        let caller = std::mem::replace(&mut self.caller, elevated);
        let outcome = work(self);
        self.caller = caller;
        outcome
    }

    /// Undoes `work` if it fails, so that the write can go on without it.
    pub fn attempt<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (model, effects) = (self.draft.model.clone(), self.draft.after_commit.len());
        let messages = self.draft.messages.len();
        work(self).inspect_err(|_| {
            self.draft.messages.truncate(messages);
            self.draft.model = model;
            self.indexes = Indexes::default();
            self.draft.after_commit.truncate(effects);
        })
    }

    /// Runs `effect` once this write is durable. It holds up every other write, so it must be quick.
    pub fn after_commit(&mut self, effect: impl FnOnce() + Send + 'static) {
        self.draft.after_commit.push(Box::new(effect));
    }

    /// Sends a notification if this write lands. `payload` is called only if anyone wants them.
    pub fn notify(&mut self, event_type: &str, payload: impl FnOnce() -> serde_json::Value) -> Result<()> {
        let registry = self.registry;
        registry.notifier.as_ref().map_or(Ok(()), |notifier| notifier(self, event_type, payload()))
    }

    /// Puts a message in the outbox, as part of this write.
    pub(crate) fn post(
        &mut self,
        destination: Destination,
        project: ProjectKey,
        message: &impl serde::Serialize,
    ) -> Result<()> {
        let body = serde_json::to_string(message).map_err(ApiError::internal)?;
        self.draft.messages.push(Message { destination, project, body });
        Ok(())
    }

    /// Runs `work` as the whole of the write.
    pub(crate) fn run<T>(mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outcome = work(&mut self)?;
        self.run_deferred()?;
        let (registry, start) = (self.registry, self.start.clone());
        registry.at_end_of_write.iter().try_for_each(|callback| callback(&mut self, &start))?;
        super::integrity::check(&start, self.model())?;
        self.assign_notifications();
        Ok(outcome)
    }

    /// Queues the notifications under the changed records' project, so that a record's notifications stay in
    /// order whoever writes.
    fn assign_notifications(&mut self) {
        if self.draft.messages.iter().all(|message| message.destination != Destination::Bus) {
            return;
        }
        let changed =
            self.draft.model.changes_since(&self.start).filter_map(|it| it.after.or(it.before)?.any_meta());
        let owners: BTreeSet<_> = changed.map(|meta| &meta.project_id).filter(|it| !it.is_empty()).collect();
        let project = match Vec::from_iter(owners)[..] {
            [owner] => ProjectKey::of(owner),
            [_, ..] if self.caller.can_access_all_projects() => ProjectKey::SEVERAL,
            _ => ProjectKey::of(self.caller.project_id()),
        };
        let notifications = self.draft.messages.iter_mut().filter(|it| it.destination == Destination::Bus);
        notifications.for_each(|message| message.project = project);
    }

    /// Returns a record that the client named, if the caller can access it.
    pub fn find<R: Record>(&self, id: Id<R>) -> Result<&R> {
        self.resource()?.find(self.model(), &self.caller, id)
    }

    /// Returns a record without checking the caller's access.
    pub fn get<R: Record>(&self, id: Id<R>) -> Result<&R> {
        let resource = self.resource::<R>()?;
        self.model().get(id).ok_or_else(|| resource.missing(id))
    }

    /// A record as the caller would read it, for the answer to an action.
    pub fn shown<R: Record>(&self, id: Id<R>) -> Result<serde_json::Value> {
        let mut json = Vec::new();
        self.resource()?.view(&self.caller, &[]).write(self.get(id)?, self.model(), &mut json);
        serde_json::from_slice(&json).map_err(ApiError::internal)
    }

    /// For kinds that have no quota, so that one project cannot fill the cloud with them.
    pub fn check_project_limit<R: Record>(&self, project_id: &str) -> Result<()> {
        const MAX_PER_PROJECT: usize = 1_000;
        if self.model().owned_by(R::KIND, project_id) >= MAX_PER_PROJECT {
            let message =
                format_args!("A project can have {MAX_PER_PROJECT} of {}. Delete some first.", R::KIND.name);
            return Err(ApiError::conflict("OverQuota", message));
        }
        Ok(())
    }

    pub fn free_key<R: Record>(&self) -> Result<Key> {
        let key = super::next_free(self.model(), Space::keys(R::KIND), KEYS);
        let full =
            || ApiError::conflict("OverQuota", format_args!("No more {}s fit in this cloud.", R::KIND.name));
        key.and_then(|key| key.try_into().ok()).map(Key).ok_or_else(full)
    }

    pub fn create<R: Record>(&mut self, input: &Input) -> Result<Id<R>> {
        self.create_with(input, |_| {})
    }

    /// As [`create`](Self::create). What `prepare` sets is the server's own choice, and is not in the input.
    pub fn create_with<R: Record>(&mut self, input: &Input, prepare: impl FnOnce(&mut R)) -> Result<Id<R>> {
        let blank = self.resource::<R>()?.blank.ok_or_else(ApiError::wrong_method)?;
        let mut record = blank(self, Meta { project_id: owner(input, &self.caller)?, ..Meta::default() })?;
        self.resource::<R>()?.authorize_new(self, &record, input)?;
        prepare(&mut record);
        self.insert(record, input)
    }

    /// As [`create`](Self::create), from a record other than the blank one.
    pub fn insert<R: Record>(&mut self, mut record: R, input: &Input) -> Result<Id<R>> {
        let resource = self.resource::<R>()?;
        edit_meta(&mut record, |meta| meta.created_at = self.now);
        resource.fill(&mut record, input);
        resource.before_create.iter().try_for_each(|callback| callback(self, &mut record, input))?;
        self.bump_revision(&mut record);
        self.put(record.clone())?;
        resource.created.iter().try_for_each(|callback| callback(self, &record))?;
        resource.written.iter().try_for_each(|callback| callback(self, record.id(), input))?;
        Ok(record.id())
    }

    pub fn update<R: Record>(&mut self, id: Id<R>, input: &Input) -> Result<()> {
        let resource = self.resource::<R>()?;
        self.apply_update(id, input, |record| resource.fill(record, input))?;
        resource.written.iter().try_for_each(|callback| callback(self, id, input))
    }

    /// Creates a record that a client nested in another request, as a request of its own would.
    pub fn create_as_sent<R: Record>(&mut self, attributes: &serde_json::Value) -> Result<Id<R>> {
        self.create(&self.resource::<R>()?.parse(attributes, Operation::Create)?)
    }

    /// The same for an update, which the caller must be allowed.
    pub fn update_as_sent<R: Record>(&mut self, id: Id<R>, attributes: &serde_json::Value) -> Result<()> {
        let resource = self.resource::<R>()?;
        let input = resource.parse(attributes, Operation::Update)?;
        resource.authorize(self.model(), &self.caller, id, &resource.rule("update"), &input)?;
        self.update(id, &input)
    }

    /// An update that comes from the server itself. The callbacks get an empty input.
    pub fn change<R: Record>(&mut self, id: Id<R>, edit: impl FnOnce(&mut R)) -> Result<()> {
        self.apply_update(id, &Input::default(), edit)
    }

    /// Raises a record's revision without running callbacks, for when a derived attribute has changed.
    pub fn touch<R: Record>(&mut self, id: Id<R>) -> Result<()> {
        let mut record = self.get(id)?.clone();
        self.bump_revision(&mut record);
        self.put(record)
    }

    pub fn delete<R: Record>(&mut self, id: Id<R>) -> Result<()> {
        let resource = self.resource::<R>()?;
        let record = self.get(id)?.clone();
        resource.before_delete.iter().try_for_each(|callback| callback(self, &record))?;
        self.remove(id);
        resource.deleted.iter().try_for_each(|callback| callback(self, &record))
    }

    /// The ids of the records that point at `target`, for a loop that changes them.
    pub fn referrers<R: Record>(&self, target: impl Into<Link>) -> Vec<Id<R>> {
        self.model().referrers(target.into()).map(R::id).collect()
    }

    pub fn delete_referrers<R: Record>(&mut self, target: impl Into<Link>) -> Result<()> {
        self.referrers::<R>(target).into_iter().try_for_each(|id| self.delete(id))
    }

    /// Refuses with a 409 of this type while a record of type `R` points at `target`.
    pub fn require_no<R: Record>(&self, target: impl Into<Link>, kind: &str) -> Result<()> {
        let Some(user) = self.model().referrers::<R>(target.into()).next() else { return Ok(()) };
        let (name, id) = (R::KIND.name, self.find(user.id()).map(|it| it.id().to_string()));
        let id = id.unwrap_or_else(|_| "of another project".into());
        Err(ApiError::conflict(
            kind,
            format_args!("It is in use by the {name} {id}. Change or delete that first."),
        ))
    }

    /// Stores a record as it is, with no callbacks: for kinds that have no collection.
    pub fn put<R: Record>(&mut self, record: R) -> Result<()> {
        self.indexes.follow(&self.draft.model, &record);
        self.draft.model.put(record).map_err(|taken| {
            self.indexes.forget(R::KIND);
            ApiError::conflict("Conflict", format_args!("That {} is in use.", taken.claim.space.name()))
        })
    }

    /// The opposite of [`put`](Self::put).
    pub fn remove<R: Record>(&mut self, id: Id<R>) {
        self.indexes.forget(R::KIND);
        self.draft.model.remove(id);
    }

    pub(super) fn resource<R: Record>(&self) -> Result<&'a Resource<R>> {
        let undeclared = || ApiError::internal(format_args!("no plugin declares {}", R::KIND.name));
        self.registry.resource().ok_or_else(undeclared)
    }

    fn apply_update<R: Record>(&mut self, id: Id<R>, input: &Input, edit: impl FnOnce(&mut R)) -> Result<()> {
        let resource = self.resource::<R>()?;
        let old = self.get(id)?.clone();
        let mut new = old.clone();
        edit(&mut new);
        resource.before_update.iter().try_for_each(|callback| callback(self, &old, &mut new, input))?;
        if new == old {
            return Ok(());
        }
        self.bump_revision(&mut new);
        self.put(new.clone())?;
        resource.updated.iter().try_for_each(|callback| callback(self, &old, &new))
    }

    /// However often one write changes a record, its revision rises by one.
    fn bump_revision<R: Record>(&self, record: &mut R) {
        let previous = self.start.get(record.id()).and_then(R::meta).map_or(0, |meta| meta.revision_number);
        edit_meta(record, |meta| (meta.revision_number, meta.updated_at) = (previous + 1, self.now));
        if let Some(original) = self.original(record.id()) {
            edit_meta(record, |meta| restore_revision(meta, original));
        }
    }
}
