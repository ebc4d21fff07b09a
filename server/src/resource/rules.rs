//! The policy rules that a declaration implies, and where each is enforced.

use std::borrow::Cow;
use std::collections::BTreeSet;

use deuteron_topology::{Id, Model, Record};
use serde_json::Value as Json;

use super::{Input, Resource, Transaction, Value};
use crate::access::{Caller, Target, Verdict, disallowed};
use crate::error::Result;

const ADMIN: &str = "rule:admin_only";

/// A record as rules see it: by its attributes, hidden ones too, and its parent's project.
pub(super) struct Subject<'a, R> {
    resource: &'a Resource<R>,
    record: &'a R,
    model: &'a Model,
    viewer: &'a str,
    /// For what a request sets that only a callback will store.
    sent: &'a [(&'static str, Json)],
}

impl<R: Record> Target for Subject<'_, R> {
    fn value(&self, key: &str) -> Option<Cow<'_, str>> {
        let Self { resource, record, model, viewer, sent } = *self;
        match key.rsplit_once(':').unwrap_or(("", key)) {
            ("", "project_id" | "tenant_id") => return Some(record.meta()?.project_id.as_str().into()),
            ("ext_parent", "project_id" | "tenant_id") => {
                return resource.project_above(record, model).map(Cow::from);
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
        format!("{verb}_{}", self.ruled_as)
    }

    pub(super) fn declared_rules(&self) -> Vec<(String, String)> {
        let [get, create, update, delete] = ["get", "create", "update", "delete"].map(|verb| self.rule(verb));
        let (reader, member) = match self.nest {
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
            let seen = attribute.is_seen_by_admins.then_some(&get);
            let set = attribute.is_set_by_admins.then_some([&create, &update]).into_iter().flatten();
            seen.into_iter().chain(set).for_each(|rule| add(format!("{rule}:{}", attribute.name), ADMIN));
        }
        rules
    }

    pub(super) fn subject<'a>(
        &'a self,
        record: &'a R,
        model: &'a Model,
        caller: &'a Caller,
    ) -> Subject<'a, R> {
        Subject { resource: self, record, model, viewer: caller.project_id(), sent: &[] }
    }

    /// What the caller may not read is reported just as what does not exist.
    pub(super) fn read<'m>(&self, model: &'m Model, caller: &Caller, id: Id<R>) -> Result<&'m R> {
        let record = self.find(model, caller, id)?;
        let allowed = caller.verdict(&self.rule("get")).allows(&self.subject(record, model, caller));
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
            let is_hidden = self.is_missing_to_other_writers && !caller.controls(&record);
            self.read(model, caller, id).and(Err(if is_hidden { self.missing(id) } else { error }))
        })
    }

    /// `record` is the blank one, with its project. Only a client's input is judged.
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
        let subject = Subject { sent, ..self.subject(record, model, caller) };
        caller.enforce(rule, &subject)?;
        for (name, value) in sent {
            let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            let keys: BTreeSet<_> =
                items.iter().filter_map(Json::as_object).flat_map(|item| item.keys()).collect();
            let inner = keys.into_iter().map(|key| format!("{rule}:{name}:{key}"));
            let mut rules = std::iter::once(format!("{rule}:{name}")).chain(inner);
            if let Some(rule) = rules.find(|rule| !caller.verdict(rule).allows(&subject)) {
                return Err(disallowed(&rule));
            }
        }
        Ok(())
    }

    pub(super) fn sight_of<'c>(&self, caller: &'c Caller, attribute: &str) -> Verdict<'c> {
        caller.verdict(&self.sight_rule(attribute))
    }

    pub(super) fn sight_rule(&self, attribute: &str) -> String {
        format!("get_{}:{attribute}", self.ruled_as)
    }

    /// A search or an order would give away a value, so it must be open to the caller on every record.
    pub(super) fn require_sight_of(&self, caller: &Caller, attribute: &str) -> Result<()> {
        match self.sight_of(caller, attribute) {
            Verdict::Settled(true) => Ok(()),
            _ => Err(disallowed(&self.sight_rule(attribute))),
        }
    }
}
