//! The flows of each scope, gathered from all subjects. Every node that holds a scope shares its flow sets.

use std::mem;

use deuteron_protocol::Bridge;
use deuteron_topology::tracked::ShardedMap;
use deuteron_topology::{FastMap, Scope};

use super::output::ScopedFlows;
use super::program::{FlowSet, Item, ItemKey};

#[derive(Clone, Default)]
pub(super) struct FlowSets {
    builders: ShardedMap<Scope, Vec<Builder>>,
    edited: Vec<(Scope, Bridge)>,
    edit_count: usize,
}

#[derive(Clone)]
struct Builder {
    bridge: Bridge,
    set: FlowSet,
    /// The items of each match that several subjects want. The flow set holds the one that sorts first.
    /// Flows of different scopes never share a match, as each names its scope's key.
    candidates: FastMap<ItemKey, Vec<Item>>,
    is_edited: bool,
}

impl FlowSets {
    /// One that has just been emptied is still listed, until [`Self::take_edited`].
    pub fn of(&self, scope: Scope) -> impl Iterator<Item = (&Bridge, &FlowSet)> {
        self.builders.get_value(&scope).into_iter().flatten().map(|builder| (&builder.bridge, &builder.set))
    }

    pub fn take_edit_count(&mut self) -> usize {
        mem::take(&mut self.edit_count)
    }

    pub fn take_edited(&mut self) -> Vec<(Scope, Bridge, FlowSet)> {
        let take = |(scope, bridge)| {
            let builders = self.builders.shard_mut(&scope).get_mut(&scope)?;
            let builder = builders.iter_mut().find(|builder| builder.bridge == bridge)?;
            builder.is_edited = false;
            let set = builder.set.clone();
            builders.retain(|builder| builder.is_edited || !builder.set.is_empty());
            if builders.is_empty() {
                self.builders.shard_mut(&scope).remove(&scope);
            }
            Some((scope, bridge, set))
        };
        mem::take(&mut self.edited).into_iter().filter_map(take).collect()
    }

    /// What stays the same is taken over from `old`, so that the subject and the flow set share it.
    pub fn replace(&mut self, old: &[ScopedFlows], new: &mut [ScopedFlows]) {
        for part in old {
            let kept = items_in_same_set(part, new);
            for item in part.items.iter().filter(|item| kept.binary_search(item).is_err()) {
                self.edit(part.scope, &part.bridge, |builder| builder.remove(item));
            }
        }
        for part in new {
            let known = items_in_same_set(part, old);
            for item in &mut part.items {
                match known.binary_search(item) {
                    Ok(index) => item.clone_from(&known[index]),
                    Err(_) => self.edit(part.scope, &part.bridge, |builder| builder.add(item)),
                }
            }
        }
    }

    /// `change` says whether it changed the flow set. Adding an item that another outranks changes nothing for any node.
    fn edit(&mut self, scope: Scope, bridge: &Bridge, change: impl FnOnce(&mut Builder) -> bool) {
        self.edit_count += 1;
        let builders = self.builders.shard_mut(&scope).entry(scope).or_default();
        let index = builders.iter().position(|builder| builder.bridge == *bridge).unwrap_or_else(|| {
            let (set, candidates) = Default::default();
            builders.reserve_exact(1);
            builders.push(Builder { bridge: bridge.clone(), set, candidates, is_edited: false });
            builders.len() - 1
        });
        if change(&mut builders[index]) && !mem::replace(&mut builders[index].is_edited, true) {
            self.edited.push((scope, bridge.clone()));
        }
    }
}

/// The items that `others` put on the same flow set as `part`.
fn items_in_same_set<'a>(part: &ScopedFlows, others: &'a [ScopedFlows]) -> &'a [Item] {
    let other = others.iter().find(|other| other.scope == part.scope && other.bridge == part.bridge);
    other.map_or(&[], |other| &other.items)
}

impl Builder {
    fn add(&mut self, item: &Item) -> bool {
        let key = item.key();
        let neighbours = self.set.get_prev(item).into_iter().chain(self.set.get_next(item));
        if let Some(held) = neighbours.into_iter().find(|held| held.key() == key).cloned() {
            self.candidates.entry(key).or_insert_with(|| vec![held.clone()]).push(item.clone());
            if held <= *item {
                return false;
            }
            self.set.remove(&held);
        }
        self.set.insert(item.clone());
        true
    }

    fn remove(&mut self, item: &Item) -> bool {
        let was_held = self.set.remove(item).is_some();
        let Some((key, mut candidates)) = self.candidates.remove_entry(&item.key()) else { return was_held };
        if let Some(index) = candidates.iter().position(|candidate| candidate == item) {
            candidates.swap_remove(index);
        }
        self.set.extend(candidates.iter().min().cloned());
        if candidates.len() > 1 {
            self.candidates.insert(key, candidates);
        }
        was_held
    }
}
