//! What port mirroring uses on the switches.

use deuteron_openflow::Field::Metadata;
use deuteron_openflow::Subfield;

use crate::pipeline::layout::{bits, hooks, numbered};
use crate::pipeline::{Declarations, stages};

numbered! {
    MirrorTable {
        /// Sends the copy for the tap flow or tap mirror in `SUBJECT`.
        Mirror = 101,
    }
}

bits! { BITS:
    /// The frame that the port in `SLOT` sends is being mirrored.
    pub const MIRRORING_OUT = Subfield::bit(Metadata, 52);
    /// The frame that the port in `SLOT` receives is being mirrored.
    pub const MIRRORING_IN = Subfield::bit(Metadata, 53);
}

// Their ranks are below QoS's, so what a port's rate limits drop is not copied.
hooks! { HOOKS:
    /// Copies what a port sends, before its addresses are checked and its security groups are tried.
    pub const MIRROR_EGRESS = stages::PORT_EGRESS, ranks 10..=10;
    /// Copies what a port receives.
    pub const MIRROR_INGRESS = stages::PORT_INGRESS, ranks 10..=10;
    /// Copies what the controller sends to a port.
    pub const MIRROR_CONTROLLER_OUTPUT = stages::CONTROLLER_OUTPUT, ranks 10..=10;
}

pub(super) fn declarations() -> Declarations {
    Declarations { tables: MirrorTable::DECLARED, bits: BITS, hooks: HOOKS, ..Declarations::default() }
}
