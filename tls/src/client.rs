//! TLS clients.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use reqwest::redirect::Policy;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::verifier::ServerVerifier;
use crate::{Stream, TlsError, pem, provider};

/// The four options that every OpenStack client has. The default trusts the system's authorities.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClientTls {
    /// The authorities to trust, in the place of the system's.
    pub cafile: Option<PathBuf>,
    /// Shown to a server that asks. It holds the key too, if there is no `keyfile`.
    pub certfile: Option<PathBuf>,
    pub keyfile: Option<PathBuf>,
    /// Accepts any certificate.
    pub insecure: bool,
}

impl ClientTls {
    /// These settings for an `https://` URL, and else the default: installers name files that only
    /// a cloud with TLS has.
    pub fn for_url(&self, url: &str) -> Self {
        if url.starts_with("https:") { self.clone() } else { Self::default() }
    }

    /// Reads the files.
    pub fn config(&self) -> Result<ClientConfig, TlsError> {
        let verifier = match &self.cafile {
            _ if self.insecure => ServerVerifier::Insecure,
            Some(file) => ServerVerifier::in_file(file)?,
            None => ServerVerifier::System,
        };
        let builder =
            ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        match (&self.certfile, self.keyfile.as_deref()) {
            (Some(chain), key) => Ok(builder.with_client_cert_resolver(pem::identity(chain, key)?)),
            (None, Some(_)) => Err(TlsError::KeyAlone),
            (None, None) => Ok(builder.with_no_client_auth()),
        }
    }

    /// It uses no proxy and follows no redirect, since either would carry tokens to a host that the
    /// operator did not name.
    pub fn http(&self) -> Result<reqwest::ClientBuilder, TlsError> {
        let builder = reqwest::Client::builder().no_proxy().redirect(Policy::none());
        Ok(builder.tls_backend_preconfigured(self.config()?))
    }

    /// As [`Self::http`].
    pub fn blocking_http(&self) -> Result<reqwest::blocking::ClientBuilder, TlsError> {
        self.http().map(Into::into)
    }

    pub fn connector(&self) -> Result<Connector, TlsError> {
        Ok(Connector(Some(self.config()?.into())))
    }
}

/// Puts TLS on connections. The default leaves them plain.
#[derive(Clone, Debug, Default)]
pub struct Connector(Option<Arc<ClientConfig>>);

impl Connector {
    /// Offers the agents' ALPN protocol, by which the node port tells an agent from a switch.
    #[must_use]
    pub fn for_agent(mut self) -> Self {
        if let Some(config) = &mut self.0 {
            Arc::make_mut(config).alpn_protocols = vec![crate::AGENT_PROTOCOL.into()];
        }
        self
    }

    /// `host` is the name or address that the server's certificate must hold.
    pub async fn secure(&self, host: &str, stream: TcpStream) -> io::Result<Box<dyn Stream>> {
        let Some(config) = &self.0 else { return Ok(Box::new(stream)) };
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        Ok(Box::new(TlsConnector::from(config.clone()).connect(name, stream).await?))
    }
}
