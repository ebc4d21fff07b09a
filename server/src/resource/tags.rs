//! Tags: the attribute, its filters, and the paths under `<collection>/<id>/tags`.

use std::collections::BTreeSet;

use axum::http::{Method, StatusCode};
use deuteron_topology::{Id, Model, Record};
use serde_json::{Value as Json, json};

use super::meta::{edit_meta, show_meta};
use super::{Attribute, Condition, Field, Input, Reply, Request, Resource, Step, Value, parse};
use crate::access::disallowed;
use crate::error::{ApiError, Result};

type Tags = BTreeSet<String>;

const MAX_TAGS: usize = 50;
const TAGS: Field<Tags> = Field::new("tags", parse_tags);

fn parse_tag(json: &Json) -> Result<String> {
    parse::text(json).map_err(ApiError::invalid)
}

fn parse_tags(json: &Json) -> Result<Tags> {
    let tags = parse::distinct(json, parse_tag).map_err(ApiError::invalid)?.into_iter().collect();
    check_count(&tags).map(|()| tags)
}

fn check_count(tags: &Tags) -> Result<()> {
    if tags.len() > MAX_TAGS {
        return Err(ApiError::invalid(format_args!("A resource can have at most {MAX_TAGS} tags.")));
    }
    Ok(())
}

fn tags_of(record: &impl Record) -> Tags {
    record.meta().map(|meta| meta.tags.clone()).unwrap_or_default()
}

fn no_such_tag(tag: &str) -> ApiError {
    ApiError::not_found("TagNotFound", format_args!("The resource has no tag '{tag}'."))
}

/// `test` gets how many of the listed tags a record has, and how many are listed.
fn condition<R: Record>(values: &[&str], test: fn(usize, usize) -> bool) -> Result<Condition<R>> {
    let listed: Tags = values.iter().flat_map(|value| value.split(',')).map(str::to_owned).collect();
    Ok(Condition::new(move |record: &R, _| {
        test(record.meta().map_or(0, |meta| meta.tags.intersection(&listed).count()), listed.len())
    }))
}

impl<R: Record> Resource<R> {
    pub(super) fn with_tags(&mut self) -> &mut Self {
        self.has_tags = true;
        self.with_tag_attribute(Attribute::create_only)
    }

    /// Tags as a plain attribute: an update replaces them, and they have no paths.
    pub fn with_tag_list(&mut self) -> &mut Self {
        self.with_tag_attribute(|tags| tags)
    }

    fn with_tag_attribute(&mut self, restrict: fn(Attribute<R>) -> Attribute<R>) -> &mut Self {
        let tags = Attribute::stored(TAGS, |record: &mut R, tags| edit_meta(record, |meta| meta.tags = tags));
        self.attributes([restrict(tags).shown(|record, _| show_meta(record, |meta| Value::json(&meta.tags)))])
            .filter_on("tags", "tags", |values| condition(values, |held, listed| held == listed))
            .filter_on("tags", "tags-any", |values| condition(values, |held, _| held > 0))
            .filter_on("tags", "not-tags", |values| condition(values, |held, listed| held < listed))
            .filter_on("tags", "not-tags-any", |values| condition(values, |held, _| held == 0))
    }

    pub(super) fn all_tags(&self, request: &Request, model: &Model, id: Id<R>) -> Result<Step> {
        let sent =
            || parse_tags(request.json()?.get("tags").ok_or(ApiError::invalid("The body needs 'tags'."))?);
        let listed = |tags: &Tags| Reply::json(StatusCode::OK, &json!({"tags": tags}));
        match request.method {
            Method::GET => Ok(Step::Done(listed(&self.read_tags(request, model, id)?))),
            Method::PUT | Method::POST => {
                let (sent, replaces) = (sent()?, request.method == Method::PUT);
                self.edit_tags(request, id, move |tags| {
                    if replaces {
                        tags.clear();
                    }
                    tags.extend(sent);
                    Ok(listed(tags))
                })
            }
            Method::DELETE => self.edit_tags(request, id, |tags| {
                tags.clear();
                Ok(Reply::empty(StatusCode::NO_CONTENT))
            }),
            _ => Err(ApiError::wrong_method()),
        }
    }

    pub(super) fn one_tag(&self, request: &Request, model: &Model, id: Id<R>, tag: &str) -> Result<Step> {
        let tag = parse_tag(&tag.into())?;
        let found = |found: bool, tag: &str| {
            found.then(|| Reply::empty(StatusCode::NO_CONTENT)).ok_or_else(|| no_such_tag(tag))
        };
        match request.method {
            Method::GET => found(self.read_tags(request, model, id)?.contains(&tag), &tag).map(Step::Done),
            Method::PUT => self.edit_tags(request, id, move |tags| {
                tags.insert(tag);
                Ok(Reply::empty(StatusCode::CREATED))
            }),
            Method::DELETE => self.edit_tags(request, id, move |tags| found(tags.remove(&tag), &tag)),
            _ => Err(ApiError::wrong_method()),
        }
    }

    fn read_tags(&self, request: &Request, model: &Model, id: Id<R>) -> Result<Tags> {
        let (record, caller) = (self.read(model, &request.caller, id)?, &request.caller);
        let allowed = self.read_decision(caller, "tags").allows(&self.policy_target(record, model, caller));
        if allowed { Ok(tags_of(record)) } else { Err(disallowed(&(self.rule("get") + ":tags"))) }
    }

    fn edit_tags(
        &self,
        request: &Request,
        id: Id<R>,
        edit: impl FnOnce(&mut Tags) -> Result<Reply> + Send + 'static,
    ) -> Result<Step> {
        let verb = match request.method {
            Method::POST => "create",
            Method::DELETE => "delete",
            _ => "update",
        };
        Self::write_to(request, id, self.rule(verb) + ":tags", Input::default(), move |tx, _| {
            let mut tags = tags_of(tx.find(id)?);
            let reply = edit(&mut tags)?;
            check_count(&tags)?;
            tx.change(id, |record| edit_meta(record, |meta| meta.tags = tags))?;
            Ok(reply)
        })
    }
}
