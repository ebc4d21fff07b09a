//! Derives each guest port's status, and whether its migration's destination is programmed,
//! and which records have failed on each node, from what the switches have confirmed.

use std::collections::BTreeSet;
use std::mem;
use std::time::Duration;

use deuteron_protocol::{Bridge, Leases, StatusUpdate};
use deuteron_topology::{
    FastMap, FastSet, Id, InactiveBinding, MigrationProgress, Network, Node, Port, PortStatus, RecordRef,
    Router, Scope,
};
use tokio::time::Instant;

use super::bridges::{Bridges, Generation};
use crate::compiler::{BridgeId, Compiler, Cookie, Subject};
use crate::pipeline::closed::{Shortfall, scope_of};
use crate::pipeline::transport_bridge;

/// How long a port waits for nodes other than its own.
const PEER_TIMEOUT: Duration = Duration::from_secs(1);

/// The ports whose stored status may be wrong. Each is looked at only when what it waits for stirs.
#[derive(Default)]
pub struct Statuses {
    doubted: FastMap<Id<Port>, Doubt>,
    due: FastSet<Id<Port>>,
    waiting: FastMap<Obstacle, FastSet<Id<Port>>>,
    /// When each port that waits for other nodes stops doing so.
    timers: BTreeSet<(Instant, Id<Port>)>,
    offered: FastMap<Id<Port>, Vec<StatusUpdate>>,
    /// Nodes whose stored list of failed records may be wrong.
    doubted_nodes: FastSet<Id<Node>>,
    failures: FastMap<Id<Node>, StatusUpdate>,
}

struct Doubt {
    /// The programs that the switches must hold before the status may change.
    generation: Generation,
    patience_ends: Instant,
    obstacles: Vec<Obstacle>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Obstacle {
    Bridge(BridgeId),
    OtherServers,
}

enum Verdict {
    Waiting(Obstacle),
    Change(Id<Node>, StatusUpdate),
}

/// One look at the switches.
struct Court<'a> {
    compiler: &'a Compiler,
    bridges: &'a Bridges,
    duties: &'a Leases,
    now: Instant,
    /// Ports that are booted together wait for the same nodes.
    late_peers: FastMap<(Id<Network>, Generation), Option<BridgeId>>,
}

impl Statuses {
    pub fn doubt(&mut self, port: Id<Port>, generation: Generation, now: Instant) {
        self.withdraw(port);
        let doubt = Doubt { generation, patience_ends: now + PEER_TIMEOUT, obstacles: Vec::new() };
        self.doubted.insert(port, doubt);
        self.due.insert(port);
    }

    fn withdraw(&mut self, port: Id<Port>) -> Option<Doubt> {
        let mut doubt = self.doubted.remove(&port)?;
        self.timers.remove(&(doubt.patience_ends, port));
        for obstacle in doubt.obstacles.drain(..) {
            self.waiting.entry(obstacle).and_modify(|ports| _ = ports.remove(&port));
        }
        Some(doubt)
    }

    pub fn doubt_node(&mut self, node: Id<Node>) {
        self.doubted_nodes.insert(node);
    }

    pub fn stir(&mut self, bridges: Vec<BridgeId>) {
        self.doubted_nodes.extend(bridges.iter().map(|&(node, _)| node));
        for obstacle in bridges.into_iter().map(Obstacle::Bridge).chain([Obstacle::OtherServers]) {
            self.due.extend(self.waiting.remove(&obstacle).into_iter().flatten());
        }
    }

    /// When the findings may next change with no other news.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.timers.first().map(|&(due, _)| due)
    }

    pub fn findings(&self) -> impl Iterator<Item = &StatusUpdate> {
        self.offered.values().flatten().chain(self.failures.values())
    }

    /// Says whether the findings have changed.
    pub fn judge(&mut self, compiler: &Compiler, bridges: &Bridges, duties: &Leases, now: Instant) -> bool {
        while self.next_deadline().is_some_and(|due| due <= now) {
            self.due.extend(self.timers.pop_first().map(|(_, port)| port));
        }
        let mut court = Court { compiler, bridges, duties, now, late_peers: FastMap::default() };
        let mut has_changed = false;
        for node in mem::take(&mut self.doubted_nodes) {
            let finding = failure_change(compiler, bridges, node);
            has_changed |= self.failures.remove(&node) != finding;
            self.failures.extend(finding.map(|finding| (node, finding)));
        }
        for id in mem::take(&mut self.due) {
            let Some(mut doubt) = self.withdraw(id) else { continue };
            let mut findings = Vec::new();
            for verdict in court.verdicts(id, &doubt) {
                let obstacle = match verdict {
                    Verdict::Waiting(obstacle) => obstacle,
                    // The finding is withdrawn if its node is lost before it is stored.
                    Verdict::Change(node, finding) => {
                        findings.push(finding);
                        Obstacle::Bridge((node, Bridge::Integration))
                    }
                };
                doubt.obstacles.push(obstacle.clone());
                self.waiting.entry(obstacle).or_default().insert(id);
            }
            if !doubt.obstacles.is_empty() {
                self.timers.extend((now < doubt.patience_ends).then_some((doubt.patience_ends, id)));
                self.doubted.insert(id, doubt);
            }
            // A finding stays on offer until the port's record changes, which brings a new doubt.
            has_changed |= self.offered.remove(&id).unwrap_or_default() != findings;
            if !findings.is_empty() {
                self.offered.insert(id, findings);
            }
        }
        has_changed
    }
}

impl Court<'_> {
    fn verdicts(&mut self, port: Id<Port>, doubt: &Doubt) -> Vec<Verdict> {
        let model = self.compiler.model();
        let Some(port) = model.get(port) else { return Vec::new() };
        let Some(network) = model.get(port.network) else { return Vec::new() };
        let (compiler, bridges) = (self.compiler, self.bridges);
        let destinations = port.inactive_bindings.iter();
        let changes = destinations
            .filter_map(|inactive| destination_change(compiler, bridges, port, network, inactive))
            .chain(status_change(compiler, bridges, port, network));
        let verdict = |(node, finding)| {
            self.obstacle(node, network, doubt).map_or(Verdict::Change(node, finding), Verdict::Waiting)
        };
        changes.map(verdict).collect()
    }

    fn obstacle(&mut self, node: Id<Node>, network: &Network, doubt: &Doubt) -> Option<Obstacle> {
        let (compiler, bridges, generation) = (self.compiler, self.bridges, doubt.generation);
        let holds = |id: &BridgeId| bridges.own(id).map(|bridge| bridge.holds(generation));
        if let Some(own) = bridges_of(compiler, node, network).find(|id| holds(id) != Some(true)) {
            return Some(Obstacle::Bridge(own));
        }
        if doubt.patience_ends <= self.now {
            return None;
        }
        let late_peer = self.late_peers.entry((network.id, generation)).or_insert_with(|| {
            let peers = compiler.graph().holders(Scope::of(network.id));
            // What a port on a wire routes travels by tunnel, and its peers must admit that too.
            let needed = |peer| bridges_of(compiler, peer, network).chain([(peer, Bridge::Tunnel)]);
            peers.flat_map(needed).find(|id| holds(id) == Some(false))
        });
        let others =
            (!self.duties.have_others_confirmed(generation.awaited())).then_some(Obstacle::OtherServers);
        late_peer.clone().map(Obstacle::Bridge).or(others)
    }
}

/// `None` when the stored status is right, or nothing is known against it.
fn status_change(
    compiler: &Compiler,
    bridges: &Bridges,
    port: &Port,
    network: &Network,
) -> Option<(Id<Node>, StatusUpdate)> {
    let (id, node) = (port.id, port.node()?);
    // A lost connection says nothing about a port. All of a node's ports are doubted when it is back.
    bridges.own(&(node, Bridge::Integration))?;
    let ofport = compiler.wirings().plug(node, port.interface());
    let status = if !port.admin_state_up || !network.admin_state_up || ofport.is_none() {
        PortStatus::Down
    } else if is_faulty(compiler, bridges, node, port, network) {
        PortStatus::Error
    } else {
        PortStatus::Active
    };
    let finding = StatusUpdate::PortStatus { port: id, node, status, ofport };
    ((status, ofport) != (port.status, port.ofport)).then_some((node, finding))
}

/// An interface on the destination says nothing: there may be none until the guest is on its way,
/// or one left over from long ago.
fn destination_change(
    compiler: &Compiler,
    bridges: &Bridges,
    port: &Port,
    network: &Network,
    inactive: &InactiveBinding,
) -> Option<(Id<Node>, StatusUpdate)> {
    let node_binding = inactive.binding.node_binding?;
    let node = node_binding.node;
    bridges.own(&(node, Bridge::Integration))?;
    let is_expected = port.migrating_to() == Some(&inactive.binding.host);
    let is_programmed = is_expected && !is_faulty(compiler, bridges, node, port, network);
    let finding = StatusUpdate::Migration {
        port: port.id,
        node_binding,
        progress: MigrationProgress::Programmed(is_programmed),
    };
    (is_programmed != inactive.is_programmed).then_some((node, finding))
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
    let model = compiler.model();
    // On br-tun, the network's first router has its list of senders.
    let router =
        || model.get(model.referrers::<Port>(Router::interfaces_on(network.id)).next()?.interface_of()?);
    let lacks_flows = |bridge: &Bridge, Shortfall { refused, failed }: &Shortfall| {
        cookies.iter().any(|cookie| refused.contains_key(cookie))
            || *bridge == Bridge::Tunnel
                && !refused.is_empty()
                && router().is_some_and(|it| refused.contains_key(&Cookie::naming(it)))
            || [port.id.into(), node.into()].iter().any(|record: &RecordRef| failed.contains(record))
    };
    subjects.iter().any(|subject| compiler.faults().contains(subject))
        || bridges_of(compiler, node, network)
            .any(|id| bridges.own(&id).is_some_and(|it| lacks_flows(&id.1, &it.shortfall)))
}

/// `None` when the stored list is right, or nothing is known against it.
fn failure_change(compiler: &Compiler, bridges: &Bridges, node: Id<Node>) -> Option<StatusUpdate> {
    let own = |bridge| bridges.own(&(node, bridge)).filter(|switch| switch.confirmed.is_some());
    let switches = [own(Bridge::Integration)?].into_iter().chain(own(Bridge::Tunnel));
    let failed = switches.flat_map(|switch| &switch.shortfall.failed);
    let records: BTreeSet<_> = failed.filter(|it| it.kind.can_fail_on_nodes).map(|it| it.uuid).collect();
    (records != compiler.model().get(node)?.failed).then_some(StatusUpdate::Failed { node, records })
}

/// The nodes that would have the subject's flows.
pub fn nodes_with(compiler: &Compiler, subject: Subject) -> Vec<Id<Node>> {
    match subject {
        Subject::Holding(node, _) => vec![node],
        Subject::Record(record) => scope_of(compiler.model(), record)
            .into_iter()
            .flat_map(|scope| compiler.graph().holders(scope))
            .collect(),
    }
}

pub fn uncompiled_on(compiler: &Compiler, (node, bridge): &BridgeId) -> Vec<RecordRef> {
    let is_here = |subject: &&Subject| match **subject {
        Subject::Holding(holder, _) => holder == *node,
        Subject::Record(record) => {
            scope_of(compiler.model(), record).is_some_and(|scope| compiler.graph().holds(*node, scope))
        }
    };
    let faults = compiler.faults().iter().filter(|_| *bridge == Bridge::Integration);
    faults.filter(is_here).map(|subject| subject.record()).collect()
}
