//! Where events for Nova and notifications are sent.

mod transport;

use std::time::Duration;

use crate::identity::{Login, ServiceEndpoint};
use crate::tls::ClientTls;
pub use transport::{Broker, Transport};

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

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NotificationConfig {
    /// The publisher is `network.<host>`.
    pub host: String,
    pub to_log: bool,
    pub bus: Option<BusConfig>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BusConfig {
    pub transport: Transport,
    pub tls: Option<ClientTls>,
    pub envelope: Envelope,
    pub exchange: String,
    pub topics: Vec<String>,
    pub queues: QueueConfig,
}

impl BusConfig {
    pub fn new(transport: Transport) -> Self {
        Self {
            transport,
            tls: None,
            envelope: Envelope::Version2,
            exchange: "neutron".into(),
            topics: vec!["notifications".into()],
            queues: QueueConfig::default(),
        }
    }

    /// Each is also the name of a queue.
    pub(crate) fn routing_keys(&self) -> impl Iterator<Item = String> {
        self.topics.iter().map(|topic| format!("{topic}.info"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Envelope {
    /// The driver `messaging`.
    None,
    /// The driver `messagingv2`.
    Version2,
}

/// How the exchange and the queues are declared. Consumers declare them too, and must agree.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueueConfig {
    pub durable: bool,
    pub auto_delete: bool,
    /// Implies `durable`.
    pub quorum: bool,
    /// The queues' numeric arguments, such as `x-delivery-limit`.
    pub limits: Vec<(&'static str, u32)>,
}
