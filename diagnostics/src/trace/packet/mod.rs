//! A packet as a switch sees it: a value for every field.

mod headers;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use deuteron_ofcontroller::pipeline::matching::{
    ARP_REPLY, ARP_REQUEST, NEIGHBOUR_ADVERTISEMENT, NEIGHBOUR_SOLICITATION, TCP, UDP, address_register,
    destination, source,
};
use deuteron_ofcontroller::pipeline::register::IS_IPV6;
use deuteron_openflow::{Field, Subfield, ct_state};
use deuteron_topology::{Family, Mac, address_number, number_address};

pub use headers::{Headers, Transport};

const IPV4: u16 = 0x0800;
const ARP: u16 = 0x0806;
const IPV6: u16 = 0x86dd;
const SYN: u128 = 0x02;
const ACK: u128 = 0x10;

#[derive(Clone)]
pub struct Packet {
    fields: Box<[u128]>,
    /// No flow can see it, but conntrack does.
    icmp_id: u16,
}

impl Packet {
    fn frame(from: Mac, to: Mac) -> Self {
        let mut packet = Self { fields: vec![0; Field::ALL.len()].into(), icmp_id: 0 };
        packet.set(Field::EthSrc, from);
        packet.set(Field::EthDst, to);
        packet
    }

    pub fn ip(from: Mac, to: Mac, headers: Headers) -> Self {
        let mut packet = Self::frame(from, to);
        packet.set(Field::NwTtl, 64u8);
        packet.set_headers(headers);
        packet
    }

    /// An ARP request or a neighbour solicitation.
    pub fn neighbour_request(requester: (Mac, IpAddr), target: IpAddr) -> Self {
        if target.is_ipv4() {
            return Self::arp(ARP_REQUEST, requester, (Mac::BROADCAST, target));
        }
        let low = address_number(target) & 0xff_ffff;
        let group = Ipv6Addr::from_bits(0xff02 << 112 | 0x1_ff00_0000 | low).into();
        let to = (Mac::from_number(0x3333_ff00_0000 | low), group);
        Self::discovery(NEIGHBOUR_SOLICITATION, requester, to, target, Field::NdSll)
    }

    /// Says that `target` is at the MAC of `from`.
    pub fn neighbour_reply(from: (Mac, IpAddr), requester: (Mac, IpAddr), target: IpAddr) -> Self {
        match target {
            IpAddr::V4(_) => Self::arp(ARP_REPLY, from, requester),
            IpAddr::V6(_) => Self::discovery(NEIGHBOUR_ADVERTISEMENT, from, requester, target, Field::NdTll),
        }
    }

    fn arp(operation: u16, from: (Mac, IpAddr), to: (Mac, IpAddr)) -> Self {
        let mut packet = Self::frame(from.0, to.0);
        packet.set(Field::EthType, ARP);
        packet.set(Field::ArpOp, operation);
        packet.set(Field::ArpSha, from.0);
        packet.set(Field::ArpSpa, address_number(from.1));
        packet.set(Field::ArpTha, if operation == ARP_REPLY { to.0 } else { Mac::ZERO });
        packet.set(Field::ArpTpa, address_number(to.1));
        packet
    }

    fn discovery(kind: u8, from: (Mac, IpAddr), to: (Mac, IpAddr), target: IpAddr, option: Field) -> Self {
        let transport = Transport::Icmp { kind, id: 0 };
        let mut packet = Self::ip(from.0, to.0, Headers { source: from.1, destination: to.1, transport });
        packet.set(Field::NwTtl, 255u8);
        packet.set(Field::NdTarget, address_number(target));
        packet.set(option, from.0);
        packet
    }

    /// The MAC that this gives, if it answers a [`neighbour_request`](Self::neighbour_request).
    pub fn answered_mac(&self) -> Option<Mac> {
        match self.headers().map(|headers| headers.transport) {
            Some(Transport::Icmp { kind: NEIGHBOUR_ADVERTISEMENT, .. }) => Some(self.mac(Field::NdTll)),
            None if self.get(Field::ArpOp) == ARP_REPLY.into() => Some(self.mac(Field::ArpSha)),
            _ => None,
        }
    }

    pub fn mac(&self, field: Field) -> Mac {
        Mac::from_number(self.get(field))
    }

    /// `None` unless the packet is IP.
    pub fn headers(&self) -> Option<Headers> {
        let family = match self.get(Field::EthType) as u16 {
            IPV4 => Family::V4,
            IPV6 => Family::V6,
            _ => return None,
        };
        let (from, to) = (self.get(Field::TcpSrc) as u16, self.get(Field::TcpDst) as u16);
        let transport = match self.get(Field::IpProto) as u8 {
            TCP => Transport::Tcp { from, to, ack: self.get(Field::TcpFlags) & ACK != 0 },
            UDP => Transport::Udp { from, to },
            icmp if icmp == family.pick(1, 58) => Transport::Icmp { kind: from as u8, id: self.icmp_id },
            protocol => Transport::Other { protocol },
        };
        let address = |field| address_of(family, self.get(field));
        Some(Headers {
            source: address(source(family)),
            destination: address(destination(family)),
            transport,
        })
    }

    pub fn set_headers(&mut self, headers: Headers) {
        let family = headers.family();
        self.set(Field::EthType, family.pick(IPV4, IPV6));
        self.set(source(family), address_number(headers.source));
        self.set(destination(family), address_number(headers.destination));
        self.set(Field::IpProto, headers.protocol());
        self.set(Field::TcpSrc, headers.ports().0);
        self.set(Field::TcpDst, headers.ports().1);
        match headers.transport {
            Transport::Tcp { ack, .. } => self.set(Field::TcpFlags, if ack { SYN | ACK } else { SYN }),
            Transport::Icmp { id, .. } => self.icmp_id = id,
            _ => {}
        }
    }

    /// The address that br-int is looking up, such as a route's next hop.
    pub fn lookup_address(&self) -> IpAddr {
        let family = if self.has(IS_IPV6) { Family::V6 } else { Family::V4 };
        address_of(family, self.bits(address_register(family)))
    }
}

pub fn address_of(family: Family, number: u128) -> IpAddr {
    number_address(number, family.pick(Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()))
}

/// Fields that overlay each other.
impl Packet {
    fn place(field: Field) -> usize {
        use Field::*;
        (match field {
            UdpSrc | SctpSrc | Icmpv4Type | Icmpv6Type => TcpSrc,
            UdpDst | SctpDst | Icmpv4Code | Icmpv6Code => TcpDst,
            other => other,
        }) as usize
    }

    pub fn get(&self, field: Field) -> u128 {
        match field.overlaid_registers() {
            [] if field == Field::VlanTci => self.get(Field::VlanPcp) << 13 | self.get(Field::VlanVid),
            [] => self.fields[Self::place(field)],
            registers => registers.iter().fold(0, |high, &register| high << 32 | self.get(register)),
        }
    }

    pub fn set(&mut self, field: Field, value: impl Into<u128>) {
        let value = value.into() & field.full_mask();
        match field.overlaid_registers() {
            [] if field == Field::VlanTci => {
                self.set(Field::VlanPcp, value >> 13);
                self.set(Field::VlanVid, value);
            }
            [] => self.fields[Self::place(field)] = value,
            registers => {
                registers
                    .iter()
                    .rev()
                    .zip(0..)
                    .for_each(|(&part, index)| self.set(part, value >> (32 * index)));
            }
        }
    }

    pub fn set_masked(&mut self, field: Field, value: u128, mask: u128) {
        self.set(field, self.get(field) & !mask | value & mask);
    }

    pub fn bits(&self, bits: Subfield) -> u128 {
        (self.get(bits.field) & bits.mask()).unbounded_shr(bits.offset.into())
    }

    pub fn set_bits(&mut self, bits: Subfield, value: impl Into<u128>) {
        self.set_masked(bits.field, value.into().unbounded_shl(bits.offset.into()), bits.mask());
    }

    pub fn has(&self, flag: Subfield) -> bool {
        self.bits(flag) != 0
    }

    pub fn clear(&mut self, first: Field, last: Field) {
        self.fields[first as usize..=last as usize].fill(0);
    }

    /// As the last `ct` found it, which may have been another port's.
    pub fn is_tracked_reply(&self) -> bool {
        self.get(Field::CtState) as u8 & ct_state::REPLY != 0
    }

    pub fn untrack(&mut self) {
        self.clear(Field::CtState, Field::CtTpDst);
    }

    /// What crosses a patch port: the frame and its mark.
    pub fn patched(&self) -> Self {
        let mut packet = self.sent();
        packet.set(Field::PktMark, self.get(Field::PktMark));
        packet
    }

    /// The frame alone.
    pub fn sent(&self) -> Self {
        let mut packet = self.clone();
        packet.clear(Field::TunId, Field::Metadata);
        packet
    }
}
