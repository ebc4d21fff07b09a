//! Firewall policies: rules in order.

use std::collections::HashSet;

use axum::http::Method;
use deuteron_topology::features::firewall::{FirewallPolicy, FirewallRule};
use deuteron_topology::{Id, Meta};
use serde_json::Value as Json;

use super::{Quotas, check_use, shared_links};
use crate::ApiError;
use crate::resource::parse::{self, Object};
use crate::resource::{Attribute, Field, Input, Names, Registry, Result, Scalar, Transaction, Value, fields};

/// Each has a priority of its own on the switch.
const MAX_RULES: usize = 1000;
const RULES: Field<Vec<Id<FirewallRule>>> =
    Field::new("firewall_rules", |json| parse::distinct(json, parse::id));
const AUDITED: Field<bool> = Field::new("audited", parse::boolean);

pub(super) fn register(registry: &mut Registry, quotas: &mut Quotas) {
    registry
        .declare(Names {
            path: "fwaas/firewall_policies",
            singular: "firewall_policy",
            plural: "firewall_policies",
            not_found: "FirewallPolicyNotFound",
        })
        .with_defaults(blank)
        .with_name()
        .with_standard_attributes()
        .shared_with(|policy, _, _| policy.shared, shared_links)
        .attributes(fields! { FirewallPolicy: "shared" => shared: Bool = parse::boolean, admin_writable; })
        .attributes([
            Attribute::<FirewallPolicy>::stored(RULES, |policy, rules| policy.rules = rules)
                .shown(|policy, _| Value::json(&policy.rules)),
            Attribute::<FirewallPolicy>::stored(AUDITED, |policy, audited| policy.audited = audited)
                .shown(|policy, _| policy.audited.into())
                .searchable(Scalar::Bool),
        ])
        .action(Method::PUT, "insert_rule", insert)
        .action(Method::PUT, "remove_rule", remove)
        .before_create(|tx, policy, _| check(tx, policy, &[]))
        .before_update(|tx, old, new, input: &Input| {
            new.audited &= input.has(AUDITED) || (&old.rules, old.shared) == (&new.rules, new.shared);
            check(tx, new, &old.rules)
        });
    quotas.count_unless::<FirewallPolicy>(registry, "firewall_policy", |_, _, input| !input.is_from_client());
    registry
        .extend::<FirewallRule>()
        .updated(|tx, _, rule| {
            let mut policies = tx.referrers::<FirewallPolicy>(rule.id).into_iter();
            policies.try_for_each(|id| tx.change(id, |policy| policy.audited = false))
        })
        .before_delete(|tx, rule| tx.require_no::<FirewallPolicy>(rule.id, "FirewallRuleInUse"));
}

pub(super) fn blank(tx: &Transaction, meta: Meta) -> Result<FirewallPolicy> {
    let key = tx.free_key::<FirewallPolicy>()?;
    Ok(FirewallPolicy { id: Id::random(), meta, key, shared: false, audited: false, rules: Vec::new() })
}

fn check(tx: &Transaction, policy: &FirewallPolicy, before: &[Id<FirewallRule>]) -> Result<()> {
    if policy.rules.len() > MAX_RULES {
        return Err(ApiError::invalid(format_args!("A policy can have at most {MAX_RULES} rules.")));
    }
    let before: HashSet<_> = before.iter().copied().collect();
    policy.rules.iter().try_for_each(|&id| {
        let rule = if before.contains(&id) { tx.get(id) } else { tx.find(id) }?;
        check_use(rule, rule.shared, (&policy.meta, policy.shared))
    })
}

fn position_of(policy: &FirewallPolicy, rule: Id<FirewallRule>) -> Result<usize> {
    policy.rules.iter().position(|&own| own == rule).ok_or_else(|| {
        let message = format_args!("The policy does not have the rule {rule}.");
        ApiError::bad_request("FirewallRuleNotAssociatedWithPolicy", message)
    })
}

fn insert(tx: &mut Transaction, id: Id<FirewallPolicy>, body: &Json) -> Result<Json> {
    let body = Object::new(body, &["firewall_rule_id", "insert_before", "insert_after"])?;
    let (rule, policy) = (body.required("firewall_rule_id", parse::id)?, tx.get(id)?);
    // Clients send an empty string for the one that they do not mean.
    let beside = |key| {
        let rule = body.optional(key, |json| if json == "" { Ok(None) } else { parse::optional_id(json) })?;
        rule.flatten().map(|rule| position_of(policy, rule)).transpose()
    };
    let position =
        beside("insert_before")?.or(beside("insert_after")?.map(|position| position + 1)).unwrap_or(0);
    if policy.rules.contains(&rule) {
        return Err(ApiError::conflict("FirewallRuleAlreadyAssociated", "The policy has that rule already."));
    }
    tx.change(id, |policy| policy.rules.insert(position, rule))?;
    notify(tx, id, "firewall_policy.update.insert_rule")
}

fn remove(tx: &mut Transaction, id: Id<FirewallPolicy>, body: &Json) -> Result<Json> {
    let rule = Object::new(body, &["firewall_rule_id"])?.required("firewall_rule_id", parse::id)?;
    let position = position_of(tx.get(id)?, rule)?;
    tx.change(id, |policy| _ = policy.rules.remove(position))?;
    notify(tx, id, "firewall_policy.update.remove_rule")
}

fn notify(tx: &mut Transaction, id: Id<FirewallPolicy>, event_type: &str) -> Result<Json> {
    let shown = tx.shown(id)?;
    tx.notify(event_type, || shown.clone()).map(|()| shown)
}
