//! Whom the server tells of changes: `[nova]`, `[oslo_messaging_notifications]` and `[oslo_messaging_rabbit]`.

use std::num::{NonZeroU16, NonZeroU32};
use std::time::Duration;

use anyhow::{Context, Result};
use deuteron_server::Login;
use deuteron_server::outbox::{
    BusConfig, Envelope, NotificationConfig, NovaConfig, NovaEndpoint, OutboxConfig, QueueConfig, Transport,
};
use deuteron_tls::ClientTls;
use reqwest::Url;

use super::Config;
use super::identity::LoginKeys;

const NOVA: &str = "nova";
const NOTIFICATIONS: &str = "oslo_messaging_notifications";
const RABBIT: &str = "oslo_messaging_rabbit";

const QUORUM_LIMITS: [(&str, &str); 3] = [
    ("rabbit_quorum_delivery_limit", "x-delivery-limit"),
    ("rabbit_quorum_max_memory_length", "x-max-in-memory-length"),
    ("rabbit_quorum_max_memory_bytes", "x-max-in-memory-bytes"),
];

pub fn outbox(config: &Config) -> Result<OutboxConfig> {
    let size = config.get::<NonZeroU32>("deuteron", "outbox_size_mib")?;
    Ok(OutboxConfig {
        nova: nova(config)?,
        notifications: notifications(config)?,
        size: size.map_or(OutboxConfig::default().size, |size| u64::from(size.get()) << 20),
    })
}

fn nova(config: &Config) -> Result<Option<NovaConfig>> {
    let is_set = |key| config.entry(NOVA, key).is_some_and(|entry| !entry.value.trim().is_empty());
    if !["auth_url", "auth_type", "auth_section", "endpoint_override"].into_iter().any(is_set) {
        return Ok(None);
    }
    let wants = |key| config.boolean("DEFAULT", key).map(|wanted| wanted.unwrap_or(true));
    let on_status_changes = wants("notify_nova_on_port_status_changes")?;
    let on_data_changes = wants("notify_nova_on_port_data_changes")?;
    if !on_status_changes && !on_data_changes {
        return Ok(None);
    }

    let login = nova_login(config)?;
    let endpoint = match config.get_with(NOVA, "endpoint_override", http_url)? {
        Some(url) => NovaEndpoint::Fixed(url),
        None if login.is_none() => {
            return Err(config.invalid(NOVA, "endpoint_override", "it must be set when there is no login"));
        }
        None => NovaEndpoint::Catalogue {
            interfaces: interfaces(config)?,
            region: config.get(NOVA, "region_name")?,
        },
    };
    let default = NovaConfig::new(login, endpoint);
    let timeout = config.get::<NonZeroU16>(NOVA, "timeout")?;
    Ok(Some(NovaConfig {
        tls: config.client_tls(NOVA)?,
        timeout: timeout.map_or(default.timeout, |seconds| Duration::from_secs(seconds.get().into())),
        on_status_changes,
        on_data_changes,
        ..default
    }))
}

fn nova_login(config: &Config) -> Result<Option<Login>> {
    let keys = LoginKeys::of(config, NOVA)?;
    if keys.options.is_empty() || keys.options.get("auth_type").is_some_and(|name| name == "none") {
        return Ok(None);
    }
    keys.login(config).map(Some)
}

/// Neutron's own key is `endpoint_type`. The others are keystoneauth's.
fn interfaces(config: &Config) -> Result<Vec<String>> {
    let interface = |name: &str| match name.trim_end_matches("URL") {
        name @ ("public" | "internal" | "admin") => Ok(name.to_owned()),
        _ => Err("expected public, internal or admin"),
    };
    for key in ["endpoint_type", "valid_interfaces", "interface"] {
        if let Some(names) = config.list(NOVA, key, interface)?.filter(|names| !names.is_empty()) {
            return Ok(names);
        }
    }
    Ok(vec!["public".into()])
}

fn http_url(text: &str) -> Result<Url, &'static str> {
    let is_usable = |url: &Url| matches!(url.scheme(), "http" | "https") && url.password().is_none();
    text.parse().ok().filter(is_usable).ok_or("expected a URL such as http://controller:8774/v2.1")
}

fn notifications(config: &Config) -> Result<Option<NotificationConfig>> {
    let (mut envelope, mut to_log) = (None, false);
    for driver in config.every(NOTIFICATIONS, "driver")? {
        match driver.as_str() {
            "messagingv2" => envelope = Some(Envelope::Version2),
            "messaging" => envelope = envelope.or(Some(Envelope::None)),
            "log" => to_log = true,
            "noop" => {}
            _ => {
                let reason = format!("there is no driver {driver}; use messagingv2, messaging, log or noop");
                return Err(config.invalid(NOTIFICATIONS, "driver", reason));
            }
        }
    }
    if envelope.is_none() && !to_log {
        return Ok(None);
    }
    let host = match config.get("DEFAULT", "host")? {
        Some(host) => host,
        None => {
            let name = nix::unistd::gethostname().context("cannot find the host name; set [DEFAULT] host")?;
            name.to_string_lossy().into_owned()
        }
    };
    let bus = envelope.map(|envelope| bus(config, envelope)).transpose()?;
    Ok(Some(NotificationConfig { host, to_log, bus }))
}

fn bus(config: &Config, envelope: Envelope) -> Result<BusConfig> {
    let transport: Transport = match config.get(NOTIFICATIONS, "transport_url")? {
        Some(transport) => transport,
        None => config.get("DEFAULT", "transport_url")?.ok_or_else(|| {
            config.invalid(NOTIFICATIONS, "transport_url", "it must name a broker, here or in [DEFAULT]")
        })?,
    };
    let mut query = Config::default();
    for (key, value) in &transport.options {
        query.set(RABBIT.into(), key.clone(), value.clone(), "transport_url".into());
    }
    let source = |key: &str| if query.entry(RABBIT, key).is_some() { &query } else { config };
    let is_on = |key| source(key).boolean(RABBIT, key).map(Option::unwrap_or_default);
    let file = |key| source(key).get(RABBIT, key);

    let mut bus = BusConfig { envelope, ..BusConfig::new(transport) };
    bus.exchange = config.get_with("DEFAULT", "control_exchange", amqp_name)?.unwrap_or(bus.exchange);
    bus.topics = config.list(NOTIFICATIONS, "topics", amqp_name)?.unwrap_or(bus.topics);
    if bus.topics.is_empty() {
        return Err(config.invalid(NOTIFICATIONS, "topics", "name a topic, or set driver to noop"));
    }
    bus.queues = QueueConfig {
        durable: is_on("amqp_durable_queues")?,
        auto_delete: is_on("amqp_auto_delete")?,
        quorum: is_on("rabbit_quorum_queue")?,
        limits: Vec::new(),
    };
    if bus.queues.quorum {
        if bus.queues.auto_delete {
            return Err(config.invalid(RABBIT, "amqp_auto_delete", "a quorum queue cannot delete itself"));
        }
        for (key, argument) in QUORUM_LIMITS {
            let limit = source(key).get::<u32>(RABBIT, key)?.filter(|&limit| limit > 0);
            bus.queues.limits.extend(limit.map(|limit| (argument, limit)));
        }
    }
    if is_on("ssl")? {
        let (cafile, certfile, keyfile) =
            (file("ssl_ca_file")?, file("ssl_cert_file")?, file("ssl_key_file")?);
        bus.tls = Some(ClientTls { cafile, certfile, keyfile, insecure: false });
    }
    query.warn_of_unread();
    Ok(bus)
}

/// AMQP allows 255 bytes, and a topic gets a suffix.
fn amqp_name(text: &str) -> Result<String, &'static str> {
    (text.len() <= 250).then(|| text.to_owned()).ok_or("a name can have at most 250 bytes")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::config;

    const LOGIN: &str = "[nova]\nauth_url = http://localhost:5000\nauth_type = password\nusername = nova\n\
        password = hidden\nproject_name = service\n";
    const DRIVER: &str = "[oslo_messaging_notifications]\ndriver = messagingv2\n";

    #[test]
    fn nobody_is_told_unless_the_operator_says_so() {
        let silent =
            "[DEFAULT]\nnotify_nova_on_port_status_changes = no\nnotify_nova_on_port_data_changes = no";
        for text in [
            "",
            "[DEFAULT]\nnotify_nova_on_port_status_changes = true\ntransport_url = rabbit://localhost\n[nova]\nauth_url =",
            "[oslo_messaging_notifications]\ndriver = noop\ntransport_url = rabbit://localhost",
            &format!("{LOGIN}{silent}"),
        ] {
            assert_eq!(outbox(&config(text)).unwrap(), OutboxConfig::default(), "{text}");
        }
    }

    #[test]
    fn nova_is_found_by_the_catalogue_or_by_name() {
        let read = |text: &str| outbox(&config(text)).unwrap().nova.unwrap();
        let usual = read(&format!("{LOGIN}region_name = R\nendpoint_type = internal"));
        let wanted =
            NovaEndpoint::Catalogue { interfaces: vec!["internal".into()], region: Some("R".into()) };
        assert_eq!((&usual.endpoint, usual.on_data_changes), (&wanted, true));
        assert!(usual.login.is_some() && !format!("{usual:?}").contains("hidden"));
        let named = read("[nova]\nendpoint_override = http://localhost:8774");
        assert_eq!(
            (named.login, named.endpoint),
            (None, NovaEndpoint::Fixed("http://localhost:8774".parse().unwrap()))
        );
    }

    #[test]
    fn the_bus_takes_several_hosts_and_options_in_its_url() {
        let text = format!(
            "{DRIVER}driver = log\ntopics = a, b\n[DEFAULT]\ncontrol_exchange = x\n\
             transport_url = rabbit://u:hidden%2C@one:5671,u:hid@den@[::1]/v%2Fh?ssl=1\n\
             [oslo_messaging_rabbit]\nrabbit_quorum_queue = true\nrabbit_quorum_delivery_limit = 3\nssl_ca_file = ca"
        );
        let read = outbox(&config(&text)).unwrap().notifications.unwrap();
        assert!(read.to_log && !format!("{read:?}").contains("hid"));
        let bus = read.bus.unwrap();
        let brokers: Vec<_> =
            bus.transport.brokers.iter().map(|b| (&*b.host, b.port, &*b.password)).collect();
        assert_eq!(brokers, [("one", 5671, "hidden,"), ("[::1]", 5672, "hid@den")]);
        assert_eq!((&*bus.transport.virtual_host, &*bus.exchange, bus.topics.len()), ("v/h", "x", 2));
        assert_eq!(
            (bus.queues.limits, bus.tls.unwrap().cafile),
            (vec![("x-delivery-limit", 3)], Some("ca".into()))
        );
    }

    #[test]
    fn a_bad_key_is_named_and_no_password_is() {
        for (start, key, value) in [
            (LOGIN, "endpoint_type", "secret-door"),
            (LOGIN, "endpoint_override", "localhost:8774"),
            (LOGIN, "password", ""),
            (DRIVER, "driver", "routing"),
            (DRIVER, "transport_url", ""),
            (DRIVER, "transport_url", "kafka://u:hidden@localhost"),
            (DRIVER, "transport_url", "rabbit://u:hidden/@localhost"),
            (DRIVER, "transport_url", "rabbit:///"),
            ("[deuteron]\n", "outbox_size_mib", "0"),
        ] {
            let error = outbox(&config(&format!("{start}{key} = {value}"))).unwrap_err().to_string();
            assert!(error.contains(&format!("] {key}")) && !error.contains("hidden"), "{error}");
        }
    }
}
