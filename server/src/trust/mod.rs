//! How nodes show who they are. `docs/operators/trust.md` tells the story.

mod authority;
pub(crate) mod journal;
mod node_port;
mod records;
mod refusals;
mod rotation;
mod routes;

use std::convert::Infallible;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use axum::http::HeaderMap;
use deuteron_tls::{Acceptor, Authority, Certificate, TlsError};
use deuteron_topology::Model;
use ipnet::IpNet;

use crate::access::Caller;
use crate::cloud::Cloud;
use crate::error::{ApiError, Result};
use crate::resource::Transaction;
use authority::Issuer;
pub(crate) use authority::{NodeTrust, StoredAuthority, is_behind};
pub(crate) use node_port::NodePort;
pub use node_port::SwitchArrival;
pub(crate) use records::register;
pub use rotation::{AuthorityKind, AuthorityStatus, AuthoritySummary, Retirement, Rotation};
pub use routes::{IssuedToken, Revocation, TokenRequest};
pub(crate) use routes::{for_anyone, for_operators};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TrustConfig {
    /// The operator's authority, as the files of its certificates and its key.
    pub authority: Option<(PathBuf, PathBuf)>,
    /// The same for the one that a rotation can move to.
    pub next_authority: Option<(PathBuf, PathBuf)>,
    /// The file in which this server keeps what no restore may undo.
    pub journal: Option<PathBuf>,
    pub certificate_lifetime: Duration,
    /// Where nodes that have never joined may connect from, with no certificate.
    pub plain_networks: Vec<IpNet>,
}

impl Default for TrustConfig {
    fn default() -> Self {
        Self {
            authority: None,
            next_authority: None,
            journal: None,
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
    /// This server's.
    url: String,
    own: Option<Arc<Authority>>,
    own_next: Option<Arc<Authority>>,
    keys: Mutex<Option<Arc<Keys>>>,
    /// Held while the journal is read and written.
    journal: tokio::sync::Mutex<()>,
}

/// The authorities in force, ready to sign.
struct Keys {
    stored: StoredAuthority,
    current: Arc<Authority>,
    /// Also `None` if this server lacks its files.
    next: Option<Arc<Authority>>,
    /// With the time at which its certificate is half spent.
    acceptor: Mutex<Option<(Acceptor, SystemTime)>>,
}

impl Trust {
    pub fn new(config: TrustConfig, url: String, cloud: Cloud) -> Result<Arc<Self>, TlsError> {
        let read = |files: &Option<(PathBuf, PathBuf)>| {
            files.as_ref().map(|(certificates, key)| Authority::from_files(certificates, key).map(Arc::new))
        };
        let (own, own_next) =
            (read(&config.authority).transpose()?, read(&config.next_authority).transpose()?);
        let retired = StoredAuthority::of(&cloud.store.snapshot()).map(|it| it.retired.clone());
        if own.iter().chain(&own_next).any(|it| retired.iter().flatten().any(|old| *old == fingerprint(it))) {
            tracing::warn!("[deuteron] names the files of a retired authority; take those keys out");
        }
        let (keys, journal) = Default::default();
        Ok(Arc::new(Self { config, cloud, url, own, own_next, keys, journal }))
    }

    /// Does what this server owes the database and its journal, whenever the records change.
    pub async fn keep(&self) -> Infallible {
        tokio::join!(self.keep_journal(), self.report_readiness()).0
    }

    /// An operator's authority that the database has never heard of takes the place of all that it has.
    fn in_force(&self, model: &Model) -> Option<StoredAuthority> {
        let stored = StoredAuthority::of(model);
        let is_new =
            |own: &&Authority| stored.is_none_or(|it| !it.fingerprints().contains(&fingerprint(own)));
        let own = self.own.as_deref().filter(is_new).map(in_files);
        own.map(StoredAuthority::new).or_else(|| stored.cloned())
    }

    /// `None` if its key is in files that this server lacks.
    fn load(&self, issuer: &Issuer) -> Result<Option<Arc<Authority>>> {
        let Some(key) = &issuer.key else {
            let wanted = issuer.fingerprint();
            return Ok(self.own.iter().chain(&self.own_next).find(|it| fingerprint(it) == wanted).cloned());
        };
        Ok(Some(Authority::new(&issuer.certificate, key).map_err(ApiError::internal)?.into()))
    }

    /// `None` until the first token is made, on any server.
    async fn keys(&self) -> Result<Option<Arc<Keys>>> {
        if self.own.is_none() && StoredAuthority::of(&self.cloud.store.snapshot()).is_none() {
            self.cloud.cluster.catch_up().await?;
        }
        self.keys_in(&self.cloud.store.snapshot())
    }

    fn keys_in(&self, model: &Model) -> Result<Option<Arc<Keys>>> {
        let Some(stored) = self.in_force(model) else { return Ok(None) };
        let mut known = self.keys.lock().unwrap_or_else(PoisonError::into_inner);
        if known.as_ref().is_none_or(|known| known.stored != stored) {
            let current =
                self.load(&stored.current)?.ok_or_else(|| lacking(&stored.current, "node_ca_file"))?;
            let next = stored.next.as_ref().map(|next| self.load(next)).transpose()?.flatten();
            *known = Some(Arc::new(Keys { stored, current, next, acceptor: Mutex::default() }));
        }
        Ok(known.clone())
    }

    async fn existing_keys(&self) -> Result<Arc<Keys>> {
        self.keys().await?.ok_or_else(no_authority)
    }

    async fn keys_or_new(&self) -> Result<Arc<Keys>> {
        if self.keys().await?.is_none() {
            let fresh = StoredAuthority::new(generate()?);
            let store = move |tx: &mut Transaction| match StoredAuthority::of(tx.model()) {
                Some(_) => Ok(()),
                None => tx.put(fresh),
            };
            self.cloud.write(Caller::system(), store).await?;
        }
        self.existing_keys().await
    }

    async fn acceptor(&self) -> Result<Acceptor> {
        let (keys, lifetime) = (self.existing_keys().await?, self.config.certificate_lifetime);
        let mut current = keys.acceptor.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((acceptor, _)) = current.as_ref().filter(|(_, due)| SystemTime::now() < *due) {
            return Ok(acceptor.clone());
        }
        let next = keys.stored.next.as_ref().map(|next| next.certificate.as_str());
        let acceptor = keys.current.acceptor(lifetime, next).map_err(ApiError::internal)?;
        *current = Some((acceptor.clone(), SystemTime::now() + lifetime / 2));
        Ok(acceptor)
    }
}

impl Keys {
    /// Who should sign nodes' certificates.
    fn newest(&self) -> Result<&Authority> {
        match &self.stored.next {
            Some(next) => self.next.as_deref().ok_or_else(|| lacking(next, "next_node_ca_file")),
            None => Ok(&self.current),
        }
    }

    fn is_from_newest(&self, certificate: &Certificate) -> bool {
        self.stored.next.as_ref().is_none_or(|next| certificate.names_as_issuer(&next.certificate))
    }
}

fn generate() -> Result<Issuer> {
    let (certificate, key) = Authority::generate().map_err(ApiError::internal)?;
    Ok(Issuer { certificate, key: Some(key) })
}

fn in_files(authority: &Authority) -> Issuer {
    Issuer { certificate: authority.certificates().into(), key: None }
}

fn fingerprint(authority: &Authority) -> String {
    Certificate::fingerprint(authority.certificates())
}

fn no_authority() -> ApiError {
    ApiError::conflict("Conflict", "No node can join yet. Run `deuteron node token`.")
}

fn lacking(issuer: &Issuer, key: &str) -> ApiError {
    let fingerprint = issuer.fingerprint();
    let message =
        format_args!("This server lacks the authority {fingerprint:.16}. Name it in [deuteron] {key}.");
    ApiError::conflict("Conflict", message)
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
