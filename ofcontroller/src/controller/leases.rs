//! The controller's side of sharing the nodes with other servers.

use deuteron_protocol::{Bridge, ControllerRole, Epoch, Leases};
use deuteron_topology::FastSet;
use tokio::time::Instant;

use super::Controller;
use crate::compiler::BridgeId;

impl Controller {
    /// Returns the connected bridges that another server has given up or taken over.
    pub(super) fn take_leases(&mut self) -> FastSet<BridgeId> {
        let leases = self.feed.duties.borrow_and_update();
        if *leases == self.leases {
            return FastSet::default();
        }
        self.leases = leases.clone();
        drop(leases);
        self.claims
            .retain(|bridge, claim| self.leases.role(bridge.0) == ControllerRole::ProgramAsMaster(claim.0));
        let moved = self.bridges.identified().filter(|(bridge, switch)| switch.role != self.role(bridge));
        moved.map(|(bridge, _)| bridge.clone()).collect()
    }

    /// A new holder first claims a bridge, then catches up with the database, and only then writes.
    pub(super) fn role(&self, bridge: &BridgeId) -> ControllerRole {
        match (self.leases.role(bridge.0), &self.leases) {
            (ControllerRole::ProgramAsMaster(epoch), &Leases::Shared { claims_caught_up, .. })
                if !self.claims.get(bridge).is_some_and(|it| it.0 == epoch && it.1 <= claims_caught_up) =>
            {
                ControllerRole::Claim(epoch)
            }
            (role, _) => role,
        }
    }

    pub(super) fn note_claim(&mut self, bridge: BridgeId, epoch: Epoch) {
        if self.claims.get(&bridge).is_none_or(|claim| claim.0 != epoch) {
            self.status.send_modify(|status| status.claims += 1);
            self.claims.insert(bridge, (epoch, self.status.borrow().claims));
        }
    }

    /// Returns when it will change although nothing else does.
    pub(super) fn publish_status(&mut self, now: Instant) -> Option<Instant> {
        if self.leases == Leases::Sole {
            return None;
        }
        let lagging = self.bridges.lagging(now).min();
        let confirmed = lagging.map_or(self.generation, |(generation, _)| generation).confirmed();
        let membership = self.bridges.membership_version();
        let has_membership_changed =
            std::mem::replace(&mut self.published_membership, membership) != membership;
        self.status.send_modify(|status| {
            status.confirmed = status.confirmed.max(confirmed);
            if has_membership_changed {
                let reachable =
                    self.bridges.identified().filter(|(bridge, _)| bridge.1 == Bridge::Integration);
                status.reachable = reachable.map(|(bridge, _)| bridge.0).collect();
                status.newer_epochs.retain(|node, _| status.reachable.contains(node));
            }
        });
        lagging.map(|(_, stalled)| stalled)
    }
}
