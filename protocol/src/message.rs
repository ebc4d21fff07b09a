//! The messages on an agent's WebSocket, each as JSON in a text frame. Both sides send state, never commands.

use std::collections::BTreeMap;

use deuteron_topology::{ConnectionCopy, LogPosition};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use strum::VariantNames;
use uuid::Uuid;

use crate::appliance::ApplianceStatuses;
use crate::capture::{Batch, Capture};
use crate::connections::ConnectionBatch;
use crate::health::NodeHealth;
use crate::plan::NodePlan;
use crate::report::NodeReport;
use crate::services::{ServiceUpdate, ZoneUpdate};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum AgentMessage {
    /// Opens the agent's session, and comes again whenever it changes.
    Report(NodeReport),
    /// Comes on every connection, and again whenever it changes. Only this may come before the first report.
    Health(NodeHealth),
    Heartbeat,
    /// A barrier: the server answers with [`ServerMessage::Current`] and the same number.
    Confirm(u64),
    /// Asks for the full state again. An agent follows one server, and sends this when it switches to another.
    Resend,
    /// Comes whenever they change, and with each heartbeat while the node has any appliance.
    Appliances(ApplianceStatuses),
    /// Comes while a [copy is due](crate::HostedGateway::copy_due).
    Connections(ConnectionBatch),
    /// These rounds, each for the router in that slot, have been sent in so many batches.
    Copied {
        rounds: Vec<(u16, ConnectionCopy)>,
        batches: usize,
    },
    /// For a capture that this connection's server wants.
    Captured {
        id: Uuid,
        batch: Batch,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ServerMessage {
    /// Answers the first report, and comes again whenever it changes.
    Plan(NodePlan),
    /// Comes before the first plan, and again whenever one of its entries changes.
    Services(ServiceUpdate),
    /// Comes before the first local port that sees the zone, and again whenever the zone changes.
    Names(ZoneUpdate),
    /// Everything that had changed when [`AgentMessage::Confirm`] arrived has been sent.
    Current(u64),
    /// For [`NodeReport::log_position`]. Comes first, and then answers a heartbeat if it has changed.
    #[serde(rename = "mark")]
    #[strum(serialize = "mark")]
    LogPosition(LogPosition),
    /// All that this server wants captured. Comes whenever that changes, and holds for this connection alone.
    Captures(Vec<Capture>),
    /// The server closes the connection after this. Its form is the same in every version.
    Refused { reason: String },
}

#[derive(Debug, PartialEq, Eq)]
pub enum Decoded<M> {
    Known(M),
    /// The name of a message from a later release. The receiver skips it.
    Unknown(String),
}

pub trait Message: Serialize + DeserializeOwned + VariantNames {
    fn encode(&self) -> String {
        serde_json::to_string(self).expect("the protocol's types can always be written as JSON")
    }

    /// Unknown fields are ignored. The error is for a known message that is malformed, and for what is no message.
    fn decode(bytes: &[u8]) -> serde_json::Result<Decoded<Self>> {
        serde_json::from_slice(bytes).map(Decoded::Known).or_else(|error| {
            let unknown = message_name(bytes).filter(|name| !Self::VARIANTS.contains(&name.as_str()));
            unknown.map(Decoded::Unknown).ok_or(error)
        })
    }
}

impl Message for AgentMessage {}
impl Message for ServerMessage {}

/// A message is a string, or an object with one key.
fn message_name(bytes: &[u8]) -> Option<String> {
    serde_json::from_slice(bytes).ok().or_else(|| {
        let mut object: BTreeMap<String, IgnoredAny> = serde_json::from_slice(bytes).ok()?;
        object.pop_first().filter(|_| object.is_empty()).map(|(name, _)| name)
    })
}
