//! The keys that we make, which are always ECDSA on P-256.

use std::fmt;
use std::str::FromStr;

use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256, PublicKeyData, SignatureAlgorithm};

use crate::TlsError;

/// The library's default, P-384, costs many times more to sign with, which matters when a whole cloud
/// reconnects.
pub(crate) fn generate() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)
}

/// A node's key: an uncompressed point, written in hexadecimal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicKey([u8; 65]);

impl PublicKey {
    /// A new key, with its private half in PEM form.
    pub fn generate() -> Result<(Self, String), TlsError> {
        let pair = generate()?;
        let public = Self::from_point(pair.public_key_raw()).ok_or(rcgen::Error::CouldNotParseKeyPair)?;
        Ok((public, pair.serialize_pem()))
    }

    pub(crate) fn from_point(point: &[u8]) -> Option<Self> {
        point.try_into().ok().filter(|_| point.starts_with(&[4])).map(Self)
    }
}

impl PublicKeyData for PublicKey {
    fn der_bytes(&self) -> &[u8] {
        &self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &PKCS_ECDSA_P256_SHA256
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl FromStr for PublicKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::decode(text)
            .ok()
            .and_then(|point| Self::from_point(&point))
            .ok_or("The key must be a P-256 point in hexadecimal.")
    }
}
