//! Nova's external events, by which it learns what has become of its servers' ports.

mod client;
mod events;
mod session;

use crate::config::outbox::NovaConfig;
use crate::resource::Registry;
pub(super) use client::Client;
use deuteron_store::{Destination, ProjectKey};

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
