//! What VPNs use on the switches.

use crate::pipeline::layout::hooks;
use crate::pipeline::{Declarations, stages};

hooks! { HOOKS:
    /// Hands a peer's IKE and ESP to strongSwan.
    pub const FROM_PEER = stages::BEFORE_GATEWAY_DNAT, ranks 40..=40;
    /// Lets what strongSwan has decrypted into any address scope.
    pub const FROM_TRANSIT = stages::BEFORE_ROUTING, ranks 0..=0;
    /// Lets packets from any address scope reach strongSwan, unless they came from there or from outside.
    pub const TO_TRANSIT = stages::AFTER_ROUTING, ranks 0..=60;
}

pub(super) fn declarations() -> Declarations {
    Declarations { hooks: HOOKS, ..Declarations::default() }
}
