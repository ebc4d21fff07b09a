//! How to reach the OpenStack Placement service.

use std::time::Duration;

use axum::http::HeaderValue;

use crate::identity::{Login, ServiceEndpoint};
use crate::tls::ClientTls;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlacementConfig {
    pub login: Option<Login>,
    /// Sent if there is no login.
    pub token: Option<HeaderValue>,
    pub endpoint: ServiceEndpoint,
    pub tls: ClientTls,
    /// For each request, to Keystone or to Placement.
    pub timeout: Duration,
}

impl PlacementConfig {
    pub fn new(login: Option<Login>, endpoint: ServiceEndpoint) -> Self {
        Self { login, token: None, endpoint, tls: ClientTls::default(), timeout: Duration::from_secs(30) }
    }
}
