//! The settings of the HTTP server: TLS, limits, CORS and tracing.

use std::path::PathBuf;
use std::time::Duration;

use axum::http::{HeaderName, Method};
use reqwest::Url;

use crate::tls::{ClientTls, ServerTls};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HttpConfig {
    pub tls: Option<ServerTls>,
    pub cors: Option<Cors>,
    /// The host names that are accepted under `noauth`, besides `localhost` and IP addresses.
    pub allowed_hosts: Vec<String>,
    pub limits: HttpLimits,
    /// Whether to trust `Forwarded` and `X-Forwarded-*`.
    pub is_behind_proxy: bool,
    pub traces: Option<TraceExport>,
    /// While this file exists, `/healthcheck` tells a balancer to send requests elsewhere.
    pub drain_file: Option<PathBuf>,
    /// A bearer token that opens `/metrics`, and nothing else.
    pub metrics_token: Option<String>,
}

impl HttpConfig {
    pub(crate) async fn is_drained(&self) -> bool {
        let Some(file) = &self.drain_file else { return false };
        tokio::fs::metadata(file).await.is_ok()
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HttpLimits {
    pub connections: usize,
    pub connections_per_address: usize,
    /// The time allowed for a request's head, for its body, and for a client that does not read its response.
    pub timeout: Duration,
}

impl Default for HttpLimits {
    fn default() -> Self {
        Self { connections: 10_000, connections_per_address: 2_500, timeout: Duration::from_secs(30) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cors {
    /// Each as a browser sends it, or `*` for all others.
    pub origins: Vec<String>,
    pub allow_credentials: bool,
    pub allow_methods: Vec<Method>,
    pub allow_headers: Vec<HeaderName>,
    pub expose_headers: Vec<HeaderName>,
    /// Seconds for which a browser may remember a preflight. Zero leaves that to the browser.
    pub max_age: u32,
}

impl Cors {
    /// With Neutron's defaults.
    pub fn new(origins: Vec<String>) -> Self {
        let names = |names: &'static str| names.split(' ').map(HeaderName::from_static).collect();
        Self {
            origins,
            allow_credentials: true,
            allow_methods: vec![Method::GET, Method::PUT, Method::POST, Method::DELETE, Method::PATCH],
            allow_headers: names(
                "x-auth-token x-identity-status x-roles x-service-catalog x-user-id x-tenant-id \
                 x-openstack-request-id",
            ),
            expose_headers: names(
                "x-auth-token x-subject-token x-service-token x-openstack-request-id \
                 openstack-volume-microversion",
            ),
            max_age: 3600,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TraceExport {
    /// Takes OTLP over HTTP. It usually ends in `/v1/traces`.
    pub url: Url,
    pub tls: ClientTls,
    pub service_name: String,
}
