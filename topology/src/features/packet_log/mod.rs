//! Which verdicts of security groups and firewalls are logged.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::features::firewall::FirewallGroup;
use crate::{Feature, Flows, Id, Key, Kind, Meta, Port, Record, RecordRef, SecurityGroup, standard_record};

pub(super) struct PacketLogs;

impl Feature for PacketLogs {
    fn kinds(&self) -> &[Kind] {
        &[Log::KIND]
    }
}

/// The target under which the server logs packets.
pub const PACKET_LOG: &str = "deuteron::packets";

/// With neither a group nor a port, it covers all of its project's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Log {
    pub id: Id<Log>,
    pub meta: Meta,
    pub key: Key,
    pub enabled: bool,
    pub logged: LoggedResource,
    pub group: Option<Uuid>,
    pub port: Option<Id<Port>>,
    pub event: LogEvent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LoggedResource {
    SecurityGroup,
    FirewallGroup,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum LogEvent {
    Accept,
    Drop,
    All,
}

impl LoggedResource {
    pub fn kind(self) -> Kind {
        match self {
            Self::SecurityGroup => SecurityGroup::KIND,
            Self::FirewallGroup => FirewallGroup::KIND,
        }
    }
}

impl Log {
    pub fn wants(&self, is_accepted: bool) -> bool {
        self.enabled && self.event != if is_accepted { LogEvent::Drop } else { LogEvent::Accept }
    }
}

impl Record for Log {
    standard_record!(30, "log", keyed);

    /// Five for each of a port's 32 groups.
    fn flows(&self) -> Flows {
        Flows::extra(160)
    }

    fn references(&self) -> Vec<RecordRef> {
        let group = self.group.map(|uuid| RecordRef { kind: self.logged.kind(), uuid });
        group.into_iter().chain(self.port.map(RecordRef::from)).collect()
    }
}

/// `[network_log]`: the packets a second that a node logs for one group, and the burst on top.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogSettings {
    pub rate: u32,
    pub burst: u32,
}

impl Default for LogSettings {
    fn default() -> Self {
        Self { rate: 100, burst: 25 }
    }
}
