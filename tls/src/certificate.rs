//! The few fields of a certificate that Deuteron reads. Verification is left to rustls.

use std::time::{Duration, SystemTime};

use rcgen::{DistinguishedName, DnType, DnValue};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use sha2::{Digest, Sha256};
use x509_parser::asn1_rs::Tag;
use x509_parser::x509::X509Name;

use crate::PublicKey;

/// Certificates start this long before they are made, for machines whose clocks are behind.
pub(crate) const BACKDATING: Duration = Duration::from_secs(3600);
const COMMON_NAME: [u64; 4] = [2, 5, 4, 3];

/// A distinguished name.
type Name = Vec<Attribute>;

#[derive(PartialEq)]
struct Attribute {
    oid: Vec<u64>,
    tag: Tag,
    value: Vec<u8>,
}

pub struct Certificate {
    issuer: Name,
    subject: Name,
    key: Vec<u8>,
    starts: SystemTime,
    pub ends: SystemTime,
}

impl Certificate {
    /// Parses the first certificate in the text.
    pub fn from_pem(text: &str) -> Option<Self> {
        Self::from_der(&CertificateDer::from_pem_slice(text.as_bytes()).ok()?)
    }

    /// The SHA-256 of the first certificate in the text, in hexadecimal.
    pub fn fingerprint(text: &str) -> String {
        let first = CertificateDer::from_pem_slice(text.as_bytes());
        first.map(|der| hex::encode(Sha256::digest(&*der))).unwrap_or_default()
    }

    /// Whether a certificate of one text has the subject of one of the other.
    pub fn share_a_subject(one: &str, other: &str) -> bool {
        let subjects = |text: &str| -> Vec<Name> {
            let all = CertificateDer::pem_slice_iter(text.as_bytes()).flatten();
            all.filter_map(|der| Some(Self::from_der(&der)?.subject)).collect()
        };
        let others = subjects(other);
        subjects(one).iter().any(|subject| others.contains(subject))
    }

    /// Whether its issuer is the subject of the first certificate in the text. This checks no signature.
    pub fn names_as_issuer(&self, text: &str) -> bool {
        Self::from_pem(text).is_some_and(|authority| authority.subject == self.issuer)
    }

    pub fn from_der(der: &[u8]) -> Option<Self> {
        let (rest, parsed) = x509_parser::parse_x509_certificate(der).ok()?;
        rest.is_empty().then_some(Self {
            issuer: name(parsed.issuer())?,
            subject: name(parsed.subject())?,
            key: parsed.public_key().subject_public_key.data.to_vec(),
            starts: parsed.validity().not_before.to_datetime().into(),
            ends: parsed.validity().not_after.to_datetime().into(),
        })
    }

    pub fn common_name(&self) -> Option<&str> {
        let Attribute { tag, value, .. } = self.subject.iter().find(|it| it.oid == COMMON_NAME)?;
        let is_text = [Tag::Utf8String, Tag::PrintableString, Tag::Ia5String].contains(tag);
        std::str::from_utf8(value).ok().filter(|_| is_text)
    }

    pub fn key(&self) -> Option<PublicKey> {
        PublicKey::from_point(&self.key)
    }

    /// The lifetime that was asked of the [`Authority`](crate::Authority) that issued it.
    pub fn lifetime(&self) -> Duration {
        self.ends.duration_since(self.starts + BACKDATING).unwrap_or_default()
    }

    pub(crate) fn is_root(&self) -> bool {
        self.issuer == self.subject
    }

    /// The subject, as closely as rcgen can write it.
    pub(crate) fn subject(&self) -> Option<DistinguishedName> {
        let mut name = DistinguishedName::new();
        for Attribute { oid, tag, value } in &self.subject {
            let text = std::str::from_utf8(value).ok()?;
            let value = match *tag {
                Tag::PrintableString => DnValue::PrintableString(text.try_into().ok()?),
                Tag::Ia5String => DnValue::Ia5String(text.try_into().ok()?),
                _ => DnValue::Utf8String(text.into()),
            };
            name.push(DnType::from_oid(oid), value);
        }
        Some(name)
    }
}

fn name(name: &X509Name) -> Option<Name> {
    let attributes = name.iter_attributes().map(|it| {
        Some(Attribute {
            oid: it.attr_type().iter()?.collect(),
            tag: it.attr_value().tag(),
            value: it.as_slice().into(),
        })
    });
    attributes.collect()
}
