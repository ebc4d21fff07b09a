//! Schedules appliances on gateway nodes. The controller does this, because it knows which nodes are alive.

mod handovers;
mod liveness;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::hash::Hash;
use std::mem;
use std::time::Duration;

use deuteron_protocol::StatusUpdate;
use deuteron_topology::tracked::View;
use deuteron_topology::tracked::{Changes, Derived, Update};
use deuteron_topology::{Appliance, Id, Model, Node, Record, RecordRef};
use tokio::time::Instant;

use super::bfd::BfdSessions;
use handovers::Handovers;
pub use liveness::RECONNECT_TIMEOUT;
use liveness::{Health, Liveness};

/// Changes are gathered for this long, unless one is to an appliance itself.
const INTERVAL: Duration = Duration::from_secs(1);

/// What the scheduling reads of a node besides its record.
#[derive(Hash)]
enum NodeRead {
    Liveness(Id<Node>),
    Connection(Id<Node>),
}

#[derive(Default)]
pub struct ApplianceScheduler {
    /// `None` while the cloud has no appliance.
    due: Option<Instant>,
    /// The model of the last poll.
    model: Model,
    liveness: Liveness,
    /// For each appliance, its move if it should move.
    moves: Derived<Id<Appliance>, Option<StatusUpdate>>,
    offered: BTreeMap<Id<Appliance>, StatusUpdate>,
    handovers: Handovers,
    handover_steps: Vec<StatusUpdate>,
}

impl ApplianceScheduler {
    /// Call this for each record that was compiled, so that new appliances are found.
    pub fn record_changed(&mut self, record: RecordRef, now: Instant) {
        if let Some(appliance) = record.id() {
            self.moves.mark_stale(appliance);
            self.handovers.appliances.insert(appliance);
            self.due = Some(now);
        }
    }

    pub fn br_int_changed(&mut self, node: Id<Node>) {
        self.moves.invalidate_external(NodeRead::Connection(node));
    }

    pub fn updates(&self) -> impl Iterator<Item = StatusUpdate> {
        self.offered.values().chain(&self.handover_steps).cloned()
    }

    /// Returns when to poll again.
    pub fn poll(
        &mut self,
        model: &Model,
        sessions: &BfdSessions,
        is_connected: &impl Fn(Id<Node>) -> bool,
        drain_timeout: Duration,
        now: Instant,
    ) -> Option<Instant> {
        if self.due? > now {
            return self.due;
        }
        for node in self.liveness.refresh(model, sessions, is_connected, now) {
            self.moves.invalidate_external(NodeRead::Liveness(node));
        }
        let older = mem::replace(&mut self.model, model.clone());
        self.moves.invalidate(&Changes::between(&older, model));
        let updates = self.moves.refresh(model, |view, &id| {
            let health = |node| {
                view.note(NodeRead::Liveness(node));
                self.liveness.of(node)
            };
            let is_connected = |node| {
                view.note(NodeRead::Connection(node));
                is_connected(node)
            };
            Some(wanted_move(view, view.get(id)?, health, is_connected))
        });
        for Update { key, after, .. } in updates {
            match after.flatten() {
                Some(update) => self.offered.insert(key, update),
                None => self.offered.remove(&key),
            };
        }
        self.handover_steps =
            self.handovers.updates(model, |node| self.liveness.of(node), is_connected, drain_timeout, now);
        self.due = (!self.moves.is_empty()).then_some(now + INTERVAL);
        if self.due.is_none() {
            // Snapshots that no poll replaces would keep old records in memory.
            self.model = Model::default();
        }
        self.due
    }
}

fn wanted_move(
    view: &View,
    appliance: &Appliance,
    health: impl Fn(Id<Node>) -> Health,
    is_connected: impl Fn(Id<Node>) -> bool,
) -> Option<StatusUpdate> {
    appliance.handover.is_none().then_some(())?;
    let (node, follows_router) =
        view.with_model(|model| (appliance.node(model), appliance.router(model).is_some()));
    let is_alive = |node| health(node) != Health::Down;
    // A move can break connections, so a working appliance moves only to follow its router's gateway.
    // Returning here also spares most appliances a read of every gateway node.
    if !follows_router && node.is_some_and(|node| is_alive(node) && may_stay(view, appliance, node)) {
        return None;
    }
    let mut better = view.with_model(|model| appliance.candidates(model));
    if let Some(rank) = better.iter().position(|&it| Some(it) == node && is_alive(it)) {
        better.truncate(rank);
    }
    // An appliance that has no node loses nothing by trying one that its peers cannot reach.
    better.retain(|&it| is_connected(it) && (node.is_none() || health(it) == Health::Up));
    better.sort_by_key(|&it| !is_alive(it));
    let is_cut_off = view.with_model(|model| appliance.is_cut_off(model));
    let may_hand_over = !is_cut_off && node.is_some_and(|it| health(it) == Health::Up);
    let appliance = appliance.id();
    (!better.is_empty()).then_some(StatusUpdate::Misplaced { appliance, node, may_hand_over, better })
}

fn may_stay(view: &View, appliance: &Appliance, node: Id<Node>) -> bool {
    let network = view.get(appliance.port).and_then(|port| view.get(port.network));
    view.get(node)
        .zip(network)
        .is_some_and(|(node, network)| node.facts.gateway && appliance.can_run_on(node, network))
}
