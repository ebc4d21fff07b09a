//! The flows of each scope, gathered from all fragments. Every node that holds a scope shares its sheets.

use std::mem;

use deuteron_protocol::Bridge;
use deuteron_topology::{FastMap, Scope};

use super::output::Part;
use super::program::{Item, ItemKey, Sheet};
use super::shards::ShardedMap;

#[derive(Clone, Default)]
pub(super) struct Sheets {
    drafts: ShardedMap<Scope, Vec<Draft>>,
    edited: Vec<(Scope, Bridge)>,
    edit_count: usize,
}

#[derive(Clone)]
struct Draft {
    bridge: Bridge,
    sheet: Sheet,
    /// Where several fragments want one match: all that they want. The sheet holds the least.
    /// Flows of different scopes never share a match, as each names its scope's key.
    rivals: FastMap<ItemKey, Vec<Item>>,
    is_edited: bool,
}

impl Sheets {
    /// One that has just been emptied is still listed, until [`Self::take_edited`].
    pub fn of(&self, scope: Scope) -> impl Iterator<Item = (&Bridge, &Sheet)> {
        self.drafts.find(&scope).into_iter().flatten().map(|draft| (&draft.bridge, &draft.sheet))
    }

    pub fn take_edit_count(&mut self) -> usize {
        mem::take(&mut self.edit_count)
    }

    pub fn take_edited(&mut self) -> Vec<(Scope, Bridge, Sheet)> {
        let take = |(scope, bridge)| {
            let drafts = self.drafts.around(&scope).get_mut(&scope)?;
            let draft = drafts.iter_mut().find(|draft| draft.bridge == bridge)?;
            draft.is_edited = false;
            let sheet = draft.sheet.clone();
            drafts.retain(|draft| draft.is_edited || !draft.sheet.is_empty());
            if drafts.is_empty() {
                self.drafts.around(&scope).remove(&scope);
            }
            Some((scope, bridge, sheet))
        };
        mem::take(&mut self.edited).into_iter().filter_map(take).collect()
    }

    /// What stays the same is taken over from `old`, so that the fragment and the sheet share it.
    pub fn replace(&mut self, old: &[Part], new: &mut [Part]) {
        for part in old {
            let kept = items_beside(part, new);
            for item in part.items.iter().filter(|item| kept.binary_search(item).is_err()) {
                self.edit(part.scope, &part.bridge, |draft| draft.remove(item));
            }
        }
        for part in new {
            let known = items_beside(part, old);
            for item in &mut part.items {
                match known.binary_search(item) {
                    Ok(index) => item.clone_from(&known[index]),
                    Err(_) => self.edit(part.scope, &part.bridge, |draft| draft.add(item)),
                }
            }
        }
    }

    /// `change` says whether it changed the sheet. A rival that loses concerns no holder.
    fn edit(&mut self, scope: Scope, bridge: &Bridge, change: impl FnOnce(&mut Draft) -> bool) {
        self.edit_count += 1;
        let drafts = self.drafts.around(&scope).entry(scope).or_default();
        let index = drafts.iter().position(|draft| draft.bridge == *bridge).unwrap_or_else(|| {
            let (sheet, rivals) = Default::default();
            drafts.reserve_exact(1);
            drafts.push(Draft { bridge: bridge.clone(), sheet, rivals, is_edited: false });
            drafts.len() - 1
        });
        if change(&mut drafts[index]) && !mem::replace(&mut drafts[index].is_edited, true) {
            self.edited.push((scope, bridge.clone()));
        }
    }
}

/// The items that `others` put on the same sheet as `part`.
fn items_beside<'a>(part: &Part, others: &'a [Part]) -> &'a [Item] {
    let other = others.iter().find(|other| other.scope == part.scope && other.bridge == part.bridge);
    other.map_or(&[], |other| &other.items)
}

impl Draft {
    fn add(&mut self, item: &Item) -> bool {
        let key = item.key();
        let neighbours = self.sheet.get_prev(item).into_iter().chain(self.sheet.get_next(item));
        if let Some(held) = neighbours.into_iter().find(|held| held.key() == key).cloned() {
            self.rivals.entry(key).or_insert_with(|| vec![held.clone()]).push(item.clone());
            if held <= *item {
                return false;
            }
            self.sheet.remove(&held);
        }
        self.sheet.insert(item.clone());
        true
    }

    fn remove(&mut self, item: &Item) -> bool {
        let was_held = self.sheet.remove(item).is_some();
        let Some((key, mut rivals)) = self.rivals.remove_entry(&item.key()) else { return was_held };
        if let Some(index) = rivals.iter().position(|rival| rival == item) {
            rivals.swap_remove(index);
        }
        self.sheet.extend(rivals.iter().min().cloned());
        if rivals.len() > 1 {
            self.rivals.insert(key, rivals);
        }
        was_held
    }
}
