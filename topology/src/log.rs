//! Which verdicts of security groups and firewalls are logged.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{FirewallGroup, Id, Key, Kind, Meta, Port, Record, RecordRef, SecurityGroup, standard_record};

/// The target under which the server logs packets.
pub const PACKET_LOG: &str = "deuteron::packets";

/// With neither a group nor a port, it covers all of its project's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Log {
    pub id: Id<Log>,
    pub meta: Meta,
    pub key: Key,
    pub enabled: bool,
    pub logged: Logged,
    pub group: Option<Uuid>,
    pub port: Option<Id<Port>>,
    pub event: LogEvent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Logged {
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

impl Logged {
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

    fn references(&self) -> Vec<RecordRef> {
        let group = self.group.map(|uuid| RecordRef { kind: self.logged.kind(), uuid });
        group.into_iter().chain(self.port.map(RecordRef::from)).collect()
    }
}
