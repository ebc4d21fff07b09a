//! The core's register bits. The doc comments appear in `docs/internals/pipeline.md`.

use deuteron_openflow::Field::{
    DpHash, Metadata, PktMark, Reg0, Reg1, Reg2, Reg3, Reg6, Reg7, Reg12, Reg13, Reg14, Reg15, Xreg2, Xxreg2,
};
use deuteron_openflow::Subfield;
use deuteron_topology::{Model, Record, RecordRef};

use super::layout::{IdRange, bits};
use crate::compiler::Cookie;

/// Names a record in 28 bits: its kind above its key.
#[derive(Clone, Copy)]
pub struct Tag(pub u32);

impl Tag {
    const KEY_BITS: u32 = 20;

    pub fn of<T: Record>(record: &T) -> Self {
        Self::numbered::<T>(record.key().map_or(0, |key| key.0))
    }

    /// A kind whose records have no keys may use the numbers for something else.
    pub fn numbered<T: Record>(number: u32) -> Self {
        Self(u32::from(T::KIND.code) << Self::KEY_BITS | number)
    }

    /// The ids that result when `base` is added to the tag of any record of this type.
    pub fn ids<T: Record>(base: u32, purpose: &'static str) -> IdRange {
        IdRange::block(base | Self::numbered::<T>(0).0, Self::KEY_BITS, purpose)
    }

    pub fn record(self, model: &Model) -> Option<RecordRef> {
        Cookie(u64::from(self.0 >> Self::KEY_BITS) << 32 | u64::from(self.0 & 0xf_ffff)).record(model)
    }
}

impl From<Tag> for u128 {
    fn from(tag: Tag) -> Self {
        tag.0.into()
    }
}

bits! { ON_BR_INT:
    /// The key of the network that the packet is on.
    pub const NETWORK = Subfield::new(Metadata, 0, 20);
    /// The key of the router that the packet is in, or last left.
    pub const ROUTER = Subfield::new(Metadata, 32, 20);

    /// ECN shows congestion, and `TTL_RANGE` has been loaded.
    pub const TTL_READ = Subfield::bit(Metadata, 20);
    /// The high bits of such a packet's TTL.
    pub const TTL_RANGE = Subfield::new(Metadata, 21, 4);
    /// The packet is a live trace's.
    pub const MARKED = Subfield::bit(Metadata, 25);
    /// The marked packet has been reported as leaving for br-tun.
    pub const REPORTED = Subfield::bit(Metadata, 26);
    /// The controller has let the marked packet cross a provider network.
    pub const RELEASED = Subfield::bit(Metadata, 27);

    /// The frame came by a tunnel or from a provider network, and must not go back there.
    pub const REMOTE = Subfield::bit(Reg0, 0);
    /// The sending port has a subnet with DHCPv4.
    pub const DHCP4_ENABLED = Subfield::bit(Reg0, 1);
    /// The sending port has a subnet with DHCPv6.
    pub const DHCP6_ENABLED = Subfield::bit(Reg0, 2);
    /// The address to look up is in `ADDRESS6`, and not in `ADDRESS4`.
    pub const IS_IPV6 = Subfield::bit(Reg0, 3);
    /// The port in `SLOT` may use that address with `MAC`.
    pub const ADDRESS_ALLOWED = Subfield::bit(Reg0, 4);
    /// The neighbour lookup has put that address's MAC in `MAC`.
    pub const MAC_FOUND = Subfield::bit(Reg0, 5);
    /// No other MAC can have that address.
    pub const MAC_STATIC = Subfield::bit(Reg0, 6);
    /// The flags that the neighbour lookup sets.
    pub const NEIGHBOUR_FLAGS as Span = Subfield::new(Reg0, 5, 2);
    /// The FDB has the destination MAC on the provider network.
    pub const ON_PHYSNET = Subfield::bit(Reg0, 7);

    /// The packet is on its way to the port in `SLOT`, and not from it.
    pub const INBOUND = Subfield::bit(Reg0, 10);
    /// The frame is flooded, and that port stands for all local ports of its network with the same groups.
    pub const FLOODING = Subfield::bit(Reg0, 11);
    /// The packet's connection was opened towards that port.
    pub const INGRESS_RULES = Subfield::bit(Reg0, 12);
    /// The packet entered the router after DNAT to a backend.
    pub const DNATED = Subfield::bit(Reg0, 13);
    /// The address to look up is in the group in `MEMBERS`.
    pub const IS_MEMBER = Subfield::bit(Reg0, 15);

    /// The frame comes from a router's interface, which every node has a copy of.
    pub const DISTRIBUTED = Subfield::bit(Reg0, 16);
    /// This node is acting as the router's gateway.
    pub const AT_GATEWAY = Subfield::bit(Reg0, 17);
    /// The packet entered the router from its external network.
    pub const FROM_OUTSIDE = Subfield::bit(Reg0, 18);
    /// The packet went through NAT on the way in.
    pub const TRANSLATED = Subfield::bit(Reg0, 19);
    /// The packet's route leads to the external network.
    pub const OUTWARD = Subfield::bit(Reg0, 20);
    /// The packet exceeds the MTU of the network that its route leads to, or of the tunnel on the way.
    pub const TOO_BIG = Subfield::bit(Reg0, 21);
    /// The flags that are cleared when a packet enters a router.
    pub const ROUTER_FLAGS as Span = Subfield::new(Reg0, 16, 6);
    /// The packet is a router's own ICMP, which a port on this node takes whatever its rules are.
    pub const TRUSTED = Subfield::bit(Reg0, 22);
    /// The packet entered the router from a network whose MTU is not the router's lowest.
    pub const FROM_LARGER_MTU = Subfield::bit(Reg0, 23);
    /// The packet's route leads to a network whose MTU is not the router's highest.
    pub const TO_SMALLER_MTU = Subfield::bit(Reg0, 24);
    /// The TCP segment's addresses and ports are swapped, so that the rules see it as a reply.
    pub const REVERSED = Subfield::bit(Reg0, 25);

    /// A rule allows the packet.
    pub const ALLOWED = Subfield::bit(Reg0, 26);
    /// No plain rule allowed the packet, and the rules that name a remote group are being tried.
    pub const TRYING_REMOTES = Subfield::bit(Reg0, 27);
    /// The security groups' verdict has been logged, or needs no log.
    pub const LOGGED = Subfield::bit(Reg0, 30);
    /// The flags that are cleared before a port's rules are tried.
    pub const ACL_FLAGS as Span = Subfield::new(Reg0, 26, 6);

    /// Whether the port in `SLOT` has no port security, stateful groups or stateless groups.
    pub const FILTERING = Subfield::new(Reg2, 24, 2);
    /// If the packet is a DNAT backend's reply, its source has been translated back.
    pub const UNDNATED = Subfield::bit(Reg2, 27);
    /// The packet has met the port's throttle.
    pub const THROTTLED = Subfield::bit(Reg2, 29);
    /// The packet comes from conntrack, and if it is a fragment, it may belong to another zone than `ZONE`.
    pub const UNCHECKED = Subfield::bit(Reg2, 30);
    /// `FILTERING`, and the flags that are cleared when a port is loaded into `SLOT`.
    pub const PORT_FLAGS as Span = Subfield::new(Reg2, 24, 8);

    /// The slot of the local port that is sending or receiving, or of the router on its gateway node.
    pub const SLOT = Subfield::new(Reg1, 0, 16);
    /// The slot whose meter a packet-in passes. With zero, only the network's project has a meter.
    pub const SENDER = Subfield::new(Reg1, 16, 16);
    /// The conntrack zone that the packet is about to enter.
    pub const ZONE = Subfield::new(Reg2, 0, 16);
    /// The reason to drop or punt the packet.
    pub const REASON = Subfield::new(Reg2, 16, 8);
    /// The key of the security group whose rules are being tried.
    pub const GROUP = Subfield::new(Reg3, 0, 20);
    /// The MAC to check, or the result of a neighbour lookup.
    pub const MAC = Subfield::new(Xreg2, 0, 48);
    /// The key of a remote security group, or with bit 20 that of an address group.
    pub const MEMBERS = Subfield::new(Reg6, 0, 21);
    /// The IPv4 address to look up.
    pub const ADDRESS4 = Subfield::whole(Reg7);
    /// The IPv6 address to look up.
    pub const ADDRESS6 = Subfield::whole(Xxreg2);
    /// The id of the set from which a DNAT backend is picked. No address is looked up in the meantime.
    pub const DNAT_SET as Overlay = ADDRESS6;
    /// The key of the network by which the packet entered the router.
    pub const ENTRY = Subfield::new(Reg12, 0, 20);
    /// The result of a hash, such as the number of an ECMP next hop.
    pub const HOP = Subfield::new(Reg12, 20, 12);
    /// The IPv4 address scope that the packet comes from, numbered within its router. Zero may go anywhere.
    pub const SCOPE4 = Subfield::new(Reg13, 0, 16);
    /// The same for IPv6.
    pub const SCOPE6 = Subfield::new(Reg13, 16, 16);
    /// Both address scopes.
    pub const SCOPES as Span = Subfield::whole(Reg13);
    /// Which part of a long list is being run, such as the ports of a large flood.
    pub const PART = Subfield::new(Reg3, 20, 12);
    /// The kind and key of the rule that decided, or of the record that is about to.
    pub const RULE = Subfield::new(Reg14, 0, 28);
    /// The argument of a lookup: the kind and key of a group or a DNAT address, or the id of a meter.
    pub const SUBJECT = Subfield::new(Reg15, 0, 28);
}

// Nothing depends on the values of these. The switch deletes a cached flow once its translation reads one more.
pub const READ_TO_DROP: Subfield = Subfield::bit(DpHash, 31);
pub const READ_TO_PASS: Subfield = Subfield::bit(DpHash, 30);
pub const READ_TO_THROTTLE: Subfield = Subfield::bit(DpHash, 29);

bits! { ON_BR_TUN:
    /// The type of tunnel, from 1.
    pub const TUNNEL_TYPE = Subfield::new(Reg0, 0, 2);
    /// This node is the router's gateway if no port is live.
    pub const IS_GATEWAY = Subfield::bit(Reg0, 2);
    /// The packet came from a node that this one watches by BFD.
    pub const FROM_PEER = Subfield::bit(Reg0, 3);
    /// Some router has a standby behind this node, on the uplink that the echo asks about.
    pub const HAS_STANDBY = Subfield::bit(Reg0, 4);
    /// The first standby of one of this node's routers does not answer echoes.
    pub const PEER_NOT_READY = Subfield::bit(Reg0, 5);
    /// The gateway that is being considered has lost its uplink to a VLAN behind the router.
    pub const LACKS_UPLINK = Subfield::bit(Reg0, 6);
    /// The port that leads to the active gateway, or all ones.
    pub const LIVE_PEER = Subfield::new(Reg1, 0, 16);
    /// The tunnel port of the first gateway other than this node, live or not. For an echo, each such port in turn.
    pub const FIRST_PEER = Subfield::new(Reg1, 16, 16);
    /// The network or router whose nodes may have sent the packet, as in `MARKED_RECORD`.
    pub const SENDERS = Subfield::new(Reg2, 0, 21);
    /// The port of this node's own echoes for the uplink if it is live, or all ones.
    pub const OWN_ECHO = Subfield::new(Reg3, 0, 16);
    /// The same for the echoes that show the switch's uptime.
    pub const UPTIME = Subfield::new(Reg3, 16, 16);
    /// The port of any peer that answers, or all ones if this gateway is isolated.
    pub const ANY_PEER = Subfield::new(Reg6, 0, 16);
    /// An echo port of the gateway that is being considered if it is live, or all ones.
    pub const CANDIDATE = Subfield::new(Reg6, 16, 16);
}

// Patch ports clear registers, but not the mark.
bits! { IN_MARK:
    /// The key of a network or a router.
    pub const MARKED_KEY = Subfield::new(PktMark, 0, 20);
    /// The key is a router's.
    pub const MARKED_ROUTER = Subfield::bit(PktMark, 20);
    /// The key and its kind, as a reserved tunnel id carries them.
    pub const MARKED_RECORD as Span = Subfield::new(PktMark, 0, 21);
    /// Why br-int redirects the packet to a router's gateway.
    pub const MARKED_REDIRECT = Subfield::new(PktMark, 21, 2);
    /// `DISTRIBUTED`, for the physical bridge.
    pub const MARKED_DISTRIBUTED = Subfield::bit(PktMark, 23);
    /// The packet is a BFD echo.
    pub const MARKED_ECHO = Subfield::bit(PktMark, 24);
}
