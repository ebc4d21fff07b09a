//! Field names and values, ports and subfields, in both directions.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};

use super::token::{Parsed, bad, number};
use crate::field::{Format, low_bits};
use crate::{Field, FieldMatch, Subfield, port};

const PORTS: [(&str, u32); 8] = [
    ("IN_PORT", port::IN_PORT),
    ("TABLE", port::TABLE),
    ("NORMAL", port::NORMAL),
    ("FLOOD", port::FLOOD),
    ("ALL", port::ALL),
    ("CONTROLLER", port::CONTROLLER),
    ("LOCAL", port::LOCAL),
    ("ANY", port::ANY),
];

const ALIASES: [(&str, Field); 11] = [
    ("dl_src", Field::EthSrc),
    ("dl_dst", Field::EthDst),
    ("dl_type", Field::EthType),
    ("nw_src", Field::Ipv4Src),
    ("nw_dst", Field::Ipv4Dst),
    ("ip_proto", Field::IpProto),
    ("ip_ecn", Field::IpEcn),
    ("nw_frag", Field::IpFrag),
    ("tp_src", Field::TcpSrc),
    ("tp_dst", Field::TcpDst),
    ("tunnel_id", Field::TunId),
];

// Flag names, from the lowest bit.
const CT_STATES: &[&str] = &["new", "est", "rel", "rpl", "inv", "trk", "snat", "dnat"];
const TCP_FLAGS: &[&str] =
    &["fin", "syn", "rst", "psh", "ack", "urg", "ece", "cwr", "ns", "[200]", "[400]", "[800]"];

/// Name, value and mask. A name that appears twice parses as its first row.
const FRAGMENTS: [(&str, u128, u128); 7] = [
    ("no", 0, 3),
    ("first", 1, 3),
    ("later", 3, 3),
    ("no", 0, 1),
    ("yes", 1, 1),
    ("not_later", 0, 2),
    ("later", 2, 2),
];

/// C's `%#x`, where zero has no prefix.
pub fn hex_number(value: impl Into<u128>) -> String {
    match value.into() {
        0 => "0".into(),
        value => format!("{value:#x}"),
    }
}

pub fn hex_bytes(bytes: &[u8], separator: &str) -> String {
    bytes.chunks(1).map(hex::encode).collect::<Vec<_>>().join(separator)
}

pub fn parse_hex_bytes(text: &str) -> Parsed<'_, Vec<u8>> {
    hex::decode(text.replace('.', ""))
        .or_else(|_| bad(text, "expected pairs of hexadecimal digits, such as 01.ab"))
}

pub fn port_text(port: u32) -> String {
    PORTS.iter().find(|known| known.1 == port).map_or_else(|| port.to_string(), |known| known.0.into())
}

pub fn parse_port(text: &str) -> Parsed<'_, u32> {
    match (PORTS.iter().find(|known| known.0.eq_ignore_ascii_case(text)), number::<u32>(text)) {
        (Some(known), _) => Ok(known.1),
        (None, Ok(port)) => Ok(u16::try_from(port).map_or(port, port::widen)),
        _ => bad(text, "expected a port number, or a reserved port such as LOCAL"),
    }
}

/// As `inet_ntop`, which unlike Rust keeps the obsolete form `::192.0.2.1`.
pub fn ipv6_text(address: u128) -> String {
    match u32::try_from(address) {
        Ok(low @ 0x1_0000..) => format!("::{}", Ipv4Addr::from(low)),
        _ => Ipv6Addr::from(address).to_string(),
    }
}

fn flags_text(names: &[&str], entry: FieldMatch) -> String {
    let bits = names
        .iter()
        .enumerate()
        .map(|(bit, &name)| (name, entry.value >> bit & 1 != 0, entry.mask >> bit & 1 != 0));
    match (entry.is_exact(), entry.value) {
        (true, 0) => "0".into(),
        (true, _) => bits.filter(|bit| bit.1).map(|bit| bit.0).collect::<Vec<_>>().join("|"),
        _ => {
            bits.filter(|bit| bit.2).flat_map(|(name, set, _)| [if set { "+" } else { "-" }, name]).collect()
        }
    }
}

pub fn value_text(entry: FieldMatch) -> String {
    let FieldMatch { field, value, mask } = entry;
    let format = field.spec().format;
    let plain = |value: u128| match format {
        Format::Mac => hex_bytes(&value.to_be_bytes()[10..], ":"),
        Format::Ipv4 => Ipv4Addr::from(value as u32).to_string(),
        Format::Ipv6 => ipv6_text(value),
        Format::Port => port_text(value as u32),
        Format::Decimal => value.to_string(),
        _ => hex_number(value),
    };
    let is_prefix = || prefix_mask(field, mask.count_ones() as u8) == mask;
    match format {
        Format::CtState => flags_text(CT_STATES, entry),
        Format::TcpFlags => flags_text(TCP_FLAGS, entry),
        Format::Frag => {
            FRAGMENTS.iter().find(|row| (row.1, row.2) == (value, mask)).map_or("<error>", |row| row.0).into()
        }
        _ if entry.is_exact() => plain(value),
        Format::Ipv4 | Format::Ipv6 if is_prefix() => format!("{}/{}", plain(value), mask.count_ones()),
        Format::Decimal => format!("{value}/{}", hex_number(mask)),
        _ => format!("{}/{}", plain(value), plain(mask)),
    }
}

fn prefix_mask(field: Field, length: u8) -> u128 {
    field.full_mask() & !low_bits(field.bits().saturating_sub(length))
}

pub fn parse_value(field: Field, text: &str) -> Parsed<'_, FieldMatch> {
    let numeric = text.starts_with(|first: char| first.is_ascii_digit());
    let (value, mask) = match (field.spec().format, text.split_once('/')) {
        (Format::CtState, _) if !numeric => parse_flags(CT_STATES, text)?,
        (Format::TcpFlags, _) if !numeric => parse_flags(TCP_FLAGS, text)?,
        (Format::Frag, _) => match FRAGMENTS.iter().find(|row| row.0 == text) {
            Some(row) => (row.1, row.2),
            None => return bad(text, "expected no, yes, first, later or not_later"),
        },
        (_, None) => (parse_plain(field, text)?, u128::MAX),
        (Format::Ipv4 | Format::Ipv6, Some((address, length))) if !length.contains(['.', ':']) => {
            match number(length)? {
                bits if bits <= field.bits() => (parse_plain(field, address)?, prefix_mask(field, bits)),
                _ => return bad(length, format!("a prefix has at most {} bits", field.bits())),
            }
        }
        (_, Some((value, mask))) => (parse_plain(field, value)?, parse_plain(field, mask)?),
    };
    if value > field.full_mask() {
        return bad(text, format!("{} is at most {:#x}", field.name(), field.full_mask()));
    }
    Ok(FieldMatch { field, value: value & mask, mask: mask & field.full_mask() })
}

fn parse_plain(field: Field, text: &str) -> Parsed<'_, u128> {
    let (value, expected) = match field.spec().format {
        Format::Mac => (parse_mac(text), "expected a MAC address"),
        Format::Ipv4 => {
            (text.parse().ok().map(|address: Ipv4Addr| address.to_bits().into()), "expected an IPv4 address")
        }
        Format::Ipv6 => (text.parse().ok().map(Ipv6Addr::to_bits), "expected an IPv6 address"),
        Format::Port => return parse_port(text).map(u128::from),
        _ => return number(text),
    };
    value.map_or_else(|| bad(text, expected), Ok)
}

fn parse_mac(text: &str) -> Option<u128> {
    let bytes: Vec<u8> =
        text.split(':').map(|byte| u8::from_str_radix(byte, 16).ok()).collect::<Option<_>>()?;
    (bytes.len() == 6).then(|| bytes.iter().fold(0, |mac, &byte| mac << 8 | u128::from(byte)))
}

/// `+a-b` matches the named flags alone, and `a|b` matches every flag.
fn parse_flags<'a>(names: &[&str], text: &'a str) -> Parsed<'a, (u128, u128)> {
    let bit = |name: &'a str| match names.iter().position(|&known| known == name) {
        Some(bit) => Ok(1u128 << bit),
        None => bad(name, format!("expected one of {}", names.join(", "))),
    };
    if !text.starts_with(['+', '-']) {
        return Ok((text.split('|').try_fold(0, |value, name| Ok(value | bit(name)?))?, u128::MAX));
    }
    let (mut value, mut mask) = (0, 0);
    for (sign, name) in text.matches(['+', '-']).zip(text.split(['+', '-']).skip(1)) {
        let bit = bit(name)?;
        if mask & bit != 0 {
            return bad(name, "this flag is given twice");
        }
        mask |= bit;
        value |= if sign == "+" { bit } else { 0 };
    }
    Ok((value, mask))
}

pub fn parse_field(text: &str) -> Parsed<'_, Field> {
    let named =
        Field::ALL.iter().copied().find(|field| field.name() == text || field.spec().subfield_name == text);
    let aliased = || ALIASES.iter().find(|alias| alias.0 == text).map(|alias| alias.1);
    named.or_else(aliased).map_or_else(|| bad(text, "no such field"), Ok)
}

/// `field`, `field[]`, `field[bit]` or `field[first..last]`.
pub fn parse_subfield(text: &str) -> Parsed<'_, Subfield> {
    let (name, range) = text.strip_suffix(']').and_then(|open| open.split_once('[')).unwrap_or((text, ""));
    let field = parse_field(name)?;
    if range.is_empty() {
        return Ok(field.into());
    }
    let (first, last) = range.split_once("..").unwrap_or((range, range));
    match (number::<u8>(first)?, number::<u8>(last)?) {
        (first, last) if first <= last && last < field.bits() => {
            Ok(Subfield::new(field, first, last - first + 1))
        }
        _ => bad(range, format!("{} has bits 0..{}", field.name(), field.bits() - 1)),
    }
}

impl fmt::Display for Subfield {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = self.field.spec().subfield_name;
        match self.bits {
            _ if *self == self.field.into() => write!(f, "{name}[]"),
            1 => write!(f, "{name}[{}]", self.offset),
            bits => write!(f, "{name}[{}..{}]", self.offset, i16::from(self.offset) + i16::from(bits) - 1),
        }
    }
}
