//! How nodes are authenticated: join tokens, certificates, and the authority that signs them. See
//! `docs/operators/trust.md`.

mod authority;
mod log_limiter;
mod node_port;
mod records;
mod rotation;
mod routes;
pub(crate) mod state_file;

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use deuteron_tls::{Acceptor, Authority, Certificate, TlsError};
use deuteron_topology::Model;

use crate::access::Caller;
use crate::cloud::Cloud;
use crate::config::trust::TrustConfig;
use crate::error::{ApiError, Result};
use crate::resource::Transaction;
use authority::Issuer;
pub(crate) use authority::{NodeTrust, StoredAuthority, is_behind};
pub use node_port::AcceptedSwitch;
pub(crate) use node_port::NodePort;
pub(crate) use records::register;
pub(crate) use routes::{operator_routes, public_routes};

/// This server's access to the nodes' certificate authority.
pub(crate) struct Trust {
    config: TrustConfig,
    cloud: Cloud,
    /// This server's URL.
    url: String,
    configured: Option<Arc<Authority>>,
    configured_next: Option<Arc<Authority>>,
    keys: Mutex<Option<Arc<Keys>>>,
    /// Held while the trust state file is read and written.
    state_file: tokio::sync::Mutex<()>,
}

/// The current and next authorities, loaded and ready to sign.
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
        let (configured, configured_next) =
            (read(&config.authority).transpose()?, read(&config.next_authority).transpose()?);
        let retired = StoredAuthority::of(&cloud.store.snapshot()).map(|it| it.retired.clone());
        if configured
            .iter()
            .chain(&configured_next)
            .any(|it| retired.iter().flatten().any(|old| *old == fingerprint(it)))
        {
            tracing::warn!("[deuteron] names the files of a retired authority; take those keys out");
        }
        let (keys, state_file) = Default::default();
        Ok(Arc::new(Self { config, cloud, url, configured, configured_next, keys, state_file }))
    }

    /// Keeps the trust state file, and this server's readiness for a rotation, up to date.
    pub async fn run(&self) -> Infallible {
        tokio::join!(self.maintain_state_file(), self.report_readiness()).0
    }

    /// The stored authority, unless the configuration names one that the database has never had. That one
    /// then replaces it.
    fn effective_authority(&self, model: &Model) -> Option<StoredAuthority> {
        let stored = StoredAuthority::of(model);
        let is_new = |configured: &&Authority| {
            stored.is_none_or(|it| !it.fingerprints().contains(&fingerprint(configured)))
        };
        let configured = self.configured.as_deref().filter(is_new).map(in_files);
        configured.map(StoredAuthority::new).or_else(|| stored.cloned())
    }

    /// `None` if its key is in files that this server lacks.
    fn load(&self, issuer: &Issuer) -> Result<Option<Arc<Authority>>> {
        let Some(key) = &issuer.key else {
            let wanted = issuer.fingerprint();
            return Ok(self
                .configured
                .iter()
                .chain(&self.configured_next)
                .find(|it| fingerprint(it) == wanted)
                .cloned());
        };
        Ok(Some(Authority::new(&issuer.certificate, key).map_err(ApiError::internal)?.into()))
    }

    /// `None` until the first token is made, on any server.
    async fn keys(&self) -> Result<Option<Arc<Keys>>> {
        if self.configured.is_none() && StoredAuthority::of(&self.cloud.store.snapshot()).is_none() {
            self.cloud.cluster.catch_up().await?;
        }
        self.keys_in(&self.cloud.store.snapshot())
    }

    fn keys_in(&self, model: &Model) -> Result<Option<Arc<Keys>>> {
        let Some(stored) = self.effective_authority(model) else { return Ok(None) };
        let mut known = self.keys.lock().unwrap_or_else(PoisonError::into_inner);
        if known.as_ref().is_none_or(|known| known.stored != stored) {
            let current = self
                .load(&stored.current)?
                .ok_or_else(|| missing_authority(&stored.current, "node_ca_file"))?;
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
            Some(next) => self.next.as_deref().ok_or_else(|| missing_authority(next, "next_node_ca_file")),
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

fn missing_authority(issuer: &Issuer, key: &str) -> ApiError {
    let fingerprint = issuer.fingerprint();
    let message =
        format_args!("This server lacks the authority {fingerprint:.16}. Name it in [deuteron] {key}.");
    ApiError::conflict("Conflict", message)
}
