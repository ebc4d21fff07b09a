//! TLS for both ends of a connection, from the PEM files that operators name or from the nodes' authority.

mod authority;
mod certificate;
mod client;
mod key;
mod pem;
mod server;
mod token;
mod verifier;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use tokio::io::{AsyncRead, AsyncWrite};

pub use authority::{AGENT_PROTOCOL, Authority, SERVER_NAME};
pub use certificate::Certificate;
pub use client::{ClientTls, Connector};
pub use key::PublicKey;
pub use server::{Acceptor, ServerTls};
pub use token::JoinToken;

/// A connection, with or without TLS.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot use {} for TLS: {reason}", file.display())]
    File { file: PathBuf, reason: String },
    #[error("a TLS key is named, but no certificate to go with it")]
    KeyAlone,
    #[error("cannot set up TLS: {0}")]
    Setup(#[from] rustls::Error),
    #[error("the nodes' authority is unfit: {0}")]
    Authority(&'static str),
    #[error("cannot make a certificate: {0}")]
    Issue(#[from] rcgen::Error),
    #[error("cannot make an HTTP client")]
    Http(#[from] reqwest::Error),
}

impl TlsError {
    fn in_file(file: &Path, reason: impl ToString) -> Self {
        Self::File { file: file.into(), reason: reason.to_string() }
    }
}

#[expect(deprecated, reason = "ring lacks only post-quantum key exchange")]
fn provider() -> Arc<CryptoProvider> {
    let mut provider = rustls::crypto::ring::default_provider();
    // A client's first offer, as OpenSSL has it. The node port would refuse P-384, at the cost of a round trip.
    provider.kx_groups.sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
    provider.into()
}

/// Chooses the process's cryptography, for a library that makes its own TLS settings.
pub fn install_provider() {
    // This fails only if a provider is in place already.
    let _ = CryptoProvider::clone(&provider()).install_default();
}

fn random<const N: usize>() -> Result<[u8; N], rustls::Error> {
    let mut bytes = [0; N];
    provider().secure_random.fill(&mut bytes)?;
    Ok(bytes)
}
