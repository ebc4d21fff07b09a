//! Publishes notifications to whichever of the brokers takes them.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::BusConfig;
use super::link::Link;
use crate::outbox::courier::Recipient;
use deuteron_store::{Destination, Offset, StoredMessage};

const CONNECT_WAIT: Duration = Duration::from_secs(15);

pub(in crate::outbox) struct Publisher {
    config: Arc<BusConfig>,
    tls: Option<TlsConnector>,
    link: Option<Link>,
    /// How many connections have been tried. Each goes to the next broker.
    turn: usize,
}

impl Publisher {
    pub fn new(config: BusConfig) -> Result<Self, String> {
        let tls = config.tls.as_ref().map(|tls| tls.config()).transpose();
        let tls = tls.map_err(|error| format!("[oslo_messaging_rabbit]: {error}"))?;
        Ok(Self { config: config.into(), tls: tls.map(|tls| Arc::new(tls).into()), link: None, turn: 0 })
    }

    async fn connect(&mut self) -> Result<Link, String> {
        let (brokers, mut troubles) = (&self.config.transport.brokers, Vec::new());
        for broker in brokers.iter().cycle().skip(self.turn % brokers.len().max(1)).take(brokers.len()) {
            self.turn += 1;
            let open = Link::open(self.config.clone(), broker.clone(), self.tls.clone());
            // In a task of its own, as the AMQP crate panics at a greeting that it does not expect.
            let trouble = match tokio::spawn(timeout(CONNECT_WAIT, open)).await {
                Ok(Ok(Ok(link))) => return Ok(link),
                Ok(Ok(Err(trouble))) => trouble,
                Ok(Err(_)) => format!("it did not answer within {} s", CONNECT_WAIT.as_secs()),
                Err(_) => "it does not speak AMQP as RabbitMQ does".into(),
            };
            troubles.push(format!("{broker:?}: {trouble}"));
        }
        Err(format!("cannot connect to a broker; check transport_url ({})", troubles.join("; ")))
    }
}

impl Recipient for Publisher {
    const DESTINATION: Destination = Destination::Bus;
    const MESSAGES: &str = "notifications";
    const BATCH: u16 = 128;

    async fn deliver(&mut self, batch: &[StoredMessage], done: &mut Vec<Offset>) -> Result<(), String> {
        // A new link is tried with one message, so that one topic's trouble does not flood another with repeats.
        let (mut link, on_trial) = match self.link.take().filter(Link::is_open) {
            Some(link) => (link, 0),
            None => (self.connect().await?, batch.len().min(1)),
        };
        for part in <[_; 2]>::from(batch.split_at(on_trial)) {
            link.publish(part.iter().map(|message| self.config.envelope.around(&message.body)).collect())
                .await?;
            done.extend(part.iter().map(|message| message.offset));
        }
        self.link = Some(link);
        Ok(())
    }
}
