//! Builds a list response incrementally, with sorting and pagination.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use deuteron_topology::{Id, Model, Record};
use serde_json::{Value as Json, json};

use super::attribute::{Show, View};
use super::filter::Index;
use super::value::write_json;
use super::{CHUNK_BYTES, Reply, Request, Resource, StreamedBody, Value, parse};
use crate::error::{ApiError, Result};

/// One component of a record's sort key.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum SortValue {
    Ascending(Value<'static>),
    Descending(Reverse<Value<'static>>),
}

type SortKey<R> = (Vec<SortValue>, Id<R>);

#[derive(Clone, Copy)]
struct Page {
    limit: usize,
    /// The page ends before the marker, instead of starting after it.
    reverse: bool,
}

/// It holds no record, so it keeps no snapshot alive.
struct Listing<R> {
    request: Request,
    page: Option<Page>,
    index: Option<Index<R>>,
    /// The search goes by id, and has come this far.
    examined: Option<Id<R>>,
    is_searched: bool,
    /// If this is `None`, records are written in the order in which they are found.
    sorted: Option<Sorted<R>>,
    /// How many records belong on the page, counting any that were deleted before their turn.
    count: usize,
    /// The first and the last record written.
    ends: Option<(Id<R>, Id<R>)>,
}

/// The sort keys of the records found so far that belong on the page.
struct Sorted<R> {
    marker: Option<SortKey<R>>,
    positions: BTreeSet<SortKey<R>>,
    largest_key: usize,
}

impl<R: Record> Sorted<R> {
    fn add(&mut self, sort_position: SortKey<R>, Page { limit, reverse }: Page) {
        if self
            .marker
            .as_ref()
            .is_some_and(|marker| if reverse { sort_position >= *marker } else { sort_position <= *marker })
        {
            return;
        }
        let bytes = |(SortValue::Ascending(value) | SortValue::Descending(Reverse(value))): &SortValue| {
            size_of::<SortValue>() + if let Value::Text(text) = value { text.len() } else { 0 }
        };
        let bytes = size_of::<SortKey<R>>() + sort_position.0.iter().map(bytes).sum::<usize>();
        self.largest_key = self.largest_key.max(bytes);
        self.positions.insert(sort_position);
        if self.positions.len() > limit {
            drop(if reverse { self.positions.pop_first() } else { self.positions.pop_last() });
        }
    }
}

impl<R: Record> StreamedBody for Listing<R> {
    fn write(&mut self, model: &Model, part: &mut Vec<u8>, slice: Duration) -> Result<bool> {
        let Self { request, page, index, examined, is_searched, sorted, count, ends } = self;
        let resource = request.resource::<R>()?;
        let model_with_seeds = resource.model_with_seeds(model)?;
        let model = model_with_seeds.as_ref().unwrap_or(model);
        let (order, selection) = (resource.sort_keys(request)?, resource.select(request)?);
        let view = resource.view(&request.caller, &request.fields());
        let bounds = page.unwrap_or(Page { limit: usize::MAX, reverse: false });
        if let (Some(index), Some(examined), false) = (&mut *index, *examined, *is_searched) {
            index.follow_links(model, examined);
        }
        let index = index.get_or_insert_with(|| selection.index(model));
        let candidates = (!*is_searched).then(|| index.records(model, examined.unwrap_or(Id::NIL)));

        let started = Instant::now();
        let must_pause = |part: &[u8]| part.len() >= CHUNK_BYTES || started.elapsed() >= slice;
        for record in candidates.into_iter().flatten() {
            if examined.replace(record.id()) == Some(record.id()) {
                continue;
            }
            match (selection.has(record, model), &mut *sorted) {
                (false, _) => {}
                (true, Some(sorted)) => sorted.add(sort_position(&order, record, model, request), bounds),
                (true, None) => {
                    write_item(&view, record, model, ends, part);
                    *count += 1;
                }
            }
            if *count == bounds.limit {
                break;
            }
            if must_pause(part) {
                return Ok(false);
            }
        }
        *is_searched = true;
        while let Some((_, id)) = sorted.as_mut().and_then(|sorted| sorted.positions.pop_first()) {
            if let Some(record) = model.get(id).filter(|record| selection.has(record, model)) {
                write_item(&view, record, model, ends, part);
            }
            *count += 1;
            if must_pause(part) {
                return Ok(false);
            }
        }

        part.push(b']');
        if let Some(page) = page {
            part.extend_from_slice(format!(",\"{}_links\":", resource.names.plural).as_bytes());
            write_json(part, &page.links(request, &resource.path_in(request), *count, *ends));
        }
        part.push(b'}');
        Ok(true)
    }

    fn bytes(&self) -> usize {
        let sorted = self.sorted.as_ref().map_or(0, |sorted| sorted.positions.len() * sorted.largest_key);
        sorted + self.index.as_ref().map_or(0, Index::bytes)
    }
}

fn write_item<R: Record>(
    view: &View<R>,
    record: &R,
    model: &Model,
    ends: &mut Option<(Id<R>, Id<R>)>,
    part: &mut Vec<u8>,
) {
    part.extend(ends.is_some().then_some(b','));
    view.write(record, model, part);
    *ends = Some((ends.map_or(record.id(), |(first, _)| first), record.id()));
}

impl<R: Record> Resource<R> {
    /// Only starts the response. The records are found and written as it is streamed.
    pub(super) fn list(&self, request: &Request, model: &Model) -> Result<Reply> {
        let page = Page::requested(request)?;
        let order = self.sort_keys(request)?;
        let marker = request.query.last("marker").filter(|_| page.is_some());
        let marker = marker.map(|id| self.read(model, &request.caller, self.parse_id(id)?));
        let marker = marker.filter(|found| found.is_ok() || !self.ignores_unknown_markers).transpose()?;
        let sorted = (!order.is_empty() || page.is_some_and(|page| page.reverse)).then(|| Sorted {
            marker: marker.map(|marker| sort_position(&order, marker, model, request)),
            positions: BTreeSet::new(),
            largest_key: 0,
        });
        let listing = Listing {
            request: request.clone(),
            page,
            index: None,
            examined: marker.filter(|_| sorted.is_none()).map(R::id),
            is_searched: false,
            sorted,
            count: 0,
            ends: None,
        };
        let body = format!("{{\"{}\":[", self.names.plural).into_bytes();
        Ok(Reply { status: StatusCode::OK, body, rest: Some(Box::new(listing)) })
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
            self.require_read_access(&request.caller, key)?;
            match direction {
                "asc" | "desc" => Ok((show, direction == "asc")),
                _ => Err(ApiError::malformed(format_args!("sort_dir is asc or desc, not '{direction}'."))),
            }
        };
        keys.into_iter().zip(directions).map(sort_key).collect()
    }
}

fn sort_position<R: Record>(
    order: &[(&Show<R>, bool)],
    record: &R,
    model: &Model,
    request: &Request,
) -> SortKey<R> {
    let rank = |&(show, ascends): &(&Show<R>, bool)| {
        let value = show(record, model, request.caller.project_id()).into_owned();
        if ascends { SortValue::Ascending(value) } else { SortValue::Descending(Reverse(value)) }
    };
    (order.iter().map(rank).collect(), record.id())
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
    fn links<R: Record>(
        &self,
        request: &Request,
        path: &str,
        count: usize,
        ends: Option<(Id<R>, Id<R>)>,
    ) -> Vec<Json> {
        let link = |rel, marker: Option<Id<R>>, reverse: bool| {
            let mut query = form_urlencoded::Serializer::new(String::new());
            query.extend_pairs(
                request.query.pairs().filter(|(name, _)| !matches!(*name, "marker" | "page_reverse")),
            );
            // If a whole page was deleted as it was sent, the next must not start from the beginning.
            let own = request.query.last("marker").filter(|_| count > 0 && reverse == self.reverse);
            query.extend_pairs(
                marker.map(|id| id.to_string()).or(own.map(Into::into)).map(|id| ("marker", id)),
            );
            query.extend_pairs(reverse.then_some(("page_reverse", "True")));
            json!({"rel": rel, "href": format!("{}/v2.0/{path}?{}", request.base_url, query.finish())})
        };
        let (is_full, (first, last)) = (count == self.limit, ends.unzip());
        let next = (is_full || self.reverse).then(|| link("next", last, false));
        let previous = (is_full || !self.reverse).then(|| link("previous", first, true));
        next.into_iter().chain(previous).collect()
    }
}
