//! The token with which a new node joins.

use std::fmt;
use std::str::FromStr;

use sha2::{Digest, Sha256};

use crate::{TlsError, random};

const PREFIX: &str = "deuteron1";

/// The pin is a digest of the authority, and authenticates the server to the node. The secret authenticates
/// the node to the server.
#[derive(Clone, PartialEq, Eq)]
pub struct JoinToken {
    pin: String,
    secret: String,
}

impl JoinToken {
    /// `authority` is [`Authority::certificates`](crate::Authority::certificates).
    pub fn generate(authority: &str) -> Result<Self, TlsError> {
        Ok(Self { pin: Self::digest_of(authority), secret: hex::encode(random::<32>()?) })
    }

    pub fn digest_of(text: &str) -> String {
        hex::encode(Sha256::digest(text))
    }

    pub fn pins(&self, authority: &str) -> bool {
        self.pin == Self::digest_of(authority)
    }

    pub fn secret(&self) -> &str {
        &self.secret
    }

    /// All of the token that may be stored.
    pub fn digest(&self) -> String {
        Self::digest_of(&self.secret)
    }

    /// Not `Display`, so that no log line gets it by accident.
    pub fn reveal(&self) -> String {
        format!("{PREFIX}-{}-{}", self.pin, self.secret)
    }
}

impl fmt::Debug for JoinToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinToken").field("pin", &self.pin).finish_non_exhaustive()
    }
}

impl FromStr for JoinToken {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_part = |part: &str| part.len() == 64 && part.bytes().all(|digit| digit.is_ascii_hexdigit());
        match text.trim().split('-').collect::<Vec<_>>()[..] {
            [PREFIX, pin, secret] if is_part(pin) && is_part(secret) => {
                Ok(Self { pin: pin.into(), secret: secret.into() })
            }
            _ => Err("expected the whole line that `deuteron node token` prints"),
        }
    }
}
