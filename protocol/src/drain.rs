//! The bodies of the routes behind `deuteron node drain`, `undrain` and `rebalance`.

use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DrainRequest {
    pub draining: bool,
}

/// What a node still does that other nodes could.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DrainStatus {
    pub host: String,
    pub draining: bool,
    /// The routers that have it as a gateway, active or standby.
    pub routers: usize,
    /// Its HAProxy and strongSwan.
    pub appliances: usize,
    /// Those appliances that have moved, and only finish their connections here.
    pub finishing: usize,
    /// The routers and appliances that no other node could take.
    pub stuck: Vec<String>,
    /// Its guests' ports, which only Nova can move.
    pub ports: usize,
}

impl DrainStatus {
    pub fn is_free(&self) -> bool {
        self.draining && self.routers + self.appliances == 0
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Rebalanced {
    /// How many routers have another active gateway now.
    pub moved: usize,
}
