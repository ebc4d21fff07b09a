//! Works out the status of one port or node.

use std::collections::BTreeSet;
use std::hash::Hash;
use std::sync::Arc;

use deuteron_protocol::{Bridge, Leases, StatusUpdate};
use deuteron_topology::tracked::View;
use deuteron_topology::{
    FastMap, Id, InactiveBinding, MigrationProgress, Network, Node, Port, PortStatus, RecordRef, Router,
    Scope,
};
use tokio::time::Instant;

use crate::compiler::{Compiler, Cookie, Subject};
use crate::controller::bridges::Bridges;
use crate::pipeline::fail_closed::Shortfall;
use crate::pipeline::transport_bridge;
use crate::port_map::BridgeId;
use crate::switch::Generation;

/// What must happen before a port's status may change.
#[derive(Clone, Copy)]
pub struct Wait {
    /// The programs that the switches must hold.
    pub generation: Generation,
    /// After this, only the port's own node is waited for.
    pub peer_deadline: Instant,
}

/// What a pending port waits for. It notes only the first, as the others cannot matter until that has changed.
#[derive(Hash)]
pub enum Blocker {
    Switch(BridgeId),
    OtherServers,
}

/// The switches at one moment.
pub struct Evaluator<'a> {
    compiler: &'a Compiler,
    bridges: &'a Bridges,
    leases: &'a Leases,
    now: Instant,
    /// A cache, since ports that are booted together wait for the same nodes.
    late_peers: FastMap<(Id<Network>, Generation), Option<BridgeId>>,
}

impl<'a> Evaluator<'a> {
    pub fn new(compiler: &'a Compiler, bridges: &'a Bridges, leases: &'a Leases, now: Instant) -> Self {
        Self { compiler, bridges, leases, now, late_peers: FastMap::default() }
    }

    /// The port's updates that wait for no switch. `None` when all that is stored is right, or cannot be known.
    pub fn port(&mut self, view: &View, port: Id<Port>, wait: Wait) -> Option<Arc<[StatusUpdate]>> {
        let port = view.get(port)?;
        let network = view.get(port.network)?;
        let migrations =
            port.inactive_bindings.iter().filter_map(|it| self.migration(view, port, network, it));
        let due = Vec::from_iter(migrations.chain(self.status(view, port, network)));
        if due.is_empty() {
            return None;
        }
        let if_ready = |(node, update)| {
            let blocker = self.blocker(view, node, network, wait);
            let update = blocker.is_none().then_some(update);
            // An update is withdrawn if its node is lost before it is stored.
            view.note(blocker.unwrap_or(Blocker::Switch((node, Bridge::Integration))));
            update
        };
        Some(due.into_iter().filter_map(if_ready).collect())
    }

    /// `None` when the node's stored list of failed records is right, or cannot be known.
    pub fn failures(&self, view: &View, node: Id<Node>) -> Option<StatusUpdate> {
        let own = |bridge| self.bridges.own(&(node, bridge)).filter(|switch| switch.confirmed.is_some());
        let switches = [own(Bridge::Integration)?].into_iter().chain(own(Bridge::Tunnel));
        let failed = switches.flat_map(|switch| &switch.shortfall.failed);
        let records: BTreeSet<_> = failed.filter(|it| it.kind.can_fail_on_nodes).map(|it| it.uuid).collect();
        (records != view.get(node)?.failed).then_some(StatusUpdate::Failed { node, records })
    }

    fn blocker(&mut self, view: &View, node: Id<Node>, network: &Network, wait: Wait) -> Option<Blocker> {
        let (compiler, bridges, generation) = (self.compiler, self.bridges, wait.generation);
        let holds = |id: &BridgeId| bridges.own(id).map(|bridge| bridge.holds(generation));
        if let Some(own) = bridges_of(node, view.get(node), network).find(|id| holds(id) != Some(true)) {
            return Some(Blocker::Switch(own));
        }
        if wait.peer_deadline <= self.now {
            return None;
        }
        let late_peer = self.late_peers.entry((network.id, generation)).or_insert_with(|| {
            let peers = compiler.graph().holders(Scope::of(network.id));
            // Routed packets travel by tunnel even from a provider network, so the peers' br-tun must be ready too.
            let needed =
                |peer| bridges_of(peer, compiler.model().get(peer), network).chain([(peer, Bridge::Tunnel)]);
            peers.flat_map(needed).find(|id| holds(id) == Some(false))
        });
        let others =
            (!self.leases.have_others_confirmed(generation.awaited())).then_some(Blocker::OtherServers);
        late_peer.clone().map(Blocker::Switch).or(others)
    }

    fn status(&self, view: &View, port: &Port, network: &Network) -> Option<(Id<Node>, StatusUpdate)> {
        let node = port.node()?;
        // A lost connection says nothing about a port. All of a node's ports are checked when it is back.
        self.bridges.own(&(node, Bridge::Integration))?;
        let ofport = self.compiler.port_maps().ofport(node, port.interface());
        let status = if !port.admin_state_up || !network.admin_state_up || ofport.is_none() {
            PortStatus::Down
        } else if self.lacks_flows(view, node, port, network) {
            PortStatus::Error
        } else {
            PortStatus::Active
        };
        let update = StatusUpdate::PortStatus { port: port.id, node, status, ofport };
        ((status, ofport) != (port.status, port.ofport)).then_some((node, update))
    }

    /// An interface on the destination says nothing: there may be none until the guest is on its way,
    /// or one left over from long ago.
    fn migration(
        &self,
        view: &View,
        port: &Port,
        network: &Network,
        inactive: &InactiveBinding,
    ) -> Option<(Id<Node>, StatusUpdate)> {
        let node_binding = inactive.binding.node_binding?;
        let node = node_binding.node;
        self.bridges.own(&(node, Bridge::Integration))?;
        let is_expected = port.migrating_to() == Some(&inactive.binding.host);
        let is_programmed = is_expected && !self.lacks_flows(view, node, port, network);
        let progress = MigrationProgress::Programmed(is_programmed);
        let update = StatusUpdate::Migration { port: port.id, node_binding, progress };
        (is_programmed != inactive.is_programmed).then_some((node, update))
    }

    /// Whether flows that the port needs could not be compiled, or were refused by one of the node's switches.
    fn lacks_flows(&self, view: &View, node: Id<Node>, port: &Port, network: &Network) -> bool {
        let subjects = [
            Subject::Record(port.id.into()),
            Subject::Record(network.id.into()),
            Subject::Holding(node, network.id.into()),
        ];
        let cookies = [Cookie::naming(port), Cookie::naming(network)];
        // On br-tun, the flows that admit a routed network's senders belong to its first router.
        let router =
            || view.get(view.first_referrer::<Port>(Router::interfaces_on(network.id))?.interface_of()?);
        let is_refused = |bridge: &Bridge, Shortfall { refused, failed }: &Shortfall| {
            cookies.iter().any(|cookie| refused.contains_key(cookie))
                || *bridge == Bridge::Tunnel
                    && !refused.is_empty()
                    && router().is_some_and(|it| refused.contains_key(&Cookie::naming(it)))
                || [port.id.into(), node.into()].iter().any(|record: &RecordRef| failed.contains(record))
        };
        subjects.iter().any(|subject| self.compiler.faults().contains(subject))
            || bridges_of(node, view.get(node), network)
                .any(|id| self.bridges.own(&id).is_some_and(|it| is_refused(&id.1, &it.shortfall)))
    }
}

/// The node's bridges that carry the network. A node that has none of its segments reaches it by tunnels.
fn bridges_of(
    id: Id<Node>,
    node: Option<&Node>,
    network: &Network,
) -> impl Iterator<Item = BridgeId> + use<> {
    let segment = node.and_then(|node| network.segment_on(&node.facts));
    let transport = segment.map_or(Some(Bridge::Tunnel), transport_bridge);
    [Bridge::Integration].into_iter().chain(transport).map(move |bridge| (id, bridge))
}
