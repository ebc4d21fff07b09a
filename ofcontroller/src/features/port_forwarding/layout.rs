//! What port forwarding uses on the switches, besides the core's DNAT tables.

use crate::pipeline::layout::hooks;
use crate::pipeline::{Declarations, stages};

hooks! { HOOKS:
    /// Gives a guest's reply the floating IP and the external port as its source.
    pub const FORWARDED_REPLY = stages::BEFORE_SNAT, ranks 40..=40;
}

pub(super) fn declarations() -> Declarations {
    Declarations { hooks: HOOKS, ..Declarations::default() }
}
