//! The server's settings, under the keys of Neutron's `neutron.conf` and `ml2_conf.ini`.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, anyhow};
use deuteron_server::{Config as ServerConfig, DatabaseUrl, L3Config, Ml2Config, NetworkType, QuotaConfig};
use deuteron_topology::dhcp::DhcpSettings;
use deuteron_topology::{Mac, Settings as GuestSettings, TunnelType, dhcp};

use super::defaults::{DEFAULT_HOST, DEFAULT_PORT};
use super::numbers::within;
use super::{Config, defaults, identity, plugins};

const MAX_GATEWAY_NODES: usize = 8;
const MTUS: RangeInclusive<u16> = 576..=u16::MAX;

/// The flags of `serve` that win over the configuration.
#[derive(clap::Args, Debug, Default)]
pub struct Flags {
    /// Where the API listens [default: 127.0.0.1:9696]
    #[arg(long, value_name = "ADDRESS:PORT")]
    pub listen: Option<SocketAddr>,
    /// Where switches, and agents that have a certificate, connect [default: 127.0.0.1:6653]
    #[arg(long, value_name = "ADDRESS:PORT")]
    pub openflow_listen: Option<SocketAddr>,
    /// sqlite:///PATH, postgresql://USER@HOST/NAME or mysql://USER@HOST/NAME [default: SQLite in the state folder]
    ///
    /// Every user can read a command line. Put a URL with a password in `[database] connection`.
    #[arg(long, value_name = "URL")]
    pub database: Option<String>,
    /// [default: /var/lib/deuteron for root, ~/.local/state/deuteron for others]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
}

#[derive(Debug)]
pub struct Settings {
    pub listen: SocketAddr,
    /// How nodes reach this server, where that is not the address that it listens on.
    pub address: Option<IpAddr>,
    /// Its `openflow` is also where the controller listens.
    pub server: ServerConfig,
    /// For the controller.
    pub guests: GuestSettings,
    pub drift_grace: Option<Duration>,
}

pub fn settings(config: &Config, flags: Flags) -> Result<Settings> {
    plugins::refuse_what_is_missing(config)?;
    let host = config.get_with("DEFAULT", "bind_host", address_of)?.unwrap_or(DEFAULT_HOST);
    let port = config.get("DEFAULT", "bind_port")?.unwrap_or(DEFAULT_PORT);
    let default = ServerConfig::new(database(config, &flags)?);
    let number = |key, range| config.at_most::<usize>("DEFAULT", key, range);
    let keystone = identity::keystone(config)?;
    let server = ServerConfig {
        openflow: flags
            .openflow_listen
            .or(config.get("deuteron", "openflow_listen")?)
            .unwrap_or(default.openflow),
        agent_url: default.agent_url,
        trust: super::trust::settings(config, trust_state_file(config, &flags)?, keystone.is_some())?,
        http: super::http::settings(config)?,
        link_prefix: config.get_with("DEFAULT", "network_link_prefix", link_prefix)?,
        pagination_max_limit: config.get_with("DEFAULT", "pagination_max_limit", page_limit)?.flatten(),
        agent_down_time: config
            .get_with("DEFAULT", "agent_down_time", within(1..=86_400))?
            .map_or(default.agent_down_time, Duration::from_secs),
        base_mac: base_of_macs(config)?,
        dns_domain: dhcp(config)?.domain.to_ascii_lowercase(),
        dhcp: dhcp(config)?.into(),
        flood_fanout: guests(config)?.flood_fanout,
        // More of either would overflow a DHCP option's 255 bytes.
        max_dns_nameservers: number("max_dns_nameservers", 0..=15)?.unwrap_or(default.max_dns_nameservers),
        max_subnet_host_routes: number("max_subnet_host_routes", 0..=25)?
            .unwrap_or(default.max_subnet_host_routes),
        max_allowed_address_pair: number("max_allowed_address_pair", 0..=100)?
            .unwrap_or(default.max_allowed_address_pair),
        has_security_groups: config
            .boolean("securitygroup", "enable_security_group")?
            .unwrap_or(default.has_security_groups),
        keystone,
        policy_file: identity::policy_file(config)?,
        policy_dir_files: identity::policy_dir_files(config)?,
        enforce_new_defaults: config
            .boolean("oslo_policy", "enforce_new_defaults")?
            .unwrap_or(default.enforce_new_defaults),
        policy_default_rule: config
            .get("oslo_policy", "policy_default_rule")?
            .unwrap_or(default.policy_default_rule),
        default_availability_zones: config
            .list("DEFAULT", "default_availability_zones", String::from_str)?
            .unwrap_or_default(),
        ml2: ml2(config)?,
        l3: l3(config)?,
        disabled_services: plugins::disabled_services(config)?,
        quotas: quotas(config)?,
        outbox: super::outbox::outbox(config)?,
        placement: super::remote::placement(config)?,
        database: default.database,
    };
    let listen = flags.listen.unwrap_or((host, port).into());
    super::trust::refuse_unasked_noauth(config, &server, listen)?;
    let address = config.get_with("deuteron", "server_address", address_of)?;
    Ok(Settings { listen, address, server, guests: guests(config)?, drift_grace: drift_grace(config)? })
}

fn drift_grace(config: &Config) -> Result<Option<Duration>> {
    Ok(config.get_with("deuteron", "drift_grace_seconds", within(0..=86_400))?.map(Duration::from_secs))
}

pub fn base_of_macs(config: &Config) -> Result<Mac> {
    Ok(config.get_with("DEFAULT", "base_mac", base_mac)?.unwrap_or(ServerConfig::DEFAULT_BASE_MAC))
}

/// `None` for a user who has no home folder, and names no other.
pub fn trust_state_file(config: &Config, flags: &Flags) -> Result<Option<PathBuf>> {
    let named = flags.state_dir.clone().or(config.get("DEFAULT", "state_path")?);
    Ok(named.or_else(|| defaults::state_folder().ok()).map(|folder| folder.join("node-journal.json")))
}

pub fn database(config: &Config, flags: &Flags) -> Result<DatabaseUrl> {
    let state_dir = flags.state_dir.clone().or(config.get("DEFAULT", "state_path")?);
    let named = match &flags.database {
        Some(url) => Some(DatabaseUrl::from_str(url).map_err(|reason| anyhow!("--database: {reason}"))?),
        None => config.get_with("database", "connection", DatabaseUrl::from_str)?,
    };
    match named {
        Some(url) => Ok(url),
        None => Ok(state_dir.map_or_else(defaults::state_folder, Ok)?.join("deuteron.sqlite").into()),
    }
}

fn l3(config: &Config) -> Result<L3Config> {
    let default = L3Config::default();
    Ok(L3Config {
        enabled: plugins::has_service(config, "router")?,
        max_gateway_nodes: match config.at_most(
            "DEFAULT",
            "max_l3_agents_per_router",
            0..=MAX_GATEWAY_NODES,
        )? {
            // To Neutron, zero is no limit.
            Some(0) => MAX_GATEWAY_NODES,
            other => other.unwrap_or(default.max_gateway_nodes),
        },
    })
}

fn quotas(config: &Config) -> Result<QuotaConfig> {
    let others = config.get::<i32>("quotas", "default_quota")?;
    let old_spelling = config.get("DEFAULT", "max_routes")?;
    let mut quotas = deuteron_server::default_quotas();
    for (&name, limit) in &mut quotas.0 {
        let fallback = if name == "router_route" { old_spelling } else { others.filter(|_| *limit < 0) };
        *limit = config.get("quotas", &format!("quota_{name}"))?.or(fallback).unwrap_or(*limit).max(-1);
    }
    Ok(quotas)
}

fn ml2(config: &Config) -> Result<Ml2Config> {
    let default = Ml2Config::default();
    let type_drivers = config.list("ml2", "type_drivers", network_type)?.unwrap_or(default.type_drivers);
    let automatic = |name: &str| match network_type(name)? {
        kind if !type_drivers.contains(&kind) => Err(format!("{name} is not in type_drivers")),
        kind => Ok(kind),
    };
    // Installers list flat among these, and Neutron passes over it.
    let tried = |name: &str| (name != "flat").then(|| automatic(name)).transpose();
    let old_spelling = config.list("ml2", "tenant_network_types", tried)?;
    let project_network_types = match config.list("ml2", "project_network_types", tried)?.or(old_spelling) {
        Some(types) => types.into_iter().flatten().collect(),
        None if default.project_network_types.iter().all(|kind| type_drivers.contains(kind)) => {
            default.project_network_types
        }
        // Neutron's default.
        None if type_drivers.contains(&NetworkType::Local) => vec![NetworkType::Local],
        None => {
            return Err(config.invalid(
                "ml2",
                "type_drivers",
                "without vxlan or local, set project_network_types too",
            ));
        }
    };

    let mut tunnel_ranges = default.tunnel_ranges;
    for kind in TunnelType::ALL {
        let key = if kind == TunnelType::Gre { "tunnel_id_ranges" } else { "vni_ranges" };
        let parse = |text: &str| id_range(text, Ml2Config::tunnel_ids(kind));
        let ranges = config.list(&format!("ml2_type_{}", kind.name()), key, parse)?;
        tunnel_ranges.extend(ranges.map(|ranges| (kind, ranges)));
    }

    let old_spelling = config.get_with("ml2", "segment_mtu", within(MTUS))?;
    let global_physnet_mtu = config.get_with("DEFAULT", "global_physnet_mtu", within(MTUS))?.or(old_spelling);
    let path_mtu =
        config.get_with("ml2", "path_mtu", |text| (text != "0").then(|| within(MTUS)(text)).transpose())?;
    let flat_networks = config.list("ml2_type_flat", "flat_networks", String::from_str)?;
    let overlay_is_ipv6 = config.get_with("ml2", "overlay_ip_version", |text| match text {
        "4" | "6" => Ok(text == "6"),
        _ => Err("expected 4 or 6"),
    })?;
    Ok(Ml2Config {
        project_network_types,
        external_network_type: config.get_with("ml2", "external_network_type", automatic)?,
        type_drivers,
        extension_drivers: plugins::extension_drivers(config)?.unwrap_or(default.extension_drivers),
        flat_networks: flat_networks.filter(|names| !names.iter().any(|name| name == "*")),
        vlan_ranges: vlan_ranges(config)?.unwrap_or(default.vlan_ranges),
        tunnel_ranges,
        global_physnet_mtu: global_physnet_mtu.unwrap_or(default.global_physnet_mtu),
        physical_network_mtus: physical_network_mtus(config)?,
        path_mtu: path_mtu.flatten(),
        overlay_is_ipv6: overlay_is_ipv6.unwrap_or(default.overlay_is_ipv6),
        geneve_header_size: config
            .get_with("ml2_type_geneve", "max_header_size", within(30..=282))?
            .unwrap_or(default.geneve_header_size),
    })
}

type VlanRanges = BTreeMap<String, Vec<RangeInclusive<u32>>>;

fn vlan_ranges(config: &Config) -> Result<Option<VlanRanges>> {
    let mut ranges = VlanRanges::new();
    let items = config.list("ml2_type_vlan", "network_vlan_ranges", |item| {
        let (physnet, range) = match item.split_once(':') {
            Some(("", _)) => return Err("expected PHYSNET or PHYSNET:FIRST:LAST".to_owned()),
            Some((physnet, range)) => (physnet.trim(), id_range(range, Ml2Config::VLAN_IDS)?),
            None => (item, Ml2Config::VLAN_IDS),
        };
        ranges.entry(physnet.to_owned()).or_default().push(range);
        Ok(())
    })?;
    Ok(items.map(|_| ranges))
}

fn physical_network_mtus(config: &Config) -> Result<BTreeMap<String, u16>> {
    let key = "physical_network_mtus";
    let parse = |(physnet, mtu): (String, String)| {
        Ok((physnet, within(MTUS)(&mtu).map_err(|reason| config.invalid("ml2", key, reason))?))
    };
    config.dict("ml2", key)?.into_iter().flatten().map(parse).collect()
}

fn dhcp(config: &Config) -> Result<DhcpSettings> {
    let default = DhcpSettings::default();
    let lease = |text: &str| match text {
        "-1" => Ok(u32::MAX),
        _ => within(1..=u32::MAX)(text).map_err(|reason| format!("{reason}, or -1 for no end")),
    };
    Ok(DhcpSettings {
        lease_seconds: config
            .get_with("DEFAULT", "dhcp_lease_duration", lease)?
            .unwrap_or(default.lease_seconds),
        renewal_seconds: config.get("DEFAULT", "dhcp_renewal_time")?.unwrap_or_default(),
        rebinding_seconds: config.get("DEFAULT", "dhcp_rebinding_time")?.unwrap_or_default(),
        broadcast_reply: config.boolean("DEFAULT", "dhcp_broadcast_reply")?.unwrap_or_default(),
        domain: config.get_with("DEFAULT", "dns_domain", domain)?.unwrap_or(default.domain),
        service_address: config.get("deuteron", "metadata_address")?.unwrap_or(default.service_address),
    })
}

fn guests(config: &Config) -> Result<GuestSettings> {
    let default = GuestSettings::default();
    let next_hop = |text: &str| {
        let address = text.parse::<std::net::Ipv6Addr>().ok();
        let address = address.filter(|it| !it.is_unspecified() && !it.is_multicast());
        address.ok_or_else(|| "expected the IPv6 address of a router, such as fe80::1".to_owned())
    };
    Ok(GuestSettings {
        dhcp: dhcp(config)?.into(),
        ipv6_gateway: config.get_with("DEFAULT", "ipv6_gateway", next_hop)?,
        migration_grace_seconds: config
            .get_with("deuteron", "migration_grace", within(1..=604_800))?
            .unwrap_or(default.migration_grace_seconds),
        connection_drain_seconds: config
            .get_with("deuteron", "connection_drain_timeout", within(1..=86_400))?
            .unwrap_or(default.connection_drain_seconds),
        flood_fanout: config
            .get_with("deuteron", "flood_fanout", within(2..=700))?
            .unwrap_or(default.flood_fanout),
        tunnel_mtu: ml2(config)?.tunnel_mtu(TunnelType::Vxlan.overhead()),
        features: default.features,
    })
}

fn id_range(text: &str, allowed: RangeInclusive<u32>) -> Result<RangeInclusive<u32>, String> {
    let (first, last) = text.split_once(':').ok_or("expected a range as FIRST:LAST")?;
    let id = within(allowed);
    Some(id(first)?..=id(last)?)
        .filter(|range| !range.is_empty())
        .ok_or_else(|| format!("{text} runs backwards"))
}

fn network_type(name: &str) -> Result<NetworkType, String> {
    NetworkType::ALL
        .into_iter()
        .find(|kind| kind.name() == name)
        .ok_or_else(|| format!("{name} is not one of {}", NetworkType::ALL.map(NetworkType::name).join(", ")))
}

/// A name's IPv4 address, if it has one.
fn address_of(host: &str) -> Result<IpAddr, String> {
    let found = (host.trim_matches(['[', ']']), 0).to_socket_addrs().map_err(|error| error.to_string())?;
    found.map(|address| address.ip()).min_by_key(IpAddr::is_ipv6).ok_or("it has no address".into())
}

fn link_prefix(text: &str) -> Result<String, &'static str> {
    let is_url = text.starts_with("http://") || text.starts_with("https://");
    is_url.then(|| text.trim_end_matches('/').to_owned()).ok_or("expected an http:// or https:// URL")
}

fn page_limit(text: &str) -> Result<Option<usize>, &'static str> {
    if text.eq_ignore_ascii_case("infinite") {
        return Ok(None);
    }
    let limit: i64 = text.parse().map_err(|_| "expected a number, or infinite")?;
    Ok(usize::try_from(limit).ok().filter(|&limit| limit > 0))
}

fn base_mac(text: &str) -> Result<Mac, &'static str> {
    let mac = text.parse().ok().filter(|mac: &Mac| !mac.is_multicast() && mac.0[..4] != [0; 4]);
    mac.ok_or("expected a unicast MAC address such as fa:16:3e:00:00:00")
}

fn domain(text: &str) -> Result<String, &'static str> {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    let fits = dhcp::encode_domain(text).is_some_and(|encoded| encoded.len() <= 255);
    (is_plain && fits).then(|| text.trim_end_matches('.').to_owned()).ok_or("expected a domain name")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::config;

    fn flags() -> Flags {
        Flags { state_dir: Some("state".into()), ..Flags::default() }
    }

    #[test]
    fn no_configuration_gives_the_defaults() {
        let read = settings(&config(""), flags()).unwrap();
        assert_eq!(read.listen.to_string(), "127.0.0.1:9696");
        let mut default = ServerConfig::new(PathBuf::from("state/deuteron.sqlite"));
        default.trust.state_file = Some("state/node-journal.json".into());
        default.quotas = deuteron_server::default_quotas();
        assert_eq!(read.server, default);
        assert_eq!(format!("{:?}", read.guests), format!("{:?}", GuestSettings::default()));
    }

    #[test]
    fn neutrons_keys_are_read_and_the_command_line_wins() {
        let config = config(
            "[DEFAULT]\nauth_strategy = noauth\ncore_plugin = ml2\nservice_plugins =\nbind_host = ::1\n\
             bind_port = 1\nglobal_physnet_mtu = 9000\ndhcp_lease_duration = -1\ndns_domain = example.org.\n\
             pagination_max_limit = 50\napi_workers = 4\n[database]\nconnection = sqlite:////srv/db\n\
             [deuteron]\nopenflow_listen = 127.0.0.1:2\n[ml2]\ntype_drivers = vlan,gre,flat\n\
             tenant_network_types = gre,flat,vlan\npath_mtu = 0\nphysical_network_mtus = a:1500\n\
             [ml2_type_flat]\nflat_networks = a\n[ml2_type_vlan]\nnetwork_vlan_ranges = a:5:6,a:9:9,b\n\
             [ml2_type_gre]\ntunnel_id_ranges = 7:8",
        );
        let flags = Flags { openflow_listen: "127.0.0.1:3".parse().ok(), ..flags() };
        let Settings { listen, server, guests, .. } = settings(&config, flags).unwrap();
        assert_eq!(config.unread(), ["[DEFAULT] api_workers"]);
        assert_eq!((listen.to_string().as_str(), server.openflow.port()), ("[::1]:1", 3));
        assert_eq!(
            (server.database, server.pagination_max_limit),
            (PathBuf::from("/srv/db").into(), Some(50))
        );
        assert_eq!((guests.dhcp.lease_seconds, guests.dhcp.domain.as_str()), (u32::MAX, "example.org"));
        let ml2 = server.ml2;
        assert_eq!(ml2.project_network_types, [NetworkType::Tunnel(TunnelType::Gre), NetworkType::Vlan]);
        assert_eq!(
            (ml2.global_physnet_mtu, ml2.path_mtu, ml2.physical_network_mtus["a"]),
            (9000, None, 1500)
        );
        assert_eq!(ml2.flat_networks, Some(vec!["a".to_owned()]));
        assert_eq!([&*ml2.vlan_ranges["a"], &*ml2.vlan_ranges["b"]].concat(), [5..=6, 9..=9, 1..=4094]);
        assert_eq!(ml2.tunnel_ranges[&TunnelType::Gre], [7..=8]);
    }

    #[test]
    fn what_neutron_takes_is_taken() {
        let config = config(
            "[DEFAULT]\nmax_l3_agents_per_router = 12\nmax_dns_nameservers = 20\nmax_subnet_host_routes = 99\n\
             max_allowed_address_pair = 500\npagination_max_limit = -5\n\
             [ml2]\ntype_drivers = local,flat\nexternal_network_type = flat",
        );
        let Settings { server, .. } = settings(&config, flags()).unwrap();
        assert_eq!((server.l3.max_gateway_nodes, server.max_dns_nameservers), (8, 15));
        assert_eq!((server.max_subnet_host_routes, server.max_allowed_address_pair), (25, 100));
        assert_eq!(
            (server.pagination_max_limit, server.ml2.project_network_types),
            (None, vec![NetworkType::Local])
        );
    }

    #[test]
    fn quotas_have_neutrons_keys() {
        let text = "[DEFAULT]\nmax_routes = 4\n[QUOTAS]\nquota_port = -7\ndefault_quota = 3";
        let QuotaConfig(limits) = quotas(&config(text)).unwrap();
        assert_eq!(
            ["port", "subnetpool", "network", "router_route"].map(|name| limits[name]),
            [-1, 3, 100, 4]
        );
    }

    #[test]
    fn a_bad_value_stops_the_start() {
        for (section, key, value) in [
            ("DEFAULT", "auth_strategy", "http_basic"),
            ("DEFAULT", "core_plugin", "other"),
            ("DEFAULT", "service_plugins", "other"),
            ("DEFAULT", "base_mac", "01:00:00:00:00:00"),
            ("DEFAULT", "dns_domain", "a..b"),
            ("DEFAULT", "dhcp_lease_duration", "0"),
            ("DEFAULT", "ipv6_gateway", "::"),
            ("DEFAULT", "global_physnet_mtu", "70000"),
            ("database", "connection", "mysql+pymysql://user:hidden@localhost/neutron?ssl_cipher=a"),
            ("database", "connection", "sqlite://"),
            ("ml2", "type_drivers", "vlan"),
            ("ml2", "mechanism_drivers", "sriovnicswitch"),
            ("ml2", "external_network_type", "stt"),
            ("DEFAULT", "max_l3_agents_per_router", "-1"),
            ("ml2", "physical_network_mtus", "a:big"),
            ("ml2_type_vlan", "network_vlan_ranges", "a:1:4095"),
            ("ml2_type_vxlan", "vni_ranges", "9:1"),
        ] {
            let error = settings(&config(&format!("[{section}]\n{key} = {value}")), flags()).unwrap_err();
            let error = error.to_string();
            assert!(error.starts_with(&format!("a.ini:2: [{section}] {key}")), "{error}");
            assert!(!error.contains("hidden"), "{error}");
        }
    }
}
