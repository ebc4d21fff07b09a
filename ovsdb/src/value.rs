//! The values of columns, and their JSON notation (RFC 7047, section 5.1).

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use crate::{Json, Uuid};

/// A value that can be written to a column.
pub trait Encode {
    fn encode(&self) -> Json;
}

/// A value that can be read from a column.
pub trait Column: Sized {
    fn decode(json: &Json) -> Option<Self>;

    /// Applies the difference that a monitor reports. For a single value, that is the new value.
    fn merge(&mut self, difference: Self) {
        *self = difference;
    }
}

/// Stands for the UUID of a row that the same transaction inserts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NewRow(pub usize);

impl NewRow {
    pub(crate) fn name(self) -> String {
        format!("row{}", self.0)
    }
}

impl Encode for NewRow {
    fn encode(&self) -> Json {
        json!(["named-uuid", self.name()])
    }
}

macro_rules! plain_atoms {
    ($($type:ty: $read:expr),*) => {$(
        impl Encode for $type {
            fn encode(&self) -> Json {
                json!(self)
            }
        }

        impl Column for $type {
            fn decode(json: &Json) -> Option<Self> {
                $read(json).map(Into::into)
            }
        }
    )*};
}

plain_atoms!(bool: Json::as_bool, i64: Json::as_i64, f64: Json::as_f64, String: Json::as_str);

impl Encode for str {
    fn encode(&self) -> Json {
        json!(self)
    }
}

impl<T: Encode + ?Sized> Encode for &T {
    fn encode(&self) -> Json {
        T::encode(self)
    }
}

impl Encode for Uuid {
    fn encode(&self) -> Json {
        json!(["uuid", self])
    }
}

impl Column for Uuid {
    fn decode(json: &Json) -> Option<Self> {
        tagged("uuid", json)?.as_str()?.parse().ok()
    }
}

impl<T: Encode> Encode for Option<T> {
    fn encode(&self) -> Json {
        set(self)
    }
}

impl<T: Column> Column for Option<T> {
    fn decode(json: &Json) -> Option<Self> {
        match members(json) {
            [] => Some(None),
            [only] => T::decode(only).map(Some),
            _ => None,
        }
    }
}

impl<T: Encode> Encode for BTreeSet<T> {
    fn encode(&self) -> Json {
        set(self)
    }
}

impl<T: Column + Ord> Column for BTreeSet<T> {
    fn decode(json: &Json) -> Option<Self> {
        members(json).iter().map(T::decode).collect()
    }

    fn merge(&mut self, difference: Self) {
        for member in difference {
            if !self.remove(&member) {
                self.insert(member);
            }
        }
    }
}

impl<K: Encode, V: Encode> Encode for BTreeMap<K, V> {
    fn encode(&self) -> Json {
        json!(["map", Vec::from_iter(self.iter().map(|(key, value)| [key.encode(), value.encode()]))])
    }
}

impl<K: Column + Ord, V: Column + PartialEq> Column for BTreeMap<K, V> {
    fn decode(json: &Json) -> Option<Self> {
        let pairs = tagged("map", json)?.as_array()?;
        pairs.iter().map(|pair| Some((K::decode(pair.get(0)?)?, V::decode(pair.get(1)?)?))).collect()
    }

    fn merge(&mut self, difference: Self) {
        for (key, value) in difference {
            if self.remove(&key).as_ref() != Some(&value) {
                self.insert(key, value);
            }
        }
    }
}

fn set(members: impl IntoIterator<Item: Encode>) -> Json {
    json!(["set", Vec::from_iter(members.into_iter().map(|member| member.encode()))])
}

/// A set of one may be written as its member alone.
fn members(json: &Json) -> &[Json] {
    tagged("set", json).and_then(Json::as_array).map_or(std::slice::from_ref(json), Vec::as_slice)
}

fn tagged<'a>(tag: &str, json: &'a Json) -> Option<&'a Json> {
    match json.as_array()?.as_slice() {
        [found, content] if found == tag => Some(content),
        _ => None,
    }
}
