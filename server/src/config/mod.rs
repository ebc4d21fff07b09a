//! The server's settings. The defaults are those of `deuteron serve` with no arguments.

mod http;
mod ml2;
pub mod outbox;
mod placement;
pub mod trust;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use deuteron_topology::Mac;
use deuteron_topology::dhcp::DhcpSettings;

use crate::DatabaseUrl;
use crate::identity::KeystoneConfig;
use crate::policy;
pub use http::{Cors, HttpConfig, HttpLimits, TraceExport};
pub use ml2::{ExtensionDriver, Ml2Config, NetworkType};
pub use placement::PlacementConfig;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    pub database: DatabaseUrl,
    /// The address at which nodes reach the node port.
    pub openflow: SocketAddr,
    /// Where agents are told to find this server, if there are several.
    pub agent_url: String,
    pub trust: trust::TrustConfig,
    pub http: HttpConfig,
    /// What links in answers start with, whatever the request says.
    pub link_prefix: Option<String>,
    pub pagination_max_limit: Option<usize>,
    /// How long an agent may be silent before its connection is closed.
    pub agent_down_time: Duration,
    /// Generated MACs share its first three bytes, and the fourth unless that is zero.
    pub base_mac: Mac,
    /// The domain of ports' names, in lower case and with no final dot.
    pub dns_domain: String,
    pub dhcp: Arc<DhcpSettings>,
    /// The controller's. A cloud with more nodes may have flood relays.
    pub flood_fanout: u16,
    pub max_dns_nameservers: usize,
    pub max_subnet_host_routes: usize,
    pub max_allowed_address_pair: usize,
    /// If this is false, the traffic of new ports is not filtered.
    pub has_security_groups: bool,
    /// `None` selects `noauth`, under which request headers say who the caller is.
    pub keystone: Option<KeystoneConfig>,
    /// Rules that replace the default ones.
    pub policy_file: Option<std::path::PathBuf>,
    /// Each replaces rules of `policy_file`, and of those before it.
    pub policy_dir_files: Vec<std::path::PathBuf>,
    /// If this is false, each default rule also allows what it did before Neutron had roles.
    pub enforce_new_defaults: bool,
    /// The rule for attributes that Neutron protects without giving them a rule of their own.
    pub policy_default_rule: String,
    /// For the networks and routers that have no hints of their own.
    pub default_availability_zones: Vec<String>,
    pub ml2: Ml2Config,
    pub l3: L3Config,
    /// The service plugins that are off, by Neutron's names.
    pub disabled_services: BTreeSet<&'static str>,
    pub quotas: QuotaConfig,
    pub outbox: outbox::OutboxConfig,
    /// If this is `None`, ports make no resource requests of Nova's scheduler.
    pub placement: Option<PlacementConfig>,
}

impl Config {
    pub const DEFAULT_BASE_MAC: Mac = Mac([0xfa, 0x16, 0x3e, 0, 0, 0]);

    /// Every login besides that of `keystone`. The web page signs nobody in to these accounts.
    pub(crate) fn other_logins(&self) -> Vec<crate::Login> {
        let nova = self.outbox.nova.iter().map(|it| &it.login);
        nova.chain(self.placement.iter().map(|it| &it.login)).flatten().cloned().collect()
    }

    /// The default settings, with this database.
    pub fn new(database: impl Into<DatabaseUrl>) -> Self {
        Self {
            database: database.into(),
            openflow: (Ipv4Addr::LOCALHOST, 6653).into(),
            agent_url: "http://127.0.0.1:9696".into(),
            trust: trust::TrustConfig::default(),
            http: HttpConfig::default(),
            link_prefix: None,
            pagination_max_limit: None,
            agent_down_time: Duration::from_secs(75),
            base_mac: Self::DEFAULT_BASE_MAC,
            dns_domain: DhcpSettings::default().domain,
            dhcp: Arc::default(),
            flood_fanout: deuteron_topology::Settings::default().flood_fanout,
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

    pub(crate) fn policy(&self) -> policy::Settings {
        policy::Settings {
            files: self.policy_file.iter().chain(&self.policy_dir_files).cloned().collect(),
            enforce_new_defaults: self.enforce_new_defaults,
            default_rule: self.policy_default_rule.clone(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct L3Config {
    pub enabled: bool,
    /// The most gateway nodes that a router has, counting the active one and its standbys.
    pub max_gateway_nodes: usize,
}

impl Default for L3Config {
    fn default() -> Self {
        Self { enabled: true, max_gateway_nodes: 3 }
    }
}

/// The default limit of each quota, where it differs from the built-in one. -1 means unlimited.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QuotaConfig(pub BTreeMap<&'static str, i32>);
