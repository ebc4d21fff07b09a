//! All that one bridge should hold, and the edits that lead from one such state to another.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::BuildHasher;
use std::sync::Arc;

use deuteron_openflow::{EncodedFlow, FlowKey, Group, Meter};
use deuteron_topology::{FastMap, FastSet, Id, Key, Kind, Network, Node, Record, Scope};
use imbl::ordmap::DiffItem;
use imbl::{OrdMap, OrdSet, ordset};

/// Something that a switch holds. Items sort by their keys first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Item {
    Meter(Arc<Meter>),
    Group(Arc<Group>),
    Flow(EncodedFlow),
}

/// A switch holds at most one item for each key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ItemKey {
    Meter(u32),
    Group(u32),
    Flow(FlowKey),
}

impl Item {
    pub fn is_flow(&self) -> bool {
        matches!(self, Self::Flow(_))
    }

    pub fn key(&self) -> ItemKey {
        match self {
            Self::Meter(meter) => ItemKey::Meter(meter.id),
            Self::Group(group) => ItemKey::Group(group.id),
            Self::Flow(flow) => ItemKey::Flow(flow.key()),
        }
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Meter(meter) => meter.fmt(f),
            Self::Group(group) => group.fmt(f),
            Self::Flow(flow) => flow.decode().fmt(f),
        }
    }
}

/// One scope's items for one bridge, no two with the same key.
pub(super) type FlowSet = OrdSet<Item>;

/// How the flows of a list name it. A list is a scope whose flows are [dormant](super::Dormant) on nodes that do not hold it.
#[derive(Clone, Copy, Debug)]
pub(super) enum ListId {
    Key(Key),
    /// By the id of the scope's record.
    Record,
}

/// Two lists for which this is equal match the same packets.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum ListMatch {
    Key(Kind, u8, Key),
    Record(Scope),
}

impl ListMatch {
    pub fn of(scope: Scope, id: ListId) -> Self {
        match id {
            ListId::Key(key) => Self::Key(scope.record.kind, scope.part, key),
            ListId::Record => Self::Record(scope),
        }
    }
}

/// Cloning is O(1), and programs share the flow sets that they have in common.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Program {
    sets: OrdMap<Scope, SharedSet>,
    /// The sum of its lists' hashes. Most changes bring and take no list, and this spares the search for one.
    lists: u64,
}

/// A flow set that is compared by identity first, so that unchanged ones cost nothing.
#[derive(Clone, Debug)]
struct SharedSet(FlowSet, Option<ListId>);

impl PartialEq for SharedSet {
    fn eq(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0) || (self.0.len() == other.0.len() && self.0.diff(&other.0).next().is_none())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Edits {
    pub remove: Vec<Item>,
    pub add: Vec<Item>,
    /// What some of `add` will replace.
    pub overwritten: Vec<Item>,
}

impl Program {
    pub(super) fn set(&mut self, scope: Scope, set: Option<&FlowSet>, list: Option<ListId>) {
        let old = match set {
            Some(set) => self.sets.insert(scope, SharedSet(set.clone(), list)),
            None => self.sets.remove(&scope),
        };
        let hash = |list: Option<ListId>| {
            list.map_or(0, |_| foldhash::quality::FixedState::default().hash_one(scope))
        };
        self.lists = self.lists.wrapping_sub(hash(old.and_then(|it| it.1))).wrapping_add(hash(set.and(list)));
    }

    /// Adds items that belong to no scope. Of two with the same key, the later one counts.
    pub(crate) fn set_extra_items(&mut self, items: impl Iterator<Item = Item>) {
        let by_key: BTreeMap<_, _> = items.map(|item| (item.key(), item)).collect();
        self.set(Scope::of(Id::<Node>::NIL), Some(&by_key.into_values().collect()), None);
    }

    pub(super) fn lists_missing_from(&self, other: &Self) -> Vec<(Scope, ListId, FlowSet)> {
        if self.lists == other.lists {
            return Vec::new();
        }
        let lists = other.sets.diff(&self.sets).filter_map(|change| match change {
            DiffItem::Add(&scope, SharedSet(set, list)) => Some((scope, (*list)?, set.clone())),
            _ => None,
        });
        lists.collect()
    }

    #[must_use]
    pub fn without_lists_missing_from(&self, other: &Self) -> Self {
        let mut rest = self.clone();
        self.lists_missing_from(other).into_iter().for_each(|(scope, ..)| rest.set(scope, None, None));
        rest
    }

    pub(super) fn list_matches(&self) -> FastSet<ListMatch> {
        self.sets.iter().filter_map(|(scope, set)| Some(ListMatch::of(*scope, set.1?))).collect()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.sets.is_empty()
    }

    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.sets.values().flat_map(|set| set.0.iter())
    }

    pub fn flow_count(&self) -> usize {
        self.sets.values().map(|set| set.0.len()).sum::<usize>() - self.meters_and_groups().count()
    }

    /// They sort first in each flow set, so no flow is visited.
    pub fn meters_and_groups(&self) -> impl Iterator<Item = Item> {
        self.sets.values().flat_map(|set| set.0.iter().take_while(|item| !item.is_flow())).cloned()
    }

    /// Puts what `by` returns in the place of each item. That must have the same key.
    pub fn replace_each(&mut self, mut by: impl FnMut(&Item) -> Option<Item>) {
        for (scope, SharedSet(set, list)) in self.sets.clone() {
            let mut edited = None::<FlowSet>;
            for item in &set {
                let new = by(item);
                if new.as_ref() != Some(item) {
                    let edited = edited.get_or_insert_with(|| set.clone());
                    edited.remove(item);
                    edited.extend(new);
                }
            }
            if let Some(edited) = edited {
                self.set(scope, Some(&edited), list);
            }
        }
    }

    /// The cost follows the size of the difference.
    pub fn edits_since(&self, older: &Self) -> Edits {
        let (mut gone, mut come) = (Vec::new(), Vec::new());
        let empty = FlowSet::new();
        for change in older.sets.diff(&self.sets) {
            let (old, new) = match change {
                DiffItem::Add(_, new) => (&empty, &new.0),
                DiffItem::Remove(_, old) => (&old.0, &empty),
                DiffItem::Update { old: (_, old), new: (_, new) } => (&old.0, &new.0),
            };
            for change in old.diff(new) {
                match change {
                    ordset::DiffItem::Add(new) => come.push(new.clone()),
                    ordset::DiffItem::Remove(old) => gone.push(old.clone()),
                }
            }
        }
        Edits::between(gone, come)
    }

    /// About how many edits must take effect at once. A network that comes or goes is left out, as every
    /// guest that boots on a new node brings one. `counted` is for flow sets that several programs share.
    pub(super) fn live_edits_since(&self, older: &Self, counted: &mut FastMap<Scope, usize>) -> usize {
        let count =
            |change: DiffItem<Scope, SharedSet>| match change {
                DiffItem::Add(scope, SharedSet(set, list))
                | DiffItem::Remove(scope, SharedSet(set, list)) => {
                    if list.is_some() || scope.record.kind == Network::KIND { 0 } else { set.len() }
                }
                DiffItem::Update { old: (&scope, old), new: (_, new) } => {
                    *counted.entry(scope).or_insert_with(|| old.0.diff(&new.0).count())
                }
            };
        older.sets.diff(&self.sets).map(count).sum()
    }

    /// The edits for a switch that holds exactly `held`.
    pub fn edits_from(&self, held: impl IntoIterator<Item = Item>) -> Edits {
        Edits::between(held, self.items().cloned())
    }
}

impl Edits {
    pub(crate) fn between(old: impl IntoIterator<Item = Item>, new: impl IntoIterator<Item = Item>) -> Self {
        let mut old: FastMap<ItemKey, Item> = old.into_iter().map(|item| (item.key(), item)).collect();
        let mut edits = Self::default();
        for item in new {
            let held = if old.is_empty() { None } else { old.remove(&item.key()) };
            if held.as_ref() != Some(&item) {
                edits.overwritten.extend(held);
                edits.add.push(item);
            }
        }
        edits.remove = old.into_values().collect();
        edits.remove.sort_unstable();
        edits
    }

    pub fn is_empty(&self) -> bool {
        self.remove.is_empty() && self.add.is_empty()
    }
}
