//! How a feature ties one of its records to a port, a network or a floating IP.

use std::collections::BTreeMap;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use uuid::Uuid;

use crate::{Id, KINDS, Record, RecordRef, Scope};

/// At most one record of each kind. The host links to them all, so each can find its hosts.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Attached(Box<[RecordRef]>);

impl Attached {
    pub fn get<T: Record>(&self) -> Option<Id<T>> {
        self.records().find_map(RecordRef::id)
    }

    pub fn set<T: Record>(&mut self, id: Option<Id<T>>) {
        let others = self.records().filter(|record| record.kind != T::KIND);
        self.0 = others.chain(id.map(RecordRef::from)).collect();
        self.0.sort();
    }

    pub fn detach(&mut self, record: RecordRef) {
        self.0 = self.records().filter(|&other| other != record).collect();
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = RecordRef> {
        self.0.iter().copied()
    }

    pub(crate) fn scopes(&self) -> impl Iterator<Item = Scope> {
        self.records().map(|record| Scope { record, part: 0 })
    }
}

impl Serialize for Attached {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.records().map(|record| (record.kind.name, record.uuid)))
    }
}

impl<'de> Deserialize<'de> for Attached {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let record = |(name, uuid): (String, Uuid)| match KINDS.iter().find(|kind| kind.name == name) {
            Some(kind) => Ok(RecordRef { kind, uuid }),
            None => Err(D::Error::custom(format_args!("this version has no records of the kind {name}"))),
        };
        let named = BTreeMap::deserialize(deserializer)?;
        let mut records: Box<[_]> = named.into_iter().map(record).collect::<Result<_, _>>()?;
        records.sort();
        Ok(Self(records))
    }
}
