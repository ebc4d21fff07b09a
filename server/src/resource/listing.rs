//! Sorts a list, cuts a page from it, and links to the pages around it.

use std::cmp::Reverse;

use axum::http::StatusCode;
use deuteron_topology::{Id, Model, Record};
use serde_json::{Value as Json, json};

use super::attribute::Show;
use super::value::write_json;
use super::{Reply, Request, Resource, Value, parse};
use crate::error::{ApiError, Result};

/// One step of a record's place in the order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Rank<'a> {
    Ascending(Value<'a>),
    Descending(Reverse<Value<'a>>),
}

struct Page {
    limit: usize,
    /// The page ends before the marker, instead of starting after it.
    reverse: bool,
}

impl<R: Record> Resource<R> {
    pub(super) fn list(&self, request: &Request, model: &Model) -> Result<Reply> {
        let page = Page::requested(request)?;
        let order = self.sort_keys(request)?;
        let marker = request.query.last("marker").filter(|_| page.is_some());
        let marker = marker.map(|id| self.read(model, &request.caller, self.parse_id(id)?));
        let marker = marker.filter(|found| found.is_ok() || !self.ignores_unknown_markers).transpose()?;
        let (limit, reverse) = page.as_ref().map_or((usize::MAX, false), |page| (page.limit, page.reverse));

        let records: Vec<&R> = if order.is_empty() && !reverse {
            let marker = marker.map(R::id);
            let selected = self.select(request, model, marker.unwrap_or(Id::NIL))?;
            selected.filter(|record| Some(record.id()) != marker).take(limit).collect()
        } else {
            let selected = self.select(request, model, Id::NIL)?;
            let place = |record| (ranks(&order, record, model, request.caller.project_id()), R::id(record));
            let mut placed: Vec<_> = selected.map(|record| (place(record), record)).collect();
            if let Some(marker) = marker.map(place) {
                placed.retain(|(place, _)| if reverse { *place < marker } else { *place > marker });
            }
            placed.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
            let skipped = if reverse { placed.len().saturating_sub(limit) } else { 0 };
            placed.into_iter().skip(skipped).take(limit).map(|(_, record)| record).collect()
        };

        let plural = self.names.plural;
        let mut body = format!("{{\"{plural}\":").into_bytes();
        self.view(&request.caller, &request.fields()).write_list(&records, model, &mut body);
        if let Some(page) = page {
            body.extend_from_slice(format!(",\"{plural}_links\":").as_bytes());
            write_json(&mut body, &page.links(request, &self.path_in(request), &records));
        }
        body.push(b'}');
        Ok(Reply { status: StatusCode::OK, body })
    }

    /// Each key, and whether it ascends.
    fn sort_keys(&self, request: &Request) -> Result<Vec<(&Show<R>, bool)>> {
        let given = |name| request.query.all(name).filter(|value| !value.is_empty()).collect::<Vec<_>>();
        let (keys, directions) = (given("sort_key"), given("sort_dir"));
        if keys.len() != directions.len() || keys.len() > self.attributes.len() {
            return Err(ApiError::malformed("Give each sort_key once, and one sort_dir for each."));
        }
        let sort_key = |(key, direction)| {
            let attribute = self.attribute(key).filter(|attribute| attribute.scalar.is_some());
            let Some(show) = attribute.and_then(|found| found.show.as_deref()) else {
                return Err(ApiError::malformed(format_args!(
                    "'{key}' is no sort key of {}.",
                    self.names.plural
                )));
            };
            self.require_sight_of(&request.caller, key)?;
            match direction {
                "asc" | "desc" => Ok((show, direction == "asc")),
                _ => Err(ApiError::malformed(format_args!("sort_dir is asc or desc, not '{direction}'."))),
            }
        };
        keys.into_iter().zip(directions).map(sort_key).collect()
    }
}

fn ranks<'a, R>(order: &[(&Show<R>, bool)], record: &'a R, model: &'a Model, viewer: &str) -> Vec<Rank<'a>> {
    let rank = |&(show, ascends): &(&Show<R>, bool)| {
        let value = show(record, model, viewer);
        if ascends { Rank::Ascending(value) } else { Rank::Descending(Reverse(value)) }
    };
    order.iter().map(rank).collect()
}

impl Page {
    fn requested(request: &Request) -> Result<Option<Self>> {
        let limit = request.query.last("limit").map(|limit| {
            limit.parse::<usize>().map_err(|_| {
                ApiError::bad_request("BadRequest", format_args!("limit must be 0 or more, not '{limit}'."))
            })
        });
        let limit = limit.transpose()?.filter(|&limit| limit > 0).into_iter().chain(request.max_limit).min();
        let reverse = request.query.last("page_reverse").map(|text| parse::boolean(&text.into())).transpose();
        let reverse = reverse.map_err(|error| error.about("page_reverse"))?.unwrap_or(false);
        Ok(limit.map(|limit| Self { limit, reverse }))
    }

    /// Only a short page shows that nothing lies further in its direction.
    fn links<R: Record>(&self, request: &Request, path: &str, records: &[&R]) -> Vec<Json> {
        let link = |rel, marker: Option<Id<R>>, reverse: bool| {
            let mut query = form_urlencoded::Serializer::new(String::new());
            query.extend_pairs(
                request.query.pairs().filter(|(name, _)| !matches!(*name, "marker" | "page_reverse")),
            );
            query.extend_pairs(marker.map(|id| ("marker", id.to_string())));
            query.extend_pairs(reverse.then_some(("page_reverse", "True")));
            json!({"rel": rel, "href": format!("{}/v2.0/{path}?{}", request.base_url, query.finish())})
        };
        let is_full = records.len() == self.limit;
        let next =
            (is_full || self.reverse).then(|| link("next", records.last().map(|last| last.id()), false));
        let previous = (is_full || !self.reverse)
            .then(|| link("previous", records.first().map(|first| first.id()), true));
        next.into_iter().chain(previous).collect()
    }
}
