//! TLS servers.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustls::ServerConfig;
use rustls::server::WebPkiClientVerifier;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::{TlsError, pem, provider};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServerTls {
    /// The server's certificate, then its issuers. It holds the key too, if there is no `key_file`.
    pub cert_file: PathBuf,
    pub key_file: Option<PathBuf>,
    /// With it, every client must show a certificate from one of these authorities.
    pub ca_file: Option<PathBuf>,
    pub handshake_timeout: Duration,
}

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

impl ServerTls {
    pub fn new(cert_file: PathBuf) -> Self {
        Self { cert_file, key_file: None, ca_file: None, handshake_timeout: HANDSHAKE_TIMEOUT }
    }

    /// Reads the files.
    pub fn acceptor(&self) -> Result<Acceptor, TlsError> {
        let clients = match &self.ca_file {
            Some(file) => {
                let roots = pem::authorities(file, &pem::certificates(file)?)?;
                let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider());
                verifier.build().map_err(|error| TlsError::in_file(file, error))?
            }
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(clients)
            .with_cert_resolver(pem::identity(&self.cert_file, self.key_file.as_deref())?);
        Ok(Acceptor { tls: Arc::new(config).into(), timeout: self.handshake_timeout })
    }
}

#[derive(Clone)]
pub struct Acceptor {
    tls: TlsAcceptor,
    timeout: Duration,
}

impl Acceptor {
    pub(crate) fn new(config: ServerConfig) -> Self {
        Self { tls: Arc::new(config).into(), timeout: HANDSHAKE_TIMEOUT }
    }

    /// Call it in the connection's own task, because a client may be slow. The returned stream has the
    /// client's certificate.
    pub async fn accept<S: AsyncRead + AsyncWrite + Unpin>(&self, stream: S) -> io::Result<TlsStream<S>> {
        tokio::time::timeout(self.timeout, self.tls.accept(stream)).await?
    }
}
