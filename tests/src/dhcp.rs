//! Single DHCP exchanges by hand, in which the client asks for every option.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::packet::End;
use crate::{Guest, Mac, QUIET, wait_until};

/// By their codes.
pub type Options = BTreeMap<u16, Vec<u8>>;

/// Stands among DHCPv4's options for the field that names the next server, as it does for dnsmasq.
pub const NEXT_SERVER: u16 = 255;

/// The offer that a guest gets for a request with the further options in `more`.
#[track_caller]
pub fn ask4(guest: &Guest, more: &[u8]) -> Options {
    ask4_as(guest, (1, &guest.station().mac), more)
}

/// The same for a client with this type of hardware, and address.
#[track_caller]
pub fn ask4_as(guest: &Guest, (kind, address): (u8, &[u8]), more: &[u8]) -> Options {
    let transaction: [u8; 4] = rand::random();
    let mut request = [&[1, kind, address.len() as u8, 0][..], &transaction, &[0; 20], address].concat();
    request.resize(236, 0);
    // A discovery, for a reply of up to 1,400 bytes.
    request.extend([99, 130, 83, 99, 53, 1, 1, 57, 2, 5, 120]);
    // dnsmasq would answer a wish for the time of the lease twice.
    let wishes: Vec<u8> = (1..255).filter(|&code| code != 51).collect();
    request.extend([&[55, wishes.len() as u8][..], &wishes, more, &[255]].concat());
    let everyone = End { mac: [0xff; 6], ip: [255; 4].into() };
    let from = End { mac: guest.station().mac, ip: [0; 4].into() };
    let is_answer = |frame: &[u8]| frame.get(46..50) == Some(&transaction) && frame[42] == 2;
    let answer = exchange(guest, &from.to(everyone).udp_with(68, 67, &request), is_answer);

    let (mut options, mut rest) = (Options::from([(NEXT_SERVER, answer[62..66].into())]), &answer[282..]);
    while let [code @ ..=254, length, ref after @ ..] = *rest {
        let (data, after) = after.split_at(length.into());
        options.entry(code.into()).or_default().extend(data);
        rest = after;
    }
    options
}

/// A DHCPv4 discovery that asks for nothing special.
pub fn discover(mac: Mac, transaction: u32) -> Vec<u8> {
    let mut message = [0; 300];
    message[..3].copy_from_slice(&[1, 1, 6]);
    message[4..8].copy_from_slice(&transaction.to_be_bytes());
    message[28..34].copy_from_slice(&mac);
    message[236..244].copy_from_slice(&[99, 130, 83, 99, 53, 1, 1, 255]);
    let everyone = End { mac: [0xff; 6], ip: [255; 4].into() };
    End { mac, ip: [0; 4].into() }.to(everyone).udp_with(68, 67, &message)
}

/// The reply to a guest's DHCPv6 request for information.
#[track_caller]
pub fn ask6(guest: &Guest, is_ipxe: bool) -> Options {
    let (mac, transaction) = (guest.station().mac, rand::random::<[u8; 3]>());
    let option = |code: u8, data: &[u8]| [&[0, code][..], &(data.len() as u16).to_be_bytes(), data].concat();
    let wishes: Vec<u8> = (15..300u16).flat_map(u16::to_be_bytes).collect();
    let class = if is_ipxe { option(15, b"\0\x04iPXE") } else { Vec::new() };
    let id = option(1, &[&[0, 3, 0, 1][..], &mac].concat());
    let request = [&[11][..], &transaction, &id, &option(6, &wishes), &class].concat();
    let servers = End { mac: [0x33, 0x33, 0, 1, 0, 2], ..End::ALL_NODES }.at("ff02::1:2");
    let frame = servers.with_mac(mac).link_local().to(servers).udp_with(546, 547, &request);
    let is_answer =
        |frame: &[u8]| frame.get(63..66) == Some(&transaction) && (frame[20], frame[62]) == (17, 7);
    let answer = exchange(guest, &frame, is_answer);

    let (mut options, mut rest) = (Options::new(), &answer[66..]);
    while let [a, b, c, d, ref after @ ..] = *rest {
        let (data, after) = after.split_at(u16::from_be_bytes([c, d]).into());
        options.insert(u16::from_be_bytes([a, b]), data.into());
        rest = after;
    }
    options
}

/// Sends again, as a client would, until there is an answer.
#[track_caller]
fn exchange(guest: &Guest, request: &[u8], is_answer: impl Fn(&[u8]) -> bool) -> Vec<u8> {
    let (mut link, mut next, mut answer) = (guest.eth0(), Instant::now(), None);
    wait_until("a DHCP server answers", || {
        if next <= Instant::now() {
            link.send(request);
            next = Instant::now() + QUIET;
        }
        answer = link.received().iter().find(|frame| is_answer(frame)).cloned();
        answer.is_some()
    });
    answer.unwrap()
}
