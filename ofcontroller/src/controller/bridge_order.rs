//! The order in which a server programs the bridges of a node that it takes over.
//!
//! The switch holds flows that someone else wrote, and OpenFlow cannot change two bridges at once. So br-int
//! waits for the physical bridges, whose flows handle its frames correctly both before and after it changes.

use std::time::Duration;

use deuteron_protocol::{Bridge, ControllerRole, NodeReport};
use deuteron_topology::{FastMap, Id, Model, Node};
use tokio::time::Instant;

use super::bridges::Bridges;
use crate::port_map::BridgeId;
use crate::switch::Generation;

/// How long br-int waits for a physical bridge that is not connected. A bridge tries once a second.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct BridgeOrder {
    /// The nodes whose br-int waits.
    waits: FastMap<Id<Node>, Wait>,
}

struct Wait {
    /// What the physical bridges must confirm.
    generation: Generation,
    connect_deadline: Instant,
}

impl Wait {
    fn is_over(&self, node: Id<Node>, bridges: &Bridges, reports: &Model, now: Instant) -> bool {
        let reported = reports.get(NodeReport::id_of(node)).into_iter().flat_map(|report| &report.bridges);
        reported.filter(|bridge| matches!(bridge.role, Bridge::Physical(_))).all(|bridge| {
            match bridges.get(&(node, bridge.role.clone())) {
                Some(switch) => switch.role != ControllerRole::Watch && switch.holds(self.generation),
                None => self.connect_deadline <= now,
            }
        })
    }
}

impl BridgeOrder {
    /// Call it before `bridge` gets a target with this role and generation.
    pub fn must_wait(
        &mut self,
        bridge: &BridgeId,
        (role, generation): (ControllerRole, Generation),
        bridges: &Bridges,
        reports: &Model,
    ) -> bool {
        let &(node, Bridge::Integration) = bridge else { return false };
        if role == ControllerRole::Watch {
            self.waits.remove(&node);
        } else if bridges.get(bridge).is_some_and(|switch| switch.role == ControllerRole::Watch) {
            let now = Instant::now();
            let wait = Wait { generation, connect_deadline: now + CONNECT_TIMEOUT };
            if !wait.is_over(node, bridges, reports, now) {
                self.waits.insert(node, wait);
            }
        }
        self.waits.contains_key(&node)
    }

    /// Returns the bridges that no longer have to wait. Each needs a new target.
    pub fn release(&mut self, bridges: &Bridges, reports: &Model, now: Instant) -> Vec<BridgeId> {
        let over = self.waits.extract_if(|&node, wait| wait.is_over(node, bridges, reports, now));
        over.map(|(node, _)| (node, Bridge::Integration)).collect()
    }

    pub fn next_deadline(&self, now: Instant) -> Option<Instant> {
        self.waits.values().map(|wait| wait.connect_deadline).filter(|&deadline| now < deadline).min()
    }
}
