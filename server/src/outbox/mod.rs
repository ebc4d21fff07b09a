//! Tells other services about changes: Nova through its API, and any listener on the message bus.
//!
//! A write leaves messages in the store's outbox. A dispatcher for each destination delivers them from there.

mod backlog;
mod bus;
mod dispatcher;
mod nova;

use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::cloud::Cloud;
pub use crate::config::outbox::{
    Broker, BusConfig, Envelope, NotificationConfig, NovaConfig, OutboxConfig, QueueConfig, Transport,
};
use crate::resource::Registry;
use deuteron_store::{Destination, ProjectKey};

/// One dispatcher for each destination. All their state is in the database, so they run on whichever server
/// leads.
pub(crate) struct Dispatchers {
    nova: Option<nova::Client>,
    bus: Option<bus::Publisher>,
    size: u64,
    pub refusals: Refusals,
}

#[derive(Clone, Default)]
pub(crate) struct Refusals {
    pub nova: watch::Sender<Option<String>>,
    pub bus: watch::Sender<Option<String>>,
}

impl Dispatchers {
    /// Also makes writes leave messages for them.
    pub fn register(registry: &mut Registry, config: &OutboxConfig) -> Result<Self, String> {
        let OutboxConfig { nova, notifications, size } = config;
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
            refusals: Refusals::default(),
            nova: nova.clone().map(nova::Client::new).transpose()?,
            bus: bus.map(bus::Publisher::new).transpose()?,
        })
    }

    /// They work until the set is dropped, which is safe at any moment.
    pub fn start(self, cloud: &Cloud) -> JoinSet<()> {
        let mut tasks = JoinSet::new();
        if let Some(nova) = self.nova {
            tasks.spawn(dispatcher::run(cloud.clone(), nova, self.size, self.refusals.nova));
        }
        if let Some(bus) = self.bus {
            tasks.spawn(dispatcher::run(cloud.clone(), bus, self.size, self.refusals.bus));
        }
        tasks
    }
}
