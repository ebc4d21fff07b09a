//! A request, after HTTP has authenticated it and read its body.

use axum::body::Bytes;
use axum::http::Method;
use serde_json::Value as Json;

use crate::access::Caller;
use crate::error::{ApiError, Result};

#[derive(Clone)]
pub struct Request {
    pub method: Method,
    pub query: Query,
    pub if_match: Option<String>,
    pub body: Bytes,
    pub caller: Caller,
    /// What comes before `/v2.0` in links.
    pub base_url: String,
    pub max_limit: Option<usize>,
    pub(crate) registry: std::sync::Arc<super::Registry>,
}

impl Request {
    pub fn json(&self) -> Result<Json> {
        serde_json::from_slice(&self.body)
            .map_err(|error| ApiError::malformed(format_args!("The body is not JSON: {error}.")))
    }

    pub fn fields(&self) -> Vec<&str> {
        self.query.all("fields").filter(|field| !field.is_empty()).collect()
    }

    /// The revision that `If-Match` requires. Its other conditions are ignored.
    pub(super) fn required_revision(&self) -> Result<Option<u64>> {
        let conditions = self.if_match.iter().flat_map(|header| header.split(','));
        let mut numbers =
            conditions.filter_map(|text| text.trim().trim_matches('"').strip_prefix("revision_number="));
        match (numbers.next().map(str::parse).transpose(), numbers.next()) {
            (Ok(revision), None) => Ok(revision),
            _ => Err(ApiError::bad_request("BadRequest", "If-Match takes one revision_number=<number>.")),
        }
    }
}

#[derive(Clone)]
pub struct Query(Vec<(String, String)>);

impl Query {
    pub fn parse(text: &str) -> Self {
        Self(form_urlencoded::parse(text.as_bytes()).into_owned().collect())
    }

    pub(super) fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn all(&self, name: &'static str) -> impl Iterator<Item = &str> {
        self.pairs().filter(move |(found, _)| *found == name).map(|(_, value)| value)
    }

    pub(super) fn set(&mut self, name: &str, value: String) {
        self.0.retain(|(found, _)| found != name);
        self.0.push((name.into(), value));
    }

    pub(super) fn last(&self, name: &'static str) -> Option<&str> {
        self.all(name).last()
    }
}
