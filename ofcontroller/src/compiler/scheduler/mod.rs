//! Keeps one project's large change from delaying another's small one. No I/O and no threads.
//!
//! Small changes are compiled at once. A project with a large one is deferred: the compiler goes on
//! with that project's records as they were, while a [`Fork`] of it compiles everything. The fork then
//! repeats the small changes that it missed, and takes the compiler's place. So every program is the
//! exact result of some model, in which each project stands at one of its own commits.

mod backlog;
mod fork;
mod merge;
mod weight;

use std::mem;
use std::time::Duration;

use deuteron_topology::{Change, FastMap, FastSet, Model, Node};
use tokio::time::Instant;

use super::{Compiled, Compiler};
use crate::port_map::{BridgeId, GuestChange, PortMap};
use backlog::{Backlog, Owner, patched};
pub use fork::Fork;
pub use merge::Merge;
use merge::Missed;
use weight::estimate;

/// In flows. More would keep the controller, or a switch, busy for tens of milliseconds.
const LARGE: usize = 2048;
/// An owner's small changes within this time count as one, or a stream of them could fill a switch's time.
const WINDOW: Duration = Duration::from_millis(100);
/// After a fork has tried this often to catch up, small changes wait for it too.
const MAX_ROUNDS: u8 = 4;

pub struct Scheduler {
    large: usize,
    newest: Model,
    /// The newest port map of each bridge for which a compiler may have an older one.
    port_maps: FastMap<BridgeId, PortMap>,
    has_changes: bool,
    /// Whether the next step compiles everything.
    is_urgent: bool,
    /// The owners whose changes wait for a fork.
    deferred: FastSet<Owner>,
    /// No fork is started for an owner until this time.
    backoff: FastMap<Owner, Instant>,
    /// The flows that each owner has changed in the current window.
    spent: FastMap<Owner, usize>,
    window_ends: Option<Instant>,
    /// `Some` while a fork is expected back.
    missed: Option<Missed>,
    rounds: u8,
}

impl Default for Scheduler {
    fn default() -> Self {
        Self::new(LARGE)
    }
}

impl Scheduler {
    /// A change of more than `large` flows is deferred.
    pub fn new(large: usize) -> Self {
        Self {
            large,
            newest: Model::default(),
            port_maps: FastMap::default(),
            has_changes: false,
            // At the start there are no small changes to serve first.
            is_urgent: true,
            deferred: FastSet::default(),
            backoff: FastMap::default(),
            spent: FastMap::default(),
            window_ends: None,
            missed: None,
            rounds: 0,
        }
    }

    pub fn newest(&self) -> &Model {
        &self.newest
    }

    /// Whether the last [`step`](Self::step) left nothing out.
    pub fn is_complete(&self) -> bool {
        self.deferred.is_empty()
    }

    pub fn has_fork(&self) -> bool {
        self.missed.is_some()
    }

    /// Has the next step compile everything, however long that takes.
    pub fn set_urgent(&mut self) {
        self.is_urgent = true;
    }

    pub fn set_model(&mut self, model: Model) {
        for Change { record, after, .. } in model.changes_since(&self.newest) {
            self.has_changes = true;
            if let (Some(node), None) = (record.id::<Node>(), after) {
                // The node's ports go with it, whoever owns them.
                self.is_urgent = true;
                self.port_maps.retain(|bridge, _| bridge.0 != node);
            }
        }
        self.has_changes |= model.revision() != self.newest.revision();
        self.newest = model;
    }

    pub fn set_port_map(&mut self, compiler: &Compiler, bridge: BridgeId, port_map: PortMap) {
        self.has_changes = true;
        self.is_urgent |= !compiler.port_maps.can_change_in_parts(&bridge, &port_map);
        self.port_maps.insert(bridge, port_map);
    }

    /// Compiles the small changes, and defers the others.
    pub fn step(&mut self, compiler: &mut Compiler, now: Instant) -> Compiled {
        let has_changes = mem::take(&mut self.has_changes);
        if mem::take(&mut self.is_urgent) {
            return self.compile_all(compiler);
        }
        if !has_changes {
            return Compiled::default();
        }
        if self.window_ends.is_none_or(|ends| ends <= now) {
            self.window_ends = Some(now + WINDOW);
            self.spent.clear();
        }
        let (before, newest) = (compiler.model().clone(), self.newest.clone());
        let mut backlog = Backlog::between(&before, &newest, self.guest_changes(compiler));
        let mut compiled = self.compile_bridge_ports(compiler);
        for owner in Vec::from_iter(backlog.by_owner.keys().cloned()) {
            if backlog.by_owner.contains_key(&owner) && !self.deferred.contains(&owner) {
                match self.compile_if_small(compiler, &mut backlog, &owner) {
                    Some(more) => compiled.absorb(more),
                    None if owner == Owner::Nodes => {
                        compiled.absorb(self.compile_all(compiler));
                        return compiled;
                    }
                    None => drop(self.deferred.insert(owner)),
                }
            }
        }
        match &mut self.missed {
            Some(missed) => missed.changed.extend(compiled.changed.iter().cloned()),
            None if self.deferred.is_empty() => {
                self.port_maps.clear();
                compiler.model.share_structure_with(newest.clone());
            }
            None => {
                self.port_maps.retain(|bridge, it| !compiler.port_maps.guest_changes(bridge, it).is_empty())
            }
        }
        compiled
    }

    fn compile_all(&mut self, compiler: &mut Compiler) -> Compiled {
        compiler.set_model(self.newest.clone());
        self.port_maps.drain().for_each(|(bridge, port_map)| compiler.set_port_map(bridge, port_map));
        (self.missed, self.rounds) = (None, 0);
        self.deferred.clear();
        compiler.compile()
    }

    /// A bridge's own ports belong to no project, and never wait.
    fn compile_bridge_ports(&mut self, compiler: &mut Compiler) -> Compiled {
        for (bridge, newest) in &self.port_maps {
            if !compiler.port_maps.has_bridge_ports_of(bridge, newest)
                && let Some(port_map) = compiler.port_maps.with_bridge_ports_of(bridge, newest)
            {
                compiler.set_port_map(bridge.clone(), port_map);
                self.missed.iter_mut().for_each(|missed| _ = missed.bridge_ports.insert(bridge.clone()));
            }
        }
        compiler.compile()
    }

    fn guest_changes(&self, compiler: &Compiler) -> Vec<GuestChange> {
        self.port_maps
            .iter()
            .flat_map(|(bridge, newest)| compiler.port_maps.guest_changes(bridge, newest))
            .collect()
    }

    /// Compiles the changes of `owner` and those that they depend on, if all of that is small.
    fn compile_if_small(
        &mut self,
        compiler: &mut Compiler,
        backlog: &mut Backlog,
        owner: &Owner,
    ) -> Option<Compiled> {
        (self.rounds < MAX_ROUNDS).then_some(())?;
        let mut room = match owner {
            Owner::Nodes => usize::MAX,
            _ => self.large.checked_sub(self.spent.get(owner).copied().unwrap_or(0))?,
        };
        let (mut owners, mut records, mut guests) = (vec![owner.clone()], Vec::new(), Vec::new());
        let is_alone = backlog.by_owner.len() == 1 && self.deferred.is_empty();
        let (allowed, mut next) = (room, 0);
        while let Some(changes) = owners.get(next).and_then(|owner| backlog.by_owner.get(owner)) {
            next += 1;
            for &change in &changes.records {
                room = room.checked_sub(estimate(change))?;
                for other in if is_alone { FastSet::default() } else { backlog.prerequisites(change) } {
                    (!self.deferred.contains(&other)).then_some(())?;
                    if backlog.by_owner.contains_key(&other) && !owners.contains(&other) {
                        owners.push(other);
                    }
                }
            }
            records.extend_from_slice(&changes.records);
            guests.extend_from_slice(&changes.guests);
        }
        let mut model = match owners.len() == backlog.by_owner.len() {
            true => self.newest.clone(),
            false => patched(compiler.model(), &records)?,
        };
        model.edition = self.newest.edition.clone();
        compiler.take_if_small(model, &guests, allowed).then_some(())?;

        let compiled = compiler.compile();
        *self.spent.entry(owner.clone()).or_default() += compiled.edits;
        owners.iter().for_each(|owner| drop(backlog.by_owner.remove(owner)));
        if let Some(missed) = &mut self.missed {
            missed.guests.append(&mut guests);
        }
        Some(compiled)
    }
}
