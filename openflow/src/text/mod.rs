//! Flow text, as `ovs-ofctl -O OpenFlow13 --no-names` prints it.
//!
//! The parser takes what is printed here, and the common short forms. Fields, actions and
//! instructions that this crate does not know print as `unknown_*` with their bytes in hex, and do
//! not parse. `load:` becomes `set_field:`, which does the same.

mod parse_action;
mod parse_flow;
mod print_action;
mod print_flow;
mod print_stats;
mod token;
mod value;

pub use token::ParseError;

/// Short names for an Ethernet type, with or without an IP protocol.
const PROTOCOLS: &[(&str, u128, Option<u128>)] = &[
    ("icmp", 0x0800, Some(1)),
    ("tcp", 0x0800, Some(6)),
    ("udp", 0x0800, Some(17)),
    ("sctp", 0x0800, Some(132)),
    ("ip", 0x0800, None),
    ("icmp6", 0x86dd, Some(58)),
    ("tcp6", 0x86dd, Some(6)),
    ("udp6", 0x86dd, Some(17)),
    ("sctp6", 0x86dd, Some(132)),
    ("ipv6", 0x86dd, None),
    ("arp", 0x0806, None),
    ("rarp", 0x8035, None),
    ("mpls", 0x8847, None),
    ("mplsm", 0x8848, None),
];

/// A flow's flags, from the lowest bit.
const FLOW_FLAGS: [&str; 5] =
    ["send_flow_rem", "check_overlap", "reset_counts", "no_packet_counts", "no_byte_counts"];
