//! The algorithms of IKE and ESP, by their names in the API and in strongSwan.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

macro_rules! algorithms {
    ($name:ident, by default $default:literal: $($api:literal => $strongswan:literal,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $name(&'static str, &'static str);

        impl $name {
            const ALL: &[Self] = &[$(Self($api, $strongswan)),+];

            fn named(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|known| known.0 == name)
            }
        }

        impl Default for $name {
            fn default() -> Self {
                Self::named($default).expect("the default is in the list")
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.0)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let name = String::deserialize(deserializer)?;
                Self::named(&name).ok_or_else(|| D::Error::unknown_variant(&name, &[$($api),+]))
            }
        }
    };
}

algorithms! { Encryption, by default "aes-128":
    "3des" => "3des", "aes-128" => "aes128", "aes-192" => "aes192", "aes-256" => "aes256",
    "aes-128-gcm-8" => "aes128gcm8", "aes-192-gcm-8" => "aes192gcm8", "aes-256-gcm-8" => "aes256gcm8",
    "aes-128-gcm-12" => "aes128gcm12", "aes-192-gcm-12" => "aes192gcm12", "aes-256-gcm-12" => "aes256gcm12",
    "aes-128-gcm-16" => "aes128gcm16", "aes-192-gcm-16" => "aes192gcm16", "aes-256-gcm-16" => "aes256gcm16",
    "aes-128-ccm-8" => "aes128ccm8", "aes-192-ccm-8" => "aes192ccm8", "aes-256-ccm-8" => "aes256ccm8",
    "aes-128-ccm-12" => "aes128ccm12", "aes-192-ccm-12" => "aes192ccm12", "aes-256-ccm-12" => "aes256ccm12",
    "aes-128-ccm-16" => "aes128ccm16", "aes-192-ccm-16" => "aes192ccm16", "aes-256-ccm-16" => "aes256ccm16",
}

algorithms! { Integrity, by default "sha1":
    "sha1" => "sha1", "sha256" => "sha256", "sha384" => "sha384", "sha512" => "sha512",
    "aes-xcbc" => "aesxcbc",
}

algorithms! { KeyExchange, by default "group5":
    "group2" => "modp1024", "group5" => "modp1536", "group14" => "modp2048", "group15" => "modp3072",
    "group16" => "modp4096", "group17" => "modp6144", "group18" => "modp8192", "group19" => "ecp256",
    "group20" => "ecp384", "group21" => "ecp521", "group22" => "modp1024s160", "group23" => "modp2048s224",
    "group24" => "modp2048s256", "group25" => "ecp192", "group26" => "ecp224", "group27" => "ecp224bp",
    "group28" => "ecp256bp", "group29" => "ecp384bp", "group30" => "ecp512bp", "group31" => "curve25519",
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Suite {
    pub encryption: Encryption,
    pub integrity: Integrity,
    pub key_exchange: KeyExchange,
    pub lifetime_seconds: u32,
}

impl Default for Suite {
    fn default() -> Self {
        let (encryption, integrity, key_exchange) = Default::default();
        Self { encryption, integrity, key_exchange, lifetime_seconds: 3600 }
    }
}

impl Suite {
    /// Whether the cipher protects integrity by itself.
    pub fn is_combined(self) -> bool {
        self.encryption.0.contains("cm-")
    }

    pub fn ike_proposal(self) -> String {
        let role = if self.is_combined() { "prf" } else { "" };
        format!("{}-{role}{}-{}", self.encryption.1, self.integrity.1, self.key_exchange.1)
    }

    pub fn esp_proposal(self) -> String {
        match self.is_combined() {
            true => format!("{}-{}", self.encryption.1, self.key_exchange.1),
            false => self.ike_proposal(),
        }
    }
}
