//! Takes large lists on and off a switch in small steps.
//!
//! The flows of some scopes, such as a group's members, match only a number that other flows load.
//! On a node that does not hold such a scope they are dormant: no packet can meet them. So they
//! can arrive before the bundle that starts to use them, and leave after the one that stops.

use std::ops::Bound;

use deuteron_topology::features::firewall::FirewallPolicy;
use deuteron_topology::features::port_forwarding::PortForwarding;
use deuteron_topology::{AddressGroup, Key, Kind, Record, Scope, SecurityGroup};

use super::Program;
use super::program::Sheet;

/// A switch takes this many flows in a few milliseconds.
pub const FLOWS_IN_A_STEP: usize = 256;
/// Fewer leave with the change that made them dormant.
const MIN_LEFT_BEHIND: usize = 4 * FLOWS_IN_A_STEP;

pub(super) fn can_be_dormant(scope: Scope) -> bool {
    [SecurityGroup::KIND, AddressGroup::KIND, FirewallPolicy::KIND, PortForwarding::KIND]
        .contains(&scope.record.kind)
        && !scope.is_common()
}

/// What the flows of a list know it by.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum ListNumber {
    /// It can pass to another record.
    Key(Kind, u8, Key),
    Id(Scope),
}

impl ListNumber {
    pub fn of(scope: Scope, key: Key) -> Self {
        match scope.record.kind == PortForwarding::KIND {
            true => Self::Id(scope),
            false => Self::Key(scope.record.kind, scope.part, key),
        }
    }
}

/// What one switch holds besides its program.
#[derive(Default)]
pub struct Dormant {
    program: Program,
    going: Vec<List>,
    /// Each with all that it is to have.
    coming: Vec<(List, Sheet)>,
}

struct List {
    scope: Scope,
    key: Key,
    held: Sheet,
}

impl Dormant {
    /// Starts to load the lists that `next` will bring. Those that were expected before leave again.
    pub fn expect(&mut self, next: &Program) {
        self.give_up();
        let list = |(scope, key, all)| (List { scope, key, held: Sheet::new() }, all);
        self.coming = next.lists_missing_from(&self.program).into_iter().map(list).collect();
    }

    pub fn give_up(&mut self) {
        self.going.extend(self.coming.drain(..).map(|(list, _)| list).filter(|list| !list.held.is_empty()));
    }

    /// Returns what the switch should hold now.
    pub fn beside(&mut self, mut program: Program) -> Program {
        let left = self.program.lists_missing_from(&program);
        if left.iter().map(|(.., held)| held.len()).sum::<usize>() >= MIN_LEFT_BEHIND {
            self.going.extend(left.into_iter().map(|(scope, key, held)| List { scope, key, held }));
        }
        self.program = program.clone();
        if self.going.is_empty() && self.coming.is_empty() {
            return program;
        }
        // A key that has passed to another record would wake the list too.
        let used = program.list_numbers();
        let sleeps = |it: &List| !used.contains(&ListNumber::of(it.scope, it.key));
        self.going.retain(sleeps);
        self.coming.retain(|(list, _)| sleeps(list));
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
            for item in all.range::<_, super::Item>((start, Bound::Unbounded)).take(room) {
                list.held.insert(item.clone());
                room -= 1;
            }
        }
    }
}
