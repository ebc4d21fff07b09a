//! Derives each guest port's status, whether its migration's destination is programmed, and which
//! records have failed on each node, from what the switches have confirmed.
//!
//! Only pending ports and nodes are tracked: those whose stored status is wrong. The compiler already
//! tracks all the others, and the controller has them checked whenever the compiler reports them.

mod evaluator;

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use deuteron_protocol::{Leases, StatusUpdate};
use deuteron_topology::tracked::{Changes, Derived, Update};
use deuteron_topology::{FastMap, Id, Model, Node, Port};
use tokio::time::Instant;

use super::bridges::Bridges;
use crate::compiler::Compiler;
use crate::port_map::BridgeId;
use crate::switch::Generation;
use evaluator::{Blocker, Evaluator, Wait};

/// How long a port waits for nodes other than its own.
const PEER_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Statuses {
    /// The model of the last refresh.
    model: Model,
    /// Each pending port's updates. It has none while it waits for a switch.
    ports: Derived<Id<Port>, Arc<[StatusUpdate]>>,
    /// The entries of `ports` that have updates. When many guests boot, these are few of them.
    offered: FastMap<Id<Port>, Arc<[StatusUpdate]>>,
    waits: FastMap<Id<Port>, Wait>,
    /// When each pending port stops waiting for other nodes.
    timers: BTreeSet<(Instant, Id<Port>)>,
    /// The nodes whose stored list of failed records is wrong.
    nodes: Derived<Id<Node>, StatusUpdate>,
}

impl Statuses {
    /// The port's status will not change before the switches hold `generation`.
    pub fn check_port(&mut self, port: Id<Port>, generation: Generation, now: Instant) {
        if let Some(older) = self.waits.insert(port, Wait { generation, peer_deadline: now + PEER_TIMEOUT }) {
            self.timers.remove(&(older.peer_deadline, port));
        }
        self.ports.mark_stale(port);
    }

    pub fn check_node(&mut self, node: Id<Node>) {
        self.nodes.mark_stale(node);
    }

    pub fn switch_changed(&mut self, bridge: &BridgeId) {
        self.check_node(bridge.0);
        self.ports.invalidate_external(Blocker::Switch(bridge.clone()));
    }

    /// When the updates may next change although nothing else does.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.timers.first().map(|&(due, _)| due)
    }

    /// Each stays on offer until the model agrees with it, or it ceases to be true.
    pub fn updates(&self) -> impl Iterator<Item = &StatusUpdate> {
        self.offered
            .values()
            .flat_map(|updates| updates.iter())
            .chain(self.nodes.iter().map(|(_, update)| update))
    }

    /// Says whether the updates have changed.
    pub fn refresh(&mut self, compiler: &Compiler, bridges: &Bridges, leases: &Leases, now: Instant) -> bool {
        let (model, older) = (compiler.model(), mem::replace(&mut self.model, compiler.model().clone()));
        let changes = Changes::between(&older, model);
        self.nodes.invalidate(&changes);
        self.ports.invalidate(&changes);
        self.ports.invalidate_external(Blocker::OtherServers);
        while let Some(&(_, port)) = self.timers.first().filter(|&&(due, _)| due <= now) {
            self.timers.pop_first();
            self.ports.mark_stale(port);
        }

        let mut evaluator = Evaluator::new(compiler, bridges, leases, now);
        let mut has_changed =
            !self.nodes.refresh(model, |view, &node| evaluator.failures(view, node)).is_empty();
        let changed = self.ports.refresh(model, |view, &port| {
            let wait = *self.waits.get(&port)?;
            let updates = evaluator.port(view, port, wait);
            if updates.is_none() {
                self.waits.remove(&port);
                self.timers.remove(&(wait.peer_deadline, port));
            } else if now < wait.peer_deadline {
                self.timers.insert((wait.peer_deadline, port));
            }
            updates
        });
        for Update { key, after, .. } in changed {
            has_changed |= self.offered.remove(&key).is_some();
            if let Some(updates) = after.filter(|updates| !updates.is_empty()) {
                self.offered.insert(key, updates);
                has_changed = true;
            }
        }
        has_changed
    }
}
