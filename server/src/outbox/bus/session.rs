//! One connection to a broker, on which every message is confirmed.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use amqprs::callbacks::ChannelCallback;
use amqprs::channel::{
    BasicPublishArguments, Channel, ConfirmSelectArguments, ExchangeDeclareArguments, QueueBindArguments,
    QueueDeclareArguments,
};
use amqprs::connection::{Connection, OpenConnectionArguments};
use amqprs::error::Error as AmqpError;
use amqprs::tls::TlsAdaptor;
use amqprs::{Ack, BasicProperties, Cancel, CloseChannel, FieldTable, FieldValue, Nack, Return};
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_rustls::TlsConnector;

use crate::config::outbox::{Broker, BusConfig, QueueConfig};

/// In seconds. It is what finds a broker that has vanished.
const HEARTBEAT: u16 = 15;
/// A broker that is short of memory or disk holds confirms back. Connecting anew would only repeat messages.
const CONFIRM_TIMEOUT_SECONDS: u32 = 600;
const SLOW_CONFIRM_SECONDS: u32 = 15;
/// AMQP's code for a declaration that differs from what exists.
const PRECONDITION_FAILED: u16 = 406;

pub(super) struct Session {
    config: Arc<BusConfig>,
    broker: Broker,
    confirms: ConfirmChannel,
    connection: Connection,
    /// The broker numbers a channel's messages from 1.
    published: u64,
}

/// A channel in confirm mode, and the broker's events on it. There are at most two for each message in
/// flight.
struct ConfirmChannel {
    channel: Channel,
    events: mpsc::UnboundedReceiver<ChannelEvent>,
}

enum ChannelEvent {
    Confirmed { number: u64, with_earlier: bool },
    Refused(String),
    Closed { code: u16, reason: String },
}

impl Session {
    pub async fn open(
        config: Arc<BusConfig>,
        broker: Broker,
        tls: Option<TlsConnector>,
    ) -> Result<Self, String> {
        let mut arguments =
            OpenConnectionArguments::new(&broker.host, broker.port, &broker.user, &broker.password);
        arguments
            .virtual_host(&config.transport.virtual_host)
            .connection_name("deuteron")
            .heartbeat(HEARTBEAT);
        if let Some(tls) = tls {
            arguments.tls_adaptor(TlsAdaptor::new(tls, broker.host.trim_matches(['[', ']']).into()));
        }
        let connection = Connection::open(&arguments).await.map_err(text)?;
        let confirms = ConfirmChannel::open(&connection).await?;
        let mut session = Self { config, broker, confirms, connection, published: 0 };
        session.declare().await?;
        let confirming = session.confirms.channel.confirm_select(ConfirmSelectArguments::default()).await;
        confirming.map_err(text)?;
        Ok(session)
    }

    pub fn is_open(&self) -> bool {
        self.connection.is_open() && self.confirms.channel.is_open()
    }

    /// Returns when the broker has taken every message into a queue, under every topic.
    pub async fn publish(&mut self, bodies: Vec<Vec<u8>>) -> Result<(), String> {
        let Self { config, broker, confirms: ConfirmChannel { channel, events }, connection, published } =
            self;
        let publishing = async {
            let mut properties = BasicProperties::default();
            properties
                .with_content_type("application/json")
                .with_content_encoding("utf-8")
                .with_persistence(true);
            let mut unconfirmed = BTreeSet::new();
            for body in bodies {
                for key in config.routing_keys() {
                    let arguments =
                        BasicPublishArguments::new(&config.exchange, &key).mandatory(true).finish();
                    channel.basic_publish(properties.clone(), body.clone(), arguments).await.map_err(text)?;
                    *published += 1;
                    unconfirmed.insert(*published);
                }
            }
            while !unconfirmed.is_empty() {
                match events.recv().await.ok_or("the connection is lost")? {
                    ChannelEvent::Confirmed { number, with_earlier: true } => {
                        unconfirmed.retain(|&other| other > number)
                    }
                    ChannelEvent::Confirmed { number, .. } => drop(unconfirmed.remove(&number)),
                    ChannelEvent::Refused(reason) | ChannelEvent::Closed { reason, .. } => {
                        return Err(reason);
                    }
                }
            }
            Ok(())
        };
        let watching = async {
            for seconds in 0..CONFIRM_TIMEOUT_SECONDS {
                if !connection.is_open() {
                    return "the connection is lost".to_owned();
                }
                if seconds == SLOW_CONFIRM_SECONDS {
                    tracing::warn!(
                        "the broker {broker:?} is slow to confirm notifications; look for its alarms"
                    );
                }
                sleep(Duration::from_secs(1)).await;
            }
            format!("it confirmed nothing for {CONFIRM_TIMEOUT_SECONDS} s")
        };
        let outcome = tokio::select! {
            outcome = publishing => outcome,
            error = watching => Err(error),
        };
        outcome.map_err(|error| format!("the broker {broker:?}: {error}"))
    }

    /// The queues are declared too, so that messages wait for a consumer that has yet to start.
    async fn declare(&mut self) -> Result<(), String> {
        let config = self.config.clone();
        let (durable, auto_delete) =
            (config.queues.durable || config.queues.quorum, config.queues.auto_delete);
        let exchange = ExchangeDeclareArguments::new(&config.exchange, "topic")
            .durable(durable)
            .auto_delete(auto_delete)
            .finish();
        let declared = self.confirms.channel.exchange_declare(exchange).await;
        self.accept_existing(declared).await?;
        for key in config.routing_keys() {
            let mut queue = QueueDeclareArguments::new(&key);
            queue.durable(durable).auto_delete(auto_delete).arguments(queue_arguments(&config.queues)?);
            let declared = self.confirms.channel.queue_declare(queue).await;
            self.accept_existing(declared.map(drop)).await?;
            if let Err(error) =
                self.confirms.channel.queue_bind(QueueBindArguments::new(&key, &config.exchange, &key)).await
            {
                return Err(self.confirms.close_reason(error).1);
            }
        }
        Ok(())
    }

    /// What another program has declared differently takes messages just as well.
    async fn accept_existing(&mut self, declared: Result<(), AmqpError>) -> Result<(), String> {
        match declared.map_err(|error| self.confirms.close_reason(error)) {
            Ok(()) => Ok(()),
            Err((PRECONDITION_FAILED, reason)) if reason.contains("inequivalent") => {
                tracing::warn!(
                    "[oslo_messaging_rabbit] differs from what the broker has, which stands: {reason}"
                );
                self.confirms = ConfirmChannel::open(&self.connection).await?;
                Ok(())
            }
            Err((_, reason)) => Err(reason),
        }
    }
}

impl ConfirmChannel {
    async fn open(connection: &Connection) -> Result<Self, String> {
        let (sender, events) = mpsc::unbounded_channel();
        let channel = connection.open_channel(None).await.map_err(text)?;
        channel.register_callback(Callbacks(sender)).await.map_err(text)?;
        Ok(Self { channel, events })
    }

    /// The broker's own code and words, if it has closed the channel.
    fn close_reason(&mut self, error: AmqpError) -> (u16, String) {
        match self.events.try_recv() {
            Ok(ChannelEvent::Closed { code, reason }) => (code, reason),
            _ => (0, text(error)),
        }
    }
}

fn queue_arguments(queues: &QueueConfig) -> Result<FieldTable, String> {
    let limits = queues.limits.iter().map(|&(name, limit)| (name, FieldValue::l(limit.into())));
    let mut table = FieldTable::new();
    for (name, value) in limits.chain(queues.quorum.then(|| ("x-queue-type", "quorum".into()))) {
        table.insert(name.try_into().map_err(text)?, value);
    }
    Ok(table)
}

fn text(error: impl ToString) -> String {
    error.to_string()
}

struct Callbacks(mpsc::UnboundedSender<ChannelEvent>);

impl Callbacks {
    fn send(&self, events: ChannelEvent) {
        // The session may have been dropped.
        drop(self.0.send(events));
    }
}

#[async_trait::async_trait]
impl ChannelCallback for Callbacks {
    async fn close(&mut self, _: &Channel, close: CloseChannel) -> Result<(), AmqpError> {
        self.send(ChannelEvent::Closed { code: close.reply_code(), reason: close.reply_text().clone() });
        Ok(())
    }

    async fn cancel(&mut self, _: &Channel, _: Cancel) -> Result<(), AmqpError> {
        Ok(())
    }

    async fn flow(&mut self, _: &Channel, active: bool) -> Result<bool, AmqpError> {
        Ok(active)
    }

    async fn publish_ack(&mut self, _: &Channel, ack: Ack) {
        self.send(ChannelEvent::Confirmed { number: ack.delivery_tag(), with_earlier: ack.mutiple() });
    }

    async fn publish_nack(&mut self, _: &Channel, _: Nack) {
        self.send(ChannelEvent::Refused("it refused a message; is a queue full?".into()));
    }

    /// This comes ahead of the message's confirm. The next connection declares the queue again.
    async fn publish_return(&mut self, _: &Channel, returned: Return, _: BasicProperties, _: Vec<u8>) {
        self.send(ChannelEvent::Refused(format!("no queue takes {}", returned.routing_key())));
    }
}
