//! Ethernet frames, for what a guest's own stack would not send.

use std::net::Ipv4Addr;

use etherparse::PacketBuilder;

pub type Mac = [u8; 6];

pub const BROADCAST: Mac = [0xff; 6];
const DISCARD_PORT: u16 = 9;
const ARP_HEADER: [u8; 8] = [0x08, 0x06, 0, 1, 0x08, 0, 6, 4];

/// One end of an exchange.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Station {
    pub mac: Mac,
    pub ip: Ipv4Addr,
}

impl Station {
    pub const EVERYONE: Self = Self { mac: BROADCAST, ip: Ipv4Addr::BROADCAST };

    pub fn multicast(ip: Ipv4Addr) -> Self {
        let [_, b, c, d] = ip.octets();
        Self { mac: [0x01, 0x00, 0x5e, b & 0x7f, c, d], ip }
    }
}

pub fn parse_mac(text: &str) -> Mac {
    hex::decode(text.replace(':', "")).unwrap().try_into().unwrap()
}

pub fn mac_text(mac: Mac) -> String {
    mac.map(|byte| hex::encode([byte])).join(":")
}

/// A UDP datagram that carries `mark`, so that a [`Link`](crate::Link) can pick it out.
pub fn marked(from: Station, to: Station, mark: &str) -> Vec<u8> {
    marked_for_port(from, to, DISCARD_PORT, mark)
}

pub fn marked_for_port(from: Station, to: Station, port: u16, mark: &str) -> Vec<u8> {
    let mut frame = Vec::new();
    PacketBuilder::ethernet2(from.mac, to.mac)
        .ipv4(from.ip.octets(), to.ip.octets(), 64)
        .udp(DISCARD_PORT, port)
        .write(&mut frame, format!("<{mark}>").as_bytes())
        .unwrap();
    frame
}

/// An ICMP error that quotes the datagram does not count.
pub fn has_mark(frame: &[u8], mark: &str) -> bool {
    let is_icmp = frame.get(12..14) == Some(&[0x08, 0x00]) && frame.get(23) == Some(&1);
    let mark = format!("<{mark}>");
    !is_icmp && frame.windows(mark.len()).any(|window| window == mark.as_bytes())
}

pub fn with_vlan(frame: &[u8], id: u16) -> Vec<u8> {
    [&frame[..12], &[0x81, 0x00], &id.to_be_bytes(), &frame[12..]].concat()
}

#[derive(Debug, PartialEq, Eq)]
pub struct Arp {
    pub is_reply: bool,
    pub sender: Station,
    pub target: Station,
}

impl Arp {
    pub fn request(sender: Station, ip: Ipv4Addr) -> Self {
        Self { is_reply: false, sender, target: Station { mac: [0; 6], ip } }
    }

    /// A request goes to everyone, and a reply to its target.
    pub fn to_frame(&self) -> Vec<u8> {
        let Self { is_reply, sender, target } = self;
        let (destination, operation) = if *is_reply { (target.mac, 2) } else { (BROADCAST, 1) };
        let header = [&destination[..], &sender.mac, &ARP_HEADER, &[0, operation]].concat();
        [&header[..], &sender.mac, &sender.ip.octets(), &target.mac, &target.ip.octets()].concat()
    }

    pub fn parse(frame: &[u8]) -> Option<Self> {
        let body = frame.get(12..42)?.strip_prefix(&ARP_HEADER)?;
        let station = |at: usize| Station {
            mac: body[at..at + 6].try_into().unwrap(),
            ip: Ipv4Addr::new(body[at + 6], body[at + 7], body[at + 8], body[at + 9]),
        };
        Some(Self { is_reply: body[1] == 2, sender: station(2), target: station(12) })
    }
}
