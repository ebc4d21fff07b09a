//! Publishes notifications to whichever of the brokers takes them.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::session::Session;
use crate::config::outbox::BusConfig;
use crate::outbox::dispatcher::Sink;
use deuteron_store::{Destination, Offset, StoredMessage};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

pub(in crate::outbox) struct Publisher {
    config: Arc<BusConfig>,
    tls: Option<TlsConnector>,
    session: Option<Session>,
    /// How many connections have been tried. Each goes to the next broker.
    attempts: usize,
}

impl Publisher {
    pub fn new(config: BusConfig) -> Result<Self, String> {
        let tls = config.tls.as_ref().map(|tls| tls.config()).transpose();
        let tls = tls.map_err(|error| format!("[oslo_messaging_rabbit]: {error}"))?;
        Ok(Self {
            config: config.into(),
            tls: tls.map(|tls| Arc::new(tls).into()),
            session: None,
            attempts: 0,
        })
    }

    async fn connect(&mut self) -> Result<Session, String> {
        let (brokers, mut errors) = (&self.config.transport.brokers, Vec::new());
        for broker in brokers.iter().cycle().skip(self.attempts % brokers.len().max(1)).take(brokers.len()) {
            self.attempts += 1;
            let open = Session::open(self.config.clone(), broker.clone(), self.tls.clone());
            // In a task of its own, as the AMQP crate panics at a greeting that it does not expect.
            let error = match tokio::spawn(timeout(CONNECT_TIMEOUT, open)).await {
                Ok(Ok(Ok(session))) => return Ok(session),
                Ok(Ok(Err(error))) => error,
                Ok(Err(_)) => format!("it did not answer within {} s", CONNECT_TIMEOUT.as_secs()),
                Err(_) => "it does not speak AMQP as RabbitMQ does".into(),
            };
            errors.push(format!("{broker:?}: {error}"));
        }
        Err(format!("cannot connect to a broker; check transport_url ({})", errors.join("; ")))
    }
}

impl Sink for Publisher {
    const DESTINATION: Destination = Destination::Bus;
    const MESSAGES: &str = "notifications";
    const BATCH: u16 = 128;

    async fn deliver(&mut self, batch: &[StoredMessage], done: &mut Vec<Offset>) -> Result<(), String> {
        // A new session first sends one message alone, so that a failure on one topic does not flood another
        // with duplicates.
        let (mut session, first) = match self.session.take().filter(Session::is_open) {
            Some(session) => (session, 0),
            None => (self.connect().await?, batch.len().min(1)),
        };
        for part in <[_; 2]>::from(batch.split_at(first)) {
            session
                .publish(part.iter().map(|message| self.config.envelope.wrap(&message.body)).collect())
                .await?;
            done.extend(part.iter().map(|message| message.offset));
        }
        self.session = Some(session);
        Ok(())
    }
}
