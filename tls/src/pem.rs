//! Reads certificates and keys. Errors name the file and quote nothing of it.

use std::path::Path;
use std::sync::Arc;

use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use crate::{TlsError, provider};

fn read(file: &Path) -> Result<Vec<u8>, TlsError> {
    let bytes = std::fs::read(file).map_err(|error| TlsError::in_file(file, error))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).into())
}

pub fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(file)?).collect();
    let found = found.ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| TlsError::in_file(file, "expected certificates in PEM form"))
}

/// A system's bundle may hold a few that cannot be parsed, and those are passed over.
pub fn authorities(file: &Path, certificates: &[CertificateDer<'static>]) -> Result<RootCertStore, TlsError> {
    let mut roots = RootCertStore::empty();
    match roots.add_parsable_certificates(certificates.iter().cloned()) {
        (0, _) => Err(TlsError::in_file(file, "none of its certificates can be parsed")),
        _ => Ok(roots),
    }
}

/// Without a file of its own, the key is sought beside the certificate, in the same file.
pub fn identity(chain: &Path, key: Option<&Path>) -> Result<Arc<SingleCertAndKey>, TlsError> {
    let (certificates, key_file) = (certificates(chain)?, key.unwrap_or(chain));
    let key = PrivateKeyDer::from_pem_slice(&read(key_file)?)
        .map_err(|_| TlsError::in_file(key_file, "expected a private key in PEM form, with no passphrase"))?;
    match CertifiedKey::from_der(certificates, key, &provider()) {
        Ok(identity) => Ok(Arc::new(identity.into())),
        Err(rustls::Error::InconsistentKeys(_)) => Err(TlsError::in_file(
            key_file,
            format_args!("it is not the key of the first certificate in {}", chain.display()),
        )),
        Err(error @ rustls::Error::InvalidCertificate(_)) => {
            Err(TlsError::in_file(chain, format_args!("expected an X.509 version 3 certificate ({error})")))
        }
        Err(error) => Err(TlsError::in_file(key_file, error)),
    }
}
