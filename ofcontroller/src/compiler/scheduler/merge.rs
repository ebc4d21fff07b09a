//! Starts a fork, and makes it the compiler once it has caught up.

use std::mem;
use std::time::Duration;

use deuteron_topology::{Change, FastSet, Model, RecordRef};
use tokio::time::Instant;

use super::Scheduler;
use super::backlog::{Owner, patched};
use super::fork::Fork;
use super::weight::estimate;
use crate::compiler::parallel::Pool;
use crate::compiler::{Compiled, Compiler};
use crate::port_map::{BridgeId, GuestChange};

/// A switch serves nobody while it commits a bundle, for about 4 µs a flow. After a large bundle, its owner's
/// next large change waits sixty times as long, up to a limit.
const BACKOFF_PER_FLOW: Duration = Duration::from_micros(250);
const MAX_BACKOFF: Duration = Duration::from_secs(5);

/// What the compiler has done since the fork last caught up.
pub(super) struct Missed {
    since: Model,
    pub guests: Vec<GuestChange>,
    /// The bridges whose own ports have changed.
    pub bridge_ports: FastSet<BridgeId>,
    /// The bridges whose programs have changed.
    pub changed: FastSet<BridgeId>,
}

pub enum Merge {
    /// The fork is the compiler now. Dropping the former one frees all the flows that have gone.
    Done { compiled: Compiled, former: Box<Compiler> },
    /// The fork must run again.
    Behind(Box<Fork>),
    /// The fork is of no use.
    Refused(Box<Fork>),
}

impl Scheduler {
    /// When the next fork can start. There is one at a time, and only while something is deferred.
    pub fn next_fork(&self, now: Instant) -> Option<Instant> {
        let waiting = self.deferred.iter().filter(|_| !self.has_fork());
        waiting.map(|owner| self.backoff.get(owner).copied().unwrap_or(now)).min()
    }

    /// Call this after a step.
    pub fn fork(&mut self, compiler: &Compiler, now: Instant) -> Option<Box<Fork>> {
        self.next_fork(now).filter(|&due| due <= now)?;
        let (guests, bridge_ports, changed) = Default::default();
        self.missed = Some(Missed { since: compiler.model().clone(), guests, bridge_ports, changed });
        Some(Box::new(Fork::new(
            compiler,
            (self.newest.clone(), self.guest_changes(compiler)),
            &self.deferred,
        )))
    }

    /// Takes back the newest fork, once it has run. A step must follow.
    pub fn merge(&mut self, compiler: &mut Compiler, mut fork: Box<Fork>, now: Instant) -> Merge {
        let Some(mut missed) = self.missed.take() else { return Merge::Refused(fork) };
        self.rounds = self.rounds.saturating_add(1);
        let since = mem::replace(&mut missed.since, compiler.model().clone());
        let guests = mem::take(&mut missed.guests);
        let changes = Vec::from_iter(compiler.model().changes_since(&since));
        let model = patched(fork.compiler.model(), &changes).filter(|model| {
            guests.iter().all(|change| fork.compiler.port_maps.is_ofport_free(change))
                && keeps_references(model, compiler.model(), &changes)
        });
        let Some(model) = model else { return Merge::Refused(fork) };

        for bridge in mem::take(&mut missed.bridge_ports) {
            let newer = compiler.port_maps.bridge(bridge.0, &bridge.1);
            let Some(port_map) =
                newer.and_then(|it| fork.compiler.port_maps.with_bridge_ports_of(&bridge, it))
            else {
                return Merge::Refused(fork);
            };
            fork.compiler.set_port_map(bridge, port_map);
        }
        fork.compile_on(Pool::Foreground);

        let weight: usize = changes.iter().copied().map(estimate).sum();
        if weight > self.large || !fork.compiler.take_if_small(model.clone(), &guests, self.large) {
            (fork.work, self.missed) = (Some((model, guests)), Some(missed));
            return Merge::Behind(fork);
        }
        fork.compile_on(Pool::Foreground);
        let Fork { compiler: forked, compiled, owners, live_edits, .. } = *fork;
        self.back_off(owners, live_edits, now);
        let mut compiled = compiled.unwrap_or_default();
        compiled.changed.extend(missed.changed);
        (self.has_changes, self.rounds) = (true, 0);
        self.deferred.clear();
        Merge::Done { compiled, former: Box::new(mem::replace(compiler, forked)) }
    }

    /// Delays the next fork for the owners whose change kept a switch busy.
    fn back_off(&mut self, mut owners: Vec<(Owner, usize)>, live_edits: usize, now: Instant) {
        self.backoff.retain(|_, until| now < *until);
        if live_edits <= self.large {
            return;
        }
        // Light owners only had to wait for a heavy one. If all are light, a small change moved whole scopes.
        if owners.iter().any(|&(_, weight)| weight > self.large) {
            owners.retain(|&(_, weight)| weight > self.large);
        }
        let delay = MAX_BACKOFF.min(BACKOFF_PER_FLOW * u32::try_from(live_edits).unwrap_or(u32::MAX));
        self.backoff.extend(owners.into_iter().map(|(owner, _)| (owner, now + delay)));
    }
}

/// Whether `changes` break no reference in `model` that holds in `other`. A deferred project may have
/// referred to a record for a while, and only the fork has seen that.
fn keeps_references(model: &Model, other: &Model, changes: &[Change]) -> bool {
    let is_lost = |record: RecordRef| model.stored(record).is_none() && other.stored(record).is_some();
    changes.iter().all(|change| match change.after {
        Some(after) => !after.any_references().into_iter().any(is_lost),
        None => model.any_referrers(change.record.into()).all(|it| other.stored(it.reference()) == Some(it)),
    })
}
