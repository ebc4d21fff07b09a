//! From an option's value, as dnsmasq reads it, to bytes.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::Ipv4Net;

use crate::Family;
use crate::cloud::means_server;

#[derive(Clone, Copy)]
pub(super) enum Format {
    Addresses,
    Text,
    /// Of so many bytes.
    Number(usize),
    /// A number, which may end in a unit from `s` to `w`.
    Seconds,
    Domains,
    Routes,
    /// Addresses or names, after a byte that says which (RFC 3361).
    SipServers,
    /// Addresses or names, each in an option of its own (RFC 5908).
    TimeServers,
    /// Each after its length.
    Strings,
    /// Whatever the value looks like: bytes in hexadecimal, a number, addresses, routes, or else text.
    Guess,
}

/// A value without its quotes and its comment.
pub(super) struct Value {
    text: String,
    /// The parts between commas that are not in quotes.
    items: Vec<String>,
    is_quoted: bool,
    family: Family,
}

impl Value {
    /// `None` if a quote is left open.
    pub fn parse(value: &str, family: Family) -> Option<Self> {
        let (mut text, mut commas, mut is_quoted, mut in_quotes) = (String::new(), Vec::new(), false, false);
        let mut letters = value.trim().chars().peekable();
        while let Some(letter) = letters.next() {
            match letter {
                '"' => (is_quoted, in_quotes) = (true, !in_quotes),
                '\\' if in_quotes => {
                    let escaped = letters.peek().copied().and_then(unescape);
                    text.push(escaped.inspect(|_| _ = letters.next()).unwrap_or(letter));
                }
                _ if in_quotes => text.push(letter),
                ',' => {
                    commas.push(text.len());
                    text.push(letter);
                }
                ' ' | '\t' => {
                    let mut gap = String::from(letter);
                    gap.extend(std::iter::from_fn(|| letters.next_if(|next| matches!(next, ' ' | '\t'))));
                    if letters.peek() == Some(&'#') {
                        break;
                    }
                    text.push_str(&gap);
                }
                _ => text.push(letter),
            }
        }
        let starts = [0].into_iter().chain(commas.iter().map(|comma| comma + 1));
        let ends = commas.iter().copied().chain([text.len()]);
        let items = starts.zip(ends).map(|(start, end)| text[start..end].trim().to_owned()).collect();
        (!in_quotes).then_some(Self { text, items, is_quoted, family })
    }

    /// `own` takes the place of an address that stands for the server. On failure, says what the value
    /// should have been.
    pub fn encode(&self, format: Format, own: IpAddr) -> Result<Vec<u8>, &'static str> {
        let (text, hex) = (|| self.text.clone().into_bytes(), || hex_bytes(&self.text));
        let addresses = || self.each(|item| self.address(item, own).map(octets));
        let domains = || self.each(encode_domain);
        match format {
            _ if self.text.is_empty() => Ok(Vec::new()),
            Format::Text => Ok(text()),
            Format::Addresses => addresses().ok_or("addresses of the option's IP version, divided by commas"),
            Format::Domains => domains().ok_or("domain names divided by commas"),
            Format::Number(width) => {
                number(&self.text, Some(width)).or_else(hex).ok_or("a whole number that fits the option")
            }
            Format::Seconds => seconds(&self.text).ok_or("a number of seconds, or a time such as 12h"),
            Format::Routes => {
                self.routes().or_else(hex).ok_or("pairs of a prefix and a next hop, divided by commas")
            }
            Format::SipServers => {
                let marked = |kind, servers: Option<Vec<u8>>| Some([vec![kind], servers?].concat());
                hex().or(marked(1, addresses())).or(marked(0, domains())).ok_or("addresses, or domain names")
            }
            Format::TimeServers => {
                let server = |item: &str| match self.address(item, own) {
                    Some(address) => {
                        Some(wrap6(if address.is_multicast() { 2 } else { 1 }, &octets(address)))
                    }
                    None => Some(wrap6(3, &encode_domain(item)?)),
                };
                hex().or_else(|| self.each(server)).ok_or("addresses, or domain names")
            }
            Format::Strings => Ok(self.items.iter().flat_map(|item| counted(item.as_bytes())).collect()),
            Format::Guess if self.is_quoted => Ok(text()),
            Format::Guess => {
                let guess = hex().or_else(|| number(&self.text, None)).or_else(addresses);
                Ok(guess.or_else(|| self.routes()).unwrap_or_else(text))
            }
        }
    }

    fn each(&self, encode: impl Fn(&str) -> Option<Vec<u8>>) -> Option<Vec<u8>> {
        self.items.iter().map(|item| encode(item)).collect::<Option<Vec<_>>>().map(|parts| parts.concat())
    }

    fn address(&self, item: &str, own: IpAddr) -> Option<IpAddr> {
        let address: IpAddr = item.trim_matches(['[', ']']).parse().ok()?;
        (Family::from(address) == self.family).then(|| if means_server(address) { own } else { address })
    }

    fn routes(&self) -> Option<Vec<u8>> {
        let route = |pair: &[String]| Some(encode_route(pair[0].parse().ok()?, pair.get(1)?.parse().ok()?));
        self.items.chunks(2).map(route).collect::<Option<Vec<_>>>().map(|routes| routes.concat())
    }
}

fn unescape(letter: char) -> Option<char> {
    Some(match letter {
        '"' | '\\' => letter,
        't' => '\t',
        'n' => '\n',
        'r' => '\r',
        'b' => '\x08',
        'e' => '\x1b',
        _ => return None,
    })
}

pub fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

/// A final `b`, `s` or `i` asks for one, two or four bytes. With no width, a number takes as few as it can.
fn number(text: &str, width: Option<usize>) -> Option<Vec<u8>> {
    let suffixed = [('b', 1), ('s', 2), ('i', 4)];
    let suffixed =
        suffixed.into_iter().find_map(|(last, width)| Some((text.strip_suffix(last)?, Some(width))));
    let (digits, width) = suffixed.unwrap_or((text, width));
    let number: i64 = digits.parse().ok().filter(|_| !digits.starts_with('+'))?;
    let width =
        width.or([1, 2].into_iter().find(|width| (0..1 << (8 * width)).contains(&number))).unwrap_or(4);
    let fits = (-(1 << (8 * width - 1))..1 << (8 * width)).contains(&number);
    fits.then(|| number.to_be_bytes()[8 - width..].to_vec())
}

fn seconds(text: &str) -> Option<Vec<u8>> {
    let (text, units) =
        (text.to_lowercase(), [('s', 1), ('m', 60), ('h', 3600), ('d', 86_400), ('w', 604_800)]);
    let Some((digits, unit)) =
        units.into_iter().find_map(|(last, unit)| Some((text.strip_suffix(last)?, unit)))
    else {
        return number(&text, Some(4)).filter(|bytes| bytes.len() == 4);
    };
    Some(digits.parse::<u32>().ok()?.checked_mul(unit)?.to_be_bytes().into())
}

pub(super) fn hex_bytes(text: &str) -> Option<Vec<u8>> {
    let is_byte = |digits: &str| digits.len() <= 2 && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    let byte = |digits: &str| u8::from_str_radix(digits, 16).ok().filter(|_| is_byte(digits));
    text.contains(':').then(|| text.split(':').map(byte).collect())?
}

fn counted(data: &[u8]) -> Vec<u8> {
    [&(data.len() as u16).to_be_bytes(), data].concat()
}

/// A DHCPv6 option, with its header.
pub fn wrap6(code: u16, data: &[u8]) -> Vec<u8> {
    [code.to_be_bytes().to_vec(), counted(data)].concat()
}

/// A domain name as DNS writes it, uncompressed.
pub fn encode_domain(name: &str) -> Option<Vec<u8>> {
    let label = |label: &str| {
        (1..=63).contains(&label.len()).then(|| [&[label.len() as u8], label.as_bytes()].concat())
    };
    let labels = name.trim_end_matches('.').split('.').filter(|_| name != ".");
    labels.map(label).chain([Some(vec![0])]).collect::<Option<Vec<_>>>().map(|labels| labels.concat())
}

/// One entry of option 121 (RFC 3442).
pub fn encode_route(destination: Ipv4Net, nexthop: Ipv4Addr) -> Vec<u8> {
    let significant = usize::from(destination.prefix_len().div_ceil(8));
    [&[destination.prefix_len()], &destination.network().octets()[..significant], &nexthop.octets()].concat()
}
