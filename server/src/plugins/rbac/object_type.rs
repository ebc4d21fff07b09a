//! The `object_type` of an RBAC policy.

use deuteron_topology::{KINDS, Kind};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::ApiError;
use crate::resource::{Result, Transaction};

/// A kind of record that can be shared. The API and the database both spell it as the kind's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ObjectType(pub Kind);

impl ObjectType {
    /// Accepts only the types that were registered with [`share`](super::share).
    pub fn named(tx: &Transaction, name: &str) -> Result<Self> {
        let known = tx.hooks::<Self>();
        known.iter().copied().find(|it| it.0.name == name).ok_or_else(|| {
            let names = Vec::from_iter(known.iter().map(|it| format!("`{}`", it.0.name))).join(", ");
            ApiError::malformed(format_args!("unknown variant `{name}`, expected one of {names}."))
        })
    }
}

impl Serialize for ObjectType {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.0.name)
    }
}

impl<'de> Deserialize<'de> for ObjectType {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        let kind = KINDS.iter().copied().find(|kind| kind.name == name);
        kind.map(Self).ok_or_else(|| D::Error::custom(format_args!("unknown object type `{name}`")))
    }
}
