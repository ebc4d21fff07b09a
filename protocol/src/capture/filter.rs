//! Which frames a capture keeps, in the common part of tcpdump's language.

use std::iter::Peekable;
use std::net::IpAddr;
use std::str::{FromStr, SplitWhitespace};

use deuteron_topology::Mac;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

/// The kernel bounds the size of a socket's filter.
const MAX_TERMS: usize = 12;
const MAX_NESTING: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Filter {
    And(Box<Self>, Box<Self>),
    Or(Box<Self>, Box<Self>),
    Not(Box<Self>),
    EtherType(u16),
    /// The protocol that follows an IPv4 or IPv6 header.
    Protocol(u8),
    Mac(Side, Mac),
    /// In IP or ARP.
    Net(Side, IpNet),
    /// The first and the last, in TCP, UDP or SCTP.
    Ports(Side, u16, u16),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    Source,
    Destination,
    #[default]
    Either,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FilterError {
    #[error(
        "the filter has {found} where it needs {wanted}. It may use ip, ip6, arp, tcp, udp, sctp, icmp, icmp6, \
         [src|dst] host, net, port or portrange, ether [src|dst] host, and, or, not and parentheses"
    )]
    Unexpected { found: String, wanted: &'static str },
    #[error(
        "a filter may have {MAX_TERMS} terms, nested {MAX_NESTING} deep; pipe into `tcpdump -r -` for more"
    )]
    TooLarge,
}

impl FromStr for Filter {
    type Err = FilterError;

    fn from_str(text: &str) -> Result<Self, FilterError> {
        let spaced = [("(", " ( "), (")", " ) "), ("&&", " and "), ("||", " or "), ("!", " not ")]
            .into_iter()
            .fold(text.to_owned(), |text, (sign, word)| text.replace(sign, word));
        let mut parser = Parser { words: spaced.split_whitespace().peekable(), last: None, terms: 0 };
        let filter = parser.expression(0)?;
        parser.words.next().map_or(Ok(filter), |word| Err(unexpected(Some(word), "\"and\" or \"or\"")))
    }
}

/// The words before a value. A value on its own has those of the one before it, as in `port 80 or 443`.
#[derive(Clone, Copy)]
struct Qualifiers<'a> {
    protocol: Option<&'a str>,
    side: Side,
    kind: &'a str,
}

struct Parser<'a> {
    words: Peekable<SplitWhitespace<'a>>,
    last: Option<Qualifiers<'a>>,
    terms: usize,
}

impl<'a> Parser<'a> {
    fn take(&mut self, any_of: &[&str]) -> Option<&'a str> {
        self.words.next_if(|word| any_of.contains(word))
    }

    /// As in tcpdump, "and" binds no tighter than "or".
    fn expression(&mut self, depth: usize) -> Result<Filter, FilterError> {
        let mut filter = self.operand(depth)?;
        while let Some(word) = self.take(&["and", "or"]) {
            let join = if word == "and" { Filter::And } else { Filter::Or };
            filter = join(filter.into(), self.operand(depth)?.into());
        }
        Ok(filter)
    }

    fn operand(&mut self, depth: usize) -> Result<Filter, FilterError> {
        match self.take(&["not", "("]) {
            Some(_) if depth == MAX_NESTING => Err(FilterError::TooLarge),
            Some("not") => Ok(Filter::Not(self.operand(depth + 1)?.into())),
            Some(_) => {
                let inner = self.expression(depth + 1)?;
                self.take(&[")"]).map(|_| inner).ok_or_else(|| unexpected(self.words.next(), "\")\""))
            }
            None if self.terms == MAX_TERMS => Err(FilterError::TooLarge),
            None => self.term(),
        }
    }

    fn term(&mut self) -> Result<Filter, FilterError> {
        self.terms += 1;
        let protocol = self.words.next_if(|&word| word == "ether" || protocol_named(word).is_some());
        let side = self
            .take(&["src", "dst"])
            .map(|word| if word == "src" { Side::Source } else { Side::Destination });
        let qualifiers = match (protocol, side, self.take(&["host", "net", "port", "portrange"])) {
            (Some(name), None, None) => {
                self.last = None;
                return protocol_named(name).ok_or_else(|| unexpected(self.words.next(), "host, src or dst"));
            }
            (None, None, None) => self.last.ok_or_else(|| unexpected(self.words.next(), "a term"))?,
            (_, _, kind) => {
                Qualifiers { protocol, side: side.unwrap_or_default(), kind: kind.unwrap_or("host") }
            }
        };
        self.last = Some(qualifiers);
        let Qualifiers { protocol, side, kind } = qualifiers;
        let word = self.words.next();
        let text = word.unwrap_or_default();
        let range = |(first, last): (&str, &str)| {
            let (first, last): (u16, u16) = (first.parse().ok()?, last.parse().ok()?);
            Some(Filter::Ports(side, first.min(last), first.max(last)))
        };
        let host = || text.parse::<IpAddr>().ok().map(IpNet::from);
        let (value, wanted) = match (protocol, kind) {
            (Some("ether"), "host") => (text.parse().ok().map(|mac| Filter::Mac(side, mac)), "a MAC"),
            (Some("ether"), _) => return Err(unexpected(Some(kind), "host, src or dst")),
            (_, "host") => (host().map(|it| Filter::Net(side, it)), "an IP address"),
            (_, "net") => {
                (text.parse().ok().or(host()).map(|it: IpNet| Filter::Net(side, it.trunc())), "a prefix")
            }
            (_, "port") => (range((text, text)), "a port number"),
            _ => (text.split_once('-').and_then(range), "ports such as 80-89"),
        };
        let value = value.ok_or_else(|| unexpected(word, wanted))?;
        Ok(match protocol.and_then(protocol_named) {
            Some(protocol) => Filter::And(protocol.into(), value.into()),
            None => value,
        })
    }
}

fn protocol_named(word: &str) -> Option<Filter> {
    let (ip, ip6) = (Filter::EtherType(0x0800), Filter::EtherType(0x86dd));
    Some(match word {
        "ip" => ip,
        "ip6" => ip6,
        "arp" => Filter::EtherType(0x0806),
        "icmp" => Filter::And(ip.into(), Filter::Protocol(1).into()),
        "icmp6" => Filter::And(ip6.into(), Filter::Protocol(58).into()),
        "tcp" => Filter::Protocol(6),
        "udp" => Filter::Protocol(17),
        "sctp" => Filter::Protocol(132),
        _ => return None,
    })
}

fn unexpected(word: Option<&str>, wanted: &'static str) -> FilterError {
    let found = word.map_or("nothing".into(), |word| format!("\"{}\"", format!("{word:.40}").escape_debug()));
    FilterError::Unexpected { found, wanted }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_filter_is_refused_with_the_word_at_fault() {
        let cases = [
            ("", "nothing where it needs a term"),
            ("port http", "\"http\" where it needs a port number"),
            ("host", "nothing where it needs an IP address"),
            ("tcp udp", "\"udp\" where it needs \"and\" or \"or\""),
            ("(tcp", "nothing where it needs \")\""),
            ("tcp or 80", "\"80\" where it needs a term"),
            ("tcp[13] & 2 != 0", "\"tcp[13]\" where it needs a term"),
            ("ether port 1", "\"port\" where"),
            (&"(".repeat(100_000), "nested 16 deep"),
            (&["tcp"; 13].join(" or "), "12 terms"),
        ];
        for (text, words) in cases {
            let error = text.parse::<Filter>().unwrap_err().to_string();
            assert!(error.contains(words), "{text:.50}: {error}");
        }
    }
}
