//! TLS for both ends of a connection, from the PEM files that operators name.

mod client;
mod pem;
mod server;
mod trust;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use tokio::io::{AsyncRead, AsyncWrite};

pub use client::{ClientTls, Connector};
pub use server::{Acceptor, ServerTls};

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
    rustls::crypto::ring::default_provider().into()
}

/// Chooses the process's cryptography, for a library that makes its own TLS settings.
pub fn install_provider() {
    // This fails only if a provider is in place already.
    let _ = CryptoProvider::clone(&provider()).install_default();
}
