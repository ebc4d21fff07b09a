//! Finds the records that a list's filters ask for, through an index where one applies.

use std::collections::{BTreeMap, BTreeSet};

use deuteron_topology::{Id, Link, Model, Record};

use super::access::linked;
use super::{Request, Resource, Value};
use crate::access::{Caller, Decision};
use crate::error::{ApiError, Result};

const NOT_FILTERS: [&str; 7] =
    ["fields", "limit", "marker", "page_reverse", "sort_dir", "sort_key", "verbose"];
/// Reading this many records costs less than looking for a better index.
const SMALL_RESULT: usize = 64;
/// Two indexes that both lead to more records than this are taken for equal.
const MAX_COMPARED: usize = 10_000;

type Test<'a, R> = Box<dyn Fn(&R, &Model) -> bool + 'a>;

/// What one query parameter demands of a record.
pub struct Condition<R> {
    test: Test<'static, R>,
    links: Option<Vec<Link>>,
}

impl<R> Condition<R> {
    pub fn new(test: impl Fn(&R, &Model) -> bool + 'static) -> Self {
        Self { test: Box::new(test), links: None }
    }

    /// Declares that every matching record has one of these links, so that the list needs no scan.
    pub fn among(self, links: Option<Vec<Link>>) -> Self {
        Self { links, ..self }
    }
}

/// Where the records that may pass the filters are found.
pub(super) enum Index<R> {
    Ids(BTreeSet<Id<R>>),
    Links(Vec<Link>),
    All,
}

impl<R: Record> Index<R> {
    /// In the order of their ids, from `first`.
    pub fn records<'a>(&'a self, model: &'a Model, first: Id<R>) -> Box<dyn Iterator<Item = &'a R> + 'a> {
        match self {
            Self::Ids(ids) => Box::new(ids.range(first..).filter_map(|&id| model.get(id))),
            Self::Links(links) => {
                Box::new(linked(model, links.clone(), first).filter_map(|id| model.get(id)))
            }
            Self::All => Box::new(model.all_from(first)),
        }
    }

    /// Resolves many links to ids once, so that each chunk of a long list need not search them all again.
    pub fn follow_links(&mut self, model: &Model, first: Id<R>) {
        if let Self::Links(links) = self
            && links.len() > SMALL_RESULT
        {
            *self = Self::Ids(linked(model, std::mem::take(links), first).collect());
        }
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Ids(ids) => ids.len() * size_of::<Id<R>>(),
            Self::Links(links) => size_of_val(&links[..]),
            Self::All => 0,
        }
    }
}

/// A list's filters, together with what its caller may see.
pub(super) struct Selection<'a, R> {
    resource: &'a Resource<R>,
    caller: &'a Caller,
    readable: Decision<'a>,
    tests: Vec<Test<'a, R>>,
    ids: Option<Vec<&'a str>>,
    links: Option<Vec<Link>>,
}

impl<R: Record> Selection<'_, R> {
    pub fn has(&self, record: &R, model: &Model) -> bool {
        self.resource.is_accessible(record, model, self.caller)
            && self.readable.allows(&self.resource.policy_target(record, model, self.caller))
            && self.tests.iter().all(|test| test(record, model))
    }

    /// A filter may lead to far more records than the caller can see, as a shared network's ports are.
    pub fn index(&self, model: &Model) -> Index<R> {
        if let Some(ids) = &self.ids {
            return Index::Ids(ids.iter().filter_map(|id| id.parse().ok()).collect());
        }
        let in_reach = || self.resource.accessible_links(model, self.caller);
        let Some(filtered) = &self.links else { return in_reach().map_or(Index::All, Index::Links) };
        let ids = |links: &[Link]| linked::<R>(model, links.to_vec(), Id::NIL);
        if self.caller.can_access_all_projects() || ids(filtered).nth(SMALL_RESULT).is_none() {
            return Index::Links(filtered.clone());
        }
        let is_shorter = |links: &Vec<Link>| {
            let (mut own, mut other) = (ids(links), ids(filtered).take(MAX_COMPARED));
            other.any(|_| own.next().is_none())
        };
        Index::Links(in_reach().filter(is_shorter).unwrap_or_else(|| filtered.clone()))
    }
}

impl<R: Record> Resource<R> {
    pub(super) fn select<'a>(&'a self, request: &'a Request) -> Result<Selection<'a, R>> {
        let caller = &request.caller;
        let mut filters = BTreeMap::<&str, Vec<&str>>::new();
        for (name, value) in request.query.pairs().filter(|(name, _)| !NOT_FILTERS.contains(name)) {
            filters.entry(name).or_default().push(value);
        }

        let mut tests: Vec<Test<R>> = Vec::new();
        // The links of a parent or a device lead to fewer records than a project's, as a rule.
        let (mut narrow, mut by_project) = (None, None);
        for (&name, values) in &filters {
            let (test, links) = self.condition(request, name, values)?;
            tests.push(test);
            let index =
                if matches!(name, "project_id" | "tenant_id") { &mut by_project } else { &mut narrow };
            *index = index.take().or(links);
        }

        let (readable, ids) = (caller.decision(&self.rule("get")), filters.remove("id"));
        Ok(Selection { resource: self, caller, readable, tests, ids, links: narrow.or(by_project) })
    }

    /// Decides on which records a filter may read the attribute. Services may search by tags that they cannot
    /// see.
    fn search_by<'c>(&self, caller: &'c Caller, attribute: &str) -> Decision<'c> {
        if caller.can_access_all_projects() {
            Decision::Decided(true)
        } else {
            self.read_decision(caller, attribute)
        }
    }

    fn condition<'a>(
        &'a self,
        request: &'a Request,
        name: &str,
        values: &[&str],
    ) -> Result<(Test<'a, R>, Option<Vec<Link>>)> {
        if let Some((_, attribute, filter)) = self.filters.iter().find(|(known, ..)| *known == name) {
            let (caller, visibility) = (&request.caller, self.search_by(&request.caller, attribute));
            // Operators' files often tie these attributes to a record's owner, who must still find it.
            if let Decision::Decided(false) = visibility {
                self.require_read_access(caller, attribute)?;
            }
            let Condition { test, links } = filter(values).map_err(|error| error.about(name))?;
            let test = move |record: &R, model: &Model| {
                test(record, model) && visibility.allows(&self.policy_target(record, model, caller))
            };
            return Ok((Box::new(test), links));
        }
        let searchable =
            self.attribute(name).and_then(|found| Some((found, found.scalar?, found.show.as_ref()?)));
        let (attribute, scalar, show) = searchable.ok_or_else(|| {
            ApiError::malformed(format_args!("'{name}' is no filter of {}.", self.names.plural))
        })?;
        let (caller, visibility) = (&request.caller, self.search_by(&request.caller, name));
        let viewer = caller.project_id();
        let mut wanted = BTreeSet::<Value>::new();
        for value in values {
            wanted.extend(scalar.matching(value).map_err(|error| error.about(name))?);
        }
        let links = attribute.link.and_then(|link| values.iter().map(|value| link(value)).collect());
        // Nova finds a server's ports by their host with its owner's token. So a project can find its own
        // records by a value that it is not shown, but it learns nothing of another's.
        let test = move |record: &R, model: &Model| {
            wanted.contains(&show(record, model, viewer))
                && (record.meta().is_some_and(|meta| meta.project_id == viewer)
                    || visibility.allows(&self.policy_target(record, model, caller)))
        };
        Ok((Box::new(test), links))
    }
}
