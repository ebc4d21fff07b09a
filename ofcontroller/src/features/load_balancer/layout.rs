//! What load balancers use on the switches, besides the core's DNAT tables.

use deuteron_openflow::Field::{Reg2, Reg6};
use deuteron_openflow::Subfield;

use crate::pipeline::layout::{bits, hooks, numbered};
use crate::pipeline::reasons::drop_reasons;
use crate::pipeline::{Declarations, stages};

numbered! {
    BalancerTable {
        /// Hashes a new connection for its listener's pool, or drops it if no member can take it.
        SelectMember = 121,
        /// Resumes a member's reply once conntrack has given it the load balancer's address.
        UnDnat = 122,
        /// Counts each listener's connections and bytes.
        ListenerStatistics = 123,
        /// Picks one of the weights in the pool by that hash, and hashes again for a member with that weight.
        SelectWeight = 124,
        /// Passes a connection whose member is still in service in the listener's pool.
        MemberCheck = 126,
        /// Sends a packet from the load balancer's network to the member, directly or through a router.
        ToMember = 127,
        /// Looks up whether the sender is a member of a load balancer on this network or behind this router.
        MemberLookup = 128,
        /// Sends what may be a member's reply through conntrack, and resumes any other packet.
        MemberReply = 129,
        /// Delivers to a new HAProxy the connections that it has accepted, and passes the others on to the old one.
        Handover = 130,
    }
}

bits! { BITS:
    /// The sender has been looked up among the members of the load balancers nearby.
    pub const MEMBERS_SEARCHED = Subfield::bit(Reg2, 31);
    /// The weight of the members among which one is being picked.
    pub const WEIGHT = Subfield::new(Reg6, 23, 9);
}

drop_reasons! {
    BalancerDrop {
        /// The packet is for a listener whose pool has no member that can take it.
        NoMember = 15,
    }
}

hooks! { HOOKS:
    /// Starts DNAT for a packet to the virtual IP, takes the reply of a member that called itself, or sorts what reaches two HAProxy instances.
    pub const VIRTUAL_IP = stages::VIRTUAL_MAC, ranks 0..=10;
    /// Checks whether a packet for a local port is a member's reply.
    pub const REPLY_TO_PORT = stages::BEFORE_ACL, ranks 0..=2;
    /// Keeps a HAProxy from misleading its neighbours, and from resetting the other instance's connections.
    pub const FROM_HAPROXY = stages::BEFORE_ACL, ranks 10..=11;
    /// Shows conntrack what a new HAProxy sends to its clients during a handover.
    pub const HANDOVER_REPLY = stages::ACL_GROUPS, ranks 10..=10;
    /// Checks whether a packet that leaves by the gateway is a member's reply.
    pub const REPLY_TO_OUTSIDE = stages::BEFORE_SNAT, ranks 50..=50;
}

pub(super) fn declarations() -> Declarations {
    Declarations {
        tables: BalancerTable::DECLARED,
        bits: BITS,
        drop_reasons: BalancerDrop::DECLARED,
        hooks: HOOKS,
        conntrack_targets: vec![BalancerTable::UnDnat.into(), BalancerTable::Handover.into()],
        // The first packet of a connection is looked up in conntrack, and then committed.
        recirculations: 2,
        ..Declarations::default()
    }
}
