//! Reading and building the frames that are exchanged with guests and routers.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use deuteron_topology::Mac;
use etherparse::{
    IpHeaders, LinkSlice, NetSlice, PacketBuilder, PacketBuilderStep, SlicedPacket, TransportSlice,
};

pub const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);

pub fn multicast_mac(group: Ipv6Addr) -> Mac {
    Mac::from_number(0x3333 << 32 | group.to_bits() & 0xffff_ffff)
}

pub fn is_link_local(address: IpAddr) -> bool {
    matches!(address, IpAddr::V6(address) if address.is_unicast_link_local())
}

/// The address that an ARP packet or a neighbour advertisement claims, and the MAC that it gives for it.
pub fn advertised_binding(frame: &[u8]) -> Option<(IpAddr, Mac)> {
    let packet = SlicedPacket::from_ethernet(frame).ok()?;
    let (address, mac): (IpAddr, &[u8]) = match (&packet.net?, &packet.transport) {
        (NetSlice::Arp(arp), _) => {
            (<[u8; 4]>::try_from(arp.sender_protocol_addr()).ok()?.into(), frame.get(22..28)?)
        }
        (NetSlice::Ipv6(ip), Some(TransportSlice::Icmpv6(icmp))) if ip.header().hop_limit() == 255 => {
            let (&target, options) = icmp.payload().split_first_chunk::<16>()?;
            // An answer to a unicast question may leave the option out.
            let option = options.strip_prefix(&[2, 1]).and_then(|rest| rest.get(..6));
            (target.into(), option.or(frame.get(6..12))?)
        }
        _ => return None,
    };
    let mac = Mac(mac.try_into().ok()?);
    (mac != Mac::ZERO && !mac.is_multicast()).then_some((address, mac))
}

/// The addresses of a frame that we send.
#[derive(Clone, Copy, Debug)]
pub struct FrameAddresses {
    pub from: (Mac, IpAddr),
    pub to: (Mac, IpAddr),
    pub hop_limit: u8,
}

impl FrameAddresses {
    /// `None` when the two addresses are of different families.
    pub fn builder(&self) -> Option<PacketBuilderStep<IpHeaders>> {
        let ethernet = PacketBuilder::ethernet2(self.from.0.0, self.to.0.0);
        match (self.from.1, self.to.1) {
            (IpAddr::V4(from), IpAddr::V4(to)) => {
                Some(ethernet.ipv4(from.octets(), to.octets(), self.hop_limit))
            }
            (IpAddr::V6(from), IpAddr::V6(to)) => {
                Some(ethernet.ipv6(from.octets(), to.octets(), self.hop_limit))
            }
            _ => None,
        }
    }

    /// `rest` is the second half of the ICMP header.
    pub fn icmp(&self, kind: u8, code: u8, rest: [u8; 4], payload: &[u8]) -> Option<Vec<u8>> {
        let (builder, mut frame) = (self.builder()?, Vec::new());
        match self.from.1 {
            IpAddr::V4(_) => builder.icmpv4_raw(kind, code, rest).write(&mut frame, payload).ok()?,
            IpAddr::V6(_) => builder.icmpv6_raw(kind, code, rest).write(&mut frame, payload).ok()?,
        }
        Some(frame)
    }

    pub fn udp(&self, from_port: u16, to_port: u16, payload: &[u8]) -> Option<Vec<u8>> {
        let mut frame = Vec::new();
        self.builder()?.udp(from_port, to_port).write(&mut frame, payload).ok()?;
        Some(frame)
    }
}

/// A well-formed IP packet in an Ethernet frame.
pub struct Received<'a> {
    pub source_mac: Mac,
    pub source: IpAddr,
    pub transport: Option<TransportSlice<'a>>,
}

impl<'a> Received<'a> {
    pub fn parse(frame: &'a [u8]) -> Option<Self> {
        let packet = SlicedPacket::from_ethernet(frame).ok()?;
        let LinkSlice::Ethernet2(ethernet) = packet.link? else { return None };
        let source = match packet.net? {
            NetSlice::Ipv4(ip) => ip.header().source_addr().into(),
            NetSlice::Ipv6(ip) => ip.header().source_addr().into(),
            NetSlice::Arp(_) => return None,
        };
        Some(Self { source_mac: Mac(ethernet.source()), source, transport: packet.transport })
    }

    /// The sender of a UDP datagram, and its payload.
    pub fn udp(&self) -> Option<(SocketAddr, &'a [u8])> {
        let Some(TransportSlice::Udp(udp)) = &self.transport else { return None };
        Some((SocketAddr::new(self.source, udp.source_port()), udp.payload()))
    }
}
