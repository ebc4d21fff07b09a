//! IP packets of either family, field by field, for testing what a filter lets through.

use std::net::{IpAddr, Ipv6Addr};

use etherparse::Ipv4Header;
use etherparse::checksum::Sum16BitWords;

use crate::Mac;

pub const TCP_FIN: u8 = 0x01;
pub const TCP_SYN: u8 = 0x02;
pub const TCP_ACK: u8 = 0x10;
const FRAGMENT_BYTES: usize = 1000;

/// A MAC and an address of either family.
#[derive(Clone, Copy, Debug)]
pub struct End {
    pub mac: Mac,
    pub ip: IpAddr,
}

impl End {
    pub const ALL_NODES: Self =
        Self { mac: [0x33, 0x33, 0, 0, 0, 1], ip: IpAddr::V6(Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1)) };

    #[track_caller]
    pub fn at(self, ip: &str) -> Self {
        Self { ip: ip.parse().unwrap(), ..self }
    }

    pub fn with_mac(self, mac: Mac) -> Self {
        Self { mac, ..self }
    }

    /// With the link-local address that follows from its MAC.
    pub fn link_local(self) -> Self {
        let [a, b, c, d, e, f] = self.mac;
        Self { ip: [0xfe, 0x80, 0, 0, 0, 0, 0, 0, a ^ 2, b, c, 0xff, 0xfe, d, e, f].into(), ..self }
    }

    pub fn to(self, to: Self) -> Path {
        Path { from: self, to }
    }
}

/// Builds the frames that go from one end to another. Their hop limit is 255.
#[derive(Clone, Copy, Debug)]
pub struct Path {
    pub from: End,
    pub to: End,
}

fn octets(ip: IpAddr) -> Vec<u8> {
    match ip {
        IpAddr::V4(ip) => ip.octets().into(),
        IpAddr::V6(ip) => ip.octets().into(),
    }
}

fn checksum(bytes: &[u8]) -> [u8; 2] {
    Sum16BitWords::new().add_slice(bytes).to_ones_complement_with_no_zero().to_ne_bytes()
}

impl Path {
    pub fn back(self) -> Self {
        self.to.to(self.from)
    }

    pub fn ethernet(self, ethertype: u16, payload: &[u8]) -> Vec<u8> {
        [&self.to.mac[..], &self.from.mac, &ethertype.to_be_bytes(), payload].concat()
    }

    fn addresses(self) -> Vec<u8> {
        [octets(self.from.ip), octets(self.to.ip)].concat()
    }

    pub fn ip(self, protocol: u8, payload: &[u8]) -> Vec<u8> {
        let length = payload.len() as u16;
        if self.from.ip.is_ipv6() {
            let header = [&[0x60, 0, 0, 0][..], &length.to_be_bytes(), &[protocol, 255], &self.addresses()];
            return self.ethernet(0x86dd, &[&header.concat(), payload].concat());
        }
        let fields = [0, 0, 0, 0, 255, protocol, 0, 0];
        let mut header = [&[0x45, 0][..], &(20 + length).to_be_bytes(), &fields, &self.addresses()].concat();
        let sum = checksum(&header);
        header[10..12].copy_from_slice(&sum);
        self.ethernet(0x0800, &[&header, payload].concat())
    }

    /// Fills in the checksum at `offset`.
    fn summed(self, protocol: u8, mut message: Vec<u8>, offset: usize) -> Vec<u8> {
        let pseudo_header = [&self.addresses()[..], &[0, protocol], &(message.len() as u16).to_be_bytes()];
        let covered = if protocol == 1 { Vec::new() } else { pseudo_header.concat() };
        let sum = checksum(&[covered, message.clone()].concat());
        message[offset..offset + 2].copy_from_slice(&sum);
        self.ip(protocol, &message)
    }

    pub fn udp_with(self, source: u16, destination: u16, payload: &[u8]) -> Vec<u8> {
        let header = [source, destination, 8 + payload.len() as u16, 0].map(u16::to_be_bytes).concat();
        self.summed(17, [&header, payload].concat(), 6)
    }

    pub fn udp(self, source: u16, destination: u16) -> Vec<u8> {
        self.udp_with(source, destination, b"test")
    }

    /// An IPv4 datagram of UDP, in `count` fragments.
    pub fn fragments(self, id: u16, count: usize) -> Vec<Vec<u8>> {
        let whole = self.udp_with(2000, 2000, &vec![7; count * FRAGMENT_BYTES - 8]);
        let (mut header, payload) = Ipv4Header::from_slice(&whole[14..]).unwrap();
        let fragment = |(index, bytes): (usize, &[u8])| {
            (header.identification, header.more_fragments) = (id, index + 1 < count);
            header.fragment_offset = ((index * FRAGMENT_BYTES / 8) as u16).try_into().unwrap();
            header.set_payload_len(bytes.len()).unwrap();
            header.header_checksum = header.calc_header_checksum();
            [&whole[..14], &header.to_bytes(), bytes].concat()
        };
        payload.chunks(FRAGMENT_BYTES).enumerate().map(fragment).collect()
    }

    pub fn tcp(self, source: u16, destination: u16, flags: u8) -> Vec<u8> {
        let header = [source, destination, 0, 1, 0, 0, 0x5000 | u16::from(flags), 1024, 0, 0];
        self.summed(6, header.map(u16::to_be_bytes).concat(), 16)
    }

    /// ICMP or ICMPv6. `body` follows the checksum.
    pub fn icmp(self, kind: u8, code: u8, body: &[u8]) -> Vec<u8> {
        self.summed(if self.from.ip.is_ipv4() { 1 } else { 58 }, [&[kind, code, 0, 0], body].concat(), 2)
    }

    pub fn echo_request(self) -> Vec<u8> {
        self.icmp(if self.from.ip.is_ipv4() { 8 } else { 128 }, 0, &[0, 1, 0, 1])
    }

    /// "Port unreachable", about a frame that came the other way.
    pub fn unreachable(self, frame: &[u8]) -> Vec<u8> {
        let (kind, code) = if self.from.ip.is_ipv4() { (3, 3) } else { (1, 4) };
        self.icmp(kind, code, &[&[0; 4], &frame[14..]].concat())
    }

    /// Asks for `target`, and says that the sender is at `mac`.
    pub fn neighbour_solicitation(self, target: IpAddr, mac: Mac) -> Vec<u8> {
        self.icmp(135, 0, &[&[0; 4][..], &octets(target), &[1, 1], &mac].concat())
    }

    /// Says that `claim.ip` is at `claim.mac`.
    pub fn neighbour_advertisement(self, claim: End) -> Vec<u8> {
        self.icmp(136, 0, &[&[0x20, 0, 0, 0][..], &octets(claim.ip), &[2, 1], &claim.mac].concat())
    }

    /// Offers the sender as a default router for half an hour.
    pub fn router_advertisement(self) -> Vec<u8> {
        self.icmp(134, 0, &[64, 0, 0x07, 0x08, 0, 0, 0, 0, 0, 0, 0, 0])
    }

    /// An IPv6 frame of this path, with an extension header of eight bytes put in.
    pub fn behind_header(self, header: u8, frame: &[u8]) -> Vec<u8> {
        self.ip(header, &[&[frame[20], 0, 0, 0, 0, 0, 0, 0], &frame[54..]].concat())
    }
}
