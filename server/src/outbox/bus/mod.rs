//! Notifications in oslo.messaging's format, on RabbitMQ.

mod link;
mod message;
mod publisher;
mod transport;

use crate::tls::ClientTls;
pub(super) use publisher::Publisher;
pub use transport::{Broker, Transport};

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
    fn routing_keys(&self) -> impl Iterator<Item = String> {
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
