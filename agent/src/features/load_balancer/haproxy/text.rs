//! HAProxy's configuration as text. A tenant's text enters it only through the functions here.

use std::fmt::{self, Display};
use std::net::IpAddr;

#[derive(Default)]
pub struct Lines(pub String);

impl Lines {
    pub fn section(&mut self, heading: impl Display) {
        self.0 += &format!("\n{heading}\n");
    }

    pub fn add(&mut self, line: impl Display) {
        self.0 += &format!("  {line}\n");
    }
}

/// Exactly one word, whatever it holds.
pub struct Escaped(String);

impl Escaped {
    /// `None` for what HAProxy would take as the end of the line or the word.
    pub fn new(text: &str) -> Option<Self> {
        (!text.is_empty() && !text.contains('\0')).then(|| Self(text.to_owned()))
    }

    /// For a request line or a header, which a space or a line break would split in turn.
    pub fn url(text: &str) -> Option<Self> {
        let encode = |byte: u8| match byte.is_ascii_graphic() {
            true => char::from(byte).to_string(),
            false => format!("%{byte:02X}"),
        };
        Self::new(&String::from_iter(text.bytes().map(encode)))
    }

    /// `None` for what HTTP allows as no method, header name or cookie name.
    pub fn token(text: &str) -> Option<Self> {
        let is_token =
            text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte));
        Self::new(text).filter(|_| is_token)
    }

    /// A token between a fetch's brackets, where HAProxy reads quotes a second time.
    pub fn argument(text: &str) -> Option<Self> {
        Self::token(text).map(|Self(token)| Self(format!("\"{token}\"")))
    }

    /// For the places where `%` would start an expression.
    pub fn in_log_format(self) -> Self {
        Self(self.0.replace('%', "%%"))
    }
}

impl Display for Escaped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.bytes().try_for_each(|byte| match byte.is_ascii_alphanumeric() {
            true => write!(f, "{}", char::from(byte)),
            false => write!(f, "\\x{byte:02x}"),
        })
    }
}

/// Without brackets, the end of an IPv6 address would be read as a port.
pub fn host(address: IpAddr) -> String {
    if address.is_ipv6() { format!("[{address}]") } else { address.to_string() }
}

/// HAProxy refuses a longer time than this.
pub fn milliseconds(time: u64) -> String {
    format!("{}ms", time.min(i32::MAX.unsigned_abs().into()))
}
