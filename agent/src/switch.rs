//! The part of Open vSwitch's database that the agent follows.

use std::collections::{BTreeMap, BTreeSet};

use deuteron_ovsdb::{Uuid, database, table};
use deuteron_protocol::DatapathId;

pub type Map = BTreeMap<String, String>;

/// Marks our rows in `external_ids`, so that they are removed when they are no longer wanted.
pub const OWNER_KEY: &str = "deuteron-managed";

table!(Root = "Open_vSwitch" {
    datapath_types: BTreeSet<String>,
    next_cfg: i64,
    cur_cfg: i64,
    external_ids: Map,
    other_config: Map,
    ssl: Option<Uuid>,
});
table!(Manager = "Manager" { target: String, external_ids: Map });
table!(Ssl = "SSL" { private_key: String, certificate: String, ca_cert: String, bootstrap_ca_cert: bool });
table!(Bridge = "Bridge" {
    name: String,
    ports: BTreeSet<Uuid>,
    controller: BTreeSet<Uuid>,
    datapath_type: String,
    datapath_id: Option<String>,
    fail_mode: Option<String>,
    protocols: BTreeSet<String>,
    other_config: Map,
});
table!(Port = "Port" { name: String, interfaces: BTreeSet<Uuid>, external_ids: Map });
table!(Interface = "Interface" {
    name: String,
    r#type: String,
    options: Map,
    bfd: Map,
    bfd_status: Map,
    ofport: Option<i64>,
    ofport_request: Option<i64>,
    ifindex: Option<i64>,
    link_state: Option<String>,
    status: Map,
    error: Option<String>,
    external_ids: Map,
});
table!(Controller = "Controller" {
    target: String,
    r#type: Option<String>,
    connection_mode: Option<String>,
    max_backoff: Option<i64>,
    other_config: Map,
    is_connected: bool,
    status: Map,
});
database!(Switch = "Open_vSwitch" {
    roots: Root,
    bridges: Bridge,
    ports: Port,
    interfaces: Interface,
    controllers: Controller,
    managers: Manager,
    ssl: Ssl,
});

/// Why the agent can do nothing with the switch as it is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotReady {
    #[error("waiting for ovs-vswitchd to start")]
    NeverStarted,
    #[error("waiting for ovs-vswitchd to try the kernel datapath")]
    Probing,
    #[error(
        "waiting for ovs-vswitchd to create {0}; if this lasts, see its log, which says if the kernel lacks a module"
    )]
    Missing(String),
    #[error(
        "Open vSwitch cannot use the kernel's datapath, and the log of ovs-vswitchd says why; \
         load the openvswitch module, or set [ovs] datapath_type = netdev for the one in userspace"
    )]
    NoKernelDatapath,
    #[error("{bridge} has the datapath type {found:?}; set [ovs] datapath_type to system or netdev")]
    UnknownDatapath { bridge: String, found: String },
}

impl Switch {
    pub fn bridge(&self, name: &str) -> Option<(Uuid, &Bridge)> {
        self.bridges.iter().find(|(_, bridge)| bridge.name == name).map(|(id, bridge)| (*id, bridge))
    }

    pub fn ports_of<'a>(&'a self, bridge: &'a Bridge) -> impl Iterator<Item = (Uuid, &'a Port)> {
        bridge.ports.iter().filter_map(|id| Some((*id, self.ports.get(id)?)))
    }

    pub fn interfaces_of<'a>(&'a self, port: &'a Port) -> impl Iterator<Item = &'a Interface> {
        port.interfaces.iter().filter_map(|id| self.interfaces.get(id))
    }
}

impl Port {
    pub fn is_ours(&self) -> bool {
        self.external_ids.contains_key(OWNER_KEY)
    }
}

impl Interface {
    /// Whether it is a network device that someone other than Open vSwitch has made.
    pub fn is_device(&self) -> bool {
        ["", "system"].contains(&&*self.r#type)
    }

    pub fn is_tap(&self) -> bool {
        self.status.get("driver_name").is_some_and(|driver| driver == "tun")
    }

    pub fn is_link_down(&self) -> bool {
        self.link_state.as_deref() == Some("down")
    }

    /// Whether nothing can be behind it, though it may keep its OpenFlow number: a patch port with no
    /// peer, a device that was deleted, or a tap that no process has open.
    pub fn is_dead(&self) -> bool {
        self.error.is_some()
            || self.is_device() && self.is_link_down() && (self.is_tap() || self.ifindex == Some(0))
    }
}

impl Bridge {
    pub const PINNED_ID: &str = "datapath-id";

    pub fn datapath_name(&self) -> &str {
        if self.datapath_type.is_empty() { "system" } else { &self.datapath_type }
    }

    pub fn pinned_id(&self) -> Option<DatapathId> {
        parse_datapath_id(self.other_config.get(Self::PINNED_ID)?)
    }

    /// `None` until `ovs-vswitchd` has created the bridge.
    pub fn running_id(&self) -> Option<DatapathId> {
        parse_datapath_id(self.datapath_id.as_ref()?)
    }
}

/// Takes what Open vSwitch takes: 16 hexadecimal digits, or fewer after `0x`, and not zero.
fn parse_datapath_id(text: &str) -> Option<DatapathId> {
    let digits = text.strip_prefix("0x").or((text.len() == 16).then_some(text))?;
    u64::from_str_radix(digits, 16).ok().filter(|&id| id != 0).map(DatapathId)
}

pub fn map<const N: usize>(pairs: [(&str, &str); N]) -> Map {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}
