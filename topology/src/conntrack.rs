//! The conntrack zones of a node. The controller fills them, and the agent bounds them.

use serde::{Deserialize, Serialize};

use crate::SLOTS;

/// Each slot of a node has a zone for each purpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ZoneUse {
    /// A port's security groups, or a router's NAT on its gateway.
    Own = 0,
    Services = 0x4000,
    /// The floating IPs of a port, on its own node.
    FloatingIps = 0x8000,
    /// Where load balancers and port forwardings sent the connections that came in by this slot.
    Dnat = 0xc000,
}

impl ZoneUse {
    pub const ALL: [Self; 4] = [Self::Own, Self::Services, Self::FloatingIps, Self::Dnat];
    pub const OF_ROUTERS: [Self; 2] = [Self::Own, Self::Dnat];

    pub fn zone(self, slot: u16) -> u16 {
        self as u16 | slot
    }

    /// A zone's purpose and slot.
    pub fn of(zone: u16) -> (Self, u16) {
        let slots = *SLOTS.end() as u16 + 1;
        (Self::ALL[usize::from(zone / slots)], zone % slots)
    }
}
