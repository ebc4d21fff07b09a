//! The options that have a name, or a form of their own. The names are dnsmasq's, and a few are OVN's.

use super::value::Format::{
    self, Addresses, Domains, Guess, Number, Routes, Seconds, SipServers, Strings, Text, TimeServers,
};
use crate::Family;

const V4: &[(u16, &str, Format)] = &[
    (1, "netmask", Addresses),
    (2, "time-offset", Number(4)),
    (3, "router", Addresses),
    (6, "dns-server", Addresses),
    (7, "log-server", Addresses),
    (9, "lpr-server", Addresses),
    (12, "hostname", Text),
    (13, "boot-file-size", Number(2)),
    (15, "domain-name", Text),
    (16, "swap-server", Addresses),
    (17, "root-path", Text),
    (18, "extension-path", Text),
    (19, "ip-forward-enable", Number(1)),
    (20, "non-local-source-routing", Number(1)),
    (21, "policy-filter", Addresses),
    (22, "max-datagram-reassembly", Number(2)),
    (23, "default-ttl", Number(1)),
    (26, "mtu", Number(2)),
    (27, "all-subnets-local", Number(1)),
    (28, "broadcast", Addresses),
    (31, "router-discovery", Number(1)),
    (32, "router-solicitation", Addresses),
    (33, "static-route", Addresses),
    (34, "trailer-encapsulation", Number(1)),
    (35, "arp-timeout", Number(4)),
    (36, "ethernet-encap", Number(1)),
    (37, "tcp-ttl", Number(1)),
    (38, "tcp-keepalive", Number(4)),
    (40, "nis-domain", Text),
    (41, "nis-server", Addresses),
    (42, "ntp-server", Addresses),
    (43, "vendor-encap", Guess),
    (44, "netbios-ns", Addresses),
    (45, "netbios-dd", Addresses),
    (46, "netbios-nodetype", Number(1)),
    (47, "netbios-scope", Guess),
    (48, "x-windows-fs", Addresses),
    (49, "x-windows-dm", Addresses),
    (51, "lease-time", Seconds),
    (58, "T1", Seconds),
    (59, "T2", Seconds),
    (60, "vendor-class", Guess),
    (64, "nis+-domain", Text),
    (65, "nis+-server", Addresses),
    (66, "tftp-server", Text),
    (67, "bootfile-name", Text),
    (68, "mobile-ip-home", Addresses),
    (69, "smtp-server", Addresses),
    (70, "pop3-server", Addresses),
    (71, "nntp-server", Addresses),
    (74, "irc-server", Addresses),
    (77, "user-class", Guess),
    (80, "rapid-commit", Guess),
    (91, "last-transaction", Seconds),
    (92, "associated-ip", Addresses),
    (93, "client-arch", Number(2)),
    (94, "client-interface-id", Guess),
    (97, "client-machine-id", Guess),
    (100, "posix-timezone", Text),
    (101, "tzdb-timezone", Text),
    (108, "ipv6-only", Number(4)),
    (114, "captive-portal", Text),
    (119, "domain-search", Domains),
    (120, "sip-server", SipServers),
    (121, "classless-static-route", Routes),
    (125, "vendor-id-encap", Guess),
    (150, "tftp-server-address", Addresses),
    (210, "path-prefix", Guess),
    (249, "ms-classless-static-route", Routes),
    (252, "wpad", Guess),
    (255, "server-ip-address", Guess),
];
const V4_RESERVED: &[u16] = &[0, 50, 52, 53, 54, 55, 57, 61, 81, 82];

const V6: &[(u16, &str, Format)] = &[
    (21, "sip-server-domain", Domains),
    (22, "sip-server", Addresses),
    (23, "dns-server", Addresses),
    (24, "domain-search", Domains),
    (27, "nis-server", Addresses),
    (28, "nis+-server", Addresses),
    (29, "nis-domain", Domains),
    (30, "nis+-domain", Domains),
    (31, "sntp-server", Addresses),
    (32, "information-refresh-time", Seconds),
    (41, "posix-timezone", Text),
    (42, "tzdb-timezone", Text),
    (56, "ntp-server", TimeServers),
    (59, "bootfile-url", Text),
    (59, "bootfile-name", Text),
    (60, "bootfile-param", Strings),
    (103, "captive-portal", Text),
];
const V6_RESERVED: &[u16] = &[0, 1, 2, 3, 4, 5, 6, 8, 9, 13, 14, 25, 26];

/// `name` may be a number.
pub(super) fn find(name: &str, family: Family) -> Option<(u16, Format)> {
    let number = name.parse::<u16>().ok().filter(|&code| code <= family.pick(255, u16::MAX));
    let mut known = family.pick(V4, V6).iter();
    let known = known.find(|(code, known, _)| Some(*code) == number || known.eq_ignore_ascii_case(name));
    known.map(|&(code, _, format)| (code, format)).or(number.map(|code| (code, Guess)))
}

/// Whether the protocol itself sets the option.
pub(super) fn is_reserved(code: u16, family: Family) -> bool {
    family.pick(V4_RESERVED, V6_RESERVED).contains(&code)
}
