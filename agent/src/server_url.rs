//! Where the server is.

use std::fmt;
use std::str::FromStr;

use tokio_tungstenite::tungstenite::http::Uri;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ServerUrl {
    is_tls: bool,
    /// An IPv6 address keeps its brackets.
    host: String,
    port: u16,
    /// Empty unless a proxy serves the API below a path.
    prefix: String,
}

impl ServerUrl {
    pub fn is_tls(&self) -> bool {
        self.is_tls
    }

    pub(crate) fn address(&self) -> (&str, u16) {
        (self.host.trim_matches(['[', ']']), self.port)
    }

    /// For a request's head.
    pub(crate) fn host_and_path(&self, route: &str) -> (String, String) {
        (format!("{}:{}", self.host, self.port), format!("{}{route}", self.prefix))
    }

    pub(crate) fn websocket(&self) -> String {
        format!("{}/deuteron/v1/agent", self.to_string().replacen("http", "ws", 1))
    }
}

impl FromStr for ServerUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected http[s]://HOST[:PORT][/PATH], such as http://192.0.2.10:9696";
        let uri: Uri = text.parse().map_err(|_| EXPECTED)?;
        let (Some(scheme @ ("http" | "https")), Some(authority), None) =
            (uri.scheme_str(), uri.authority(), uri.query())
        else {
            return Err(EXPECTED);
        };
        let (host, is_tls) = (authority.host(), scheme == "https");
        let port = match authority.as_str().strip_prefix(host).filter(|_| !host.is_empty()) {
            Some("") => Some(if is_tls { 443 } else { 80 }),
            after_host => after_host.and_then(|rest| rest.strip_prefix(':')?.parse().ok()),
        };
        let prefix = uri.path().trim_end_matches('/').trim_end_matches("/v2.0").to_owned();
        Ok(Self { is_tls, host: host.to_owned(), port: port.ok_or(EXPECTED)?, prefix })
    }
}

impl fmt::Display for ServerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.is_tls { "https" } else { "http" };
        write!(f, "{scheme}://{}:{}{}", self.host, self.port, self.prefix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_agents_endpoint_lies_below_the_api() {
        for (text, root) in [
            ("http://server:9696", "ws://server:9696"),
            ("http://[::1]:9696/v2.0/", "ws://[::1]:9696"),
            ("https://server", "wss://server:443"),
            ("http://server/networking/", "ws://server:80/networking"),
        ] {
            assert_eq!(text.parse::<ServerUrl>().unwrap().websocket(), format!("{root}/deuteron/v1/agent"));
        }
        for text in
            ["", "server:9696", "ftp://server", "http://:1", "http://a:b@c", "http://a:99999", "http://a?b"]
        {
            assert!(text.parse::<ServerUrl>().is_err(), "{text}");
        }
    }
}
