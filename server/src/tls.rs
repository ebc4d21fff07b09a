//! TLS for the server's own connections.

pub use deuteron_tls::{ClientTls, ServerTls, TlsError, install_provider};
