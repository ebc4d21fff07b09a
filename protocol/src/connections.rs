//! The tracked connections that a draining gateway's agent sends, for [copying](ConnectionCopy).

use std::net::SocketAddr;

use deuteron_topology::ConnectionCopy;
use deuteron_topology::conntrack::ZoneUse;
use serde::{Deserialize, Serialize};

/// One part of a round, for the router in `slot`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConnectionBatch {
    pub slot: u16,
    pub copy: ConnectionCopy,
    pub connections: Vec<Connection>,
}

impl ConnectionBatch {
    pub const MAX_CONNECTIONS: usize = 250;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Connection {
    pub zone: ZoneUse,
    pub state: ConnectionState,
    pub original: Tuple,
    pub reply: Tuple,
    pub mark: u32,
    pub label: u128,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Tuple {
    pub source: SocketAddr,
    pub destination: SocketAddr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConnectionState {
    Udp,
    TcpOpen,
    /// It was copied in the first round, and that copy must go.
    TcpClosed,
}
