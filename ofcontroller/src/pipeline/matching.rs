//! Short names for the matches and actions that many flows use.

use std::net::IpAddr;

use deuteron_openflow::{
    Action, BundleAlgorithm, BundleLoad, Field, HashFields, Match, Subfield, ct_state, port,
};
use deuteron_topology::{Family, IpProtocol, Key, address_number};
use ipnet::IpNet;

use super::register::{ADDRESS4, ADDRESS6, IS_IPV6, NETWORK, ROUTER, SLOT};

pub const ARP_REQUEST: u16 = 1;
pub const ARP_REPLY: u16 = 2;
pub const NEIGHBOUR_SOLICITATION: u8 = 135;
pub const NEIGHBOUR_ADVERTISEMENT: u8 = 136;
pub const ROUTER_SOLICITATION: u8 = 133;
pub const ROUTER_ADVERTISEMENT: u8 = 134;
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
pub const TCP_SYN: u16 = 0x02;
pub const TCP_RST: u16 = 0x04;
pub const TCP_ACK: u16 = 0x10;
const GROUP_BIT: u64 = 1 << 40;
pub const FIRST_FRAGMENT: u8 = 1;
pub const LATER_FRAGMENT: u8 = 3;
/// What [`first_live`] loads when no port is live.
pub const NO_PORT: u16 = u16::MAX;

/// Joins single actions and lists of them into one list.
macro_rules! actions {
    ($($part:expr),* $(,)?) => {{
        let mut all = Vec::new();
        $($crate::pipeline::matching::AppendTo::append_to($part, &mut all);)*
        all
    }};
}
pub(crate) use actions;

pub fn source(family: Family) -> Field {
    family.pick(Field::Ipv4Src, Field::Ipv6Src)
}

pub fn destination(family: Family) -> Field {
    family.pick(Field::Ipv4Dst, Field::Ipv6Dst)
}

/// The fields with the source port and the destination port.
pub fn port_fields(protocol: IpProtocol) -> (Field, Field) {
    if protocol == IpProtocol::Udp { (Field::UdpSrc, Field::UdpDst) } else { (Field::TcpSrc, Field::TcpDst) }
}

/// The register that holds the address to look up.
pub fn address_register(family: Family) -> Subfield {
    family.pick(ADDRESS4, ADDRESS6)
}

/// Loads the address to look up from `field`.
pub fn load_address_from(family: Family, field: Field) -> Vec<Action> {
    actions![Action::copy(field, address_register(family)), (family == Family::V6).then(|| set_flag(IS_IPV6))]
}

pub fn load_address(address: IpAddr) -> Vec<Action> {
    let load = Action::load(address_register(address.into()), address_number(address));
    actions![load, address.is_ipv6().then(|| set_flag(IS_IPV6))]
}

pub fn set_flag(flag: Subfield) -> Action {
    Action::load(flag, true)
}

pub fn clear(bits: Subfield) -> Action {
    Action::load(bits, 0u8)
}

/// A mark that stayed set would reach the host's routing and firewall.
pub fn clear_mark() -> Action {
    Action::set(Field::PktMark, 0u8)
}

/// Lets the packet leave by the port that it came in on.
pub fn clear_in_port() -> Action {
    Action::set(Field::InPort, port::ANY)
}

/// Loads the number of the first of `members` that is live.
pub fn first_live(dst: Subfield, members: Vec<u32>) -> Action {
    if members.is_empty() {
        return Action::load(dst, NO_PORT);
    }
    let (fields, algorithm) = (HashFields::EthSrc, BundleAlgorithm::ActiveBackup);
    Action::BundleLoad(BundleLoad { fields, basis: 0, algorithm, dst, members })
}

pub fn swap(one: Field, other: Field) -> [Action; 3] {
    [Action::StackPush(one.into()), Action::copy(other, one), Action::StackPop(other.into())]
}

pub fn in_router(key: Key) -> Match {
    any().bits(ROUTER, key)
}

pub fn any() -> Match {
    Match::new()
}

/// Two exact matches, because `ovs-ofctl diff-flows` finds a masked one to differ from itself.
pub fn fragments(packets: Match) -> [Match; 2] {
    [FIRST_FRAGMENT, LATER_FRAGMENT].map(|part| packets.clone().with(Field::IpFrag, part))
}

pub fn on_network(key: Key) -> Match {
    any().bits(NETWORK, key)
}

pub fn at_slot(slot: u16) -> Match {
    any().bits(SLOT, slot)
}

pub trait MatchExt: Sized + Into<Match> {
    fn ip(self, family: Family) -> Match {
        self.into().with(Field::EthType, family.pick(0x0800u16, 0x86dd))
    }

    fn arp(self) -> Match {
        self.into().with(Field::EthType, 0x0806u16)
    }

    fn protocol(self, family: Family, protocol: IpProtocol) -> Match {
        self.ip(family).with(Field::IpProto, protocol.number(family))
    }

    fn udp(self, family: Family, source: u16, destination: u16) -> Match {
        self.ip(family).with(Field::IpProto, UDP).with(Field::UdpSrc, source).with(Field::UdpDst, destination)
    }

    fn icmp(self, family: Family, kind: u8) -> Match {
        let (protocol, field) = family.pick((1u8, Field::Icmpv4Type), (58, Field::Icmpv6Type));
        self.ip(family).with(Field::IpProto, protocol).with(field, kind)
    }

    /// A neighbour solicitation or advertisement that the switch can read the target of.
    fn discovery(self, kind: u8) -> Match {
        self.icmp(Family::V6, kind).with(Field::Icmpv6Code, 0u8)
    }

    fn multicast(self) -> Match {
        self.into().masked(Field::EthDst, GROUP_BIT, GROUP_BIT)
    }

    fn unicast(self) -> Match {
        self.into().masked(Field::EthDst, 0u64, GROUP_BIT)
    }

    /// `field` lies in `prefix`.
    fn within(self, field: Field, prefix: impl Into<IpNet>) -> Match {
        let prefix = prefix.into();
        self.into().prefix(field, address_number(prefix.network()), prefix.prefix_len())
    }

    fn to(self, prefix: impl Into<IpNet>) -> Match {
        let prefix = prefix.into();
        let family = Family::from(prefix);
        self.ip(family).within(destination(family), prefix)
    }

    fn sent_by(self, prefix: impl Into<IpNet>) -> Match {
        let prefix = prefix.into();
        self.ip(prefix.into()).within(source(prefix.into()), prefix)
    }

    /// An ARP request or a neighbour solicitation.
    fn neighbour_request_for(self, address: IpAddr) -> Match {
        match address {
            IpAddr::V4(_) => self.arp().with(Field::ArpOp, ARP_REQUEST).within(Field::ArpTpa, address),
            IpAddr::V6(_) => self.discovery(NEIGHBOUR_SOLICITATION).within(Field::NdTarget, address),
        }
    }

    /// ARP or a neighbour advertisement that says where `address` is.
    fn claim_to(self, address: IpAddr) -> Match {
        match address {
            IpAddr::V4(_) => self.arp().within(Field::ArpSpa, address),
            IpAddr::V6(_) => self.discovery(NEIGHBOUR_ADVERTISEMENT).within(Field::NdTarget, address),
        }
    }

    /// Conntrack has seen the packet and found it valid, with all of `set` and none of `unset`.
    fn tracked(self, set: u8, unset: u8) -> Match {
        self.into().masked(
            Field::CtState,
            set | ct_state::TRACKED,
            set | unset | ct_state::TRACKED | ct_state::INVALID,
        )
    }

    fn flagged(self, flag: Subfield) -> Match {
        self.into().bits(flag, true)
    }

    fn unflagged(self, flag: Subfield) -> Match {
        self.into().bits(flag, false)
    }

    /// The address to look up lies in `prefix`.
    fn address_in(self, prefix: impl Into<IpNet>) -> Match {
        let prefix = prefix.into();
        let family = Family::from(prefix);
        self.within(address_register(family).field, prefix).bits(IS_IPV6, family == Family::V6)
    }
}

impl MatchExt for Match {}

pub trait AppendTo {
    fn append_to(self, all: &mut Vec<Action>);
}

impl AppendTo for Action {
    fn append_to(self, all: &mut Vec<Action>) {
        all.push(self);
    }
}

impl<T: AppendTo> AppendTo for Option<T> {
    fn append_to(self, all: &mut Vec<Action>) {
        self.into_iter().for_each(|part| part.append_to(all));
    }
}

impl AppendTo for Vec<Action> {
    fn append_to(self, all: &mut Vec<Action>) {
        all.extend(self);
    }
}

impl<const N: usize> AppendTo for [Action; N] {
    fn append_to(self, all: &mut Vec<Action>) {
        all.extend(self);
    }
}
