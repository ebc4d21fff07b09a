//! An attribute's value as clients see it: something to write out, compare and sort by.

use std::borrow::Cow;
use std::net::IpAddr;

use deuteron_topology::{Id, Mac};
use ipnet::IpNet;
use jiff::Timestamp;
use serde::{Serialize, Serializer};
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

    pub fn list(items: impl IntoIterator<Item: Serialize>) -> Self {
        let mut json = Vec::with_capacity(128);
        serde_json::Serializer::new(&mut json).collect_seq(items).map_or(Self::Null, |()| Self::Json(json))
    }

    /// The name of an enum's variant, or null.
    pub fn name(value: &impl Serialize) -> Self {
        match serde_json::to_value(value) {
            Ok(serde_json::Value::String(name)) => name.into(),
            _ => Self::Null,
        }
    }

    pub(super) fn into_owned(self) -> Value<'static> {
        match self {
            Self::Null => Value::Null,
            Self::Bool(value) => Value::Bool(value),
            Self::Number(value) => Value::Number(value),
            Self::Digits(value) => Value::Digits(value),
            Self::Text(text) => text.into_owned().into(),
            Self::Id(value) => Value::Id(value),
            Self::Mac(value) => Value::Mac(value),
            Self::Address(value) => Value::Address(value),
            Self::Prefix(value) => Value::Prefix(value),
            Self::Time(value) => Value::Time(value),
            Self::Json(json) => Value::Json(json),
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
            Self::Text(text) if needs_no_escape(text) => write_quoted(out, text.as_bytes()),
            Self::Text(text) => write_json(out, text),
            Self::Id(id) => {
                write_quoted(out, id.hyphenated().encode_lower(&mut Uuid::encode_buffer()).as_bytes())
            }
            Self::Mac(mac) => write_quoted(out, &mac_text(*mac)),
            Self::Address(value) => write_json(out, value),
            Self::Prefix(value) => write_json(out, value),
            Self::Time(value) => write_json(out, value),
            Self::Json(json) => out.extend_from_slice(json),
        }
    }
}

/// It has no early exit, so that the compiler can vectorise it.
fn needs_no_escape(text: &str) -> bool {
    text.bytes().fold(true, |plain, byte| plain & (byte >= b' ') & (byte != b'"') & (byte != b'\\'))
}

fn write_quoted(out: &mut Vec<u8>, text: &[u8]) {
    out.push(b'"');
    out.extend_from_slice(text);
    out.push(b'"');
}

/// The same text as `Display`, which would take a tenth of the time of a list of ports.
fn mac_text(mac: Mac) -> [u8; 17] {
    let mut text = [b':'; 17];
    for (digits, byte) in text.chunks_mut(3).zip(mac.0) {
        hex::encode_to_slice([byte], &mut digits[..2]).expect("a byte is two digits");
    }
    text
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
#[derive(Clone, Copy, Debug, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_cuts_write_what_serde_would() {
        fn check(value: Value, plain: impl Serialize) {
            let mut out = Vec::new();
            value.write(&mut out);
            assert_eq!(String::from_utf8(out).unwrap(), serde_json::to_string(&plain).unwrap());
        }
        for byte in 0..=u8::MAX {
            let (text, mac) = (format!("a{}b", char::from(byte)), Mac([0xfa, 0x16, 0x3e, 0, !byte, byte]));
            check((&text).into(), &text);
            check(mac.into(), mac);
        }
        let id = Uuid::new_v4();
        check(Value::Id(id), id);
    }
}
