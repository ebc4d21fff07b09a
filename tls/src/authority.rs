//! The certificate authority that signs the certificates of a cloud's servers and nodes.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, SerialNumber,
};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, UnixTime};
use rustls::server::{NoServerSessionStorage, ParsedCertificate, WebPkiClientVerifier};
use rustls::{RootCertStore, ServerConfig};

use crate::certificate::BACKDATING;
use crate::verifier::{ALGORITHMS, is_ca_used_as_end_entity};
use crate::{Acceptor, Certificate, PublicKey, TlsError, key, provider, random};

/// The name in every server's certificate. It is never looked up.
pub const SERVER_NAME: &str = "server.deuteron.internal";
/// The ALPN protocol that an agent offers. A switch offers none.
pub const AGENT_PROTOCOL: &[u8] = b"http/1.1";
const OWN_LIFETIME: Duration = Duration::from_secs(30 * 365 * 86_400);

pub struct Authority {
    certificates: String,
    anchor: Arc<RootCertStore>,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    /// A new authority's certificate and key, in PEM form.
    pub fn generate() -> Result<(String, String), TlsError> {
        // OpenSSL tells the authorities of a bundle apart by their names.
        let name = format!("Deuteron node authority {}", hex::encode(random::<8>()?));
        let (mut params, key) = (params(&name, OWN_LIFETIME)?, key::generate()?);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok((params.self_signed(&key)?.pem(), key.serialize_pem()))
    }

    pub fn from_files(certificates: &Path, key: &Path) -> Result<Self, TlsError> {
        let read = |file| std::fs::read_to_string(file).map_err(|error| TlsError::in_file(file, error));
        let text = read(certificates)?;
        // The server sends this text to anyone who asks, so it must not hold a key.
        if text.contains("PRIVATE KEY") {
            return Err(TlsError::in_file(certificates, "it holds a key; give the key a file of its own"));
        }
        Self::new(text.trim_start_matches('\u{feff}'), &read(key)?).map_err(|error| match error {
            TlsError::Authority(reason) => TlsError::in_file(certificates, reason),
            other => other,
        })
    }

    /// `certificates` are the authority's own, then its issuers' up to the root.
    pub fn new(certificates: &str, key: &str) -> Result<Self, TlsError> {
        let invalid = TlsError::Authority;
        let chain: Vec<_> = CertificateDer::pem_slice_iter(certificates.as_bytes()).flatten().collect();
        let (own, last) =
            chain.first().zip(chain.last()).ok_or(invalid("expected certificates in PEM form"))?;
        if !Certificate::from_der(last).is_some_and(|last| last.is_root()) {
            return Err(invalid("Open vSwitch needs the issuers too; add them, up to the root"));
        }
        let key = PrivatePkcs8KeyDer::from_pem_slice(key.as_bytes()).ok();
        let key = key.and_then(|key| KeyPair::try_from(&key).ok());
        let key = key
            .ok_or(invalid("its key must be in PKCS #8 form with no passphrase, as `openssl pkey` writes"))?;
        let mut params = CertificateParams::default();
        let subject = Certificate::from_der(own).and_then(|own| own.subject());
        params.distinguished_name = subject.ok_or(invalid("its subject cannot be read"))?;
        let mut anchor = RootCertStore::empty();
        anchor.add(own.clone())?;
        let issuer = Issuer::new(params, key);
        let authority = Self { certificates: certificates.into(), anchor: anchor.into(), issuer };

        if !authority.verify(own).is_err_and(|error| is_ca_used_as_end_entity(&error)) {
            return Err(invalid("it is not an authority's certificate, or is not valid today"));
        }
        if authority.verify(&authority.server_identity(BACKDATING)?.0).is_err() {
            return Err(invalid(
                "the key is not its own, or its subject repeats an attribute, or it constrains names",
            ));
        }
        Ok(authority)
    }

    pub fn certificates(&self) -> &str {
        &self.certificates
    }

    /// A node's certificate, in PEM form. It is a client's, so no node can pass for a server.
    pub fn certify(&self, host: &str, key: &PublicKey, lifetime: Duration) -> Result<String, TlsError> {
        let mut params = params(host, lifetime)?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        Ok(params.signed_by(key, &self.issuer)?.pem())
    }

    /// Makes the node port's TLS settings, with a new key that is never stored. A client may present no
    /// certificate, because a joining node has none. It may also present one from `successor`, the authority
    /// that a rotation is moving to.
    pub fn acceptor(&self, lifetime: Duration, successor: Option<&str>) -> Result<Acceptor, TlsError> {
        let mut anchors = RootCertStore::clone(&self.anchor);
        anchors.add_parsable_certificates(
            successor.and_then(|it| CertificateDer::from_pem_slice(it.as_bytes()).ok()),
        );
        let clients = WebPkiClientVerifier::builder_with_provider(anchors.into(), provider());
        let clients = clients.allow_unauthenticated().build();
        let (certificate, key) = self.server_identity(lifetime)?;
        // rustls picks P-384 whenever both ends support it. That costs many times more processor time, which
        // matters when a whole cloud reconnects, and the other groups are as strong as the certificates'
        // keys.
        let mut crypto = Arc::unwrap_or_clone(provider());
        crypto.kx_groups.retain(|group| group.name() != rustls::NamedGroup::secp384r1);
        let mut config = ServerConfig::builder_with_provider(crypto.into())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(clients.map_err(|_| TlsError::Authority("it has no certificate"))?)
            .with_single_cert(vec![certificate], key.into())?;
        config.alpn_protocols = vec![AGENT_PROTOCOL.into()];
        // A resumed session would outlive its certificate.
        (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
        Ok(Acceptor::new(config))
    }

    fn server_identity(
        &self,
        lifetime: Duration,
    ) -> Result<(CertificateDer<'static>, PrivatePkcs8KeyDer<'static>), TlsError> {
        let (mut params, key) = (params(SERVER_NAME, lifetime)?, key::generate()?);
        params.subject_alt_names = vec![rcgen::SanType::DnsName(SERVER_NAME.try_into()?)];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        Ok((params.signed_by(&key, &self.issuer)?.der().clone(), key.serialize_der().into()))
    }

    fn verify(&self, certificate: &CertificateDer) -> Result<(), rustls::Error> {
        let parsed = ParsedCertificate::try_from(certificate)?;
        verify_server_cert_signed_by_trust_anchor(&parsed, &self.anchor, &[], UnixTime::now(), ALGORITHMS.all)
    }
}

fn params(name: &str, lifetime: Duration) -> Result<CertificateParams, TlsError> {
    let (mut params, now) = (CertificateParams::default(), SystemTime::now());
    params.distinguished_name.push(DnType::CommonName, name);
    (params.not_before, params.not_after) = ((now - BACKDATING).into(), (now + lifetime).into());
    params.serial_number = Some(SerialNumber::from_slice(&random::<16>()?));
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    Ok(params)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nodes_certificate_says_its_name_and_key_and_is_no_servers() {
        let (certificate, key) = Authority::generate().unwrap();
        let authority = Authority::new(&certificate, &key).unwrap();
        let (public, _) = PublicKey::generate().unwrap();
        let (host, lifetime) = ("nœud, CN=".repeat(20), Duration::from_secs(90));
        let issued = authority.certify(&host, &public.to_string().parse().unwrap(), lifetime).unwrap();
        let read = Certificate::from_pem(&issued).unwrap();
        assert_eq!((read.common_name(), read.key(), read.lifetime()), (Some(&*host), Some(public), lifetime));
        assert!(authority.verify(&CertificateDer::from_pem_slice(issued.as_bytes()).unwrap()).is_err());

        let (_, other_key) = Authority::generate().unwrap();
        assert!(Authority::new(&certificate, &other_key).is_err());
    }

    #[tokio::test]
    async fn the_node_port_takes_a_clients_first_offer_which_is_x25519() {
        let (certificate, key) = Authority::generate().unwrap();
        let acceptor = Authority::new(&certificate, &key).unwrap().acceptor(BACKDATING, None).unwrap();
        let client = crate::ClientTls { insecure: true, ..Default::default() }.connector().unwrap();
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let calling = tokio::net::TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (called, _) = listener.accept().await.unwrap();
        let (accepted, _) =
            tokio::try_join!(acceptor.accept(called), client.secure(SERVER_NAME, calling)).unwrap();
        let (_, session) = accepted.get_ref();
        assert_eq!(session.negotiated_key_exchange_group().unwrap().name(), rustls::NamedGroup::X25519);
        assert_eq!(session.handshake_kind(), Some(rustls::HandshakeKind::Full));
    }
}
