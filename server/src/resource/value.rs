//! An attribute's value as clients see it: something to write out, compare and sort by.

use std::borrow::Cow;
use std::net::IpAddr;

use deuteron_topology::{Id, Mac};
use ipnet::IpNet;
use jiff::Timestamp;
use serde::Serialize;
use uuid::Uuid;

use super::parse;
use crate::error::{ApiError, Result};

/// Borrows from its record, so that a long list is written with few allocations.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Number(i64),
    /// A number that is shown as a string.
    Digits(i64),
    Text(Cow<'a, str>),
    Id(Uuid),
    Mac(Mac),
    Address(IpAddr),
    Prefix(IpNet),
    Time(Timestamp),
    /// A list or an object, already written.
    Json(Vec<u8>),
}

impl Value<'_> {
    pub fn json(value: &impl Serialize) -> Self {
        serde_json::to_vec(value).map_or(Self::Null, Self::Json)
    }

    /// The name of an enum's variant, or null.
    pub fn name(value: &impl Serialize) -> Self {
        match serde_json::to_value(value) {
            Ok(serde_json::Value::String(name)) => name.into(),
            _ => Self::Null,
        }
    }

    pub fn to_json(&self) -> serde_json::Value {
        let mut text = Vec::new();
        self.write(&mut text);
        serde_json::from_slice(&text).unwrap_or_default()
    }

    pub(super) fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Null => out.extend_from_slice(b"null"),
            Self::Bool(value) => write_json(out, value),
            Self::Number(value) => write_json(out, value),
            Self::Digits(value) => write_json(out, &value.to_string()),
            Self::Text(value) => write_json(out, value),
            Self::Id(value) => write_json(out, value),
            Self::Mac(value) => write_json(out, value),
            Self::Address(value) => write_json(out, value),
            Self::Prefix(value) => write_json(out, value),
            Self::Time(value) => write_json(out, value),
            Self::Json(json) => out.extend_from_slice(json),
        }
    }
}

pub(super) fn write_json(out: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(out, value).expect("plain values can always be written to memory");
}

macro_rules! value_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl<'a> From<$source> for Value<'a> {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

value_from!(bool => Bool, u16 => Number, u32 => Number, &'a str => Text, &'a String => Text, String => Text);
value_from!(Mac => Mac, IpAddr => Address, IpNet => Prefix, Timestamp => Time);

impl From<u64> for Value<'_> {
    fn from(value: u64) -> Self {
        Self::Number(value.try_into().unwrap_or(i64::MAX))
    }
}

impl<T> From<Id<T>> for Value<'_> {
    fn from(id: Id<T>) -> Self {
        Self::Id(id.uuid())
    }
}

impl<T: Into<Self>> From<Option<T>> for Value<'_> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// The type of an attribute that filters and sorts.
#[derive(Clone, Copy, Debug)]
pub enum Scalar {
    Bool,
    Number,
    Digits,
    Text,
    Id,
    Mac,
    Address,
    Prefix,
    Time,
}

impl Scalar {
    /// The values that a filter's text matches. Text that is no id or address matches nothing.
    pub(super) fn matching(self, text: &str) -> Result<Vec<Value<'static>>> {
        if text.is_empty() {
            return Ok(vec![Value::Null, "".into()]);
        }
        let value = match self {
            Self::Bool => Some(Value::Bool(parse::boolean(&text.into())?)),
            Self::Number => Some(Value::Number(parse::integer(&text.into())?)),
            Self::Digits => Some(Value::Digits(parse::integer(&text.into())?)),
            Self::Text => Some(text.to_owned().into()),
            Self::Id => text.parse().ok().map(Value::Id),
            Self::Mac => text.parse().ok().map(Value::Mac),
            Self::Address => text.parse().ok().map(Value::Address),
            Self::Prefix => text.parse().ok().map(Value::Prefix),
            Self::Time => Some(Value::Time(parse_time(text)?)),
        };
        Ok(value.into_iter().collect())
    }
}

/// A time with no offset is in UTC.
pub(super) fn parse_time(text: &str) -> Result<Timestamp> {
    let time = text.parse().or_else(|_| format!("{text}Z").parse());
    time.map_err(|_| {
        ApiError::invalid(format_args!("expected a time such as 2030-01-31T12:00:00Z, but got {text}."))
    })
}
