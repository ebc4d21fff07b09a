//! Conversions from a client's JSON to typed values, as lenient as Neutron's.

use std::collections::HashSet;
use std::fmt::Display;
use std::hash::Hash;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::str::FromStr;

use deuteron_topology::PortRange;
use ipnet::IpNet;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value as Json};

use crate::error::{ApiError, Result};

const MAX_TEXT: usize = 255;
/// The longest list that an attribute may hold.
const MAX_ITEMS: usize = 1_000;

fn expected(what: impl Display, json: &Json) -> ApiError {
    ApiError::malformed(format_args!("expected {what}, but got {json}."))
}

pub fn text(json: &Json) -> Result<String> {
    match json.as_str() {
        Some(text) if text.chars().count() <= MAX_TEXT => Ok(text.to_owned()),
        _ => Err(expected(format_args!("a string of at most {MAX_TEXT} characters"), json)),
    }
}

pub fn text_or_null(json: &Json) -> Result<String> {
    Ok(nullable(json, text)?.unwrap_or_default())
}

pub fn boolean(json: &Json) -> Result<bool> {
    let word = match json {
        Json::Bool(value) => return Ok(*value),
        Json::String(text) => text.trim().to_ascii_lowercase(),
        other => other.to_string(),
    };
    match word.as_str() {
        "true" | "t" | "yes" | "y" | "on" | "1" => Ok(true),
        "false" | "f" | "no" | "n" | "off" | "0" => Ok(false),
        _ => Err(ApiError::invalid(format_args!("expected true or false, but got {json}."))),
    }
}

pub fn integer(json: &Json) -> Result<i64> {
    let number = json.as_i64().or_else(|| json.as_str()?.trim().parse().ok());
    number.ok_or_else(|| ApiError::invalid(format_args!("expected a whole number, but got {json}.")))
}

pub fn within<T>(json: &Json, range: RangeInclusive<T>) -> Result<T>
where
    T: TryFrom<i64> + PartialOrd + Display,
{
    let number = T::try_from(integer(json)?).ok().filter(|number| range.contains(number));
    number.ok_or_else(|| expected(format_args!("a number from {} to {}", range.start(), range.end()), json))
}

pub fn from_text<T: FromStr>(json: &Json, what: &str) -> Result<T> {
    json.as_str().and_then(|text| text.parse().ok()).ok_or_else(|| expected(what, json))
}

pub fn optional_id<T: FromStr>(json: &Json) -> Result<Option<T>> {
    nullable(json, id)
}

/// A TCP or UDP port.
pub fn port(json: &Json) -> Result<u16> {
    within(json, 1..=u16::MAX)
}

/// A number, or text such as `80` or `8000:8080`.
pub fn port_range(json: &Json) -> Result<PortRange> {
    let text = json.as_str().map_or_else(|| json.to_string(), str::to_owned);
    text.parse().map_err(|reason| ApiError::malformed(format_args!("{reason}, but got {json}.")))
}

/// Text that passes `test`.
pub fn text_like(json: &Json, what: &str, test: impl Fn(&str) -> bool) -> Result<String> {
    Some(text(json)?).filter(|text| test(text)).ok_or_else(|| expected(what, json))
}

/// One of an enum's names, which are in lower case.
pub fn choice_in_any_case<T: DeserializeOwned>(json: &Json) -> Result<T> {
    choice(&text(json)?.to_ascii_lowercase().into())
}

pub fn id<T: FromStr>(json: &Json) -> Result<T> {
    from_text(json, "a UUID")
}

pub fn address(json: &Json) -> Result<IpAddr> {
    from_text(json, "an IP address")
}

/// A unicast address to which an appliance or a flow may send. Link-local addresses, such as the metadata
/// service's, are refused.
pub fn host(json: &Json) -> Result<IpAddr> {
    let address = from_text(json, "an IP address, as no name is looked up")?;
    let is_local = match address {
        IpAddr::V4(address) => address.is_link_local() || address.is_broadcast(),
        IpAddr::V6(address) => address.is_unicast_link_local() || address.to_ipv4_mapped().is_some(),
    };
    if is_local || address.is_unspecified() || address.is_loopback() || address.is_multicast() {
        return Err(expected("the address of another host", json));
    }
    Ok(address)
}

/// A prefix as it was sent, with any host bits.
pub fn cidr(json: &Json) -> Result<IpNet> {
    from_text(json, "a CIDR such as 10.0.0.0/24")
}

/// One of an enum's names.
pub fn choice<T: DeserializeOwned>(json: &Json) -> Result<T> {
    serde_json::from_value(text(json)?.into()).map_err(|error| ApiError::malformed(format_args!("{error}.")))
}

pub fn nullable<T>(json: &Json, parse: impl Fn(&Json) -> Result<T>) -> Result<Option<T>> {
    (!json.is_null()).then(|| parse(json)).transpose()
}

/// Null counts as an empty list.
pub fn list<T>(json: &Json, parse: impl Fn(&Json) -> Result<T>) -> Result<Vec<T>> {
    match json {
        Json::Null => Ok(Vec::new()),
        Json::Array(items) if items.len() <= MAX_ITEMS => items.iter().map(parse).collect(),
        _ => Err(expected(format_args!("a list of at most {MAX_ITEMS} items"), json)),
    }
}

pub fn distinct<T: Eq + Hash>(json: &Json, parse: impl Fn(&Json) -> Result<T>) -> Result<Vec<T>> {
    let items = list(json, parse)?;
    if items.iter().collect::<HashSet<_>>().len() < items.len() {
        return Err(expected("a list without repeats", json));
    }
    Ok(items)
}

/// An object inside an attribute, with no keys but the known ones.
pub struct Object<'a>(&'a Map<String, Json>);

impl<'a> Object<'a> {
    pub fn new(json: &'a Json, keys: &[&str]) -> Result<Self> {
        match json.as_object() {
            Some(map) if map.keys().all(|key| keys.contains(&key.as_str())) => Ok(Self(map)),
            _ => Err(expected(format_args!("an object with the keys {}", keys.join(", ")), json)),
        }
    }

    pub fn optional<T>(&self, key: &str, parse: impl Fn(&Json) -> Result<T>) -> Result<Option<T>> {
        self.0.get(key).map(parse).transpose()
    }

    pub fn required<T>(&self, key: &str, parse: impl Fn(&Json) -> Result<T>) -> Result<T> {
        self.optional(key, parse)?.ok_or_else(|| ApiError::malformed(format_args!("{key} is missing.")))
    }
}

/// Whether the text can name a host, a bridge or a zone.
pub(crate) fn is_name(name: &str) -> bool {
    (1..=255).contains(&name.len()) && !name.contains(char::is_control)
}
