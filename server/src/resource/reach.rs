//! Which records lie within a project's reach, and how to find them without a scan.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use deuteron_topology::{Id, Link, Model, Record};

use super::{Resource, Transaction};
use crate::access::Caller;
use crate::error::Result;

type LinksFor = fn(&Model, &str) -> Vec<Link>;
type ProjectOf<R> = Box<dyn for<'m> Fn(&R, &'m Model) -> Option<&'m str> + Send + Sync>;
type Find<R> = Box<dyn Fn(&Transaction, &R) -> Result<()> + Send + Sync>;

pub(super) struct Sharing<R> {
    test: fn(&R, &Model, &str) -> bool,
    links: LinksFor,
}

pub(super) struct Parent<R> {
    pub name: &'static str,
    pub project: ProjectOf<R>,
    /// Fails if the caller cannot reach the parent.
    pub find: Find<R>,
    owned_by: LinksFor,
}

/// The links that lead to the children of the records of type `P` that have the link `to`.
pub fn children_of<P: Record>(model: &Model, to: Link) -> Vec<Link> {
    model.referrer_refs(P::KIND, to).map(Link::from).collect()
}

impl<R: Record> Resource<R> {
    /// `test` says whether a record is offered to a project that does not own it. Each record that
    /// is offered to a project must have, or be named by, one of the `links` given for that project.
    pub fn shared_with(&mut self, test: fn(&R, &Model, &str) -> bool, links: LinksFor) -> &mut Self {
        self.sharing = Some(Sharing { test, links });
        self
    }

    /// Each record lies in, and links to, a parent whose owner reaches it too. Rules name that owner
    /// as `network:project_id`, say. The parent's id must be a stored attribute.
    pub fn within<P: Record>(&mut self, parent: fn(&R) -> Id<P>) -> &mut Self {
        self.parent = Some(Parent {
            name: P::KIND.name,
            project: Box::new(move |record, model| Some(&model.get(parent(record))?.meta()?.project_id)),
            find: Box::new(move |tx, record| tx.find(parent(record)).map(drop)),
            owned_by: |model, project| children_of::<P>(model, Link::project(project)),
        });
        self
    }

    pub(super) fn is_in_reach(&self, record: &R, model: &Model, caller: &Caller) -> bool {
        let project = caller.project_id();
        caller.reaches_every_project()
            || caller.controls(record)
            || self.parent.as_ref().is_some_and(|parent| (parent.project)(record, model) == Some(project))
            || self.sharing.as_ref().is_some_and(|sharing| (sharing.test)(record, model, project))
    }

    /// Every record in the caller's reach has one of these links, unless all are in it.
    pub(super) fn links_in_reach(&self, model: &Model, caller: &Caller) -> Option<Vec<Link>> {
        let project = caller.project_id();
        let others =
            self.parent.iter().map(|parent| parent.owned_by).chain(self.sharing.iter().map(|it| it.links));
        let links = others.flat_map(|links| links(model, project)).chain([Link::project(project)]);
        (!caller.reaches_every_project()).then(|| links.collect())
    }

    /// A record out of the caller's reach is reported just as one that does not exist.
    pub(super) fn find<'m>(&self, model: &'m Model, caller: &Caller, id: Id<R>) -> Result<&'m R> {
        model.get(id).filter(|record| self.is_in_reach(record, model, caller)).ok_or_else(|| self.missing(id))
    }
}

/// The ids from `first` on of the records that have or are any of the links: ascending, and each once.
pub(super) fn linked<R: Record>(
    model: &Model,
    links: Vec<Link>,
    first: Id<R>,
) -> impl Iterator<Item = Id<R>> {
    let links = BTreeSet::from_iter(links);
    let named: Vec<_> = links
        .iter()
        .filter_map(|link| link.id())
        .filter(|&id| id >= first && model.get(id).is_some())
        .collect();
    let mut runs: Vec<Box<dyn Iterator<Item = Id<R>>>> = vec![Box::new(named.into_iter())];
    runs.extend(links.into_iter().map(|link| Box::new(model.referrer_ids_from(link, first)) as _));
    let heads = runs.iter_mut().enumerate().filter_map(|(run, ids)| Some(Reverse((ids.next()?, run))));
    let (mut heads, mut last) = (heads.collect::<BinaryHeap<_>>(), None);
    let merged = std::iter::from_fn(move || {
        let Reverse((id, run)) = heads.pop()?;
        heads.extend(runs[run].next().map(|next| Reverse((next, run))));
        Some(id)
    });
    merged.filter(move |&id| last.replace(id) != Some(id))
}
