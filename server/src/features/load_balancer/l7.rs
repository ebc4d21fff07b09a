//! L7 policies and their rules.

use std::collections::HashSet;

use deuteron_topology::features::load_balancer::{
    Comparison, L7Action, L7Policy, L7Rule, L7Subject, Listener,
};
use deuteron_topology::{Id, Meta};
use serde_json::Value as Json;

use super::component::inherit_project;
use super::declaration::parse_token;
use super::declaration::{create_nested, declare, flatten_for_import, nested, referrer_list};
use super::{Quotas, invalid, listener, pool, regex};
use crate::resource::{Attribute, Field, Index, Object, Registry, Result, Transaction, fields, parse};

/// HAProxy takes 64 words on a line.
const MAX_RULES: usize = 40;
const RULES: Field<Vec<Object>> = nested("rules");
const POOL: Field<Vec<Object>> = nested("redirect_pool");

pub(super) fn register(registry: &mut Registry, quotas: &mut Quotas) {
    declare::<L7Policy>((registry, quotas), ["lbaas/l7policies", "l7policy", "l7policies"], |it| {
        it.with_defaults(blank_policy)
            .with_name()
            .with_description()
            .attributes(fields! { L7Policy:
                "listener_id" => listener: Id = parse::id, create_only, required, reference<Listener>;
                "action" => action: Text = parse::choice, required;
                "position" => position: Number = |json| parse::within(json, 1..=i32::MAX as u32);
                "redirect_pool_id" => redirect_pool: Id = parse::optional_id;
                "redirect_url" => redirect_url: Text = parse_url;
                "redirect_prefix" => redirect_prefix: Text = parse_url;
                "redirect_http_code" => redirect_http_code: Number = parse_code;
            })
            .attributes([
                Attribute::input(RULES)
                    .shown(|it: &L7Policy, model| referrer_list::<L7Rule>(model, it.id))
                    .create_only(),
                Attribute::input(POOL).create_only(),
            ])
            .imported_as(|it| flatten_for_import(it, None, &["rules"]))
            .before_create(|tx, policy, input| {
                policy.balancer = inherit_project(tx, policy.listener, &mut policy.meta)?;
                if !tx.get(policy.listener)?.is_proxied() {
                    return invalid("Only an HTTP listener can have L7 policies.");
                }
                if let Some(sent) = input.get(POOL).and_then(|pools| pools.first()) {
                    policy.redirect_pool = Some(pool::named_or_new(tx, policy.balancer, sent)?);
                }
                complete(None, policy)
            })
            .before_update(|_, old, new, _| complete(Some(old), new))
            .written(|tx, id, input| {
                // An import brings the policies in any order, each with its position.
                if !tx.is_importing() {
                    let listener = tx.get(id)?.listener;
                    tx.defer_with(listener, id, move |tx, moved| renumber(tx, listener, &moved))?;
                }
                let mut rules = input.get(RULES).into_iter().flatten();
                rules.try_for_each(|it| create_nested::<L7Rule, _>(tx, it, "l7policy_id", id).map(drop))
            })
            .before_delete(|tx, policy| tx.delete_referrers::<L7Rule>(policy.id))
            .deleted(|tx, policy| tx.defer(policy.listener, |tx, listener| renumber(tx, listener, &[])))
    });
    declare::<L7Rule>((registry, quotas), ["lbaas/l7policies/*/rules", "rule", "rules"], |it| {
        it.with_defaults(blank_rule)
            .below("l7policy_id", |rule| rule.policy, |rule, policy| rule.policy = policy)
            .attributes(fields! { L7Rule:
                "type" => subject: Text = parse::choice, required;
                "compare_type" => comparison: Text = parse::choice, required;
                "key" => key: Text = |json| parse::nullable(json, parse_token);
                "value" => value: Text = parse_value, required;
                "invert" => invert: Bool = parse::boolean;
            })
            .before_create(|tx, rule, _| {
                rule.balancer = tx.get(rule.policy)?.balancer;
                if tx.indexed(rule.policy, |count: &mut RuleCount| count.0) >= MAX_RULES {
                    return invalid(format_args!("An L7 policy can have at most {MAX_RULES} rules."));
                }
                check_rule(rule)
            })
            .before_update(|_, old, new, _| {
                new.key.take_if(|key| !has_key(new.subject) && old.key.as_ref() == Some(key));
                check_rule(new)
            })
    });
}

#[derive(Default)]
struct RuleCount(usize);

impl Index for RuleCount {
    type Record = L7Rule;

    fn add(&mut self, _: &L7Rule) {
        self.0 += 1;
    }
}

fn blank_policy(_: &Transaction, meta: Meta) -> Result<L7Policy> {
    Ok(L7Policy {
        id: Id::random(),
        meta,
        balancer: Id::NIL,
        listener: Id::NIL,
        admin_state_up: true,
        position: u32::MAX,
        action: L7Action::Reject,
        redirect_pool: None,
        redirect_url: None,
        redirect_prefix: None,
        redirect_http_code: None,
    })
}

fn blank_rule(_: &Transaction, meta: Meta) -> Result<L7Rule> {
    Ok(L7Rule {
        id: Id::random(),
        meta,
        balancer: Id::NIL,
        policy: Id::NIL,
        admin_state_up: true,
        subject: L7Subject::Path,
        key: None,
        comparison: Comparison::EqualTo,
        value: String::new(),
        invert: false,
    })
}

fn parse_value(json: &Json) -> Result<String> {
    parse::text_like(json, "some text on one line", |text| {
        !text.is_empty() && !text.contains(char::is_control)
    })
}

fn parse_url(json: &Json) -> Result<Option<String>> {
    let is_url = |text: &str| {
        let rest = text.strip_prefix("http://").or(text.strip_prefix("https://"));
        rest.is_some_and(|rest| !rest.is_empty() && rest.chars().all(|letter| letter.is_ascii_graphic()))
    };
    parse::nullable(json, |json| {
        parse::text_like(json, "an http or https URL in ASCII, with no spaces", is_url)
    })
}

fn parse_code(json: &Json) -> Result<Option<u16>> {
    match parse::nullable(json, parse::port)? {
        code @ (None | Some(301..=303 | 307 | 308)) => Ok(code),
        _ => invalid("expected 301, 302, 303, 307 or 308."),
    }
}

/// An update that changes the action drops what only the old one had.
fn complete(old: Option<&L7Policy>, new: &mut L7Policy) -> Result<()> {
    let redirects = matches!(new.action, L7Action::RedirectToUrl | L7Action::RedirectPrefix);
    if let Some(old) = old.filter(|old| old.action != new.action) {
        new.redirect_pool.take_if(|it| Some(*it) == old.redirect_pool);
        new.redirect_url.take_if(|it| Some(&*it) == old.redirect_url.as_ref());
        new.redirect_prefix.take_if(|it| Some(&*it) == old.redirect_prefix.as_ref());
        new.redirect_http_code.take_if(|it| !redirects && Some(*it) == old.redirect_http_code);
    }
    if redirects {
        new.redirect_http_code.get_or_insert(302);
    }
    let options = [
        ("redirect_pool_id", new.redirect_pool.is_some(), new.action == L7Action::RedirectToPool),
        ("redirect_url", new.redirect_url.is_some(), new.action == L7Action::RedirectToUrl),
        ("redirect_prefix", new.redirect_prefix.is_some(), new.action == L7Action::RedirectPrefix),
        ("redirect_http_code", new.redirect_http_code.is_some(), redirects),
    ];
    match options.into_iter().find(|(_, is_given, is_needed)| is_given != is_needed) {
        Some((name, true, _)) => invalid(format_args!("That action takes no {name}.")),
        Some((name, ..)) => invalid(format_args!("That action needs a {name}.")),
        None => Ok(()),
    }
}

pub(super) fn check_pool(tx: &Transaction, policy: &L7Policy) -> Result<()> {
    policy.redirect_pool.map_or(Ok(()), |pool| listener::check_pool(tx, tx.get(policy.listener)?, pool))
}

/// Renumbers a listener's policies without gaps, putting each of `moved` at the position that it asked for.
fn renumber(tx: &mut Transaction, listener: Id<Listener>, moved: &[Id<L7Policy>]) -> Result<()> {
    let moving: HashSet<_> = moved.iter().collect();
    let others = tx.model().referrers::<L7Policy>(listener).filter(|policy| !moving.contains(&policy.id));
    let mut order: Vec<_> = others.map(|policy| (policy.position, policy.id)).collect();
    order.sort();
    for &moved in moved {
        order.insert(order.len().min(tx.get(moved)?.position as usize - 1), (0, moved));
    }
    for (position, (_, id)) in (1..).zip(order) {
        tx.put(L7Policy { position, ..tx.get(id)?.clone() })?;
    }
    Ok(())
}

fn has_key(subject: L7Subject) -> bool {
    matches!(subject, L7Subject::Header | L7Subject::Cookie)
}

fn check_rule(rule: &L7Rule) -> Result<()> {
    if has_key(rule.subject) != rule.key.is_some() {
        return invalid("A rule of the type HEADER or COOKIE needs a key, and no other takes one.");
    }
    if rule.subject == L7Subject::FileType
        && !matches!(rule.comparison, Comparison::EqualTo | Comparison::Regex)
    {
        return invalid("A FILE_TYPE is compared by EQUAL_TO or REGEX.");
    }
    if rule.comparison == Comparison::Regex { regex::check(&rule.value) } else { Ok(()) }
}
