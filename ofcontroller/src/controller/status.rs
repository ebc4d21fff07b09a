//! Derives each guest port's status, and whether its migration's destination is programmed,
//! from what the switches have confirmed.

use std::collections::BTreeMap;
use std::time::Duration;

use deuteron_topology::{
    Bridge, Duties, Finding, Id, InactiveBinding, Network, Node, Port, PortStatus, Progress, Scope,
};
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

#[derive(Clone, Copy)]
struct Awaited<'a> {
    generation: Generation,
    /// `None` once other nodes, of this server or another, are no longer waited for.
    others: Option<&'a Duties>,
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

    pub fn findings(
        &mut self,
        compiler: &Compiler,
        bridges: &Bridges,
        duties: &Duties,
        now: Instant,
    ) -> Vec<Finding> {
        let mut findings = Vec::new();
        self.doubted.retain(|&port, &mut doubt| {
            let Some(port) = compiler.model().get(port) else { return false };
            let is_patient = now < doubt.patience_ends;
            let awaited = Awaited { generation: doubt.generation, others: is_patient.then_some(duties) };
            let destinations = port.inactive_bindings.iter();
            let verdicts = destinations
                .filter_map(|inactive| judge_destination(compiler, bridges, port, inactive, awaited))
                .chain(judge(compiler, bridges, port, awaited));
            let mut is_doubted = false;
            for verdict in verdicts {
                is_doubted = true;
                if let Verdict::Change(finding) = verdict {
                    findings.push(finding);
                }
            }
            is_doubted
        });
        findings
    }
}

/// `None` when the stored status is right, or nothing is known against it.
fn judge(compiler: &Compiler, bridges: &Bridges, port: &Port, awaited: Awaited) -> Option<Verdict> {
    let id = port.id;
    let (node, network) = (port.node()?, compiler.model().get(port.network)?);
    // A lost connection says nothing about a port. All of a node's ports are doubted when it is back.
    bridges.own(&(node, Bridge::Integration))?;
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
    let finding = Finding::PortStatus { port: id, node, status };
    Some(once_confirmed(compiler, bridges, (node, network), awaited, finding))
}

/// There may be no interface until the guest is on its way, so none is waited for.
fn judge_destination(
    compiler: &Compiler,
    bridges: &Bridges,
    port: &Port,
    inactive: &InactiveBinding,
    awaited: Awaited,
) -> Option<Verdict> {
    let (placement, network) = (inactive.binding.placement?, compiler.model().get(port.network)?);
    let node = placement.node;
    bridges.own(&(node, Bridge::Integration))?;
    let is_expected = port.migrating_to() == Some(&inactive.binding.host)
        || compiler.wirings().plug(node, port.id).is_some();
    let is_programmed = is_expected && !is_faulty(compiler, bridges, node, port, network);
    let finding =
        Finding::Migration { port: port.id, placement, progress: Progress::Programmed(is_programmed) };
    (is_programmed != inactive.is_programmed)
        .then(|| once_confirmed(compiler, bridges, (node, network), awaited, finding))
}

fn once_confirmed(
    compiler: &Compiler,
    bridges: &Bridges,
    (node, network): (Id<Node>, &Network),
    awaited: Awaited,
    finding: Finding,
) -> Verdict {
    if !bridges_of(compiler, node, network)
        .all(|id| bridges.own(&id).is_some_and(|bridge| bridge.holds(awaited.generation)))
    {
        return Verdict::Waiting;
    }
    let peers =
        compiler.graph().holders(Scope::of(network.id)).flat_map(|peer| bridges_of(compiler, peer, network));
    let mut lagging =
        peers.filter_map(|id| bridges.own(&id)).filter(|bridge| !bridge.holds(awaited.generation));
    let are_others_late = |duties: &Duties| {
        !duties.have_others_confirmed(awaited.generation.revision) || lagging.next().is_some()
    };
    if awaited.others.is_some_and(are_others_late) {
        return Verdict::Waiting;
    }
    Verdict::Change(finding)
}

/// A node that carries none of the network's segments reaches it by tunnels.
fn bridges_of(compiler: &Compiler, node: Id<Node>, network: &Network) -> impl Iterator<Item = BridgeId> {
    let segment = compiler.model().get(node).and_then(|node| network.segment_on(&node.facts));
    let transport = segment.map_or(Some(Bridge::Tunnel), transport_bridge);
    [Bridge::Integration].into_iter().chain(transport).map(move |bridge| (node, bridge))
}

fn is_faulty(compiler: &Compiler, bridges: &Bridges, node: Id<Node>, port: &Port, network: &Network) -> bool {
    let subjects = [
        Subject::Record(port.id.into()),
        Subject::Record(network.id.into()),
        Subject::Holding(node, network.id.into()),
    ];
    let cookies = [Cookie::naming(port), Cookie::naming(network)];
    let is_refused =
        |id| bridges.own(&id).is_some_and(|bridge| cookies.iter().any(|c| bridge.refused.contains_key(c)));
    subjects.iter().any(|subject| compiler.faults().contains(subject))
        || bridges_of(compiler, node, network).any(is_refused)
}
