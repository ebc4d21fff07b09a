//! Notifications in oslo.messaging's format, on RabbitMQ.

mod message;
mod publisher;
mod session;

pub(super) use publisher::Publisher;
