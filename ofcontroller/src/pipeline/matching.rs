//! Short names for the matches and actions that many flows use.

use std::net::IpAddr;

use deuteron_openflow::{Action, Field, Match};
use deuteron_topology::{Key, address_number};
use ipnet::IpNet;

use super::register::{ADDRESS4, ADDRESS6, IS_IPV6, NETWORK, SLOT};

pub const ARP_REQUEST: u16 = 1;
pub const ARP_REPLY: u16 = 2;
pub const NEIGHBOUR_SOLICITATION: u8 = 135;
const UDP: u8 = 17;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub fn destination(self) -> Field {
        self.pick(Field::Ipv4Dst, Field::Ipv6Dst)
    }

    pub fn pick<T>(self, v4: T, v6: T) -> T {
        match self {
            Self::V4 => v4,
            Self::V6 => v6,
        }
    }

    /// Makes `field` the address under study.
    pub fn study(self, field: Field) -> Vec<Action> {
        match self {
            Self::V4 => vec![Action::copy(field, ADDRESS4)],
            Self::V6 => vec![Action::copy(field, ADDRESS6), Action::load(IS_IPV6, true)],
        }
    }
}

impl From<IpAddr> for Family {
    fn from(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }
}

pub fn any() -> Match {
    Match::new()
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
        let group_bit = 1u64 << 40;
        self.into().masked(Field::EthDst, group_bit, group_bit)
    }

    /// `field` lies in `prefix`.
    fn within(self, field: Field, prefix: impl Into<IpNet>) -> Match {
        let prefix = prefix.into();
        self.into().prefix(field, address_number(prefix.network()), prefix.prefix_len())
    }

    fn to(self, prefix: impl Into<IpNet>) -> Match {
        let prefix = prefix.into();
        let family = Family::from(prefix.addr());
        self.ip(family).within(family.destination(), prefix)
    }

    /// The address under study lies in `prefix`.
    fn studying(self, prefix: impl Into<IpNet>) -> Match {
        let prefix = prefix.into();
        let family = Family::from(prefix.addr());
        self.within(family.pick(ADDRESS4, ADDRESS6).field, prefix).bits(IS_IPV6, family == Family::V6)
    }
}

impl MatchExt for Match {}

/// Joins single actions and lists of them into one list.
macro_rules! actions {
    ($($part:expr),* $(,)?) => {{
        let mut all = Vec::new();
        $($crate::pipeline::matching::AppendTo::append_to($part, &mut all);)*
        all
    }};
}
pub(crate) use actions;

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
