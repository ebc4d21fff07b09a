//! The notifications that a collection's writes cause: `<resource>.<create|update|delete>.<start|end>`.
//!
//! Both notifications of a pair are part of the write, so a refused request causes neither.

use axum::http::Method;
use deuteron_topology::{Id, Record};
use serde_json::{Value as Json, json};

use super::{Reply, Request, Resource, Step, Transaction};
use crate::error::{ApiError, Result};

/// A bulk request's records are spread over notifications of about this size.
const BULK_BYTES: usize = 256 << 10;
/// An attribute past this size is left out, so that the database and the broker take the message.
const ATTRIBUTE_BYTES: usize = 1 << 20;

impl<R: Record> Resource<R> {
    /// Adds its notifications to the `step` that answers a request, if anyone wants them.
    pub(super) fn notifying(&self, request: &Request, path: &[&str], step: Step) -> Result<Step> {
        let write = match step {
            Step::Write(write) if request.registry.notifier.is_some() => write,
            step => return Ok(step),
        };
        let (singular, plural) = (self.names.singular, self.names.plural);
        let pair = move |tx: &mut Transaction, verb: &str, start: Json, end: Json| {
            tx.notify(&format!("{singular}.{verb}.start"), || start)?;
            tx.notify(&format!("{singular}.{verb}.end"), || end)
        };
        match (&request.method, path) {
            (&Method::POST, []) => {
                let mut sent = request.json()?;
                Step::write(move |tx| {
                    let reply = write(tx)?;
                    let (made, resource) = (body_of(&reply)?, tx.resource::<R>()?);
                    let shown = |tx: &mut Transaction, record: &Json| {
                        whole::<R>(
                            tx,
                            serde_json::from_value(record["id"].clone()).map_err(ApiError::internal)?,
                        )
                    };
                    let (Some(made), Some(sent)) = (made[plural].as_array(), sent[plural].as_array()) else {
                        let end = json!({singular: shown(tx, &made[singular])?});
                        pair(tx, "create", json!({singular: resource.redacted(sent[singular].take())}), end)?;
                        return Ok(reply);
                    };
                    let sent =
                        sent.iter().map(|item| resource.redacted(item.get(singular).unwrap_or(item).clone()));
                    let made = made.iter().map(|record| shown(tx, record)).collect::<Result<Vec<_>>>()?;
                    for (stage, records) in [("start", sent.collect()), ("end", made)] {
                        for part in split_by_size(records) {
                            tx.notify(&format!("{singular}.create.{stage}"), || json!({plural: part}))?;
                        }
                    }
                    Ok(reply)
                })
            }
            (&Method::PUT, [id]) => {
                let (id, sent) = (self.parse_id(id)?, self.redacted(request.json()?[singular].take()));
                Step::write(move |tx| {
                    let reply = write(tx)?;
                    let end = json!({singular: whole(tx, id)?});
                    pair(tx, "update", json!({singular: sent, "id": id}), end).map(|()| reply)
                })
            }
            (&Method::DELETE, [id]) => {
                let (id, key) = (self.parse_id(id)?, format!("{singular}_id"));
                Step::write(move |tx| {
                    let old = whole(tx, id);
                    let reply = write(tx)?;
                    pair(tx, "delete", json!({&key: id}), json!({&key: id, singular: old?})).map(|()| reply)
                })
            }
            (method, [id, "tags", one @ ..]) => {
                let mut payload = json!({"obj_resource": plural, "obj_resource_id": self.parse_id(id)?});
                let (verb, tags) = match (method, one) {
                    (&Method::DELETE, []) => ("delete_all", None),
                    (&Method::DELETE, _) => ("delete", Some(json!(one))),
                    (&Method::PUT, []) => ("update", Some(request.json()?["tags"].take())),
                    (_, []) => ("create", Some(request.json()?["tags"].take())),
                    _ => ("create", Some(json!(one))),
                };
                tags.into_iter().for_each(|tags| payload["tags"] = tags);
                Step::write(move |tx| {
                    let reply = write(tx)?;
                    tx.notify(&format!("tag.{verb}.start"), || payload.clone())?;
                    tx.notify(&format!("tag.{verb}.end"), || payload).map(|()| reply)
                })
            }
            _ => Ok(Step::Write(write)),
        }
    }

    fn redacted(&self, mut record: Json) -> Json {
        if let Some(attributes) = record.as_object_mut() {
            attributes.retain(|name, _| self.attribute(name).is_none_or(|attribute| !attribute.is_secret));
        }
        bounded(record)
    }
}

impl Request {
    /// Adds the same notifications to a custom route. `id` is the last segment of its path.
    pub(super) fn notifying(&self, singular: &'static str, id: Option<&str>, step: Step) -> Result<Step> {
        let write = match step {
            Step::Write(write) if self.registry.notifier.is_some() => write,
            step => return Ok(step),
        };
        let sent = || Ok::<_, ApiError>(bounded(self.json()?[singular].take()));
        let (verb, start) = match self.method {
            Method::POST => ("create", json!({singular: sent()?})),
            Method::PUT => ("update", json!({singular: sent()?, "id": id})),
            _ => ("delete", json!({format!("{singular}_id"): id})),
        };
        Step::write(move |tx| {
            let reply = write(tx)?;
            let end = if reply.body.is_empty() { start.clone() } else { body_of(&reply)? };
            tx.notify(&format!("{singular}.{verb}.start"), || start)?;
            tx.notify(&format!("{singular}.{verb}.end"), || end).map(|()| reply)
        })
    }
}

fn body_of(reply: &Reply) -> Result<Json> {
    serde_json::from_slice(&reply.body).map_err(ApiError::internal)
}

/// As an admin reads it, whoever is calling.
fn whole<R: Record>(tx: &mut Transaction, id: Id<R>) -> Result<Json> {
    Ok(tx.resource::<R>()?.redacted(tx.as_admin(|tx| tx.shown(id))?))
}

fn bounded(mut record: Json) -> Json {
    if let Some(attributes) = record.as_object_mut() {
        attributes.retain(|name, value| {
            let fits = !(value.is_array() || value.is_object()) || value.to_string().len() <= ATTRIBUTE_BYTES;
            if !fits {
                tracing::warn!("a notification goes without the attribute {name}, which is over 1 MiB");
            }
            fits
        });
    }
    record
}

fn split_by_size(records: Vec<Json>) -> Vec<Vec<Json>> {
    let (mut parts, mut part, mut bytes) = (Vec::new(), Vec::new(), 0);
    for record in records {
        if bytes >= BULK_BYTES {
            parts.push(std::mem::take(&mut part));
            bytes = 0;
        }
        bytes += record.to_string().len();
        part.push(record);
    }
    parts.push(part);
    parts
}
