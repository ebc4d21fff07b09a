//! Which records a project can access, and how to find them without a scan.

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
    /// Fails if the caller cannot access the parent.
    pub find: Find<R>,
    owned_by: LinksFor,
}

/// The links that lead to the children of the records of type `P` that have the link `to`.
pub fn children_of<P: Record>(model: &Model, to: Link) -> Vec<Link> {
    model.referrer_refs(P::KIND, to).map(Link::from).collect()
}

impl<R: Record> Resource<R> {
    /// `test` says whether a record is shared with a project that does not own it. Each such record must
    /// have, or be named by, one of the `links` for that project.
    pub fn shared_with(&mut self, test: fn(&R, &Model, &str) -> bool, links: LinksFor) -> &mut Self {
        self.sharing = Some(Sharing { test, links });
        self
    }

    /// Each record links to a parent, whose owner can access it too. Rules name that owner as, for example,
    /// `network:project_id`. The parent's id must be a stored attribute.
    pub fn within<P: Record>(&mut self, parent: fn(&R) -> Id<P>) -> &mut Self {
        self.parent = Some(Parent {
            name: P::KIND.name,
            project: Box::new(move |record, model| Some(&model.get(parent(record))?.meta()?.project_id)),
            find: Box::new(move |tx, record| tx.find(parent(record)).map(drop)),
            owned_by: |model, project| children_of::<P>(model, Link::project(project)),
        });
        self
    }

    pub(super) fn is_accessible(&self, record: &R, model: &Model, caller: &Caller) -> bool {
        let project = caller.project_id();
        caller.can_access_all_projects()
            || caller.is_owner_or_admin(record)
            || self.parent.as_ref().is_some_and(|parent| (parent.project)(record, model) == Some(project))
            || self.sharing.as_ref().is_some_and(|sharing| (sharing.test)(record, model, project))
    }

    /// Every record that the caller can access has one of these links. `None` means that the caller can
    /// access all records.
    pub(super) fn accessible_links(&self, model: &Model, caller: &Caller) -> Option<Vec<Link>> {
        let project = caller.project_id();
        let others =
            self.parent.iter().map(|parent| parent.owned_by).chain(self.sharing.iter().map(|it| it.links));
        let links = others.flat_map(|links| links(model, project)).chain([Link::project(project)]);
        (!caller.can_access_all_projects()).then(|| links.collect())
    }

    /// A record that the caller cannot access is reported as not found.
    pub(super) fn find<'m>(&self, model: &'m Model, caller: &Caller, id: Id<R>) -> Result<&'m R> {
        model
            .get(id)
            .filter(|record| self.is_accessible(record, model, caller))
            .ok_or_else(|| self.missing(id))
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
