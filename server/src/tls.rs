//! TLS for the server's own connections.

/// Chooses the process's cryptography, which an HTTP client needs before it is built.
pub fn install_provider() {
    // This fails only if a provider is in place already.
    #[expect(deprecated, reason = "ring lacks only post-quantum key exchange")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}
