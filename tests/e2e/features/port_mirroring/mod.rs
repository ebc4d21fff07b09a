//! Tap flows and tap mirrors, with the copies counted where they arrive.

mod tap_flows;
mod tap_mirrors;

use deuteron_tests::Guest;
use deuteron_tests::packet::End;

/// A marked frame that fills an MTU of 1,500.
fn full_sized(from: &Guest, to: &Guest, mark: &str) -> Vec<u8> {
    let end = |guest: &Guest| End { mac: guest.station().mac, ip: guest.ip().into() };
    end(from).to(end(to)).udp_with(9, 9, format!("{:1472}", format!("<{mark}>")).as_bytes())
}

/// Whether this is IPv4 without the flag "don't fragment".
fn may_fragment(frame: &[u8]) -> bool {
    frame[12..14] == [8, 0] && frame[20] & 0x40 == 0
}
