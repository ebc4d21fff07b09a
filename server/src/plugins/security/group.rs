//! Security groups, and each project's default one.

use deuteron_topology::{Id, Meta, Model, Network, Port, SecurityGroup, SecurityRule};

use super::rule;
use crate::ApiError;
use crate::plugins::rbac;
use crate::resource::{self, Field, Input, NAME, Names, Registry, Result, Scalar, Transaction, Value, parse};

type Attribute = resource::Attribute<SecurityGroup>;

const STATEFUL: Field<bool> = Field::new("stateful", parse::boolean);

pub(super) fn register(registry: &mut Registry) {
    registry
        .extension("security-group", "security-group", "Security groups filter the traffic of ports.")
        .extension(
            "security-groups-shared-filtering",
            "Security group filtering on the shared field",
            "Security groups show and filter by shared.",
        )
        .extension("stateful-security-group", "Stateful security group", "A security group can be stateless.")
        .declare(Names {
            path: "security-groups",
            singular: "security_group",
            plural: "security_groups",
            not_found: "SecurityGroupNotFound",
        })
        .with_defaults(blank)
        .with_name()
        .with_standard_attributes()
        .attributes([
            Attribute::stored(STATEFUL, |group, stateful| group.stateful = stateful)
                .shown(|group, _| group.stateful.into())
                .searchable(Scalar::Bool),
            Attribute::derived_for("shared", rbac::show_shared).searchable(Scalar::Bool),
            Attribute::derived("security_group_rules", |group, model| {
                Value::json(&rule::embedded_in(group, model))
            }),
        ])
        .shared_with(rbac::is_shared, rbac::shared_links)
        .with_project_default(|model, project| default_of(model, project).is_some(), ensure_default)
        .before_create(|tx, group, input| {
            if tx.is_importing() {
                return replace_unused_default(tx, group);
            }
            refuse_reserved_name(input)?;
            if group.is_default() { Ok(()) } else { ensure_default(tx, &group.meta.project_id) }
        })
        .before_update(|tx, old, new, input| check_update(tx.model(), old, new, input))
        .before_delete(delete_rules);
    registry.extend::<Network>().created(|tx, network| ensure_default(tx, &network.meta.project_id));
}

fn blank(tx: &Transaction, meta: Meta) -> Result<SecurityGroup> {
    Ok(SecurityGroup { id: Id::random(), meta, key: tx.free_key::<SecurityGroup>()?, stateful: true })
}

pub(super) fn default_of(model: &Model, project: &str) -> Option<Id<SecurityGroup>> {
    model.referrers::<SecurityGroup>(SecurityGroup::default_of(project)).next().map(|group| group.id)
}

/// Makes the project's default group, unless it has one.
pub(super) fn ensure_default(tx: &mut Transaction, project: &str) -> Result<()> {
    if project.is_empty() || tx.is_importing() || default_of(tx.model(), project).is_some() {
        return Ok(());
    }
    let meta = Meta {
        project_id: project.into(),
        name: SecurityGroup::DEFAULT_NAME.into(),
        description: "Default security group".into(),
        ..Meta::default()
    };
    let group = blank(tx, meta)?;
    tx.as_admin(|tx| tx.insert(group, &Input::default())).map(drop)
}

/// Listing groups creates a default group, so an imported default replaces one that is unmodified and unused.
fn replace_unused_default(tx: &mut Transaction, group: &SecurityGroup) -> Result<()> {
    let (model, project) = (tx.model(), &group.meta.project_id);
    let Some(old) = default_of(model, project).filter(|_| group.is_default()) else { return Ok(()) };
    let is_unmodified =
        model.referrers::<SecurityRule>(old).all(|rule| rule.is_built_in && rule.group == old);
    if !is_unmodified || tx.original(old).is_some() || model.referrers::<Port>(old).next().is_some() {
        let message = format_args!("Project {project} already uses the default group {old} here.");
        return Err(ApiError::conflict("SecurityGroupDefaultAlreadyExists", message));
    }
    tx.delete(old)
}

fn refuse_reserved_name(input: &Input) -> Result<()> {
    if input.get(NAME).is_some_and(|name| name.eq_ignore_ascii_case(SecurityGroup::DEFAULT_NAME)) {
        let message = "Each project has one group named default. Choose another name.";
        return Err(ApiError::conflict("SecurityGroupDefaultAlreadyExists", message));
    }
    Ok(())
}

fn check_update(model: &Model, old: &SecurityGroup, new: &SecurityGroup, input: &Input) -> Result<()> {
    refuse_reserved_name(input)?;
    if old.is_default() && !new.is_default() {
        let message = "A project's default group keeps its name.";
        return Err(ApiError::conflict("SecurityGroupCannotUpdateDefault", message));
    }
    if old.stateful == new.stateful {
        return Ok(());
    }
    require_unused(model, old)?;
    rule::check_remote_count(model.referrers(SecurityRule::of_group(new.id)), new.stateful)
}

fn require_unused(model: &Model, group: &SecurityGroup) -> Result<()> {
    if model.referrers::<Port>(group.id).next().is_some() {
        let message = format_args!("Security group {} is in use. Take it off its ports first.", group.id);
        return Err(ApiError::conflict("SecurityGroupInUse", message));
    }
    Ok(())
}

/// Its own rules go, and so do other groups' rules that name it.
fn delete_rules(tx: &mut Transaction, group: &SecurityGroup) -> Result<()> {
    require_unused(tx.model(), group)?;
    if group.is_default() && !tx.caller().is_admin() {
        let message = "Only an admin may delete a project's default group.";
        return Err(ApiError::conflict("SecurityGroupCannotRemoveDefault", message));
    }
    let rules: Vec<_> = tx.model().referrers::<SecurityRule>(group.id).map(|rule| rule.id).collect();
    rules.into_iter().try_for_each(|rule| tx.delete(rule))
}
