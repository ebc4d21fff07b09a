//! What the operator says about this node.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use deuteron_ovsdb::Endpoint;
use deuteron_topology::{Datapath, TunnelType};

use crate::ServerUrl;

/// The names of all bridges must differ.
#[derive(Clone, Debug)]
pub struct Settings {
    pub server: ServerUrl,
    pub host: String,
    pub ovsdb: Endpoint,
    pub integration_bridge: String,
    pub tunnel_bridge: String,
    /// The bridge of each physical network.
    pub bridge_mappings: BTreeMap<String, String>,
    /// `None` lets the agent find out.
    pub datapath: Option<Datapath>,
    pub tunnels: Option<Tunnels>,
    pub gateway: bool,
    /// Not zero.
    pub heartbeat_interval: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tunnels {
    pub local_ip: IpAddr,
    pub types: BTreeSet<TunnelType>,
    pub vxlan_udp_port: u16,
    /// A peer counts as dead after three of these in silence.
    pub bfd_interval: Duration,
}
