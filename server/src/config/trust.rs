//! How nodes are authenticated.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use axum::http::HeaderMap;
use ipnet::IpNet;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TrustConfig {
    /// The operator's authority, as the files of its certificates and its key.
    pub authority: Option<(PathBuf, PathBuf)>,
    /// The same for the one that a rotation can move to.
    pub next_authority: Option<(PathBuf, PathBuf)>,
    /// The trust state file, in which this server keeps a copy of what no restore may undo.
    pub state_file: Option<PathBuf>,
    pub certificate_lifetime: Duration,
    /// Where nodes that have never joined may connect from, with no certificate.
    pub plain_networks: Vec<IpNet>,
}

impl Default for TrustConfig {
    fn default() -> Self {
        Self {
            authority: None,
            next_authority: None,
            state_file: None,
            certificate_lifetime: Duration::from_secs(90 * 86_400),
            plain_networks: ["127.0.0.0/8", "::1/128"].iter().flat_map(|network| network.parse()).collect(),
        }
    }
}

impl TrustConfig {
    pub(crate) fn admits_plain(&self, peer: IpAddr) -> bool {
        self.plain_networks.iter().any(|network| network.contains(&peer.to_canonical()))
    }

    /// Through a proxy every client would seem to come from the proxy's own address. A web page can
    /// open a WebSocket to anywhere, but must name its origin.
    pub(crate) fn admits_plain_agent(&self, peer: IpAddr, headers: &HeaderMap) -> bool {
        let foreign = ["forwarded", "x-forwarded-for", "x-forwarded-proto", "x-real-ip", "via", "origin"];
        self.admits_plain(peer) && !foreign.iter().any(|&name| headers.contains_key(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_nodes_come_from_loopback_unless_networks_are_listed() {
        let mut config = TrustConfig::default();
        let peers =
            ["::1", "::ffff:127.0.0.1", "::ffff:192.0.2.7", "192.0.3.7"].map(|peer| peer.parse().unwrap());
        assert_eq!(peers.map(|peer| config.admits_plain(peer)), [true, true, false, false]);
        config.plain_networks = vec!["192.0.2.0/24".parse().unwrap()];
        assert_eq!(peers.map(|peer| config.admits_plain(peer)), [false, false, true, false]);
    }
}
