//! How the client sees the server, and who the client is, when a proxy may stand between them.

use std::net::{IpAddr, SocketAddr};

use axum::http::HeaderMap;
use axum::http::uri::Authority;

use crate::config::HttpConfig;

/// What the proxy nearest to the client reports. Malformed values are ignored.
#[derive(Default)]
struct Forwarded<'a> {
    proto: Option<&'a str>,
    host: Option<&'a str>,
    client: Option<&'a str>,
    prefix: Option<&'a str>,
}

impl<'a> Forwarded<'a> {
    fn read(config: &HttpConfig, headers: &'a HeaderMap) -> Self {
        if !config.is_behind_proxy {
            return Self::default();
        }
        let first = |name: &str| Some(headers.get(name)?.to_str().ok()?.split(',').next()?.trim());
        let part = |key: &str, older_header| match first("forwarded").filter(|hop| !hop.is_empty()) {
            Some(hop) => parameter(hop, key),
            None => first(older_header),
        };
        Self {
            proto: part("proto", "x-forwarded-proto"),
            host: part("host", "x-forwarded-host"),
            client: part("for", "x-forwarded-for"),
            prefix: first("x-forwarded-prefix"),
        }
    }
}

/// What the links in an answer start with.
pub(super) fn base_url(config: &HttpConfig, headers: &HeaderMap) -> String {
    let Forwarded { proto, host, prefix, .. } = Forwarded::read(config, headers);
    let scheme =
        ["http", "https"].into_iter().find(|known| proto.is_some_and(|it| it.eq_ignore_ascii_case(known)));
    let own = headers.get("host").and_then(|host| host.to_str().ok());
    let is_host = |host: &&str| !host.contains('@') && host.parse::<Authority>().is_ok();
    let host = host.into_iter().chain(own).find(is_host).unwrap_or("localhost");
    let is_path = |path: &&str| {
        path.starts_with('/') && path.chars().all(|c| c.is_ascii_alphanumeric() || "/-._~%".contains(c))
    };
    let prefix = prefix.filter(is_path).unwrap_or_default().trim_end_matches('/');
    format!("{}://{host}{prefix}", scheme.unwrap_or(config.scheme()))
}

/// For logs and traces alone, since a client can write what it likes in the header.
pub(super) fn client(config: &HttpConfig, headers: &HeaderMap, peer: SocketAddr) -> IpAddr {
    Forwarded::read(config, headers).client.and_then(address).unwrap_or(peer.ip()).to_canonical()
}

/// Who connected to the nearest proxy. A client cannot choose this, if that proxy writes the header.
pub(super) fn last_hop(config: &HttpConfig, headers: &HeaderMap, peer: SocketAddr) -> IpAddr {
    let last = |name: &str| {
        Some(headers.get_all(name).iter().next_back()?.to_str().ok()?.rsplit(',').next()?.trim())
    };
    let named = || last("forwarded").map_or_else(|| last("x-forwarded-for"), |hop| parameter(hop, "for"));
    config.is_behind_proxy.then(named).flatten().and_then(address).unwrap_or(peer.ip())
}

fn parameter<'a>(hop: &'a str, key: &str) -> Option<&'a str> {
    hop.split(';').find_map(|pair| {
        let (name, value) = pair.split_once('=')?;
        name.trim().eq_ignore_ascii_case(key).then(|| value.trim().trim_matches('"'))
    })
}

fn address(text: &str) -> Option<IpAddr> {
    let with_port = text.parse().map(|address: SocketAddr| address.ip());
    with_port.or_else(|_| text.trim_matches(['[', ']']).parse()).ok()
}
