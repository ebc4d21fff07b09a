//! What packet logs use on the switches.

use deuteron_openflow::Field::Reg0;
use deuteron_openflow::Subfield;
use deuteron_topology::SecurityGroup;
use deuteron_topology::features::firewall::FirewallGroup;
use deuteron_topology::features::packet_log::Log;

use crate::features::firewall::layout::FIREWALL_VERDICT;
use crate::pipeline::layout::{bits, hooks, numbered};
use crate::pipeline::register::Tag;
use crate::pipeline::{Declarations, stages};

bits! { BITS:
    /// The security group in `SUBJECT` logs dropped packets.
    pub const LOGS_DROPS = Subfield::bit(Reg0, 31);
}

numbered! {
    LogPunt {
        /// A packet log wants the verdict on the packet.
        Logged = 11,
    }
}

// Each has a level for the log of a whole group, of a router's interface, and of a guest's port.
hooks! { HOOKS:
    /// Logs a connection that a security group allows.
    pub const LOG_ACCEPT = stages::AFTER_ACL, ranks 10..=12;
    /// Notes that one of the port's security groups logs dropped packets.
    pub const NOTE_LOGGED_GROUP = stages::ACL_RULES, ranks 0..=2;
    /// Logs a packet that no security group allows.
    pub const LOG_DROP = stages::ACL_DROP, ranks 0..=2;
    /// Logs a firewall group's verdict.
    pub const LOG_FIREWALL = FIREWALL_VERDICT, ranks 0..=2;
}

pub(super) fn declarations() -> Declarations {
    let meters = vec![
        Tag::ids::<SecurityGroup>(0, "The logged packets of each security group."),
        Tag::ids::<FirewallGroup>(0, "The logged packets of each firewall group."),
        Tag::ids::<Log>(0, "The logged packets of each log that is for one port."),
    ];
    Declarations {
        bits: BITS,
        punt_reasons: LogPunt::DECLARED,
        meters,
        hooks: HOOKS,
        ..Declarations::default()
    }
}
