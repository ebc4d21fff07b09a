//! A port's `extra_dhcp_opts`, in dnsmasq's spelling, and the bytes that they stand for.
//! The API checks options with the same code that the controller serves them with.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExtraOption {
    pub opt_name: String,
    pub opt_value: String,
    /// 4 or 6.
    pub ip_version: u8,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EncodedOption {
    /// `Some(true)` is for iPXE clients alone, and `Some(false)` for all others.
    pub ipxe: Option<bool>,
    pub code: u16,
    /// Empty withholds an option that would otherwise be sent.
    pub data: Vec<u8>,
}

/// Not a real option: dnsmasq's code for the reply's "next server" field.
pub const NEXT_SERVER: u16 = 255;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum OptionError {
    #[error("'{0}' is not a DHCP option that is known by name; give its number instead")]
    Unknown(String),
    #[error("DHCP option '{0}' is set by the protocol itself")]
    Reserved(String),
    #[error("the value of DHCP option '{0}' must be {1}")]
    Value(String, &'static str),
}

#[derive(Clone, Copy)]
enum Format {
    Addresses,
    Text,
    Number(usize),
    Domains,
    Routes,
    /// Whatever the value looks like: addresses, bytes in hexadecimal, or text.
    Guess,
}

use Format::{Addresses, Domains, Guess, Number, Routes, Text};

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
    (23, "default-ttl", Number(1)),
    (26, "mtu", Number(2)),
    (28, "broadcast", Addresses),
    (31, "router-discovery", Number(1)),
    (33, "static-route", Addresses),
    (35, "arp-timeout", Number(4)),
    (37, "tcp-ttl", Number(1)),
    (38, "tcp-keepalive", Number(4)),
    (40, "nis-domain", Text),
    (41, "nis-server", Addresses),
    (42, "ntp-server", Addresses),
    (43, "vendor-encap", Guess),
    (44, "netbios-ns", Addresses),
    (45, "netbios-dd", Addresses),
    (46, "netbios-nodetype", Number(1)),
    (47, "netbios-scope", Text),
    (51, "lease-time", Number(4)),
    (58, "T1", Number(4)),
    (59, "T2", Number(4)),
    (60, "vendor-class", Text),
    (66, "tftp-server", Text),
    (67, "bootfile-name", Text),
    (69, "smtp-server", Addresses),
    (100, "posix-timezone", Text),
    (101, "tzdb-timezone", Text),
    (119, "domain-search", Domains),
    (121, "classless-static-route", Routes),
    (150, "tftp-server-address", Addresses),
    (210, "path-prefix", Text),
    (249, "ms-classless-static-route", Routes),
    (252, "wpad", Text),
    (NEXT_SERVER, "server-ip-address", Guess),
];
const V4_RESERVED: &[u16] = &[0, 50, 52, 53, 54, 55, 57, 61, 82];

const V6: &[(u16, &str, Format)] = &[
    (21, "sip-server-domain", Domains),
    (22, "sip-server", Addresses),
    (23, "dns-server", Addresses),
    (24, "domain-search", Domains),
    (27, "nis-server", Addresses),
    (29, "nis-domain", Domains),
    (31, "sntp-server", Addresses),
    (32, "information-refresh-time", Number(4)),
    (41, "posix-timezone", Text),
    (42, "tzdb-timezone", Text),
    (59, "bootfile-url", Text),
];
const V6_RESERVED: &[u16] = &[0, 1, 2, 3, 4, 5, 6, 8, 9, 13, 14, 25, 26];

impl ExtraOption {
    pub fn encode(&self) -> Result<EncodedOption, OptionError> {
        let is_v6 = self.ip_version == 6;
        let (known, reserved, last_code) =
            if is_v6 { (V6, V6_RESERVED, u16::MAX) } else { (V4, V4_RESERVED, 255) };
        let (ipxe, name) = match self.opt_name.split_once(',') {
            Some(("tag:ipxe" | "tag:ipxe6", name)) => (Some(true), name),
            Some(("tag:!ipxe" | "tag:!ipxe6", name)) => (Some(false), name),
            _ => (None, self.opt_name.as_str()),
        };
        let name = name.strip_prefix("option:").or(name.strip_prefix("option6:")).unwrap_or(name);
        let number = name.parse::<u16>().ok().filter(|&code| code <= last_code);
        let (code, format) = known
            .iter()
            .find(|(code, known, _)| Some(*code) == number || known.eq_ignore_ascii_case(name))
            .map(|&(code, _, format)| (code, format))
            .or(number.map(|code| (code, Guess)))
            .ok_or_else(|| OptionError::Unknown(self.opt_name.clone()))?;
        if reserved.contains(&code) {
            return Err(OptionError::Reserved(self.opt_name.clone()));
        }
        let refuse = |wanted| OptionError::Value(self.opt_name.clone(), wanted);
        let value = self.opt_value.trim();
        if self.opt_value.contains(char::is_control) {
            return Err(refuse("one line of text"));
        }
        let data = if value.is_empty() { Vec::new() } else { format.encode(value, is_v6).map_err(refuse)? };
        if data.len() > 255 {
            return Err(refuse("at most 255 bytes"));
        }
        Ok(EncodedOption { ipxe, code, data })
    }
}

impl Format {
    /// On failure, says what the value should have been.
    fn encode(self, value: &str, is_v6: bool) -> Result<Vec<u8>, &'static str> {
        let items = || value.split(',').map(str::trim);
        match self {
            Text => Ok(value.trim_matches('"').into()),
            Addresses => concat(items().map(|item| address(item, is_v6)))
                .ok_or("addresses of the option's IP version, divided by commas"),
            Domains => concat(items().map(encode_domain)).ok_or("domain names divided by commas"),
            Number(width) => value
                .parse::<i64>()
                .ok()
                .filter(|number| (-(1 << (8 * width - 1))..1 << (8 * width)).contains(number))
                .map(|number| number.to_be_bytes()[8 - width..].to_vec())
                .ok_or("a whole number that fits the option"),
            Routes => {
                let items: Vec<_> = items().collect();
                let route =
                    |pair: &[&str]| Some(encode_route(pair[0].parse().ok()?, pair.get(1)?.parse().ok()?));
                concat(items.chunks(2).map(route))
                    .ok_or("pairs of a prefix and a next hop, divided by commas")
            }
            Guess => Addresses
                .encode(value, is_v6)
                .or_else(|_| hex_bytes(value).map_or(Text.encode(value, is_v6), Ok)),
        }
    }
}

fn concat(parts: impl Iterator<Item = Option<Vec<u8>>>) -> Option<Vec<u8>> {
    parts.collect::<Option<Vec<_>>>().map(|parts| parts.concat())
}

fn address(text: &str, is_v6: bool) -> Option<Vec<u8>> {
    match text.trim_matches(['[', ']']).parse().ok()? {
        IpAddr::V4(address) => (!is_v6).then(|| Ipv4Addr::octets(&address).into()),
        IpAddr::V6(address) => is_v6.then(|| Ipv6Addr::octets(&address).into()),
    }
}

fn hex_bytes(text: &str) -> Option<Vec<u8>> {
    let byte = |digits: &str| u8::from_str_radix(digits, 16).ok().filter(|_| digits.len() == 2);
    text.contains(':').then(|| text.split(':').map(byte).collect())?
}

/// A domain name as DNS writes it, uncompressed.
pub fn encode_domain(name: &str) -> Option<Vec<u8>> {
    let label = |label: &str| {
        (1..=63).contains(&label.len()).then(|| [&[label.len() as u8], label.as_bytes()].concat())
    };
    concat(name.trim_end_matches('.').split('.').map(label).chain([Some(vec![0])]))
}

/// One entry of option 121 (RFC 3442).
pub fn encode_route(destination: Ipv4Net, nexthop: Ipv4Addr) -> Vec<u8> {
    let significant = usize::from(destination.prefix_len().div_ceil(8));
    [&[destination.prefix_len()], &destination.network().octets()[..significant], &nexthop.octets()].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encode(name: &str, value: &str) -> Result<(u16, Vec<u8>), OptionError> {
        let option = ExtraOption { opt_name: name.into(), opt_value: value.into(), ip_version: 4 };
        option.encode().map(|option| (option.code, option.data))
    }

    #[test]
    fn values_take_the_form_of_their_option() {
        assert_eq!(encode("mtu", "1400"), Ok((26, vec![5, 120])));
        assert_eq!(encode("42", "10.0.0.1, 10.0.0.2"), Ok((42, vec![10, 0, 0, 1, 10, 0, 0, 2])));
        assert_eq!(encode("tag:ipxe,67", "a"), Ok((67, b"a".to_vec())));
        assert_eq!(encode("domain-search", "a.bc"), Ok((119, b"\x01a\x02bc\0".to_vec())));
        assert_eq!(encode("121", "10.1.0.0/16,10.0.0.9"), Ok((121, vec![16, 10, 1, 10, 0, 0, 9])));
        assert_eq!(encode("224", "01:ff"), Ok((224, vec![1, 255])));
        assert_eq!(encode("router", ""), Ok((3, vec![])));
    }

    #[test]
    fn what_cannot_be_served_is_refused() {
        assert!(matches!(encode("colour", "red"), Err(OptionError::Unknown(_))));
        assert!(matches!(encode("53", "1"), Err(OptionError::Reserved(_))));
        let long = "x".repeat(256);
        for (name, value) in
            [("mtu", "70000"), ("router", "::1"), ("67", "a\nb"), ("67", &long), ("121", "10.0.0.0/8")]
        {
            assert!(matches!(encode(name, value), Err(OptionError::Value(..))), "{name} {value}");
        }
    }
}
