//! The flows of each scope, gathered from all fragments. Every node that holds a scope shares its sheets.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem;

use deuteron_topology::{Bridge, Scope};

use super::output::Placed;
use super::program::{Item, ItemKey, Sheet};

#[derive(Default)]
pub(super) struct Sheets {
    sheets: HashMap<Scope, BTreeMap<Bridge, Sheet>>,
    /// Where several fragments want one match: all that they want. The sheet holds the least.
    /// Flows of different scopes never share a match, as each names its scope's key.
    rivals: HashMap<(Scope, Bridge, ItemKey), Vec<Item>>,
    edited: BTreeMap<Scope, BTreeSet<Bridge>>,
}

impl Sheets {
    pub fn get(&self, scope: Scope, bridge: &Bridge) -> Option<&Sheet> {
        self.sheets.get(&scope)?.get(bridge)
    }

    pub fn bridges(&self, scope: Scope) -> impl Iterator<Item = &Bridge> {
        self.sheets.get(&scope).into_iter().flat_map(BTreeMap::keys)
    }

    pub fn edited_bridges(&self, scope: Scope) -> impl Iterator<Item = &Bridge> {
        self.edited.get(&scope).into_iter().flatten()
    }

    pub fn take_edited(&mut self) -> impl Iterator<Item = (Scope, Bridge)> + use<> {
        let edited = mem::take(&mut self.edited).into_iter();
        edited.flat_map(|(scope, bridges)| bridges.into_iter().map(move |bridge| (scope, bridge)))
    }

    /// Both lists are sorted, and free of repeats.
    pub fn replace(&mut self, old: &[Placed], new: &[Placed]) {
        old.iter().filter(|placed| new.binary_search(placed).is_err()).for_each(|placed| self.remove(placed));
        new.iter().filter(|placed| old.binary_search(placed).is_err()).for_each(|placed| self.add(placed));
    }

    fn add(&mut self, Placed { scope, bridge, item }: &Placed) {
        let sheet = self.sheets.entry(*scope).or_default().entry(bridge.clone()).or_default();
        let key = item.key();
        if let Some(held) = sheet.get(&key) {
            let rivals = self.rivals.entry((*scope, bridge.clone(), key.clone()));
            rivals.or_insert_with(|| vec![held.clone()]).push(item.clone());
            if held <= item {
                return;
            }
        }
        sheet.insert(key, item.clone());
        self.edited.entry(*scope).or_default().insert(bridge.clone());
    }

    fn remove(&mut self, Placed { scope, bridge, item }: &Placed) {
        let place = (*scope, bridge.clone(), item.key());
        let mut rivals = self.rivals.remove(&place).unwrap_or_default();
        if let Some(index) = rivals.iter().position(|rival| rival == item) {
            rivals.swap_remove(index);
        }
        let sheets = self.sheets.entry(*scope).or_default();
        let sheet = sheets.entry(bridge.clone()).or_default();
        match rivals.iter().min() {
            Some(heir) => sheet.insert(place.2.clone(), heir.clone()),
            None => sheet.remove(&place.2),
        };
        if sheet.is_empty() {
            sheets.remove(bridge);
        }
        if sheets.is_empty() {
            self.sheets.remove(scope);
        }
        if rivals.len() > 1 {
            self.rivals.insert(place, rivals);
        }
        self.edited.entry(*scope).or_default().insert(bridge.clone());
    }
}
