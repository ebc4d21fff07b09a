//! The agent's settings, under the keys of Neutron's `openvswitch_agent.ini`, `metadata_agent.ini`
//! and `dhcp_agent.ini`.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use deuteron_agent::{
    ApplianceSettings, Endpoint, KeyFolder, Nova, ServerUrl, ServiceSettings, Settings, Tunnels,
    installed_programs,
};
use deuteron_tls::{ClientTls, Connector};
use deuteron_topology::{Datapath, NodeFacts, TunnelType, service};

use super::Config;

const DEFAULT_OVS_RUN_DIR: &str = "/var/run/openvswitch";
const DEFAULT_STATE_DIR: &str = "/var/lib/deuteron-agent";
const DEFAULT_NAMESPACE: &str = "deuteron-services";
const DEFAULT_NOVA_HOST: &str = "127.0.0.1";
const DEFAULT_NOVA_PORT: u16 = 8775;
/// Leaves room in a file name for an appliance's id.
const MAX_NAMESPACE_NAME: usize = 218;
const MAX_RESOLVERS: usize = 15;
const DEFAULT_VXLAN_PORT: u16 = 4789;
const DEFAULT_BFD_INTERVAL: Duration = Duration::from_millis(100);
const DEFAULT_CONNTRACK: u32 = 100_000;
const DEFAULT_UPCALLS: u32 = 2_000;
const DEFAULT_HEARTBEAT: Duration = Duration::from_secs(5);

/// The flags of `agent` that win over the configuration.
#[derive(Debug, Default, clap::Args)]
pub struct Flags {
    /// The server's API, such as http://192.0.2.10:9696
    #[arg(long, value_name = "URL")]
    pub server: Option<ServerUrl>,
    /// The name that ports are bound to, as Nova spells it [default: the host name]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub host: Option<String>,
    /// Open vSwitch's database, as unix:PATH or tcp:HOST:PORT [default: db.sock in $OVS_RUNDIR or /var/run/openvswitch]
    #[arg(long, value_name = "ENDPOINT")]
    pub ovsdb: Option<Endpoint>,
    /// This node's end of every tunnel
    #[arg(long, value_name = "IP", value_parser = tunnel_address)]
    pub local_ip: Option<IpAddr>,
    /// Offer this node as a gateway for routers
    #[arg(long)]
    pub gateway: bool,
    /// Join the cloud with a token from `deuteron node token`; DEUTERON_JOIN_TOKEN may hold it instead
    #[arg(long, value_name = "FILE")]
    pub join_token_file: Option<PathBuf>,
    /// Where this node's key, certificate and plan are kept [default: /var/lib/deuteron-agent]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
}

/// The command line wins over the configuration.
pub fn settings(config: &Config, flags: Flags) -> Result<Settings> {
    let bridge = |key, default: &str| {
        config.get_with("ovs", key, bridge_name).map(|name| name.unwrap_or_else(|| default.to_owned()))
    };
    let integration_bridge = bridge("integration_bridge", "br-int")?;
    let tunnel_bridge = bridge("tunnel_bridge", "br-tun")?;
    if tunnel_bridge == integration_bridge {
        return Err(config.invalid("ovs", "tunnel_bridge", "it must differ from integration_bridge"));
    }
    let ovsdb = flags.ovsdb.or(config.get("ovs", "ovsdb_connection")?);
    let ovs_run_dir = ovs_run_dir(ovsdb.as_ref())?;
    let server = flags.server.or(config.get("deuteron", "server_url")?);
    let server = server.context("which server? Pass --server URL, or set [deuteron] server_url")?;
    let state_dir = flags.state_dir.or(config.get("deuteron", "agent_state_dir")?);
    let state_dir = std::path::absolute(state_dir.unwrap_or(DEFAULT_STATE_DIR.into()))?;
    let bridge_mappings = bridge_mappings(config, [&integration_bridge, &tunnel_bridge])?;
    let services = services(config, &state_dir)?;
    Ok(Settings {
        appliances: Some(ApplianceSettings {
            namespace_prefix: services.namespace.clone(),
            folder: state_dir.join("appliances"),
            programs: installed_programs(),
        }),
        keys: Some(KeyFolder(state_dir)),
        server_tls: match server.is_tls() {
            true => config.client_tls("deuteron")?.connector()?,
            false => Connector::default(),
        },
        server,
        host: flags.host.or(config.get("DEFAULT", "host")?).map_or_else(host_name, Ok)?,
        ovsdb: ovsdb.unwrap_or_else(|| Endpoint::Unix(ovs_run_dir.join("db.sock"))),
        ovs_run_dir,
        ovsdb_listener: config.boolean("deuteron", "ovsdb_listener")?.unwrap_or(true),
        features: Default::default(),
        bridge_mappings,
        integration_bridge,
        tunnel_bridge,
        datapath: config.get_with("ovs", "datapath_type", datapath)?,
        tunnels: tunnels(config, flags.local_ip)?,
        gateway: config.boolean("deuteron", "gateway")?.unwrap_or_default() || flags.gateway,
        availability_zone: config.get("agent", "availability_zone")?.unwrap_or_else(NodeFacts::default_zone),
        conntrack_per_port: config.get("deuteron", "conntrack_per_port")?.unwrap_or(DEFAULT_CONNTRACK),
        upcalls_per_port: config.get("deuteron", "upcalls_per_port")?.unwrap_or(DEFAULT_UPCALLS),
        heartbeat_interval: config
            .get_with("agent", "report_interval", interval)?
            .unwrap_or(DEFAULT_HEARTBEAT),
        services: Some(services),
    })
}

/// The other sockets lie beside the database's, or else where Open vSwitch's own tools would look.
fn ovs_run_dir(ovsdb: Option<&Endpoint>) -> Result<PathBuf> {
    if let Some(Endpoint::Unix(socket)) = ovsdb
        && let Some(folder) = std::path::absolute(socket)?.parent()
    {
        return Ok(folder.into());
    }
    Ok(std::env::var_os("OVS_RUNDIR")
        .filter(|dir| !dir.is_empty())
        .unwrap_or(DEFAULT_OVS_RUN_DIR.into())
        .into())
}

/// The addresses on loopback that the files name as Nova's or a resolver's. A default names none.
pub fn loopback_services(config: &Config) -> Result<Vec<SocketAddr>> {
    let ServiceSettings { nova, mut resolvers, .. } = services(config, DEFAULT_STATE_DIR.as_ref())?;
    if nova.is_named {
        let host = if nova.host == "localhost" { DEFAULT_NOVA_HOST } else { &nova.host };
        resolvers.extend(host.parse().map(|host| SocketAddr::new(host, nova.port)));
    }
    resolvers.retain(|address| address.ip().is_loopback());
    Ok(resolvers)
}

fn nova_tls(config: &Config) -> Result<Connector> {
    let is_tls = config.get_with("DEFAULT", "nova_metadata_protocol", |protocol| match protocol {
        "http" | "https" => Ok(protocol == "https"),
        _ => Err("expected http or https"),
    })?;
    if is_tls != Some(true) {
        return Ok(Connector::default());
    }
    let tls = ClientTls {
        cafile: config.get("DEFAULT", "auth_ca_cert")?,
        certfile: config.get("DEFAULT", "nova_client_cert")?,
        keyfile: config.get("DEFAULT", "nova_client_priv_key")?,
        insecure: config.boolean("DEFAULT", "nova_metadata_insecure")?.unwrap_or_default(),
    };
    tls.connector().map_err(|error| config.invalid("DEFAULT", "nova_metadata_protocol", error))
}

fn services(config: &Config, state_dir: &Path) -> Result<ServiceSettings> {
    let host = config.get_with("DEFAULT", "nova_metadata_host", nova_host)?;
    let port = config.get("DEFAULT", "nova_metadata_port")?;
    let nova = Nova {
        is_named: host.is_some() || port.is_some(),
        host: host.unwrap_or_else(|| DEFAULT_NOVA_HOST.into()),
        port: port.map_or(DEFAULT_NOVA_PORT, NonZeroU16::get),
        tls: nova_tls(config)?,
        shared_secret: config.secret("DEFAULT", "metadata_proxy_shared_secret")?.unwrap_or_default(),
    };
    let resolvers = config.list("DEFAULT", "dnsmasq_dns_servers", resolver)?.unwrap_or_default();
    if resolvers.len() > MAX_RESOLVERS {
        return Err(config.invalid(
            "DEFAULT",
            "dnsmasq_dns_servers",
            format!("expected at most {MAX_RESOLVERS}"),
        ));
    }
    let namespace = config.get_with("deuteron", "service_namespace", namespace_name)?;
    Ok(ServiceSettings {
        namespace: namespace.unwrap_or_else(|| DEFAULT_NAMESPACE.into()),
        plan_file: state_dir.join("plan.json"),
        nova,
        resolvers,
    })
}

fn nova_host(text: &str) -> Result<String, &'static str> {
    let is_name = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    let is_host = is_name || text.parse::<IpAddr>().is_ok();
    is_host.then(|| text.to_owned()).ok_or("expected a host name or an IP address, with no port")
}

/// In the syntax of dnsmasq.
fn resolver(text: &str) -> Result<SocketAddr, &'static str> {
    let (address, port) = match text.split_once('#') {
        Some((address, port)) => (address, port.parse().ok().map(NonZeroU16::get)),
        None => (text, Some(service::DNS_PORT)),
    };
    let address = address.parse::<IpAddr>().ok().zip(port);
    address.map(SocketAddr::from).ok_or("expected IP addresses, each with an optional #PORT")
}

fn namespace_name(text: &str) -> Result<String, &'static str> {
    let is_file_name =
        text.len() <= MAX_NAMESPACE_NAME && !text.starts_with('.') && !text.contains(['/', '\0']);
    is_file_name.then(|| text.to_owned()).ok_or("expected a file name that does not start with a dot")
}

pub fn host_name() -> Result<String> {
    let name = nix::unistd::gethostname().context("cannot find the host name; pass --host")?;
    Ok(name.to_string_lossy().into_owned())
}

fn bridge_mappings(config: &Config, other_bridges: [&String; 2]) -> Result<BTreeMap<String, String>> {
    let mappings = config.dict("ovs", "bridge_mappings")?.unwrap_or_default();
    let invalid = |reason| config.invalid("ovs", "bridge_mappings", reason);
    let mut taken = BTreeSet::from(other_bridges);
    for bridge in mappings.values() {
        bridge_name(bridge).map_err(invalid)?;
        if !taken.insert(bridge) {
            return Err(invalid(format!(
                "{bridge} has a job already; give each physical network its own bridge"
            )));
        }
    }
    Ok(mappings)
}

fn tunnels(config: &Config, local_ip: Option<IpAddr>) -> Result<Option<Tunnels>> {
    let types = config.list("agent", "tunnel_types", tunnel_type)?;
    let port = config.get("agent", "vxlan_udp_port")?;
    let bfd_interval = config.get_with("deuteron", "bfd_interval_ms", bfd_interval)?;
    match local_ip.or(config.get_with("ovs", "local_ip", tunnel_address)?) {
        Some(local_ip) => Ok(Some(Tunnels {
            local_ip,
            types: types.map_or(TunnelType::ALL.into(), BTreeSet::from_iter),
            vxlan_udp_port: port.map_or(DEFAULT_VXLAN_PORT, NonZeroU16::get),
            bfd_interval: bfd_interval.unwrap_or(DEFAULT_BFD_INTERVAL),
        })),
        None if types.is_none_or(|types| types.is_empty()) => Ok(None),
        None => Err(config.invalid("agent", "tunnel_types", "tunnels need [ovs] local_ip or --local-ip")),
    }
}

fn tunnel_address(text: &str) -> Result<IpAddr, &'static str> {
    let address = text.parse().ok().filter(|ip: &IpAddr| !ip.is_unspecified() && !ip.is_multicast());
    address.ok_or("expected the IP address at which other nodes reach this one")
}

fn bridge_name(text: &str) -> Result<String, String> {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if is_plain && text.len() <= 15 {
        Ok(text.to_owned())
    } else {
        Err(format!(
            "{text} cannot name a bridge: use up to 15 letters, digits, dots, dashes and underscores"
        ))
    }
}

fn datapath(text: &str) -> Result<Datapath, &'static str> {
    [Datapath::System, Datapath::Netdev]
        .into_iter()
        .find(|each| each.name() == text)
        .ok_or("expected system or netdev")
}

fn tunnel_type(text: &str) -> Result<TunnelType, &'static str> {
    TunnelType::ALL
        .into_iter()
        .find(|each| each.name() == text)
        .ok_or("expected some of vxlan, geneve and gre")
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.1..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number of seconds from 0.1 to 3600")
}

fn bfd_interval(text: &str) -> Result<Duration, &'static str> {
    let milliseconds = text.parse().ok().filter(|milliseconds| (10..=60_000).contains(milliseconds));
    milliseconds.map(Duration::from_millis).ok_or("expected a number from 10 to 60000")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::config;

    fn flags() -> Flags {
        Flags { server: "http://127.0.0.1:9696".parse().ok(), ..Flags::default() }
    }

    #[test]
    fn the_packaged_file_needs_no_flag_and_suggests_only_real_keys() {
        let packaged = include_str!("../../../packaging/etc/agent.conf");
        let unaided = || Flags { server: None, ..flags() };
        assert!(!settings(&config(packaged), unaided()).unwrap().gateway);
        let all = config(&packaged.replace("\n#", "\n").replace("\n ", "\n# "));
        assert!(crate::agent::settings(&all, unaided()).unwrap().0.gateway);
        assert_eq!(all.unread(), ["[DEFAULT] debug", "[DEFAULT] use_json"]);
        assert!(settings(&config(""), unaided()).is_err_and(|error| error.to_string().contains("--server")));
    }

    #[test]
    fn every_key_is_read_and_the_command_line_wins() {
        let config = config(
            "[DEFAULT]\nhost = filed\n[ovs]\nlocal_ip = 192.0.2.1\nbridge_mappings = a:br-a, b:br-b\n\
             integration_bridge = in\ntunnel_bridge = out\novsdb_connection = tcp:127.0.0.1:6640\n\
             datapath_type = netdev\n[agent]\ntunnel_types = gre\nvxlan_udp_port = 8472\n\
             report_interval = 1.5\nl2_population = true",
        );
        let read = settings(&config, Flags { host: Some("typed".into()), ..flags() }).unwrap();
        assert_eq!(config.unread(), ["[agent] l2_population"]);
        assert_eq!([read.host, read.integration_bridge, read.tunnel_bridge], ["typed", "in", "out"]);
        assert_eq!(read.bridge_mappings["b"], "br-b");
        assert_eq!(read.ovsdb.to_string(), "tcp:127.0.0.1:6640");
        assert_eq!((read.datapath, read.heartbeat_interval.as_millis()), (Some(Datapath::Netdev), 1500));
        let local_ip = [192, 0, 2, 1].into();
        assert_eq!(
            read.tunnels,
            Some(Tunnels {
                local_ip,
                types: [TunnelType::Gre].into(),
                vxlan_udp_port: 8472,
                bfd_interval: DEFAULT_BFD_INTERVAL
            })
        );
    }

    #[test]
    fn an_address_alone_turns_on_every_tunnel_type() {
        assert_eq!(settings(&config(""), flags()).unwrap().tunnels, None);
        let read = settings(&config(""), Flags { local_ip: Some([192, 0, 2, 1].into()), ..flags() }).unwrap();
        assert_eq!(read.tunnels.unwrap().types.len(), 3);
    }

    #[test]
    fn a_lab_relays_only_what_is_named_and_on_loopback() {
        let relayed =
            |keys: &str| format!("{:?}", loopback_services(&config(&format!("[DEFAULT]\n{keys}"))).unwrap());
        assert_eq!(relayed("nova_metadata_host = 192.0.2.1\ndnsmasq_dns_servers = 192.0.2.2"), "[]");
        assert_eq!(relayed("dnsmasq_dns_servers = ::1#54, 127.0.0.2"), "[[::1]:54, 127.0.0.2:53]");
        assert_eq!(relayed("nova_metadata_port = 9"), "[127.0.0.1:9]");
    }

    #[test]
    fn a_bad_value_stops_the_start() {
        for (section, key, value) in [
            ("ovs", "local_ip", "0.0.0.0"),
            ("ovs", "bridge_mappings", "a:br-ex,b:br-ex"),
            ("ovs", "bridge_mappings", "a:br-int"),
            ("ovs", "bridge_mappings", "a:../br"),
            ("ovs", "integration_bridge", "br-much-too-long-a-name"),
            ("ovs", "tunnel_bridge", "br-int"),
            ("ovs", "ovsdb_connection", "ssl:127.0.0.1:6640"),
            ("ovs", "datapath_type", "dpdk"),
            ("agent", "tunnel_types", "stt"),
            ("agent", "tunnel_types", "vxlan"),
            ("agent", "vxlan_udp_port", "0"),
            ("agent", "report_interval", "NaN"),
            ("deuteron", "bfd_interval_ms", "0"),
            ("deuteron", "service_namespace", "../x"),
            ("DEFAULT", "nova_metadata_protocol", "ftp"),
            ("DEFAULT", "nova_metadata_host", "http://nova"),
            ("DEFAULT", "dnsmasq_dns_servers", "192.0.2.1#0"),
        ] {
            let error = settings(&config(&format!("[{section}]\n{key} = {value}")), flags()).unwrap_err();
            assert!(error.to_string().starts_with(&format!("a.ini:2: [{section}] {key}")), "{error}");
        }
    }
}
