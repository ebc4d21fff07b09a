//! Finds the collection or the route that a path below `/v2.0/` names.

use deuteron_topology::Model;
use percent_encoding::percent_decode_str;

use super::extensions;
use crate::error::{ApiError, Result};
use crate::resource::{Request, Step, is_same_name};

pub(crate) fn resolve(request: &Request, path: &str, model: &Model) -> Result<Step> {
    let registry = &request.registry;
    if let Some(rest) = below(path, "extensions") {
        return extensions::answer(registry, &request.method, &rest).map(Step::Done);
    }
    let segments = segments(path).ok_or_else(ApiError::no_such_path)?;
    let segments: Vec<&str> = segments.iter().map(String::as_str).collect();
    let prefixed = |prefix: &&str| find_route(request, &[&[*prefix], &segments[..]].concat(), model);
    find_route(request, &segments, model)
        .or_else(|| registry.optional_prefixes.iter().find_map(prefixed))
        .unwrap_or_else(|| Err(ApiError::no_such_path()))
}

/// Returns `None` if no route or collection has this path.
fn find_route(request: &Request, segments: &[&str], model: &Model) -> Option<Result<Step>> {
    let registry = &request.registry;
    let matching = registry.endpoints().filter_map(|it| Some((it, match_prefix(segments, it.names().path)?)));
    let collection = matching.max_by_key(|(endpoint, _)| endpoint.names().path.len());
    // A route may add one method to a collection's own path.
    let is_own_path = collection
        .as_ref()
        .is_some_and(|(endpoint, _)| endpoint.names().path.split('/').count() == segments.len());
    registry
        .match_route(request, segments, model, is_own_path)
        .or_else(|| collection.map(|(endpoint, rest)| endpoint.handle(request, &rest, model)))
}

/// The segments that stand for a `*` of `pattern` or follow it, if `path` starts with that.
pub(super) fn match_prefix<'a>(path: &[&'a str], pattern: &str) -> Option<Vec<&'a str>> {
    let (mut rest, mut found) = (path.iter().copied(), Vec::new());
    for wanted in pattern.split('/') {
        let segment = rest.next().filter(|&segment| wanted == "*" || is_same_name(wanted, segment))?;
        found.extend((wanted == "*").then_some(segment));
    }
    found.extend(rest);
    Some(found)
}

/// The decoded segments of `path` that follow `collection`, if it starts with that.
fn below(path: &str, collection: &str) -> Option<Vec<String>> {
    match path.strip_prefix(collection)? {
        "" => Some(Vec::new()),
        rest => segments(rest.strip_prefix('/')?),
    }
}

fn segments(path: &str) -> Option<Vec<String>> {
    path.split('/').map(|segment| percent_decode_str(segment).decode_utf8().ok().map(String::from)).collect()
}
