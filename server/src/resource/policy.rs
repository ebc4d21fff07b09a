//! The policy rules that a declaration implies, and where each is enforced.

use std::borrow::Cow;
use std::collections::BTreeSet;

use deuteron_topology::{Id, Model, Record};
use serde_json::Value as Json;

use super::{Input, Resource, Transaction, Value};
use crate::access::{Caller, Decision, Target, disallowed};
use crate::error::Result;

const ADMIN: &str = "rule:admin_only";

/// A record as rules see it: by its attributes, hidden ones too, and its parent's project.
pub(super) struct PolicyTarget<'a, R> {
    resource: &'a Resource<R>,
    record: &'a R,
    model: &'a Model,
    viewer: &'a str,
    /// The values sent, for attributes that only a callback will store.
    sent: &'a [(&'static str, Json)],
}

impl<R: Record> Target for PolicyTarget<'_, R> {
    fn value(&self, key: &str) -> Option<Cow<'_, str>> {
        let Self { resource, record, model, viewer, sent } = *self;
        match key.rsplit_once(':').unwrap_or(("", key)) {
            ("", "project_id" | "tenant_id") => return Some(record.meta()?.project_id.as_str().into()),
            ("ext_parent", "project_id" | "tenant_id") => {
                return resource.parent_project(record, model).map(Cow::from);
            }
            (name, "project_id" | "tenant_id") => {
                let parent = resource.parent.as_ref().filter(|parent| parent.name == name)?;
                return (parent.project)(record, model).map(Cow::from);
            }
            _ => {}
        }
        let attribute = resource.attribute(key)?;
        let value = match sent.iter().find(|(name, _)| *name == key && attribute.store.is_none()) {
            Some((_, Json::String(text))) => text.into(),
            Some((_, Json::Bool(flag))) => Value::Bool(*flag),
            Some((_, Json::Null)) => Value::Null,
            Some((_, other)) => Value::json(other),
            None => attribute.show.as_ref()?(record, model, viewer),
        };
        Some(match value {
            Value::Text(text) => text,
            Value::Null => "None".into(),
            Value::Bool(flag) => if flag { "True" } else { "False" }.into(),
            other => {
                let mut json = Vec::new();
                other.write(&mut json);
                String::from_utf8_lossy(&json).trim_matches('"').to_owned().into()
            }
        })
    }
}

impl<R: Record> Resource<R> {
    /// Such as `create_port`.
    pub(super) fn rule(&self, verb: &str) -> String {
        format!("{verb}_{}", self.policy_name)
    }

    pub(super) fn declared_rules(&self) -> Vec<(String, String)> {
        let [get, create, update, delete] = ["get", "create", "update", "delete"].map(|verb| self.rule(verb));
        let (reader, member) = match self.nesting {
            Some(_) => ("rule:admin_or_parent_reader", "rule:admin_or_parent_member"),
            None => ("rule:admin_or_reader", "rule:admin_or_member"),
        };
        let mut rules = vec![(get.clone(), reader.to_owned())];
        let mut add = |name: String, text: &str| rules.push((name, text.to_owned()));
        if self.has_tags {
            add(format!("{get}:tags"), reader);
        }
        for write in [&create, &update, &delete] {
            add(write.clone(), member);
            if self.has_tags {
                add(format!("{write}:tags"), member);
            }
        }
        for (_, action, _) in &self.actions {
            add((*action).into(), member);
        }
        for attribute in &self.attributes {
            let seen = attribute.is_admin_readable.then_some(&get);
            let set = attribute.is_admin_writable.then_some([&create, &update]).into_iter().flatten();
            seen.into_iter().chain(set).for_each(|rule| add(format!("{rule}:{}", attribute.name), ADMIN));
        }
        rules
    }

    pub(super) fn policy_target<'a>(
        &'a self,
        record: &'a R,
        model: &'a Model,
        caller: &'a Caller,
    ) -> PolicyTarget<'a, R> {
        PolicyTarget { resource: self, record, model, viewer: caller.project_id(), sent: &[] }
    }

    /// What the caller may not read is reported just as what does not exist.
    pub(super) fn read<'m>(&self, model: &'m Model, caller: &Caller, id: Id<R>) -> Result<&'m R> {
        let record = self.find(model, caller, id)?;
        let allowed = caller.decision(&self.rule("get")).allows(&self.policy_target(record, model, caller));
        if allowed { Ok(record) } else { Err(self.missing(id)) }
    }

    /// A refusal is a 403 for those who can read the record, and a 404 for others.
    pub(super) fn authorize(
        &self,
        model: &Model,
        caller: &Caller,
        id: Id<R>,
        rule: &str,
        input: &Input,
    ) -> Result<()> {
        let mut record = self.find(model, caller, id)?.clone();
        self.fill(&mut record, input);
        self.enforce(model, caller, &record, rule, input).or_else(|error| {
            let is_hidden = self.is_not_found_for_other_writers && !caller.is_owner_or_admin(&record);
            self.read(model, caller, id).and(Err(if is_hidden { self.missing(id) } else { error }))
        })
    }

    /// `record` has the default values and its project. Only a client's input is checked.
    pub(super) fn authorize_new(&self, tx: &Transaction, record: &R, input: &Input) -> Result<()> {
        if input.sent.is_none() {
            return Ok(());
        }
        let mut record = record.clone();
        self.fill(&mut record, input);
        self.parent.iter().try_for_each(|parent| (parent.find)(tx, &record))?;
        self.enforce(tx.model(), tx.caller(), &record, &self.rule("create"), input)
    }

    /// The rule itself, then that of each attribute sent, then that of each key inside one.
    fn enforce(&self, model: &Model, caller: &Caller, record: &R, rule: &str, input: &Input) -> Result<()> {
        let sent = input.sent.as_deref().unwrap_or_default();
        let policy_target = PolicyTarget { sent, ..self.policy_target(record, model, caller) };
        caller.enforce(rule, &policy_target)?;
        for (name, value) in sent {
            let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            let keys: BTreeSet<_> =
                items.iter().filter_map(Json::as_object).flat_map(|item| item.keys()).collect();
            let inner = keys.into_iter().map(|key| format!("{rule}:{name}:{key}"));
            let mut rules = std::iter::once(format!("{rule}:{name}")).chain(inner);
            if let Some(rule) = rules.find(|rule| !caller.decision(rule).allows(&policy_target)) {
                return Err(disallowed(&rule));
            }
        }
        Ok(())
    }

    pub(super) fn read_decision<'c>(&self, caller: &'c Caller, attribute: &str) -> Decision<'c> {
        caller.decision(&self.read_rule(attribute))
    }

    pub(super) fn read_rule(&self, attribute: &str) -> String {
        format!("get_{}:{attribute}", self.policy_name)
    }

    /// Filtering or sorting would reveal the attribute's values, so the caller must be able to read it on
    /// every record.
    pub(super) fn require_read_access(&self, caller: &Caller, attribute: &str) -> Result<()> {
        match self.read_decision(caller, attribute) {
            Decision::Decided(true) => Ok(()),
            _ => Err(disallowed(&self.read_rule(attribute))),
        }
    }
}
