//! Nova's external events, by which it learns what has become of its servers' ports.

mod client;
mod events;
mod session;

use std::time::Duration;

use crate::resource::Registry;
use crate::tls::ClientTls;
use crate::{Login, ServiceEndpoint};
pub(super) use client::Client;
use deuteron_store::{Destination, ProjectKey};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NovaConfig {
    /// Without it, requests carry no token.
    pub login: Option<Login>,
    pub endpoint: ServiceEndpoint,
    pub tls: ClientTls,
    /// For each request, to Keystone or to Nova.
    pub timeout: Duration,
    pub on_status_changes: bool,
    pub on_data_changes: bool,
}

impl NovaConfig {
    pub fn new(login: Option<Login>, endpoint: ServiceEndpoint) -> Self {
        Self {
            login,
            endpoint,
            tls: ClientTls::default(),
            timeout: Duration::from_secs(30),
            on_status_changes: true,
            on_data_changes: true,
        }
    }
}

pub(super) fn register(registry: &mut Registry, config: &NovaConfig) {
    let NovaConfig { on_status_changes, on_data_changes, .. } = *config;
    registry.at_end_of_write(move |tx, before| {
        let mut events = events::between(before, tx.model());
        events.retain(|event| if event.is_of_status() { on_status_changes } else { on_data_changes });
        events.iter().try_for_each(|event| {
            let port = tx.model().get(event.tag).or(before.get(event.tag));
            let project = ProjectKey::of(port.map_or("", |port| &port.meta.project_id));
            tx.post(Destination::Nova, project, event)
        })
    });
}
