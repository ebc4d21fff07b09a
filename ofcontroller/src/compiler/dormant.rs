//! Takes large lists on and off a switch in small steps.
//!
//! The flows of some scopes, such as a group's members, match only a number that other flows load.
//! On a node that does not hold such a scope they are dormant: no packet can meet them. So they
//! can arrive before the bundle that starts to use them, and leave after the one that stops.

use std::ops::Bound;

use deuteron_topology::Scope;

use super::program::{FlowSet, Item, ListId, ListMatch, Program};

/// A switch takes this many flows in a few milliseconds.
pub const FLOWS_IN_A_STEP: usize = 256;
/// Fewer leave with the change that made them dormant.
const MIN_LEFT_BEHIND: usize = 4 * FLOWS_IN_A_STEP;

/// What one switch holds besides its program.
#[derive(Default)]
pub struct Dormant {
    program: Program,
    going: Vec<List>,
    /// Each with all that it is to have.
    coming: Vec<(List, FlowSet)>,
}

struct List {
    scope: Scope,
    id: ListId,
    held: FlowSet,
}

impl Dormant {
    /// Starts to load the lists that `next` will bring. Those that were expected before leave again.
    pub fn expect(&mut self, next: &Program) {
        self.give_up();
        let list = |(scope, id, all)| (List { scope, id, held: FlowSet::new() }, all);
        self.coming = next.lists_missing_from(&self.program).into_iter().map(list).collect();
    }

    pub fn give_up(&mut self) {
        self.going.extend(self.coming.drain(..).map(|(list, _)| list).filter(|list| !list.held.is_empty()));
    }

    /// Returns what the switch should hold now.
    pub fn beside(&mut self, mut program: Program) -> Program {
        let left = self.program.lists_missing_from(&program);
        if left.iter().map(|(.., held)| held.len()).sum::<usize>() >= MIN_LEFT_BEHIND {
            self.going.extend(left.into_iter().map(|(scope, id, held)| List { scope, id, held }));
        }
        self.program = program.clone();
        if self.going.is_empty() && self.coming.is_empty() {
            return program;
        }
        // A key that has passed to another record would make packets reach the list too.
        let used = program.list_matches();
        let is_dormant = |it: &List| !used.contains(&ListMatch::of(it.scope, it.id));
        self.going.retain(is_dormant);
        self.coming.retain(|(list, _)| is_dormant(list));
        for list in self.going.iter().chain(self.coming.iter().map(|(list, _)| list)) {
            if !list.held.is_empty() {
                program.set(list.scope, Some(&list.held), None);
            }
        }
        program
    }

    pub fn has_work(&self) -> bool {
        !self.going.is_empty() || self.coming.iter().any(|(list, all)| list.held.len() < all.len())
    }

    /// Meters sort first, so they come before their flows and go after them.
    pub fn step(&mut self) {
        let mut room = FLOWS_IN_A_STEP;
        while let Some(list) = self.going.last_mut().filter(|_| room > 0) {
            match list.held.remove_max() {
                Some(_) => room -= 1,
                None => drop(self.going.pop()),
            }
        }
        for (list, all) in &mut self.coming {
            let start = list.held.get_max().cloned().map_or(Bound::Unbounded, Bound::Excluded);
            for item in all.range::<_, Item>((start, Bound::Unbounded)).take(room) {
                list.held.insert(item.clone());
                room -= 1;
            }
        }
    }
}
