//! How a feature's configuration and status travel in the core's messages.
//!
//! The feature at one end puts in a value of its [`Config`] or [`Status`] type, and at the other end takes out
//! the same type. The core carries it unopened, so a feature that a peer does not know spoils no message.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use deuteron_topology::Capabilities;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::{RawValue, to_raw_value};

pub trait Feature: Sync {
    /// The name of its folder. An agent lists it in its node's capabilities.
    fn name(&self) -> &'static str;

    /// The key of its configuration in a message.
    fn config_key(&self) -> &'static str {
        self.name()
    }

    /// The key of its part of an appliance's status.
    fn status_key(&self) -> &'static str {
        self.name()
    }

    /// An agent of version 1 lists no features, but has those of its release.
    fn is_in_version_1(&self) -> bool {
        false
    }

    /// Whether the agent that reported these capabilities acts on this feature's configuration.
    fn is_supported_by(&self, capabilities: &Capabilities) -> bool {
        self.is_in_version_1() || capabilities.features.contains(self.name())
    }
}

/// What a feature's service is to set up, on a node or in an appliance.
pub trait Config: Serialize + DeserializeOwned {
    const FEATURE: &'static dyn Feature;
}

/// What a feature's service reports about an appliance, besides health and problems.
pub trait Status: Serialize + DeserializeOwned {
    const FEATURE: &'static dyn Feature;
}

/// At most one configuration for each feature.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct FeatureConfigs(BTreeMap<String, Encoded>);

/// At most one status for each feature.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct FeatureStatuses(BTreeMap<String, Encoded>);

#[derive(Clone, Serialize)]
#[serde(transparent)]
struct Encoded(Arc<RawValue>);

/// It does not quote the value, which may hold a secret.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "what the peer sent for the feature {0} cannot be decoded; run the same release on agents and servers"
)]
pub struct DecodeError(&'static str);

impl FeatureConfigs {
    pub fn of<C: Config>(config: &C) -> Self {
        Self([(C::FEATURE.config_key().into(), Encoded::new(config))].into())
    }

    /// `None` if the server has said nothing of this feature.
    pub fn get<C: Config>(&self) -> Result<Option<C>, DecodeError> {
        self.0.get(C::FEATURE.config_key()).map(|encoded| encoded.decode(C::FEATURE)).transpose()
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.extend(other.0.clone());
    }

    /// The keys that belong to none of these features.
    pub fn unknown_keys(&self, known: impl IntoIterator<Item = &'static dyn Feature>) -> Vec<&str> {
        let known = Vec::from_iter(known.into_iter().map(|feature| feature.config_key()));
        self.0.keys().map(String::as_str).filter(|key| !known.contains(key)).collect()
    }
}

impl FeatureStatuses {
    pub fn set<S: Status>(&mut self, status: &S) {
        self.0.insert(S::FEATURE.status_key().into(), Encoded::new(status));
    }

    pub fn get<S: Status>(&self) -> Result<Option<S>, DecodeError> {
        self.0.get(S::FEATURE.status_key()).map(|encoded| encoded.decode(S::FEATURE)).transpose()
    }
}

impl Encoded {
    fn new(value: &impl Serialize) -> Self {
        Self(to_raw_value(value).expect("the protocol's types can always be written as JSON").into())
    }

    fn decode<T: DeserializeOwned>(&self, feature: &dyn Feature) -> Result<T, DecodeError> {
        serde_json::from_str(self.0.get()).map_err(|_| DecodeError(feature.name()))
    }
}

/// It may hold a secret.
impl fmt::Debug for Encoded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({} bytes)", self.0.get().len())
    }
}

impl PartialEq for Encoded {
    fn eq(&self, other: &Self) -> bool {
        self.0.get() == other.0.get()
    }
}

impl Eq for Encoded {}

/// serde buffers a flattened field, and a `RawValue` cannot be read from that buffer.
impl<'de> Deserialize<'de> for Encoded {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        serde_json::Value::deserialize(deserializer).map(|value| Self::new(&value))
    }
}
