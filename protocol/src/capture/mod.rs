//! Packet captures: what a server wants captured on a node, and the frames that come back.

mod filter;

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use deuteron_topology::{Id, Port};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use uuid::Uuid;

pub use filter::{Filter, FilterError, Side};

/// How many of them one server may want of one agent.
pub const MAX_CAPTURES: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capture {
    pub id: Uuid,
    pub source: Source,
    pub filter: Option<Filter>,
    /// It ends after this many frames.
    pub count: Option<u64>,
    pub duration: Duration,
    /// The bytes that are kept of each frame.
    pub snaplen: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    /// The port that the interface's `iface-id` names.
    pub interface: Id<Port>,
    /// Only the frames with this tag, which is taken off them.
    pub vlan: Option<u16>,
}

/// A capture's next frames. Its first batch comes at once, and shows that it has begun.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    pub frames: Vec<Frame>,
    /// Frames that passed the filter since the last batch, and found no room on the way.
    pub missed: u64,
    /// Set in the last batch.
    pub end: Option<End>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frame {
    /// Since 1970, by the node's clock.
    pub microseconds: u64,
    /// Of the whole frame.
    pub length: u32,
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub bytes: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum End {
    /// It has reached its count or its duration.
    Finished,
    /// The interface is not, or no longer, the port's.
    Unplugged,
    Failed(String),
}

impl Batch {
    pub fn last(end: End) -> Self {
        Self { end: Some(end), ..Self::default() }
    }
}

fn to_base64<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
}

fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}
