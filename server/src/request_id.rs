//! The request ids by which a request is followed through the logs of a cloud's services.

use std::sync::Arc;

use axum::http::{HeaderMap, HeaderName};
use uuid::Uuid;

pub(crate) const HEADER: HeaderName = HeaderName::from_static("x-openstack-request-id");

#[derive(Clone, Debug)]
pub(crate) struct RequestIds {
    pub own: Arc<str>,
    /// The id of the original request, in the service where it began.
    pub global: Option<Arc<str>>,
}

impl RequestIds {
    /// As in oslo.middleware, a malformed id is passed over, and the request is served.
    pub fn new(headers: &HeaderMap) -> Self {
        let global =
            headers.get(HEADER).and_then(|value| value.to_str().ok()).filter(|id| is_well_formed(id));
        Self { own: format!("req-{}", Uuid::new_v4()).into(), global: global.map(Into::into) }
    }

    /// The global request id to send to other services.
    pub fn onward(&self) -> &str {
        self.global.as_ref().unwrap_or(&self.own)
    }
}

fn is_well_formed(id: &str) -> bool {
    id.strip_prefix("req-").is_some_and(|rest| Uuid::try_parse(rest).is_ok_and(|id| id.to_string() == rest))
}
