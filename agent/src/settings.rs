//! What the operator says about this node.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use deuteron_ovsdb::Endpoint;
use deuteron_tls::Connector;
use deuteron_topology::Program;
use deuteron_topology::{Datapath, FeatureSettings, TunnelType};

use crate::{KeyFolder, ServerUrl};

/// The names of all bridges must differ.
#[derive(Clone, Debug)]
pub struct Settings {
    pub server: ServerUrl,
    /// Plain unless the URL is `https://`.
    pub server_tls: Connector,
    /// `None` for a node that has never joined. Its agent and its switch show no certificate.
    pub keys: Option<KeyFolder>,
    pub host: String,
    pub ovsdb: Endpoint,
    /// Holds the sockets of Open vSwitch's daemons.
    pub ovs_run_dir: PathBuf,
    /// Whether OVSDB should listen on loopback, for os-vif.
    pub ovsdb_listener: bool,
    pub integration_bridge: String,
    pub tunnel_bridge: String,
    /// The bridge of each physical network.
    pub bridge_mappings: BTreeMap<String, String>,
    /// `None` keeps that of the integration bridge, or else takes the kernel's.
    pub datapath: Option<Datapath>,
    pub tunnels: Option<Tunnels>,
    pub gateway: bool,
    pub availability_zone: String,
    /// The most connections in each conntrack zone of a port. With zero, no zone has any limit.
    pub conntrack_per_port: u32,
    /// The most upcalls a second that a guest may cause. Zero is no limit.
    pub upcalls_per_port: u32,
    /// Not zero.
    pub heartbeat_interval: Duration,
    /// `None` makes no service namespace, and so needs no privileges.
    pub services: Option<ServiceSettings>,
    /// `None` runs no appliances.
    pub appliances: Option<ApplianceSettings>,
    /// Each feature finds its own settings here by their type.
    pub features: FeatureSettings,
}

#[derive(Clone, Debug)]
pub struct ApplianceSettings {
    /// With a dash and an appliance's id, this names its namespace.
    pub namespace_prefix: String,
    /// Holds a folder for each appliance.
    pub folder: PathBuf,
    pub programs: BTreeMap<Program, PathBuf>,
}

#[derive(Clone, Debug)]
pub struct ServiceSettings {
    /// A file name under `/run/netns` that no other agent on the machine uses.
    pub namespace: String,
    /// Where the plan is kept for the next agent.
    pub plan_file: PathBuf,
    pub nova: Nova,
    /// Asked in order, for the names that are not the cloud's.
    pub resolvers: Vec<SocketAddr>,
}

/// Nova's metadata service.
#[derive(Clone)]
pub struct Nova {
    pub host: String,
    pub port: u16,
    /// Whether the operator gave the host or the port.
    pub is_named: bool,
    pub tls: Connector,
    pub shared_secret: String,
}

impl std::fmt::Debug for Nova {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Nova").field("host", &self.host).field("port", &self.port).finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tunnels {
    pub local_ip: IpAddr,
    pub types: BTreeSet<TunnelType>,
    pub vxlan_udp_port: u16,
    /// A peer counts as dead after three of these in silence.
    pub bfd_interval: Duration,
}
