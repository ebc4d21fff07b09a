//! Moves routers and flood relays off the nodes that fail or drain.
//!
//! The switches leave a dead gateway by themselves. The server's part is to record that, so that the routers stay
//! where they went, and to act on the causes that no switch can know.

mod down_nodes;
mod routers;

use std::time::Duration;

use deuteron_protocol::{Bridge, Confirmed, StatusUpdate};
use deuteron_topology::{Id, Model, Node};
use tokio::time::Instant;

use super::Controller;
use super::background::Milestone;
use down_nodes::{DownNodes, Signs};
use routers::{Evidence, Gateways};

const INTERVAL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Failover {
    due: Option<Instant>,
    /// The newest compilation that the switches are known to hold. A standby can take over only what it has flows for.
    settled: Milestone,
    settling: Milestone,
    gateways: Gateways,
    down_nodes: DownNodes,
    pub updates: Vec<StatusUpdate>,
}

impl Controller {
    /// Returns when to poll again.
    pub(super) fn poll_failover(&mut self, now: Instant) -> Instant {
        if let Some(due) = self.failover.due.filter(|&due| now < due) {
            return due;
        }
        self.bfd.refresh(&self.reports, |bridge| self.bridges.get(bridge).map(|switch| &switch.ports));
        let Self { failover, bridges, leases, bfd, .. } = self;
        let Milestone { generation, model } = &failover.settling;
        if bridges.lagging(now).all(|(confirmed, _)| confirmed >= *generation)
            && leases.have_others_confirmed(Confirmed::at(model.revision()))
        {
            failover.settled = std::mem::replace(&mut failover.settling, self.complete.clone());
        }
        let is_programmed = |node: Id<Node>| {
            let mut own =
                [Bridge::Integration, Bridge::Tunnel].into_iter().filter_map(|it| bridges.own(&(node, it)));
            bridges.get(&(node, Bridge::Integration)).is_some()
                && own.all(|it| it.holds(failover.settled.generation))
        };
        let evidence =
            Evidence { bfd, probes: &self.responder.upstream_probes, is_programmed: &is_programmed, now };
        let model: &Model = self.compiler.model();
        failover.gateways.refresh(model, &evidence);
        failover.updates = failover.gateways.moves(&failover.settled.model, &evidence);
        failover.updates.extend(failover.gateways.dead_physnets(model, leases, now));

        let signs = |node: &Node| Signs {
            is_heard: bfd.answers(node, None),
            is_connected: bridges.get(&(node.id, Bridge::Tunnel)).is_some(),
        };
        let cloud = (model, self.compiler.settings().flood_fanout);
        failover.updates.extend(failover.down_nodes.changes(cloud, signs, leases, now));
        *failover.due.insert(now + INTERVAL)
    }
}
