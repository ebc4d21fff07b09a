//! How a client verifies a server's certificate.

use std::path::Path;
use std::sync::LazyLock;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use crate::{TlsError, pem, provider};

/// Read at the first handshake, so that a client of plain HTTP never pays for them.
static SYSTEM: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});
pub static ALGORITHMS: LazyLock<WebPkiSupportedAlgorithms> =
    LazyLock::new(|| provider().signature_verification_algorithms);

#[derive(Debug)]
pub enum ServerVerifier {
    Insecure,
    System,
    File { roots: RootCertStore, certificates: Vec<CertificateDer<'static>> },
}

impl ServerVerifier {
    pub fn in_file(file: &Path) -> Result<Self, TlsError> {
        let certificates = pem::certificates(file)?;
        Ok(Self::File { roots: pem::authorities(file, &certificates)?, certificates })
    }
}

/// `openssl req -x509` marks what it makes as an authority's, which webpki refuses for a server.
/// It says so only after it has checked the dates.
pub fn is_ca_used_as_end_entity(error: &Error) -> bool {
    matches!(error, Error::InvalidCertificate(CertificateError::Other(other))
        if matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity)))
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (roots, is_listed) = match self {
            Self::Insecure => return Ok(ServerCertVerified::assertion()),
            Self::System => (&*SYSTEM, false),
            Self::File { roots, certificates } => (roots, certificates.contains(own)),
        };
        let parsed = ParsedCertificate::try_from(own)?;
        match verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, ALGORITHMS.all) {
            Err(error) if is_ca_used_as_end_entity(&error) && is_listed => {}
            Err(error) if is_ca_used_as_end_entity(&error) => {
                return Err(CertificateError::UnknownIssuer.into());
            }
            result => result?,
        }
        verify_server_name(&parsed, name).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self {
            // Anyone can make a certificate that would pass, and this one may be too old to parse.
            Self::Insecure => Ok(HandshakeSignatureValid::assertion()),
            _ => verify_tls12_signature(message, certificate, signed, &ALGORITHMS),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self {
            Self::Insecure => Ok(HandshakeSignatureValid::assertion()),
            _ => verify_tls13_signature(message, certificate, signed, &ALGORITHMS),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        ALGORITHMS.supported_schemes()
    }
}
