//! What an agent measures on its node, for the doctor. No flow depends on it, and it is never stored.
//!
//! It holds verdicts and no counters, so that a healthy node's changes only as guests come and go.

use std::net::SocketAddr;

use deuteron_topology::{Id, Port};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeHealth {
    /// It tells whose this is when no report can come first.
    pub host: String,
    pub ovsdb: Option<Outage>,
    pub vswitchd: Option<Outage>,
    /// Why the agent has had no report for a while, though OVSDB answers.
    pub not_ready: Option<String>,
    /// Where os-vif connects, if nothing listens there.
    pub missing_listener: Option<SocketAddr>,
    /// Why the service namespace cannot be made.
    pub services: Option<String>,
    /// What is wrong with Nova's metadata service.
    pub metadata: Option<String>,
    /// Only while the table is nearly full.
    pub conntrack: Option<ConntrackUse>,
    pub uplinks: Vec<UplinkHealth>,
    /// Only those that do not work, or are not on the integration bridge.
    pub interfaces: Vec<GuestInterface>,
    /// How many more of those there are.
    pub unlisted_interfaces: usize,
    /// The physical networks whose bridges have no uplink, and no address by which the host could route for them.
    pub unrouted_physnets: Vec<String>,
    /// Of the guests' devices, the smallest first. Only a server knows what they should be.
    pub mtus: Vec<(u16, Id<Port>)>,
}

/// How a daemon fails to answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outage {
    /// Nothing takes a connection.
    Gone,
    #[serde(other)]
    Silent,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConntrackUse {
    pub size: u64,
    pub entries: u64,
    /// Whether guests get no more entries.
    pub is_full: bool,
    /// Zones and their entries, the largest first.
    pub zones: Vec<(u16, u64)>,
    /// The entries of the host itself, and of any zone that is no port's or router's.
    pub others: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UplinkHealth {
    pub name: String,
    /// `None` for one that carries the tunnels.
    pub physnet: Option<String>,
    pub state: LinkState,
}

/// An interface whose `external_ids:iface-id` names a port.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GuestInterface {
    pub name: String,
    pub bridge: String,
    pub port: Id<Port>,
    pub state: LinkState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LinkState {
    Up,
    /// The switch cannot open the device.
    Missing,
    /// It is set down on the node.
    Down,
    NoCarrier,
    /// Frames for it are dropped, and none is taken.
    Unread,
    /// Some frames for it are dropped.
    Dropping,
    /// Some of its frames are damaged.
    Errors,
    /// A state of a later release.
    #[serde(other)]
    Unknown,
}

impl LinkState {
    pub fn carries_nothing(self) -> bool {
        matches!(self, Self::Missing | Self::Down | Self::NoCarrier)
    }
}

impl NodeHealth {
    pub const MAX_INTERFACES: usize = 256;
    pub const MAX_UPLINKS: usize = 256;
    pub const MAX_MTUS: usize = 1024;
    pub const MAX_ZONES: usize = 5;
    const MAX_TEXT_BYTES: usize = 400;

    /// Whether it explains why there is no report.
    pub fn lacks_switch(&self) -> bool {
        self.ovsdb.is_some() || self.vswitchd.is_some() || self.not_ready.is_some()
    }

    /// Cuts it to its limits, and leaves no character that a terminal would act on. Both ends do so.
    #[must_use]
    pub fn bounded(mut self) -> Self {
        let excess = self.interfaces.len().saturating_sub(Self::MAX_INTERFACES);
        self.unlisted_interfaces = self.unlisted_interfaces.saturating_add(excess);
        keep_first(&mut self.interfaces, Self::MAX_INTERFACES);
        keep_first(&mut self.uplinks, Self::MAX_UPLINKS);
        keep_first(&mut self.unrouted_physnets, Self::MAX_UPLINKS);
        keep_first(&mut self.mtus, Self::MAX_MTUS);
        self.conntrack.iter_mut().for_each(|it| keep_first(&mut it.zones, Self::MAX_ZONES));
        let texts = [&mut self.not_ready, &mut self.services, &mut self.metadata].into_iter().flatten();
        let uplinks = self.uplinks.iter_mut().flat_map(|it| it.physnet.iter_mut().chain([&mut it.name]));
        let interfaces = self.interfaces.iter_mut().flat_map(|it| [&mut it.name, &mut it.bridge]);
        for text in
            texts.chain(uplinks).chain(interfaces).chain(&mut self.unrouted_physnets).chain([&mut self.host])
        {
            *text = text[..text.floor_char_boundary(Self::MAX_TEXT_BYTES)].replace(char::is_control, "?");
        }
        self
    }
}

fn keep_first<T>(items: &mut Vec<T>, count: usize) {
    items.truncate(count);
    items.shrink_to_fit();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_cannot_make_the_server_keep_much_or_print_an_escape() {
        let name = format!("\x1b[2J{}", "é".repeat(1000));
        let interface =
            GuestInterface { name, bridge: "b".into(), port: Id::random(), state: LinkState::Down };
        let health = NodeHealth { interfaces: vec![interface; 300], ..NodeHealth::default() }.bounded();
        assert_eq!((health.interfaces.len(), health.unlisted_interfaces), (256, 44));
        assert_eq!(health.interfaces[0].name, format!("?[2J{}", "é".repeat(198)));
        assert_eq!(health.clone().bounded(), health);
    }
}
