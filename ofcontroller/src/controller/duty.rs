//! The controller's side of sharing the nodes with other servers.

use deuteron_protocol::{Bridge, ControllerRole, Epoch, Leases};
use deuteron_topology::FastSet;
use tokio::time::Instant;

use super::Controller;
use crate::compiler::BridgeId;

impl Controller {
    /// Returns the connected bridges that have changed hands.
    pub(super) fn take_duties(&mut self) -> FastSet<BridgeId> {
        let duties = self.feed.duties.borrow_and_update();
        if *duties == self.duties {
            return FastSet::default();
        }
        self.duties = duties.clone();
        drop(duties);
        self.claims.retain(|bridge, claim| {
            self.duties.mandate(bridge.0) == ControllerRole::ProgramAsMaster(claim.0)
        });
        let moved =
            self.bridges.identified().filter(|(bridge, switch)| switch.mandate != self.mandate(bridge));
        moved.map(|(bridge, _)| bridge.clone()).collect()
    }

    /// A new holder first claims a bridge, then catches up with the database, and only then writes.
    pub(super) fn mandate(&self, bridge: &BridgeId) -> ControllerRole {
        match (self.duties.mandate(bridge.0), &self.duties) {
            (ControllerRole::ProgramAsMaster(epoch), &Leases::Shared { claims_caught_up, .. })
                if !self.claims.get(bridge).is_some_and(|it| it.0 == epoch && it.1 <= claims_caught_up) =>
            {
                ControllerRole::Claim(epoch)
            }
            (mandate, _) => mandate,
        }
    }

    pub(super) fn note_claim(&mut self, bridge: BridgeId, epoch: Epoch) {
        if self.claims.get(&bridge).is_none_or(|claim| claim.0 != epoch) {
            self.standing.send_modify(|standing| standing.claims += 1);
            self.claims.insert(bridge, (epoch, self.standing.borrow().claims));
        }
    }

    /// Returns when it will change with no other news.
    pub(super) fn publish_standing(&mut self, now: Instant) -> Option<Instant> {
        if self.duties == Leases::Sole {
            return None;
        }
        let arrears = self.bridges.arrears(now).min();
        let confirmed = arrears.map_or(self.generation, |(generation, _)| generation).confirmed();
        let turnover = self.bridges.comings_and_goings();
        let has_turned_over = std::mem::replace(&mut self.turnover_published, turnover) != turnover;
        self.standing.send_modify(|standing| {
            standing.confirmed = standing.confirmed.most(confirmed);
            if has_turned_over {
                let reachable =
                    self.bridges.identified().filter(|(bridge, _)| bridge.1 == Bridge::Integration);
                standing.reachable = reachable.map(|(bridge, _)| bridge.0).collect();
                standing.outranked.retain(|node, _| standing.reachable.contains(node));
            }
        });
        arrears.map(|(_, stalled)| stalled)
    }
}
