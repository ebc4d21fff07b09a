//! Tells other services of changes: Nova by its API, and whoever listens on the message bus.
//!
//! A write leaves messages in the store's outbox. A courier for each destination takes them from there.

mod backlog;
mod bus;
mod courier;
mod nova;

use tokio::task::JoinSet;

use crate::cloud::Cloud;
use crate::resource::Registry;
use crate::{Config, StartError};
pub use bus::{Broker, BusConfig, Envelope, NotificationConfig, QueueConfig, Transport};
use deuteron_store::{Destination, ProjectKey};
pub use nova::NovaConfig;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OutboxConfig {
    pub nova: Option<NovaConfig>,
    pub notifications: Option<NotificationConfig>,
    /// How many bytes may wait for each destination.
    pub size: u64,
}

impl Default for OutboxConfig {
    fn default() -> Self {
        Self { nova: None, notifications: None, size: 1 << 30 }
    }
}

/// They keep nothing that is not in the database, so they work on whichever server leads.
pub(crate) struct Couriers {
    nova: Option<nova::Client>,
    bus: Option<bus::Publisher>,
    size: u64,
}

impl Couriers {
    /// Also makes writes leave messages for them.
    pub fn register(registry: &mut Registry, config: &Config) -> Result<Self, StartError> {
        let OutboxConfig { nova, notifications, size } = &config.outbox;
        if let Some(nova) = nova {
            nova::register(registry, nova);
        }
        if let Some(config) = notifications.clone() {
            registry.notify_with(move |tx, event_type, payload| {
                let message = config.message(tx.caller(), event_type, payload);
                if config.bus.is_some() {
                    // The transaction assigns the project when it ends.
                    tx.post(Destination::Bus, ProjectKey::SEVERAL, &message)?;
                }
                if config.to_log {
                    tx.after_commit(move || tracing::info!("notification: {message}"));
                }
                Ok(())
            });
        }
        let bus = notifications.as_ref().and_then(|notifications| notifications.bus.clone());
        Ok(Self {
            size: *size,
            nova: nova.clone().map(nova::Client::new).transpose().map_err(StartError::Outbox)?,
            bus: bus.map(bus::Publisher::new).transpose().map_err(StartError::Outbox)?,
        })
    }

    /// They work until the set is dropped, which is safe at any moment.
    pub fn start(self, cloud: &Cloud) -> JoinSet<()> {
        let mut tasks = JoinSet::new();
        if let Some(nova) = self.nova {
            tasks.spawn(courier::run(cloud.clone(), nova, self.size));
        }
        if let Some(bus) = self.bus {
            tasks.spawn(courier::run(cloud.clone(), bus, self.size));
        }
        tasks
    }
}
