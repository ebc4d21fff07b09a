//! A [`Flow`] as a frame with a numbered tag, and back.

use std::collections::BTreeMap;
use std::net::IpAddr;

use deuteron_tests::Mac;
use deuteron_tests::packet::End;
use etherparse::PacketBuilder;

use super::cloud::{EXPERIMENTAL, Flow, ICMP_QUERIES, Transport};

const TAG: &[u8; 8] = b"<probe/>";

pub fn encode(from: Mac, to: Mac, flow: Flow, number: usize) -> Vec<u8> {
    let path = End { mac: from, ip: flow.source }.to(End { mac: to, ip: flow.destination });
    let tag = [&TAG[..], &(number as u32).to_be_bytes()].concat();
    match flow.transport {
        Transport::Udp { from, to } => path.udp_with(from, to, &tag),
        Transport::Icmp { kind, id } => path.icmp(kind, 0, &[&id.to_be_bytes()[..], &[0, 1], &tag].concat()),
        Transport::Experimental => path.ip(EXPERIMENTAL, &tag),
        Transport::Tcp { from: client, to: server, ack } => {
            let ethernet = PacketBuilder::ethernet2(from, to);
            let ip = match (flow.source, flow.destination) {
                (IpAddr::V4(from), IpAddr::V4(to)) => ethernet.ipv4(from.octets(), to.octets(), 64),
                (IpAddr::V6(from), IpAddr::V6(to)) => ethernet.ipv6(from.octets(), to.octets(), 64),
                _ => panic!("{flow:?} mixes families"),
            };
            let (syn, mut frame) = (ip.tcp(client, server, 1000, 8192).syn(), Vec::new());
            if ack { syn.ack(1001) } else { syn }.write(&mut frame, &tag).unwrap();
            frame
        }
    }
}

fn bytes<const N: usize>(frame: &[u8], offset: usize) -> Option<[u8; N]> {
    frame.get(offset..)?.first_chunk().copied()
}

/// The flow and number of a tagged frame. An ICMP error that quotes one is not one.
pub fn decode(frame: &[u8]) -> Option<(Flow, usize)> {
    let (source, destination, protocol, start) = match bytes(frame, 12)? {
        [8, 0] => (bytes::<4>(frame, 26)?.into(), bytes::<4>(frame, 30)?.into(), frame[23], 34),
        [0x86, 0xdd] => (bytes::<16>(frame, 22)?.into(), bytes::<16>(frame, 38)?.into(), frame[20], 54),
        _ => return None,
    };
    let header: [u8; 6] = bytes(frame, start)?;
    let [from, to, id] = [0, 2, 4].map(|offset| u16::from_be_bytes([header[offset], header[offset + 1]]));
    let is_query = ICMP_QUERIES.iter().any(|&(query, answer)| [query, answer].contains(&header[0]));
    let (transport, length) = match protocol {
        6 => (Transport::Tcp { from, to, ack: frame.get(start + 13)? & 0x10 != 0 }, 20),
        17 => (Transport::Udp { from, to }, 8),
        1 | 58 if is_query => (Transport::Icmp { kind: header[0], id }, 8),
        EXPERIMENTAL => (Transport::Experimental, 0),
        _ => return None,
    };
    let number = bytes(frame[start..].get(length..)?.strip_prefix(TAG)?, 0)?;
    Some((Flow { source, destination, transport }, u32::from_be_bytes(number) as usize))
}

/// An ARP probe, which port security passes for any MAC of the port's.
pub fn announcement(mac: Mac) -> Vec<u8> {
    [&[0xff; 6][..], &mac, &[8, 6, 0, 1, 8, 0, 6, 4, 0, 1], &mac, &[0; 10], &[10, 0, 99, 99]].concat()
}

/// The answer to an ARP request or a neighbour solicitation, if it is for one of `addresses`.
pub fn answer_solicitation(frame: &[u8], addresses: &BTreeMap<IpAddr, Mac>) -> Option<Vec<u8>> {
    if bytes(frame, 12)? == [8, 6] && bytes(frame, 20)? == [0, 1] {
        let target: [u8; 4] = bytes(frame, 38)?;
        let mac = *addresses.get(&target.into())?;
        return Some([&frame[22..28], &mac, &frame[12..20], &[0, 2], &mac, &target, &frame[22..32]].concat());
    }
    if bytes(frame, 12)? != [0x86, 0xdd] || frame[20] != 58 || bytes(frame, 54)? != [135] {
        return None;
    }
    let ip = bytes::<16>(frame, 62)?.into();
    let (claim, asker) = (
        End { mac: *addresses.get(&ip)?, ip },
        End { mac: bytes(frame, 80)?, ip: bytes::<16>(frame, 22)?.into() },
    );
    let solicited_and_override = [0x60, 0, 0, 0];
    Some(claim.to(asker).icmp(
        136,
        0,
        &[&solicited_and_override[..], &frame[62..78], &[2, 1], &claim.mac].concat(),
    ))
}
