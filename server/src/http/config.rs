//! The settings of what surrounds the API.

use std::path::PathBuf;

use super::{Cors, HttpLimits, TraceExport};
use crate::tls::ServerTls;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HttpConfig {
    pub tls: Option<ServerTls>,
    pub cors: Option<Cors>,
    /// The names by which it may be called under `noauth`, besides `localhost` and addresses.
    pub allowed_hosts: Vec<String>,
    pub limits: HttpLimits,
    /// Whether to believe `Forwarded` and `X-Forwarded-*`.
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
