//! What firewalls use on the switches.

use deuteron_openflow::Field::{Reg0, Reg2, Xreg4};
use deuteron_openflow::Subfield;
use deuteron_topology::features::firewall::FirewallGroup;

use crate::pipeline::layout::{bits, hooks, numbered, stages};
use crate::pipeline::reasons::drop_reasons;
use crate::pipeline::register::{SUBJECT, Tag};
use crate::pipeline::{Declarations, stages};

numbered! {
    FirewallTable {
        /// Applies the firewall group of the port in `SLOT`.
        PortFirewall = 110,
        /// Applies the firewall group of the router's interface that the frame is for or from.
        RouterFirewall = 111,
        /// Chooses the group's ingress or egress policy by who opened the connection, and denies if it has none.
        FirewallPolicies = 112,
        /// Takes the first rule that is left in `CANDIDATES`, or else goes on to the policy's next part.
        FirewallRules = 113,
        /// Lets other features see a firewall group's verdict.
        FirewallLog = 114,
        /// Runs the lookups for one part of a policy, which has up to 64 rules.
        FirewallPart = 115,
        /// Makes candidates of the rules that cover the protocol and the destination port.
        FirewallProtocol = 116,
        /// Removes the candidates that do not cover the source address.
        FirewallSource = 117,
        /// Removes the candidates that do not cover the destination address.
        FirewallDestination = 118,
        /// Removes the candidates that do not cover the source port.
        FirewallSourcePort = 119,
    }
}

bits! { BITS:
    /// The security groups have allowed the packet, and the firewalls are deciding or have decided.
    pub const AT_FIREWALL = Subfield::bit(Reg0, 28);
    /// The firewall rule that denied the packet wants its sender to be told.
    pub const REJECTED = Subfield::bit(Reg0, 29);
    /// The port's security groups are done, and the packet is tracked only for a firewall.
    pub const GROUPS_DONE = Subfield::bit(Reg2, 26);
    /// One bit for each rule in a part of a policy that may still match.
    pub const CANDIDATES as Overlay = Subfield::whole(Xreg4);
}

drop_reasons! {
    FirewallDrop {
        /// A firewall group denies or rejects the packet.
        Firewall = 13,
    }
}

numbered! {
    FirewallPunt {
        /// A firewall rule rejects the packet, so its sender gets a TCP reset or an ICMP error.
        Rejected = 10,
    }
}

stages! { STAGES:
    /// The firewall group in `SUBJECT` has decided, by the rule in `RULE`. A hook here needs no flag.
    pub const FIREWALL_VERDICT = FirewallTable::FirewallLog, priorities 100..=199;
}

hooks! { HOOKS:
    /// Applies the firewall groups to a packet that the security groups allow.
    pub const APPLY_FIREWALLS = stages::AFTER_ACL, ranks 0..=0;
    /// Drops a denied packet, and punts it first if it is rejected.
    pub const DENY = stages::ACL_DROP, ranks 4..=5;
    /// Sends the packets of a port that is not stateful through conntrack, which a firewall needs.
    pub const TRACK = stages::ACL_PASS, ranks 0..=20;
    /// Skips the security groups for a packet that returns from that conntrack pass, since it has passed them already.
    pub const SKIP_GROUPS = stages::ACL_GROUPS, ranks 0..=0;
    /// Drops frames between a firewalled interface and another router, where no port could filter them.
    pub const BETWEEN_ROUTERS = stages::BEFORE_L2_LOOKUP, ranks 0..=0;
    /// Drops what a provider network's hosts without a port send through a firewalled interface.
    pub const FROM_UNKNOWN_HOST = stages::ROUTER_INGRESS, ranks 0..=0;
    /// Drops what a firewalled interface routes to a provider network's hosts without a port.
    pub const TO_UNKNOWN_HOST = stages::AFTER_NEIGHBOUR_LOOKUP, ranks 0..=50;
}

/// With a firewall group's tag, this is the id of the meter for its rejections.
pub(super) const REJECTION_METERS: u32 = 1 << SUBJECT.bits;

pub(super) fn declarations() -> Declarations {
    Declarations {
        tables: FirewallTable::DECLARED,
        bits: BITS,
        drop_reasons: FirewallDrop::DECLARED,
        punt_reasons: FirewallPunt::DECLARED,
        meters: vec![Tag::ids::<FirewallGroup>(REJECTION_METERS, "The rejections of each firewall group.")],
        stages: STAGES,
        hooks: HOOKS,
        ..Declarations::default()
    }
}
