//! Tap flows and tap mirrors, with the copies counted where they arrive.

mod tap_flows;
mod tap_mirrors;

use std::io::{Read, Write};
use std::net::IpAddr;

use deuteron_tests::Guest;

/// The payload of `send_bulk`, which no header resembles.
const FILLER: u8 = b'~';
const BULK_BYTES: usize = 20_000;

/// Sends TCP segments of full size, which must not be fragmented.
fn send_bulk(from: &Guest, to: &Guest, address: IpAddr) {
    let (mut client, mut accepted) = from.connect(to, address);
    client.write_all(&[FILLER; BULK_BYTES]).unwrap();
    accepted.read_exact(&mut [0; BULK_BYTES]).unwrap();
}

/// How much of that payload these frames hold.
fn bulk_bytes<'a>(frames: impl IntoIterator<Item = &'a Vec<u8>>) -> usize {
    frames.into_iter().map(|it| it.iter().rev().take_while(|&&byte| byte == FILLER).count()).sum()
}

/// Whether this is IPv4 without the flag "don't fragment".
fn may_fragment(frame: &[u8]) -> bool {
    frame[12..14] == [8, 0] && frame[20] & 0x40 == 0
}
