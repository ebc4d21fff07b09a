//! Sorts the changes that wait by whose they are, and finds which of them cannot go without others.

use std::collections::BTreeMap;
use std::hash::Hash;

use deuteron_topology::{
    Change, Enrolment, FastMap, FastSet, Model, Network, Node, Port, Record, RecordRef, Stored, Subnet,
};

use crate::port_map::GuestChange;

/// One owner's changes are compiled together, and in their order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Owner {
    /// Nodes and their enrolments. Every project may depend on them, so they go first.
    Nodes,
    Project(String),
    /// A record that belongs to no project.
    Record(RecordRef),
}

impl Owner {
    /// The port of a router's gateway or of a floating IP goes with that.
    pub fn of(record: RecordRef, older: &Model, newer: &Model) -> Self {
        if record.kind == Node::KIND || record.kind == Enrolment::KIND {
            return Self::Nodes;
        }
        let find = |record| newer.stored(record).or_else(|| older.stored(record));
        let project = |it: &Stored| Some(it.any_meta()?.project_id.clone()).filter(|id| !id.is_empty());
        let of_device = |it: &Stored| project(find(it.downcast::<Port>()?.device()?)?);
        let project = find(record).and_then(|it| project(it).or_else(|| of_device(it)));
        project.map_or(Self::Record(record), Self::Project)
    }
}

#[derive(Default)]
pub(super) struct OwnerChanges<'a> {
    pub records: Vec<Change<'a>>,
    pub guests: Vec<GuestChange>,
}

/// All that lies between the compiled model and the newest.
pub(super) struct Backlog<'a> {
    compiled: &'a Model,
    newest: &'a Model,
    pub by_owner: BTreeMap<Owner, OwnerChanges<'a>>,
    changed: FastMap<RecordRef, Change<'a>>,
}

impl<'a> Backlog<'a> {
    pub fn between(compiled: &'a Model, newest: &'a Model, guests: Vec<GuestChange>) -> Self {
        let mut backlog = Self { compiled, newest, by_owner: BTreeMap::new(), changed: FastMap::default() };
        for change in newest.changes_since(compiled) {
            let owner = backlog.owner(change.record);
            backlog.by_owner.entry(owner).or_default().records.push(change);
            backlog.changed.insert(change.record, change);
        }
        for guest in guests {
            let owner = backlog.owner(guest.port.into());
            backlog.by_owner.entry(owner).or_default().guests.push(guest);
        }
        backlog
    }

    fn owner(&self, record: RecordRef) -> Owner {
        Owner::of(record, self.compiled, self.newest)
    }

    /// The owners whose changes must be compiled no later than this one.
    pub fn prerequisites(&self, change: Change) -> FastSet<Owner> {
        let mut needed = Vec::new();
        let waits = |record: &RecordRef| self.changed.contains_key(record);
        let has_changed = |record: &RecordRef| {
            let is_alike =
                |it: &Change| it.before.zip(it.after).is_some_and(|(old, new)| old.forwards_like(new));
            self.changed.get(record).is_some_and(|it| !is_alike(it))
        };
        match change.after {
            Some(after) => {
                let mut named = after.any_references();
                named.sort_unstable();
                named.dedup();
                // The meaning of a record such as a security group lies in its owner's other records. But projects
                // that only share a network need nothing of each other.
                let is_network = |it: &RecordRef| it.kind == Network::KIND || it.kind == Subnet::KIND;
                needed.extend(named.into_iter().filter(|it| !is_network(it) || has_changed(it)));
                let holders = after.any_claims().into_iter().filter_map(|claim| self.compiled.holder(claim));
                needed.extend(holders.filter(|&holder| holder != change.record));
            }
            None => {
                let referrers = self.compiled.any_referrers(change.record.into());
                needed.extend(referrers.map(|it| it.reference()).filter(waits));
            }
        }
        needed.into_iter().map(|record| self.owner(record)).collect()
    }
}

/// `None` if a record's claim is taken.
pub(super) fn patched(model: &Model, changes: &[Change]) -> Option<Model> {
    let mut model = model.clone();
    model.apply(changes).ok().map(|()| model)
}
