//! Reading and building the frames that the controller answers.

use std::net::{IpAddr, SocketAddr};

use deuteron_topology::Mac;
use etherparse::{
    IpHeaders, LinkSlice, NetSlice, PacketBuilder, PacketBuilderStep, SlicedPacket, TransportSlice,
};

/// The addresses of a frame that we send.
#[derive(Clone, Copy, Debug)]
pub struct Envelope {
    pub from: (Mac, IpAddr),
    pub to: (Mac, IpAddr),
    pub hop_limit: u8,
}

impl Envelope {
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
