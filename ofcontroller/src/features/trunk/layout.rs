//! What trunks use on the switches.

use crate::pipeline::layout::hooks;
use crate::pipeline::{Declarations, stages};

hooks! { HOOKS:
    /// Drops a frame that has a second VLAN tag.
    pub const DROP_DOUBLE_TAG = stages::PORT_EGRESS, ranks 1500..=1500;
    /// Keeps a port's own frames from being sent back to it.
    pub const DROP_REFLECTION = stages::PORT_INGRESS, ranks 150..=150;
}

pub(super) fn declarations() -> Declarations {
    Declarations { hooks: HOOKS, ..Declarations::default() }
}
