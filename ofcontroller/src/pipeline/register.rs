//! Every register bit that the pipeline uses.

use deuteron_openflow::Field::{
    DpHash, Metadata, PktMark, Reg0, Reg1, Reg2, Reg3, Reg6, Reg7, Reg12, Reg13, Reg14, Reg15, Xreg2, Xreg4,
    Xxreg2,
};
use deuteron_openflow::Subfield;
use deuteron_topology::{Model, Record, RecordRef};

use crate::compiler::Cookie;

/// Names a record in 28 bits: its kind above its key.
#[derive(Clone, Copy)]
pub struct Tag(pub u32);

impl Tag {
    pub fn of<T: Record>(record: &T) -> Self {
        Self::numbered::<T>(record.key().map_or(0, |key| key.0))
    }

    /// The kind's numbers are its own, to use for something other than keys.
    pub fn numbered<T: Record>(number: u32) -> Self {
        Self(u32::from(T::KIND.code) << 20 | number)
    }

    pub fn record(self, model: &Model) -> Option<RecordRef> {
        Cookie(u64::from(self.0 >> 20) << 32 | u64::from(self.0 & 0xf_ffff)).record(model)
    }
}

impl From<Tag> for u128 {
    fn from(tag: Tag) -> Self {
        tag.0.into()
    }
}

/// Bits, with the name that `ofctl --explain` gives them.
pub type Named = (&'static str, Subfield);

/// Declares bits, and a list of them.
macro_rules! named {
    ($list:ident: $($(#[$doc:meta])* pub const $name:ident: Subfield = $bits:expr;)+) => {
        $($(#[$doc])* pub const $name: Subfield = $bits;)+
        pub const $list: &[Named] = &[$((stringify!($name), $name)),+];
    };
}

named! { ON_BR_INT:

/// The key of the network that the packet is on.
pub const NETWORK: Subfield = Subfield::new(Metadata, 0, 20);
/// The key of the router that the packet is in, or last left.
pub const ROUTER: Subfield = Subfield::new(Metadata, 32, 20);

/// The packet came by tunnel or wire, and must not go back there.
pub const REMOTE: Subfield = Subfield::bit(Reg0, 0);
/// The sending port has a subnet with DHCPv4.
pub const LEASES_IPV4: Subfield = Subfield::bit(Reg0, 1);
/// The sending port has a subnet with DHCPv6.
pub const LEASES_IPV6: Subfield = Subfield::bit(Reg0, 2);
/// The address under study is in [`ADDRESS6`], not in [`ADDRESS4`].
pub const IS_IPV6: Subfield = Subfield::bit(Reg0, 3);
/// The port in [`SLOT`] may use the address under study with [`MAC`].
pub const OWNED: Subfield = Subfield::bit(Reg0, 4);
/// The address under study is at [`MAC`], as far as is known.
pub const FOUND: Subfield = Subfield::bit(Reg0, 5);
/// It cannot be anywhere else.
pub const CERTAIN: Subfield = Subfield::bit(Reg0, 6);
/// Both of those.
pub const KNOWLEDGE: Subfield = Subfield::new(Reg0, 5, 2);
/// The destination MAC was last heard on the wire.
pub const ON_WIRE: Subfield = Subfield::bit(Reg0, 7);

/// The packet has passed the limits of the floating IP that it is for.
pub const METERED_IN: Subfield = Subfield::bit(Reg0, 8);
/// It has passed those of the floating IP that it is from.
pub const METERED_OUT: Subfield = Subfield::bit(Reg0, 9);

/// The packet is on its way to the port in [`SLOT`], not from it.
pub const INBOUND: Subfield = Subfield::bit(Reg0, 10);
/// That port stands for all of its network's local ports with the same groups.
pub const FLOODING: Subfield = Subfield::bit(Reg0, 11);
/// The packet's connection was opened towards that port.
pub const INGRESS_RULES: Subfield = Subfield::bit(Reg0, 12);
/// A balancer has given the packet a member's address.
pub const BALANCED: Subfield = Subfield::bit(Reg0, 13);
/// The address under study is in [`MEMBERS`].
pub const IS_MEMBER: Subfield = Subfield::bit(Reg0, 15);

/// The frame comes from a router's interface, which every node has a copy of.
pub const DISTRIBUTED: Subfield = Subfield::bit(Reg0, 16);
/// This node is serving as the router's gateway.
pub const AT_GATEWAY: Subfield = Subfield::bit(Reg0, 17);
/// The packet entered the router from its external network.
pub const FROM_OUTSIDE: Subfield = Subfield::bit(Reg0, 18);
/// It went through NAT on the way in.
pub const TRANSLATED: Subfield = Subfield::bit(Reg0, 19);
/// Its route leads to the external network.
pub const OUTWARD: Subfield = Subfield::bit(Reg0, 20);
pub const TOO_BIG: Subfield = Subfield::bit(Reg0, 21);
/// All six of those.
pub const ROUTER_FLAGS: Subfield = Subfield::new(Reg0, 16, 6);
/// A router's own ICMP, which a port on this node takes whatever its rules.
pub const TRUSTED: Subfield = Subfield::bit(Reg0, 22);
/// The packet entered the router from a network whose MTU is not the router's lowest.
pub const FROM_WIDE: Subfield = Subfield::bit(Reg0, 23);
/// Its route leads to a network whose MTU is not the router's highest.
pub const TO_NARROW: Subfield = Subfield::bit(Reg0, 24);
/// The segment's addresses and ports are swapped, while it is judged as an answer.
pub const REVERSED: Subfield = Subfield::bit(Reg0, 25);

pub const ALLOWED: Subfield = Subfield::bit(Reg0, 26);
/// No plain rule allowed the packet, and rules that name a group are being tried.
pub const TRYING_REMOTES: Subfield = Subfield::bit(Reg0, 27);
/// The security groups allowed the packet, and it is for firewalls to judge.
pub const SCREENED: Subfield = Subfield::bit(Reg0, 28);
/// A firewall wants its sender told.
pub const REJECTED: Subfield = Subfield::bit(Reg0, 29);
/// No security group's log has anything more to say.
pub const LOGGED: Subfield = Subfield::bit(Reg0, 30);
/// The group in [`SUBJECT`] logs what is dropped.
pub const WATCHED: Subfield = Subfield::bit(Reg0, 31);
/// All six of those, which each judgement starts without.
pub const EVALUATION: Subfield = Subfield::new(Reg0, 26, 6);

/// How the port in [`SLOT`] filters.
pub const FILTERING: Subfield = Subfield::new(Reg2, 24, 2);
/// Its security groups are done, and the packet is tracked only for a firewall.
pub const CLEARED: Subfield = Subfield::bit(Reg2, 26);
/// If the packet answers a steered connection, its source has been put back.
pub const RESTORED: Subfield = Subfield::bit(Reg2, 27);
/// It has passed the port's limits.
pub const GOVERNED: Subfield = Subfield::bit(Reg2, 28);
/// The members of the balancers nearby have been searched for its sender.
pub const SEARCHED: Subfield = Subfield::bit(Reg2, 31);
/// It has met the port's throttle.
pub const THROTTLED: Subfield = Subfield::bit(Reg2, 29);
/// It comes from conntrack, and if it is a fragment, may not be of [`ZONE`].
pub const UNCHECKED: Subfield = Subfield::bit(Reg2, 30);
/// All of those. Loading a port's way of filtering here clears the flags.
pub const STAGE: Subfield = Subfield::new(Reg2, 24, 8);

/// The slot of the local port that is sending or receiving, or of the router on its gateway.
pub const SLOT: Subfield = Subfield::new(Reg1, 0, 16);
/// The slot whose meter pays for a trip to the controller; with zero, the network's project pays.
pub const SENDER: Subfield = Subfield::new(Reg1, 16, 16);
/// A conntrack zone other than [`SLOT`].
pub const ZONE: Subfield = Subfield::new(Reg2, 0, 16);
/// A [`Punt`](super::Punt) or a [`Drop`](super::Drop).
pub const REASON: Subfield = Subfield::new(Reg2, 16, 8);
/// The key of the security group whose rules are being tried.
pub const GROUP: Subfield = Subfield::new(Reg3, 0, 20);
pub const MAC: Subfield = Subfield::new(Xreg2, 0, 48);
/// The key of a security group, or with bit 20 of an address group.
pub const MEMBERS: Subfield = Subfield::new(Reg6, 0, 21);
/// The weight of the pool's members among which one is picked.
pub const WEIGHT: Subfield = Subfield::new(Reg6, 23, 9);
pub const ADDRESS4: Subfield = Subfield::whole(Reg7);
pub const ADDRESS6: Subfield = Subfield::whole(Xxreg2);
/// The key of the network by which the packet entered the router.
pub const ENTRY: Subfield = Subfield::new(Reg12, 0, 20);
/// Which of a route's next hops to take, or which share of a pool.
pub const HOP: Subfield = Subfield::new(Reg12, 20, 12);
/// The address scope that the packet comes from, numbered within its router; zero may go anywhere.
pub const SCOPE4: Subfield = Subfield::new(Reg13, 0, 16);
pub const SCOPE6: Subfield = Subfield::new(Reg13, 16, 16);
pub const SCOPES: Subfield = Subfield::whole(Reg13);
/// Which part of a large flood, or of a firewall policy, this is.
pub const PART: Subfield = Subfield::new(Reg3, 20, 12);
/// The [`Tag`] of the rule that decided, or of the policy or listener that is about to.
pub const RULE: Subfield = Subfield::new(Reg14, 0, 28);
/// The [`Tag`] of the group that judged or the service that steers, or the id of a meter.
pub const SUBJECT: Subfield = Subfield::new(Reg15, 0, 28);

}

/// The id of a balancer's pool, or of a forwarding that shifts ports. No address is under study until a
/// target is picked.
pub const POOL: Subfield = ADDRESS6;

/// A bit for each rule in a [`PART`] of a firewall policy that may yet match. It borrows half of [`ADDRESS6`].
pub const CANDIDATES: Subfield = Subfield::whole(Xreg4);

// Nothing depends on the values of these. The switch deletes a cached flow once its translation reads one more.
pub const READ_TO_DROP: Subfield = Subfield::bit(DpHash, 31);
pub const READ_TO_PASS: Subfield = Subfield::bit(DpHash, 30);
pub const READ_TO_THROTTLE: Subfield = Subfield::bit(DpHash, 29);

named! { ON_BR_TUN:

/// On br-tun: the type of tunnel, from 1.
pub const TUNNEL_TYPE: Subfield = Subfield::new(Reg0, 0, 2);
/// On br-tun: this node is one of the router's gateways.
pub const IS_GATEWAY: Subfield = Subfield::bit(Reg0, 2);
/// On br-tun: the port of the first live gateway ahead of this node, or all ones.
pub const LIVE_PEER: Subfield = Subfield::new(Reg1, 0, 16);
/// On br-tun: the port of the first gateway, live or not.
pub const FIRST_PEER: Subfield = Subfield::new(Reg1, 16, 16);
/// On br-tun: the record whose holders may have sent the packet, as in [`MARKED_RECORD`].
pub const SENDERS: Subfield = Subfield::new(Reg2, 0, 21);

}

// Patch ports clear registers, but not the mark.
named! { IN_MARK:

/// The key of a network or a router.
pub const MARKED_KEY: Subfield = Subfield::new(PktMark, 0, 20);
pub const MARKED_ROUTER: Subfield = Subfield::bit(PktMark, 20);
/// Both of those: what a reserved tunnel id carries.
pub const MARKED_RECORD: Subfield = Subfield::new(PktMark, 0, 21);
/// Why br-int sends a packet to a router's gateway: an [`Errand`](super::gateways::Errand).
pub const MARKED_ERRAND: Subfield = Subfield::new(PktMark, 21, 2);
/// [`DISTRIBUTED`], for the physical bridge.
pub const MARKED_DISTRIBUTED: Subfield = Subfield::bit(PktMark, 23);

}
