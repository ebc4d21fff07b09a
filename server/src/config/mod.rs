//! The server's settings. The defaults are those of `deuteron serve` with no arguments.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::time::Duration;

use deuteron_topology::{Mac, RESERVED_TUNNEL_IDS, TunnelType};

use crate::DatabaseUrl;

use crate::KeystoneConfig;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    pub database: DatabaseUrl,
    /// The node port, as nodes reach it.
    pub openflow: SocketAddr,
    /// Where agents are told to find this server, if there are several.
    pub agent_url: String,
    pub trust: crate::TrustConfig,
    pub http: crate::HttpConfig,
    /// What links in answers start with, whatever the request says.
    pub link_prefix: Option<String>,
    pub pagination_max_limit: Option<usize>,
    /// How long an agent may be silent before its connection is closed.
    pub agent_down_time: Duration,
    /// Generated MACs share its first three bytes, and the fourth unless that is zero.
    pub base_mac: Mac,
    /// The domain of ports' names, in lower case and with no final dot.
    pub dns_domain: String,
    pub max_dns_nameservers: usize,
    pub max_subnet_host_routes: usize,
    pub max_allowed_address_pair: usize,
    /// Without them, nothing filters the traffic of a new port.
    pub has_security_groups: bool,
    /// Without it, callers are whoever they say.
    pub keystone: Option<KeystoneConfig>,
    /// Rules that replace the default ones.
    pub policy_file: Option<std::path::PathBuf>,
    /// Each replaces rules of `policy_file`, and of those before it.
    pub policy_dir_files: Vec<std::path::PathBuf>,
    /// Without it, each default rule also allows what it did before Neutron asked for roles.
    pub enforce_new_defaults: bool,
    /// The rule for the attributes that Neutron guards with none of their own.
    pub policy_default_rule: String,
    /// For the networks and routers that have no hints of their own.
    pub default_availability_zones: Vec<String>,
    pub ml2: Ml2Config,
    pub l3: L3Config,
    /// The service plugins that are off, by Neutron's names.
    pub disabled_services: BTreeSet<&'static str>,
    pub quotas: QuotaConfig,
    pub outbox: crate::outbox::OutboxConfig,
    /// Without it, ports ask nothing of Nova's scheduler.
    pub placement: Option<crate::PlacementConfig>,
}

impl Config {
    pub const DEFAULT_BASE_MAC: Mac = Mac([0xfa, 0x16, 0x3e, 0, 0, 0]);

    /// The default settings, with this database.
    pub fn new(database: impl Into<DatabaseUrl>) -> Self {
        Self {
            database: database.into(),
            openflow: (Ipv4Addr::LOCALHOST, 6653).into(),
            agent_url: "http://127.0.0.1:9696".into(),
            trust: crate::TrustConfig::default(),
            http: crate::HttpConfig::default(),
            link_prefix: None,
            pagination_max_limit: None,
            agent_down_time: Duration::from_secs(75),
            base_mac: Self::DEFAULT_BASE_MAC,
            dns_domain: deuteron_topology::Settings::default().dns_domain,
            max_dns_nameservers: 5,
            max_subnet_host_routes: 20,
            max_allowed_address_pair: 10,
            has_security_groups: true,
            keystone: None,
            policy_file: None,
            policy_dir_files: Vec::new(),
            enforce_new_defaults: true,
            policy_default_rule: "default".into(),
            default_availability_zones: Vec::new(),
            ml2: Ml2Config::default(),
            l3: L3Config::default(),
            disabled_services: BTreeSet::new(),
            quotas: QuotaConfig::default(),
            outbox: Default::default(),
            placement: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct L3Config {
    pub enabled: bool,
    /// For each router: the active one and its standbys.
    pub max_gateway_nodes: usize,
}

impl Default for L3Config {
    fn default() -> Self {
        Self { enabled: true, max_gateway_nodes: 3 }
    }
}

/// The limit on each resource for a project that has none of its own. -1 is no limit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QuotaConfig(pub BTreeMap<&'static str, i32>);

impl Default for QuotaConfig {
    fn default() -> Self {
        Self(BTreeMap::from([
            ("floatingip", 50),
            ("flow", 150_000),
            ("network", 100),
            ("port", 500),
            ("rbac_policy", 10),
            ("router", 10),
            ("router_route", 30),
            ("security_group", 10),
            ("security_group_rule", 100),
            ("subnet", 100),
            ("subnetpool", -1),
            ("trunk", -1),
            ("qos_policy", 100),
            ("port_forwarding", 100),
            ("firewall_group", 10),
            ("firewall_policy", 10),
            ("firewall_rule", 100),
            ("log", 100),
            ("loadbalancer", 10),
            ("listener", 50),
            ("pool", 50),
            ("member", 500),
            ("healthmonitor", 50),
            ("l7policy", 100),
            ("l7rule", 500),
            ("vpnservice", 10),
            ("ipsec_site_connection", 50),
            ("ikepolicy", 50),
            ("ipsecpolicy", 50),
            ("endpoint_group", 100),
        ]))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ml2Config {
    pub type_drivers: Vec<NetworkType>,
    pub extension_drivers: BTreeSet<ExtensionDriver>,
    /// Tried in order for a network that names no type.
    pub project_network_types: Vec<NetworkType>,
    /// Tried instead for an external network.
    pub external_network_type: Option<NetworkType>,
    /// The physical networks that may carry a flat network; `None` allows any.
    pub flat_networks: Option<Vec<String>>,
    /// The physical networks that may carry VLANs, and the ids to give out on each.
    pub vlan_ranges: BTreeMap<String, Vec<RangeInclusive<u32>>>,
    pub tunnel_ranges: BTreeMap<TunnelType, Vec<RangeInclusive<u32>>>,
    pub global_physnet_mtu: u16,
    pub physical_network_mtus: BTreeMap<String, u16>,
    /// A lower MTU on the path between tunnel ends.
    pub path_mtu: Option<u16>,
    pub overlay_is_ipv6: bool,
    /// The bytes that Geneve adds, besides the outer IP header.
    pub geneve_header_size: u16,
}

impl Ml2Config {
    pub const VLAN_IDS: RangeInclusive<u32> = 1..=4094;

    pub fn tunnel_ids(kind: TunnelType) -> RangeInclusive<u32> {
        match kind {
            TunnelType::Vxlan | TunnelType::Geneve => 1..=0xff_ffff,
            TunnelType::Gre => 1..=u32::MAX,
        }
    }
}

impl Default for Ml2Config {
    fn default() -> Self {
        let unreserved = 1..=RESERVED_TUNNEL_IDS.start() - 1;
        Self {
            type_drivers: NetworkType::ALL.into(),
            extension_drivers: [
                ExtensionDriver::PortSecurity,
                ExtensionDriver::Dns,
                ExtensionDriver::PortTags,
            ]
            .into(),
            project_network_types: vec![NetworkType::Tunnel(TunnelType::Vxlan)],
            external_network_type: None,
            flat_networks: None,
            vlan_ranges: [("physnet1".to_owned(), vec![Self::VLAN_IDS])].into(),
            tunnel_ranges: TunnelType::ALL.map(|kind| (kind, vec![unreserved.clone()])).into(),
            global_physnet_mtu: 1500,
            physical_network_mtus: BTreeMap::new(),
            path_mtu: None,
            overlay_is_ipv6: false,
            geneve_header_size: 30,
        }
    }
}

/// An extension of networks and ports that the operator can leave out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ExtensionDriver {
    PortSecurity,
    Dns,
    PortTags,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NetworkType {
    Local,
    Flat,
    Vlan,
    Tunnel(TunnelType),
}

impl NetworkType {
    pub const ALL: [Self; 6] = [
        Self::Local,
        Self::Flat,
        Self::Vlan,
        Self::Tunnel(TunnelType::Vxlan),
        Self::Tunnel(TunnelType::Geneve),
        Self::Tunnel(TunnelType::Gre),
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Flat => "flat",
            Self::Vlan => "vlan",
            Self::Tunnel(kind) => kind.name(),
        }
    }
}
