//! What QoS uses on the switches.

use deuteron_openflow::Field::{Reg0, Reg2};
use deuteron_openflow::Subfield;

use crate::pipeline::layout::{IdRange, bits, hooks, numbered};
use crate::pipeline::{Declarations, stages};

numbered! {
    QosTable {
        /// Passes the packet through the meter whose id is in `SUBJECT`.
        QosMeter = 100,
    }
}

bits! { BITS:
    /// The packet has passed the limits of the floating IP that it is for.
    pub const METERED_IN = Subfield::bit(Reg0, 8);
    /// The packet has passed the limits of the floating IP that it is from.
    pub const METERED_OUT = Subfield::bit(Reg0, 9);
    /// The packet has passed the limits of the port in `SLOT`.
    pub const PORT_METERED = Subfield::bit(Reg2, 28);
}

hooks! { HOOKS:
    /// Meters, queues and marks what a port sends.
    pub const PORT_EGRESS_LIMITS = stages::PORT_EGRESS, ranks 500..=510;
    /// Meters the unicast that a port receives.
    pub const PORT_INGRESS_LIMITS = stages::PORT_INGRESS, ranks 50..=50;
    /// Meters what arrives for a floating IP that its guest's own node serves.
    pub const FLOATING_IP_LOCAL_INGRESS = stages::BEFORE_L2_LOOKUP, ranks 30..=30;
    /// Meters what arrives for a floating IP that a gateway serves.
    pub const FLOATING_IP_GATEWAY_INGRESS = stages::BEFORE_GATEWAY_DNAT, ranks 80..=80;
    /// Meters and marks what leaves from a floating IP.
    pub const FLOATING_IP_EGRESS = stages::AFTER_SNAT, ranks 0..=0;
}

/// Eight series of 2^20 ids. They lie above the codes of kinds, so that no id in `SUBJECT` reads as a tag.
pub const METERS: IdRange = IdRange::block(200 << 20, 23, "The rate limits of each port and floating IP.");

pub(super) fn declarations() -> Declarations {
    Declarations {
        tables: QosTable::DECLARED,
        bits: BITS,
        hooks: HOOKS,
        meters: vec![METERS],
        ..Declarations::default()
    }
}
