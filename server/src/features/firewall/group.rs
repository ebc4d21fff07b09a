//! Firewall groups, their ports, and each project's default group.

use std::collections::BTreeSet;

use deuteron_topology::features::firewall::FirewallGroup;
use deuteron_topology::features::firewall::{FirewallAction, FirewallPolicy, FirewallRule};
use deuteron_topology::{Family, Id, Link, Meta, Model, Node, Port, PortRole};

use super::{Quotas, check_use, policy, rule, shared_links};
use crate::ApiError;
use crate::resource::{
    Attribute, Field, Input, Names, Registry, Result, Scalar, Transaction, Value, fields, parse,
};

const PORTS: Field<Vec<Id<Port>>> = Field::new("ports", |json| parse::distinct(json, parse::id));

pub(super) fn register(registry: &mut Registry, quotas: &mut Quotas) {
    registry
        .declare(Names {
            path: "fwaas/firewall_groups",
            singular: "firewall_group",
            plural: "firewall_groups",
            not_found: "FirewallGroupNotFound",
        })
        .with_defaults(blank)
        .with_name()
        .with_standard_attributes()
        .shared_with(|group, _, _| group.shared, shared_links)
        .with_project_default(has_default, ensure_default)
        .attributes(fields! { FirewallGroup:
            "shared" => shared: Bool = parse::boolean, admin_writable;
            "admin_state_up" => admin_state_up: Bool = parse::boolean;
            "ingress_firewall_policy_id" => ingress: Id = parse::optional_id, reference<FirewallPolicy>;
            "egress_firewall_policy_id" => egress: Id = parse::optional_id, reference<FirewallPolicy>;
        })
        .attributes([
            Attribute::<FirewallGroup>::input(PORTS)
                .shown(|group, model| Value::list(model.referrers::<Port>(group.id).map(|port| port.id))),
            Attribute::derived("status", |group, model| status(group, model).into()).searchable(Scalar::Text),
        ])
        .before_create(|tx, group, input| check(tx, None, group, input))
        .before_create(
            |tx, group, _| if tx.is_importing() { replace_unused_default(tx, group) } else { Ok(()) },
        )
        .before_update(|tx, old, new, input| check(tx, Some(old), new, input))
        .written(|tx, id, input| input.get(PORTS).map_or(Ok(()), |ports| set_ports(tx, id, ports)))
        .before_delete(|tx, group| keep_default(tx, group))
        .before_delete(|tx, group| match group.admin_state_up {
            true => tx.require_no::<Port>(group.id, "FirewallGroupInUse"),
            false => set_ports(tx, group.id, &[]),
        });
    quotas.count_unless::<FirewallGroup>(registry, "firewall_group", |_, _, input| !input.is_from_client());
    registry
        .extend::<FirewallPolicy>()
        .updated(|tx, old, policy| {
            let mut groups = tx.model().referrers::<FirewallGroup>(policy.id).filter(|_| old.shared);
            groups.try_for_each(|group| check_use(policy, policy.shared, (&group.meta, group.shared)))
        })
        .before_delete(|tx, policy| tx.require_no::<FirewallGroup>(policy.id, "FirewallPolicyInUse"));
    registry.extend::<Port>().before_update(|_, _, port, _| {
        if port.attached.get::<FirewallGroup>().is_none() || can_have_firewall(port) {
            return Ok(());
        }
        let message = "A firewall goes only on a guest's port or a router's interface.";
        Err(ApiError::conflict("FirewallGroupPortInvalid", message))
    });
}

fn blank(tx: &Transaction, meta: Meta) -> Result<FirewallGroup> {
    let (id, key) = (Id::random(), tx.free_key::<FirewallGroup>()?);
    Ok(FirewallGroup { id, meta, key, admin_state_up: true, shared: false, ingress: None, egress: None })
}

fn can_have_firewall(port: &Port) -> bool {
    matches!(port.role(), PortRole::Guest | PortRole::RouterInterface)
}

fn status(group: &FirewallGroup, model: &Model) -> &'static str {
    match (group.admin_state_up, model.referrers::<Port>(group.id).next()) {
        (_, None) => "INACTIVE",
        (false, _) => "DOWN",
        _ if Node::any_fails(model, group.id) => "ERROR",
        (true, _) => "ACTIVE",
    }
}

fn check(tx: &Transaction, old: Option<&FirewallGroup>, new: &FirewallGroup, input: &Input) -> Result<()> {
    if input.is_from_client() && is_default(new) != old.is_some_and(is_default) {
        let message = "The name default is that of the group which every project has.";
        return Err(ApiError::conflict("FirewallGroupDefaultAlreadyExists", message));
    }
    new.policies().try_for_each(|id| {
        let policy = tx.find(id)?;
        check_use(policy, policy.shared, (&new.meta, new.shared))
    })
}

fn set_ports(tx: &mut Transaction, group: Id<FirewallGroup>, wanted: &[Id<Port>]) -> Result<()> {
    let before = BTreeSet::from_iter(tx.referrers::<Port>(group));
    for &id in before.difference(&wanted.iter().copied().collect()) {
        tx.change(id, |port| port.attached.set::<FirewallGroup>(None))?;
    }
    for &id in wanted.iter().filter(|id| !before.contains(id)) {
        let port = tx.find(id)?;
        tx.caller().require_owner(port, "put a firewall on it")?;
        if port.attached.get::<FirewallGroup>().is_some() {
            let message = format_args!("Port {id} is in another firewall group. Take it out first.");
            return Err(ApiError::conflict("FirewallGroupPortInUse", message));
        }
        tx.change(id, |port| port.attached.set(Some(group)))?;
    }
    tx.touch(group)
}

fn is_default(group: &FirewallGroup) -> bool {
    group.meta.name == FirewallGroup::DEFAULT_NAME
}

fn default_of<'m>(model: &'m Model, project: &str) -> Option<&'m FirewallGroup> {
    model.referrers(Link::project(project)).find(|group| is_default(group))
}

fn has_default(model: &Model, project: &str) -> bool {
    default_of(model, project).is_some()
}

/// The next list would create another default group, whose policies and rules no quota limits.
fn keep_default(tx: &Transaction, group: &FirewallGroup) -> Result<()> {
    if is_default(group) && !tx.caller().is_admin() {
        let message = "Only an admin can delete a project's default firewall group.";
        return Err(ApiError::conflict("FirewallGroupCannotRemoveDefault", message));
    }
    Ok(())
}

/// Listing groups creates a default group, so an imported default replaces one that is unmodified and unused.
fn replace_unused_default(tx: &mut Transaction, group: &FirewallGroup) -> Result<()> {
    let (model, project) = (tx.model(), &group.meta.project_id);
    let Some(old) = default_of(model, project).filter(|_| is_default(group)) else { return Ok(()) };
    let policies: Vec<_> = old.policies().filter_map(|id| model.get(id)).collect();
    let rules: Vec<_> = policies.iter().flat_map(|policy| policy.rules.clone()).collect();
    let is_untouched = |meta: &Meta| meta.revision_number == 1;
    let is_unmodified = is_untouched(&old.meta)
        && policies.iter().all(|policy| is_untouched(&policy.meta))
        && rules.iter().filter_map(|&id| model.get(id)).all(|rule| is_untouched(&rule.meta));
    if !is_unmodified || tx.original(old.id).is_some() {
        let message = format_args!("Project {project} already uses the default group {} here.", old.id);
        return Err(ApiError::conflict("FirewallGroupDefaultAlreadyExists", message));
    }
    let (old, policies) = (old.id, Vec::from_iter(old.policies()));
    tx.delete(old)?;
    policies.into_iter().try_for_each(|id| tx.delete(id))?;
    rules.into_iter().try_for_each(|id| tx.delete(id))
}

/// As in Neutron, it lets connections out and none in. It has no ports until someone gives it some.
fn ensure_default(tx: &mut Transaction, project: &str) -> Result<()> {
    if has_default(tx.model(), project) {
        return Ok(());
    }
    let named = |name: String| Meta { name, project_id: project.into(), ..Meta::default() };
    let mut policy = |direction: &str, action| {
        let mut rules = Vec::new();
        for family in Family::BOTH {
            let meta = named(format!("default {direction} {}", family.pick("ipv4", "ipv6")));
            rules.push(
                tx.insert(FirewallRule { action, family, ..rule::blank(tx, meta)? }, &Input::default())?,
            );
        }
        let meta = named(format!("default {direction}"));
        tx.insert(FirewallPolicy { rules, ..policy::blank(tx, meta)? }, &Input::default()).map(Some)
    };
    let (ingress, egress) =
        (policy("ingress", FirewallAction::Deny)?, policy("egress", FirewallAction::Allow)?);
    let group = FirewallGroup { ingress, egress, ..blank(tx, named(FirewallGroup::DEFAULT_NAME.into()))? };
    tx.insert(group, &Input::default()).map(drop)
}
