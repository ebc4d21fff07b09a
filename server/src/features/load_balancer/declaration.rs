//! Octavia's conventions for declaring a resource, and for records nested in a request.

use deuteron_topology::{Id, Link, Meta, Model, Record};
use serde_json::{Value as Json, json};

use super::status::OperatingStatus;
use crate::ApiError;
use crate::plugins::Quotas;
use crate::resource::{
    Attribute, Field, Names, Object, Registry, Resource, Result, Scalar, Transaction, Value, parse,
};

pub(super) const NO_TLS: &str = "this provider does not terminate or speak TLS";

/// Declares a resource with the attributes that all of Octavia's have, and a quota named after its kind.
/// `own` adds the remaining attributes and callbacks.
pub(super) fn declare<R: OperatingStatus>(
    (registry, quotas): (&mut Registry, &mut Quotas),
    [path, singular, plural]: [&'static str; 3],
    own: impl FnOnce(&mut Resource<R>) -> &mut Resource<R>,
) {
    // Some of Octavia's clients cannot read a time with a zone.
    let time = |name, time: fn(&Meta) -> jiff::Timestamp| {
        Attribute::derived(name, move |component: &R, _| {
            component.meta().map(|it| time(it).strftime("%FT%T").to_string()).into()
        })
    };
    let common = [
        Attribute::stored(Field::new("admin_state_up", parse::boolean), R::set_enabled)
            .shown(|component, _| component.is_enabled().into())
            .searchable(Scalar::Bool),
        Attribute::derived("provisioning_status", |_, _| "ACTIVE".into()).searchable(Scalar::Text),
        Attribute::derived("operating_status", |component: &R, model| Value::name(&component.status(model)))
            .searchable(Scalar::Text),
        time("created_at", |meta| meta.created_at).searchable(Scalar::Text),
        time("updated_at", |meta| meta.updated_at).searchable(Scalar::Text),
    ];
    let resource = registry.declare::<R>(Names { path, singular, plural, not_found: "NotFound" });
    own(resource.policy_name(R::KIND.name).with_project().with_tag_list().attributes(common));
    quotas.count::<R>(registry, R::KIND.name);
}

/// As Octavia lists related records.
pub(super) fn id_list<R>(ids: impl IntoIterator<Item = Id<R>>) -> Value<'static> {
    Value::list(ids.into_iter().map(|id| json!({"id": id})))
}

pub(super) fn referrer_list<R: Record>(model: &Model, target: impl Into<Link>) -> Value<'static> {
    id_list(model.referrers::<R>(target.into()).map(R::id))
}

/// An attribute that holds components to create together with their parent.
pub(super) const fn nested(name: &'static str) -> Field<Vec<Object>> {
    Field::new(name, |json| {
        let object =
            |json: &Json| json.as_object().cloned().ok_or_else(|| ApiError::malformed("expected an object."));
        if json.is_object() { Ok(vec![object(json)?]) } else { parse::list(json, object) }
    })
}

pub(super) fn create_nested<R: Record, P>(
    tx: &mut Transaction,
    sent: &Object,
    key: &str,
    parent: Id<P>,
) -> Result<Id<R>> {
    let mut sent = sent.clone();
    sent.insert(key.into(), json!(parent));
    tx.create_as_sent(&sent.into())
}

/// Octavia shows a parent as a list of one, but takes its id. Children are removed, because they are imported
/// from their own lists.
pub(super) fn flatten_for_import(shown: &mut Object, parent: Option<(&str, &str)>, children: &[&str]) {
    if let Some((list, key)) = parent {
        let id = shown.remove(list).and_then(|mut list| Some(list.get_mut(0)?.get_mut("id")?.take()));
        shown.extend(id.map(|id| (key.to_owned(), id)));
    }
    shown.retain(|name, _| !children.contains(&name.as_str()));
}

pub(super) fn parse_token(json: &Json) -> Result<String> {
    let is_token = |text: &str| {
        !text.is_empty() && text.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it))
    };
    parse::text_like(json, "a name of letters, digits and -_.", is_token)
}
