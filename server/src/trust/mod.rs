//! How nodes show who they are. `docs/trust.md` tells the story.

mod node_port;
mod records;
mod routes;

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use axum::http::HeaderMap;
use deuteron_tls::{Acceptor, Authority, TlsError};
use ipnet::IpNet;

use crate::access::Caller;
use crate::cloud::Cloud;
use crate::error::{ApiError, Result};
pub(crate) use node_port::NodePort;
pub use node_port::SwitchArrival;
use records::StoredAuthority;
pub(crate) use records::register;
pub use routes::{IssuedToken, Revocation, TokenRequest};
pub(crate) use routes::{for_anyone, for_operators};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TrustConfig {
    /// The operator's authority, as the files of its certificates and its key.
    pub authority: Option<(PathBuf, PathBuf)>,
    pub certificate_lifetime: Duration,
    /// Where nodes that have never joined may connect from, with no certificate.
    pub plain_networks: Vec<IpNet>,
}

impl Default for TrustConfig {
    fn default() -> Self {
        Self {
            authority: None,
            certificate_lifetime: Duration::from_secs(90 * 86_400),
            plain_networks: ["127.0.0.0/8", "::1/128"].iter().flat_map(|network| network.parse()).collect(),
        }
    }
}

impl TrustConfig {
    fn admits_plain(&self, peer: IpAddr) -> bool {
        self.plain_networks.iter().any(|network| network.contains(&peer.to_canonical()))
    }

    /// Through a proxy every client would seem to come from the proxy's own address. A web page can
    /// open a WebSocket to anywhere, but must name its origin.
    pub(crate) fn admits_plain_agent(&self, peer: IpAddr, headers: &HeaderMap) -> bool {
        let foreign = ["forwarded", "x-forwarded-for", "x-forwarded-proto", "x-real-ip", "via", "origin"];
        self.admits_plain(peer) && !foreign.iter().any(|&name| headers.contains_key(name))
    }
}

/// This server's hold on the authority.
pub(crate) struct Trust {
    config: TrustConfig,
    cloud: Cloud,
    authority: Mutex<Option<Arc<Authority>>>,
    /// With the time at which its certificate is half spent.
    acceptor: Mutex<Option<(Acceptor, SystemTime)>>,
}

impl Trust {
    pub fn new(config: TrustConfig, cloud: Cloud) -> Result<Arc<Self>, TlsError> {
        let files = config.authority.as_ref();
        let authority =
            files.map(|(certificates, key)| Authority::from_files(certificates, key)).transpose()?;
        let authority = Mutex::new(authority.map(Arc::new));
        Ok(Arc::new(Self { config, cloud, authority, acceptor: Mutex::default() }))
    }

    /// `None` until the first token is made, on any server. Restoring a backup may replace it.
    async fn authority(&self) -> Result<Option<Arc<Authority>>> {
        let known = || self.authority.lock().unwrap_or_else(PoisonError::into_inner);
        if self.config.authority.is_some() {
            return Ok(known().clone());
        }
        if self.cloud.store.snapshot().all::<StoredAuthority>().next().is_none() {
            self.cloud.cluster.catch_up().await?;
        }
        let (model, mut known) = (self.cloud.store.snapshot(), known());
        let Some(stored) = model.all::<StoredAuthority>().next() else { return Ok(None) };
        if known.as_ref().is_none_or(|known| known.certificates() != stored.certificate) {
            let authority = Authority::new(&stored.certificate, &stored.key).map_err(ApiError::internal)?;
            *known = Some(authority.into());
            *self.acceptor.lock().unwrap_or_else(PoisonError::into_inner) = None;
        }
        Ok(known.clone())
    }

    async fn existing_authority(&self) -> Result<Arc<Authority>> {
        let missing = || ApiError::conflict("Conflict", "No node can join yet. Run `deuteron node token`.");
        self.authority().await?.ok_or_else(missing)
    }

    async fn authority_or_new(&self) -> Result<Arc<Authority>> {
        if self.authority().await?.is_none() {
            let (certificate, key) = Authority::generate().map_err(ApiError::internal)?;
            let fresh = StoredAuthority { certificate, key };
            self.cloud.write(Caller::system(), move |tx| fresh.store_if_first(tx)).await?;
        }
        self.existing_authority().await
    }

    async fn acceptor(&self) -> Result<Acceptor> {
        let (authority, lifetime) = (self.existing_authority().await?, self.config.certificate_lifetime);
        let mut current = self.acceptor.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((acceptor, _)) = current.as_ref().filter(|(_, due)| SystemTime::now() < *due) {
            return Ok(acceptor.clone());
        }
        let acceptor = authority.acceptor(lifetime).map_err(ApiError::internal)?;
        *current = Some((acceptor.clone(), SystemTime::now() + lifetime / 2));
        Ok(acceptor)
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
