//! The few fields of a certificate that we act on. Whether to believe it is for rustls to say.

use std::time::{Duration, SystemTime};

use rcgen::{DistinguishedName, DnType, DnValue};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use sha2::{Digest, Sha256};
use yasna::models::{ObjectIdentifier, TaggedDerValue};
use yasna::{ASN1Result, BERReader, Tag, tags};

use crate::{PublicKey, hex};

/// Certificates start this long before they are made, for machines whose clocks are behind.
pub(crate) const BACKDATING: Duration = Duration::from_secs(3600);
const COMMON_NAME: [u64; 4] = [2, 5, 4, 3];

type Name = Vec<(ObjectIdentifier, TaggedDerValue)>;

pub struct Certificate {
    issuer: Name,
    subject: Name,
    key: Vec<u8>,
    starts: SystemTime,
    pub ends: SystemTime,
}

impl Certificate {
    /// The first in the text.
    pub fn from_pem(text: &str) -> Option<Self> {
        Self::from_der(&CertificateDer::from_pem_slice(text.as_bytes()).ok()?)
    }

    /// The SHA-256 of the first in the text, in hexadecimal.
    pub fn fingerprint(text: &str) -> String {
        let first = CertificateDer::from_pem_slice(text.as_bytes());
        first.map(|der| hex(&Sha256::digest(&*der))).unwrap_or_default()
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

    /// Whether its issuer has the name of the first in the text. This checks no signature.
    pub fn names_as_issuer(&self, text: &str) -> bool {
        Self::from_pem(text).is_some_and(|authority| authority.subject == self.issuer)
    }

    pub fn from_der(der: &[u8]) -> Option<Self> {
        let read = yasna::parse_der(der, |whole| {
            whole.read_sequence(|parts| {
                let certificate = signed_part(parts.next())?;
                let _algorithm_and_signature = (parts.next().read_der()?, parts.next().read_der()?);
                Ok(certificate)
            })
        });
        read.ok()
    }

    pub fn common_name(&self) -> Option<&str> {
        self.subject.iter().find(|(kind, _)| *kind.components() == COMMON_NAME)?.1.as_str()
    }

    pub fn key(&self) -> Option<PublicKey> {
        PublicKey::from_point(&self.key)
    }

    /// Of one that an [`Authority`](crate::Authority) issued.
    pub fn lifetime(&self) -> Duration {
        self.ends.duration_since(self.starts + BACKDATING).unwrap_or_default()
    }

    pub(crate) fn is_root(&self) -> bool {
        self.issuer == self.subject
    }

    /// As near to the subject as rcgen can write it.
    pub(crate) fn subject(&self) -> Option<DistinguishedName> {
        let mut name = DistinguishedName::new();
        for (kind, value) in &self.subject {
            let text = std::str::from_utf8(value.value()).ok()?;
            let value = match value.tag() {
                tags::TAG_PRINTABLESTRING => DnValue::PrintableString(text.try_into().ok()?),
                tags::TAG_IA5STRING => DnValue::Ia5String(text.try_into().ok()?),
                _ => DnValue::Utf8String(text.into()),
            };
            name.push(DnType::from_oid(kind.components()), value);
        }
        Some(name)
    }
}

fn signed_part(reader: BERReader) -> ASN1Result<Certificate> {
    reader.read_sequence(|fields| {
        fields.read_optional(|version| version.read_tagged(Tag::context(0), |number| number.read_u8()))?;
        let _serial_and_algorithm = (fields.next().read_der()?, fields.next().read_der()?);
        let issuer = name(fields.next())?;
        let (starts, ends) = fields.next().read_sequence(|it| Ok((time(it.next())?, time(it.next())?)))?;
        let subject = name(fields.next())?;
        let (key, _bits) = fields.next().read_sequence(|key| {
            let _algorithm = key.next().read_der()?;
            key.next().read_bitvec_bytes()
        })?;
        while fields.read_optional(|rest| rest.read_der())?.is_some() {}
        Ok(Certificate { issuer, subject, key, starts, ends })
    })
}

fn name(reader: BERReader) -> ASN1Result<Name> {
    let parts = reader.collect_sequence_of(|part| {
        part.collect_set_of(|pair| {
            pair.read_sequence(|pair| Ok((pair.next().read_oid()?, pair.next().read_tagged_der()?)))
        })
    })?;
    Ok(parts.concat())
}

fn time(reader: BERReader) -> ASN1Result<SystemTime> {
    Ok(match reader.lookahead_tag()? {
        tags::TAG_UTCTIME => (*reader.read_utctime()?.datetime()).into(),
        _ => (*reader.read_generalized_time()?.datetime()).into(),
    })
}
