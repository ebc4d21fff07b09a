//! `rbac-policies`: grants that share one record with one project, or with all.
//!
//! A record's own `shared` flag mirrors its grant to all, and `router:external` mirrors having any
//! external grant. Changing either side changes the other in the same write.

mod kinds;
mod object_type;

use std::collections::HashMap;

use deuteron_topology::{
    AddressGroup, AddressScope, Id, Link, Meta, Model, Network, Record, RecordRef, SecurityGroup, SubnetPool,
    standard_record,
};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::ApiError;
use crate::resource::{
    self, Field, Index, Input, Names, Registry, Result, Scalar, Transaction, Value, parse,
};
pub use kinds::Shareable;
use object_type::ObjectType;

type Attribute = resource::Attribute<RbacEntry>;

const EVERYONE: &str = "*";
const OBJECT_TYPE: Field<String> = Field::new("object_type", parse::text);
const OBJECT_ID: Field<Uuid> = Field::new("object_id", parse::id);
const ACTION: Field<Access> = Field::new("action", parse::choice);
const TARGET: Field<String> = Field::new("target_tenant", |json| {
    let project = Some(parse::text(json)?).filter(|project| !project.is_empty());
    project.ok_or_else(|| ApiError::malformed("expected a project's id, or * for all."))
});

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    #[serde(rename = "access_as_shared")]
    Shared,
    #[serde(rename = "access_as_external")]
    External,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RbacEntry {
    id: Id<RbacEntry>,
    meta: Meta,
    object_type: ObjectType,
    object: Uuid,
    access: Access,
    target: String,
}

impl Record for RbacEntry {
    standard_record!(140, "rbac_policy");

    fn links(&self) -> Vec<Link> {
        vec![self.object().into(), Self::to(&self.target)]
    }
}

impl RbacEntry {
    fn to(target: &str) -> Link {
        Link::text("rbac target", target)
    }

    fn object(&self) -> RecordRef {
        RecordRef { kind: self.object_type.0, uuid: self.object }
    }

    pub fn is_to_everyone(&self) -> bool {
        self.target == EVERYONE
    }

    fn covers(&self, project: &str) -> bool {
        self.is_to_everyone() || self.target == project
    }
}

fn grants(model: &Model, object: RecordRef, access: Access) -> impl Iterator<Item = &RbacEntry> {
    model.referrers::<RbacEntry>(object).filter(move |grant| grant.access == access)
}

pub fn is_shared<R: Shareable>(record: &R, model: &Model, project: &str) -> bool {
    // The flag is ahead of the grant to all while a write changes both.
    let applies = |grant: &RbacEntry| {
        grant.target == project || record.flag(Access::Shared).is_none() && grant.is_to_everyone()
    };
    record.flag(Access::Shared) == Some(true)
        || grants(model, record.id().into(), Access::Shared).any(applies)
}

pub fn show_shared<'a, R: Shareable>(record: &'a R, model: &'a Model, project: &str) -> Value<'a> {
    is_shared(record, model, project).into()
}

/// Whether the project may see the network, as a shared one or as an external one.
pub fn is_visible(network: &Network, model: &Model, project: &str) -> bool {
    let mut external = grants(model, network.id.into(), Access::External);
    is_shared(network, model, project) || network.external && external.any(|grant| grant.covers(project))
}

/// Every record that is open to the project has one of these links, or is named by one.
pub fn shared_links(model: &Model, project: &str) -> Vec<Link> {
    let grants = [project, EVERYONE]
        .into_iter()
        .flat_map(|target| model.referrers::<RbacEntry>(RbacEntry::to(target)));
    grants.map(|grant| grant.object().into()).chain([Link::EVERYONE]).collect()
}

pub(super) fn register(registry: &mut Registry) {
    let fixed = [
        Attribute::input(OBJECT_TYPE)
            .shown(|grant, _| grant.object_type.0.name.into())
            .searchable(Scalar::Text),
        Attribute::stored(OBJECT_ID, |grant, id| grant.object = id)
            .shown(|grant, _| Value::Id(grant.object))
            .searchable(Scalar::Id),
        Attribute::stored(ACTION, |grant, access| grant.access = access)
            .shown(|grant, _| Value::name(&grant.access))
            .searchable(Scalar::Text),
    ];
    if registry.collection_of(SecurityGroup::KIND).is_some() {
        registry
            .extension(
                "rbac-security-groups",
                "Add security_group type to network RBAC",
                "A security group can be shared.",
            )
            .extension(
                "rbac-address-group",
                "Add address_group type to RBAC",
                "An address group can be shared.",
            );
    }
    registry
        .extension(
            "rbac-policies",
            "RBAC Policies",
            "A network can be opened to single projects, as shared or as external.",
        )
        .extension(
            "rbac-address-scope",
            "Add address_scope type to RBAC",
            "An address scope can be shared with single projects.",
        )
        .extension(
            "rbac-subnetpool",
            "Add subnetpool type to RBAC",
            "A subnet pool can be shared with single projects.",
        )
        .declare(Names {
            path: "rbac-policies",
            singular: "rbac_policy",
            plural: "rbac_policies",
            not_found: "RbacPolicyNotFound",
        })
        .with_defaults(|_, meta| {
            Ok(to_everyone(meta, ObjectType(Network::KIND), Uuid::nil(), Access::Shared))
        })
        .before_create(|tx, grant, input| {
            if let Some(name) = input.get(OBJECT_TYPE) {
                grant.object_type =
                    ObjectType::named(tx, name).map_err(|error| error.about(OBJECT_TYPE.name))?;
            }
            Ok(())
        })
        .with_project()
        .attributes(fixed.map(|attribute| attribute.create_only().required()))
        .attributes([Attribute::stored(TARGET, |grant, target| grant.target = target)
            .shown(|grant, _| (&grant.target).into())
            .required()
            .searchable(Scalar::Text)]);
    share::<Network>(registry);
    share::<SecurityGroup>(registry);
    share::<AddressGroup>(registry);
    share::<AddressScope>(registry);
    share::<SubnetPool>(registry);
    registry
        .extend::<RbacEntry>()
        .created(check_scope_is_open)
        .updated(|tx, old, new| keep_default_open(tx, old).and_then(|()| check_scope_is_open(tx, new)))
        .before_delete(keep_default_open);
}

fn to_everyone(meta: Meta, object_type: ObjectType, object: Uuid, access: Access) -> RbacEntry {
    RbacEntry { id: Id::random(), meta, object_type, object, access, target: EVERYONE.into() }
}

/// Makes records of type `R` an `object_type` of RBAC policies.
pub(crate) fn share<R: Shareable>(registry: &mut Registry) {
    registry.add_hook(ObjectType(R::KIND));
    let is_ours = |grant: &RbacEntry| grant.object_type == ObjectType(R::KIND);
    registry
        .extend::<RbacEntry>()
        .before_create(move |tx, grant, _| if is_ours(grant) { check_new::<R>(tx, grant) } else { Ok(()) })
        .before_update(move |tx, _, grant, _| if is_ours(grant) { check_unique(tx, grant) } else { Ok(()) })
        .created(move |tx, grant| if is_ours(grant) { sync_flag::<R>(tx, grant) } else { Ok(()) })
        .updated(move |tx, old, _| if is_ours(old) { revoke::<R>(tx, old) } else { Ok(()) })
        .deleted(move |tx, grant| if is_ours(grant) { revoke::<R>(tx, grant) } else { Ok(()) });
    registry
        .extend::<R>()
        .created(|tx, record| sync_entries(tx, None, record))
        .updated(|tx, old, new| sync_entries(tx, Some(old), new))
        .deleted(|tx, record| {
            let left: Vec<_> = tx.model().referrers::<RbacEntry>(record.id()).map(|grant| grant.id).collect();
            left.into_iter().for_each(|grant| tx.remove(grant));
            Ok(())
        });
}

fn check_new<R: Shareable>(tx: &Transaction, grant: &RbacEntry) -> Result<()> {
    let record = tx.find::<R>(Id::new(grant.object))?;
    if !tx.caller().is_owner_or_admin(record) {
        return Err(ApiError::invalid("Only the project that owns a record may share it."));
    }
    if grant.access == Access::External && record.flag(Access::External).is_none() {
        return Err(ApiError::invalid("Only a network takes access_as_external."));
    }
    check_unique(tx, grant)
}

/// A pool is of no use to a project that cannot see its address scope.
fn check_scope_is_open(tx: &mut Transaction, grant: &RbacEntry) -> Result<()> {
    let model = tx.model();
    let scope = grant
        .object()
        .id()
        .and_then(|id| model.get::<SubnetPool>(id))
        .and_then(|pool| model.get(pool.address_scope?));
    let is_closed = |scope: &&AddressScope| {
        scope.meta.project_id != grant.target && !is_shared(*scope, model, &grant.target)
    };
    // An import brings the scope's grants in any order.
    match scope.filter(is_closed).filter(|_| !tx.is_importing()) {
        Some(scope) => Err(ApiError::bad_request(
            "RbacPolicyInitError",
            format_args!("Share the pool's address scope, {}, with that project first.", scope.id),
        )),
        None => Ok(()),
    }
}

fn keep_default_open(tx: &mut Transaction, grant: &RbacEntry) -> Result<()> {
    let is_default = grant
        .object()
        .id()
        .and_then(|id| tx.model().get::<Network>(id))
        .is_some_and(|network| network.is_default);
    if is_default && grant.access == Access::External && grant.is_to_everyone() {
        let message = "The default external network must stay open to all. Unset its is_default first.";
        return Err(ApiError::conflict("RbacPolicyInUse", message));
    }
    Ok(())
}

/// The grants of one record, by their targets.
#[derive(Default)]
struct Targets {
    shared: HashMap<String, Id<RbacEntry>>,
    external: HashMap<String, Id<RbacEntry>>,
}

impl Targets {
    fn of(&mut self, access: Access) -> &mut HashMap<String, Id<RbacEntry>> {
        if access == Access::Shared { &mut self.shared } else { &mut self.external }
    }
}

impl Index for Targets {
    type Record = RbacEntry;

    fn add(&mut self, grant: &RbacEntry) {
        self.of(grant.access).insert(grant.target.clone(), grant.id);
    }
}

fn check_unique(tx: &Transaction, grant: &RbacEntry) -> Result<()> {
    let same =
        tx.indexed(grant.object(), |all: &mut Targets| all.of(grant.access).get(&grant.target).copied());
    if same.is_some_and(|id| id != grant.id) {
        return Err(ApiError::conflict("DuplicateRbacPolicy", "An RBAC policy with these values exists."));
    }
    Ok(())
}

/// `grant` is gone, or names another project now.
fn revoke<R: Shareable>(tx: &mut Transaction, grant: &RbacEntry) -> Result<()> {
    let (model, record) = (tx.model(), tx.get::<R>(Id::new(grant.object))?);
    let left =
        || grants(model, grant.object(), grant.access).filter(|it| R::CAN_NARROW_IN_USE || it.id != grant.id);
    let loses_access = |user: &&Meta| {
        let project = &user.project_id;
        grant.covers(project)
            && record.meta().is_some_and(|owner| owner.project_id != *project)
            && !left().any(|other| other.covers(project))
    };
    if record.users(model, grant.access).iter().any(loses_access) {
        let message = format_args!("Other projects still use {} through this policy.", grant.object);
        return Err(ApiError::conflict("RbacPolicyInUse", message));
    }
    sync_flag::<R>(tx, grant)
}

/// Whether the record is shared with this project by name.
pub(crate) fn is_granted(model: &Model, object: RecordRef, project: &str) -> bool {
    grants(model, object, Access::Shared).any(|grant| grant.target == project)
}

/// The grants that a flag stands for.
fn entries_of_flag(model: &Model, object: RecordRef, access: Access) -> Vec<Id<RbacEntry>> {
    let counted =
        grants(model, object, access).filter(|grant| access == Access::External || grant.is_to_everyone());
    counted.map(|grant| grant.id).collect()
}

fn sync_flag<R: Shareable>(tx: &mut Transaction, grant: &RbacEntry) -> Result<()> {
    let is_set = tx.indexed(grant.object(), |all: &mut Targets| match grant.access {
        Access::Shared => all.shared.contains_key(EVERYONE),
        Access::External => !all.external.is_empty(),
    });
    tx.change::<R>(Id::new(grant.object), |record| record.set_flag(grant.access, is_set))
}

fn sync_entries<R: Shareable>(tx: &mut Transaction, old: Option<&R>, new: &R) -> Result<()> {
    let object = RecordRef::from(new.id());
    for access in [Access::Shared, Access::External] {
        let (was_set, held) =
            (old.and_then(|old| old.flag(access)), entries_of_flag(tx.model(), object, access));
        match new.flag(access).filter(|&is_set| Some(is_set) != was_set) {
            Some(true) if held.is_empty() && !tx.is_importing() => {
                let project_id = new.meta().map(|meta| meta.project_id.clone()).unwrap_or_default();
                let grant = to_everyone(
                    Meta { project_id, ..Meta::default() },
                    ObjectType(R::KIND),
                    object.uuid,
                    access,
                );
                tx.as_admin(|tx| tx.insert(grant, &Input::default()))?;
            }
            // The record's own plugin has checked that nobody depends on them.
            Some(false) => held.into_iter().for_each(|grant| tx.remove(grant)),
            _ => {}
        }
    }
    Ok(())
}
