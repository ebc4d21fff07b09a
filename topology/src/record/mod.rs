//! What all records have in common.

mod budget;
mod claim;
mod link;
mod scope;

use std::any::Any;
use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::IpAddr;
use std::ops::{Deref, RangeInclusive};
use std::sync::Arc;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::Id;
pub use budget::Flows;
pub use claim::{Claim, ClaimTaken, Space};
pub use link::Link;
pub use scope::{Dependency, Scope};

/// A record's short number on the switches, unique within its kind and fixed for its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key(pub u32);

/// Keys have 20 bits, so a cloud holds at most 1,048,575 records of one kind.
pub const KEYS: RangeInclusive<u128> = 1..=0xf_ffff;

impl From<Key> for u128 {
    fn from(key: Key) -> Self {
        key.0.into()
    }
}

/// The attributes that Neutron gives to nearly every resource.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Meta {
    pub project_id: String,
    pub name: String,
    pub description: String,
    pub tags: BTreeSet<String>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    pub revision_number: u64,
}

/// A type of record. Its serde form is the stored format: new fields need `#[serde(default)]`.
pub trait Record:
    Clone + fmt::Debug + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static
{
    const KIND: Kind;
    /// What people call one, where that is not the kind's name with spaces for its underscores.
    const DISPLAY_NAME: Option<&str> = None;
    /// Set for a kind whose [`flows`](Self::flows) count against the quota: what a tenant can remove to make room.
    const COUNTED_FLOWS: Option<&str> = None;
    /// It has a status and flows on many nodes, so each node lists it when those cannot be installed.
    const CAN_FAIL_ON_NODES: bool = false;
    /// The port that it is attached to shares its interface with child ports, which use VLAN tags.
    const MAKES_PARENT_PORT: bool = false;

    fn id(&self) -> Id<Self>;

    /// For a record that is not stored yet. One whose id follows from its content keeps that.
    fn set_id(&mut self, _: Id<Self>) {}

    fn meta(&self) -> Option<&Meta> {
        None
    }

    fn meta_mut(&mut self) -> Option<&mut Meta> {
        None
    }

    /// Records that cause flows have a key. The model claims it in [`Space::keys`].
    fn key(&self) -> Option<Key> {
        None
    }

    /// The records that must exist while this one does. Each is a link too. No write can break one, and
    /// `deuteron db check` finds those that are broken in a database.
    fn references(&self) -> Vec<RecordRef> {
        Vec::new()
    }

    /// What else it can be found by. The model adds [`Link::project`] by itself.
    fn links(&self) -> Vec<Link> {
        Vec::new()
    }

    /// The numbers that no other record may hold at the same time.
    fn claims(&self) -> Vec<Claim> {
        Vec::new()
    }

    /// The edges that this record adds to the [`Graph`](crate::Graph).
    fn dependencies(&self) -> Vec<Dependency> {
        Vec::new()
    }

    /// The most flows that it can put on one node.
    fn flows(&self) -> Flows {
        Flows::extra(0)
    }

    /// Blanks what no flow depends on, besides the [`Meta`].
    fn forget_status(&mut self) {}

    /// Drops a reference to a record that is missing, for `deuteron db check --mend`. A record that keeps the
    /// reference is deleted.
    fn drop_reference(&mut self, _missing: RecordRef) {}

    /// Updates this record's copy of a port's address, after `deuteron db check --mend` has changed it.
    fn move_address(&mut self, _port: RecordRef, _from: IpAddr, _to: IpAddr) {}

    /// A few words that tell a person which record this is, besides its name.
    fn summary(&self) -> String {
        String::new()
    }
}

pub type Kind = &'static KindInfo;

/// Names a type of record at run time.
pub struct KindInfo {
    /// Appears in flow cookies. 1 to 99 are this crate's; records that only the server knows use the rest.
    pub code: u8,
    /// Appears in the database.
    pub name: &'static str,
    display_name: Option<&'static str>,
    pub counted_flows: Option<&'static str>,
    pub can_fail_on_nodes: bool,
    pub makes_parent_port: bool,
    decode: fn(&str) -> serde_json::Result<Stored>,
}

impl KindInfo {
    pub const fn of<T: Record>(code: u8, name: &'static str) -> Self {
        Self {
            code,
            name,
            display_name: T::DISPLAY_NAME,
            counted_flows: T::COUNTED_FLOWS,
            can_fail_on_nodes: T::CAN_FAIL_ON_NODES,
            makes_parent_port: T::MAKES_PARENT_PORT,
            decode: |json| serde_json::from_str::<T>(json).map(Stored::new),
        }
    }

    /// Such as "floating IP".
    pub fn display_name(&self) -> String {
        self.display_name.map_or_else(|| self.name.replace('_', " "), str::to_owned)
    }

    pub fn decode(&self, json: &str) -> serde_json::Result<Stored> {
        (self.decode)(json)
    }
}

impl PartialEq for KindInfo {
    fn eq(&self, other: &Self) -> bool {
        self.code == other.code
    }
}

impl Eq for KindInfo {}

impl PartialOrd for KindInfo {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for KindInfo {
    fn cmp(&self, other: &Self) -> Ordering {
        self.code.cmp(&other.code)
    }
}

impl Hash for KindInfo {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.code.hash(state);
    }
}

impl fmt::Debug for KindInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// Names one record of any kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RecordRef {
    pub kind: Kind,
    pub uuid: Uuid,
}

impl RecordRef {
    /// A lower bound for ranges. No record has this kind.
    pub(crate) const FIRST: Self = Self {
        kind: &KindInfo {
            code: 0,
            name: "",
            display_name: None,
            counted_flows: None,
            can_fail_on_nodes: false,
            makes_parent_port: false,
            decode: |_| Err(serde::de::Error::custom("no record has this kind")),
        },
        uuid: Uuid::nil(),
    };

    pub fn id<T: Record>(self) -> Option<Id<T>> {
        (self.kind == T::KIND).then(|| Id::new(self.uuid))
    }

    pub fn is<T: Record>(self, id: Id<T>) -> bool {
        self == id.into()
    }

    pub(crate) fn all_of(kind: Kind) -> RangeInclusive<Self> {
        Self { kind, uuid: Uuid::nil() }..=Self { kind, uuid: Uuid::max() }
    }
}

impl<T: Record> From<Id<T>> for RecordRef {
    fn from(id: Id<T>) -> Self {
        Self { kind: T::KIND, uuid: id.uuid() }
    }
}

impl fmt::Display for RecordRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.name, self.uuid)
    }
}

/// A [`Record`] whose type is known only at run time.
pub trait AnyRecord: Any + fmt::Debug + Send + Sync {
    fn reference(&self) -> RecordRef;
    fn any_meta(&self) -> Option<&Meta>;
    fn any_key(&self) -> Option<Key>;
    fn any_references(&self) -> Vec<RecordRef>;
    fn any_links(&self) -> Vec<Link>;
    fn any_claims(&self) -> Vec<Claim>;
    fn any_dependencies(&self) -> Vec<Dependency>;
    fn any_flows(&self) -> Flows;
    fn any_summary(&self) -> String;
    fn to_json(&self) -> serde_json::Result<String>;
    fn equals(&self, other: &Stored) -> bool;
    /// Whether the two differ at most in their [`Meta`] and status.
    fn forwards_like(&self, other: &Stored) -> bool;
    /// The next revision, if [`Record::drop_reference`] changes anything.
    fn without_reference(&self, missing: RecordRef) -> Option<Stored>;
    /// The next revision, if [`Record::move_address`] changes anything.
    fn with_moved_address(&self, port: RecordRef, from: IpAddr, to: IpAddr) -> Option<Stored>;
}

impl<T: Record> AnyRecord for T {
    fn reference(&self) -> RecordRef {
        self.id().into()
    }

    fn any_meta(&self) -> Option<&Meta> {
        self.meta()
    }

    fn any_key(&self) -> Option<Key> {
        self.key()
    }

    fn any_references(&self) -> Vec<RecordRef> {
        self.references()
    }

    fn any_links(&self) -> Vec<Link> {
        let mut links = self.links();
        links.extend(self.references().into_iter().map(Link::from));
        links.extend(self.meta().map(|meta| Link::project(&meta.project_id)));
        links
    }

    fn any_claims(&self) -> Vec<Claim> {
        let mut claims = self.claims();
        claims.extend(self.key().map(|key| Space::keys(T::KIND).claim(key)));
        claims
    }

    fn any_dependencies(&self) -> Vec<Dependency> {
        self.dependencies()
    }

    fn any_flows(&self) -> Flows {
        self.flows()
    }

    fn any_summary(&self) -> String {
        self.summary()
    }

    fn to_json(&self) -> serde_json::Result<String> {
        serde_json::to_string(self)
    }

    fn equals(&self, other: &Stored) -> bool {
        other.downcast() == Some(self)
    }

    fn forwards_like(&self, other: &Stored) -> bool {
        let essence = |record: &T| {
            let mut record = record.clone();
            record.meta_mut().map(std::mem::take);
            record.forget_status();
            record
        };
        other.downcast().map(essence) == Some(essence(self))
    }

    fn without_reference(&self, missing: RecordRef) -> Option<Stored> {
        next_revision(self, |record| record.drop_reference(missing))
    }

    fn with_moved_address(&self, port: RecordRef, from: IpAddr, to: IpAddr) -> Option<Stored> {
        next_revision(self, |record| record.move_address(port, from, to))
    }
}

fn next_revision<T: Record>(old: &T, edit: impl FnOnce(&mut T)) -> Option<Stored> {
    let mut new = old.clone();
    edit(&mut new);
    (new != *old).then(|| {
        new.meta_mut().into_iter().for_each(|meta| meta.revision_number += 1);
        Stored::new(new)
    })
}

/// A shared, immutable record.
#[derive(Clone, Debug)]
pub struct Stored(Arc<dyn AnyRecord>);

impl Stored {
    pub fn new<T: Record>(record: T) -> Self {
        Self(Arc::new(record))
    }

    /// The next revision of the record, if it is a `T` and `edit` changes it.
    pub fn edited<T: Record>(&self, edit: impl FnOnce(&mut T)) -> Option<Self> {
        next_revision(self.downcast()?, edit)
    }

    pub fn downcast<T: Record>(&self) -> Option<&T> {
        (&*self.0 as &dyn Any).downcast_ref()
    }
}

impl Deref for Stored {
    type Target = dyn AnyRecord;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl PartialEq for Stored {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.equals(other)
    }
}

/// The methods of [`Record`] for a struct with the fields `id` and `meta`.
#[macro_export]
macro_rules! standard_record {
    () => {
        fn id(&self) -> $crate::Id<Self> {
            self.id
        }

        fn set_id(&mut self, id: $crate::Id<Self>) {
            self.id = id;
        }

        fn meta(&self) -> Option<&$crate::Meta> {
            Some(&self.meta)
        }

        fn meta_mut(&mut self) -> Option<&mut $crate::Meta> {
            Some(&mut self.meta)
        }
    };
    ($code:literal, $name:literal) => {
        const KIND: $crate::Kind = &$crate::KindInfo::of::<Self>($code, $name);

        $crate::standard_record!();
    };
    ($code:literal, $name:literal, keyed) => {
        $crate::standard_record!($code, $name);

        fn key(&self) -> Option<$crate::Key> {
            Some(self.key)
        }
    };
}
