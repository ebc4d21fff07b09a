//! Nova's external events, by which it learns what has become of its servers' ports.

mod client;
mod events;
mod session;

use std::time::Duration;

use reqwest::Url;

use crate::Login;
use crate::resource::Registry;
use crate::store::Destination;
use crate::tls::ClientTls;
pub(super) use client::Client;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NovaConfig {
    /// Without it, requests carry no token.
    pub login: Option<Login>,
    pub endpoint: NovaEndpoint,
    pub tls: ClientTls,
    /// For each request, to Keystone or to Nova.
    pub timeout: Duration,
    pub on_status_changes: bool,
    pub on_data_changes: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NovaEndpoint {
    Fixed(Url),
    /// The first of these interfaces that the catalogue has for the `compute` service.
    Catalogue {
        interfaces: Vec<String>,
        region: Option<String>,
    },
}

impl NovaConfig {
    pub fn new(login: Option<Login>, endpoint: NovaEndpoint) -> Self {
        Self {
            login,
            endpoint,
            tls: ClientTls::default(),
            timeout: Duration::from_secs(30),
            on_status_changes: true,
            on_data_changes: true,
        }
    }

    fn names_https(&self) -> bool {
        let is_https = |url: &Url| url.scheme() == "https";
        self.login.as_ref().is_some_and(|login| is_https(&login.url))
            || matches!(&self.endpoint, NovaEndpoint::Fixed(url) if is_https(url))
    }
}

pub(super) fn register(registry: &mut Registry, config: &NovaConfig) {
    let NovaConfig { on_status_changes, on_data_changes, .. } = *config;
    registry.at_end_of_write(move |tx, before| {
        let mut events = events::between(before, tx.model());
        events.retain(|event| if event.is_of_status() { on_status_changes } else { on_data_changes });
        events.iter().try_for_each(|event| tx.post(Destination::Nova, event))
    });
}
