//! The programs that appliances run. Features declare them.

use std::collections::BTreeSet;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Program {
    /// Appears in the database and in agents' reports.
    pub id: &'static str,
    /// As its makers spell it.
    pub name: &'static str,
    /// The kind of record that it works for.
    pub owner: Kind,
}

impl Program {
    /// Leaves out the programs that only a later release has, which its agents may offer.
    pub(crate) fn deserialize_known<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<BTreeSet<Self>, D::Error> {
        let ids = BTreeSet::<String>::deserialize(deserializer)?;
        Ok(crate::programs().filter(|program| ids.contains(program.id)).collect())
    }
}

impl Serialize for Program {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.id)
    }
}

impl<'de> Deserialize<'de> for Program {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let id = String::deserialize(deserializer)?;
        (crate::programs().find(|program| program.id == id))
            .ok_or_else(|| D::Error::custom(format_args!("this version has no program {id}")))
    }
}
