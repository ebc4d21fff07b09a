//! Derives each guest port's status from what the switches have confirmed.

use std::collections::BTreeMap;
use std::time::Duration;

use deuteron_topology::{Bridge, Finding, Id, Network, Node, Port, PortStatus, Scope};
use tokio::time::Instant;

use super::bridges::{Bridges, Generation};
use crate::compiler::{BridgeId, Compiler, Cookie, Subject};
use crate::pipeline::transport_bridge;

/// How long a port waits for nodes other than its own.
const PEER_PATIENCE: Duration = Duration::from_secs(1);

/// The ports whose stored status may be wrong.
#[derive(Default)]
pub struct Statuses {
    doubted: BTreeMap<Id<Port>, Doubt>,
}

#[derive(Clone, Copy)]
struct Doubt {
    /// The programs that the switches must hold before the status may change.
    generation: Generation,
    patience_ends: Instant,
}

enum Verdict {
    Waiting,
    Change(Finding),
}

impl Statuses {
    pub fn doubt(&mut self, port: Id<Port>, generation: Generation, now: Instant) {
        self.doubted.insert(port, Doubt { generation, patience_ends: now + PEER_PATIENCE });
    }

    /// When [`Self::findings`] may next change with no other news.
    pub fn next_deadline(&self, now: Instant) -> Option<Instant> {
        self.doubted.values().map(|doubt| doubt.patience_ends).filter(|&ends| ends > now).min()
    }

    pub fn findings(&mut self, compiler: &Compiler, bridges: &Bridges, now: Instant) -> Vec<Finding> {
        let mut findings = Vec::new();
        self.doubted.retain(|&port, &mut doubt| match judge(compiler, bridges, port, doubt, now) {
            None => false,
            Some(Verdict::Waiting) => true,
            Some(Verdict::Change(finding)) => {
                findings.push(finding);
                true
            }
        });
        findings
    }
}

/// `None` when the stored status is right, or nothing is known against it.
fn judge(
    compiler: &Compiler,
    bridges: &Bridges,
    id: Id<Port>,
    doubt: Doubt,
    now: Instant,
) -> Option<Verdict> {
    let port = compiler.model().get(id)?;
    let (node, network) = (port.node()?, compiler.model().get(port.network)?);
    // A lost connection says nothing about a port. All of a node's ports are doubted when it is back.
    bridges.get(&(node, Bridge::Integration))?;
    let status =
        if !port.admin_state_up || !network.admin_state_up || compiler.wirings().plug(node, id).is_none() {
            PortStatus::Down
        } else if is_faulty(compiler, bridges, node, port, network) {
            PortStatus::Error
        } else {
            PortStatus::Active
        };
    if status == port.status {
        return None;
    }
    if !bridges_of(node, network)
        .all(|id| bridges.get(&id).is_some_and(|bridge| bridge.holds(doubt.generation)))
    {
        return Some(Verdict::Waiting);
    }
    let peers = compiler.graph().holders(Scope::of(network.id)).flat_map(|peer| bridges_of(peer, network));
    let mut lagging =
        peers.filter_map(|id| bridges.get(&id)).filter(|bridge| !bridge.holds(doubt.generation));
    if now < doubt.patience_ends && lagging.next().is_some() {
        return Some(Verdict::Waiting);
    }
    Some(Verdict::Change(Finding::PortStatus { port: id, node, status }))
}

fn bridges_of(node: Id<Node>, network: &Network) -> impl Iterator<Item = BridgeId> {
    let transports = network.segments().filter_map(transport_bridge);
    [Bridge::Integration].into_iter().chain(transports).map(move |bridge| (node, bridge))
}

fn is_faulty(compiler: &Compiler, bridges: &Bridges, node: Id<Node>, port: &Port, network: &Network) -> bool {
    let subjects = [
        Subject::Record(port.id.into()),
        Subject::Record(network.id.into()),
        Subject::Holding(node, network.id.into()),
    ];
    let cookies = [Cookie::naming(port), Cookie::naming(network)];
    let is_refused =
        |id| bridges.get(&id).is_some_and(|bridge| cookies.iter().any(|c| bridge.refused.contains_key(c)));
    subjects.iter().any(|subject| compiler.faults().contains(subject))
        || bridges_of(node, network).any(is_refused)
}
