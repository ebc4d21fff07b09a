//! Whom the server tells of changes: `[nova]`, `[oslo_messaging_notifications]` and `[oslo_messaging_rabbit]`.

use std::num::NonZeroU32;

use anyhow::{Context, Result};
use deuteron_server::outbox::{
    BusConfig, Envelope, NotificationConfig, NovaConfig, OutboxConfig, QueueConfig, Transport,
};
use deuteron_tls::ClientTls;

use super::{Config, remote};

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
    if !remote::is_named(config, NOVA) {
        return Ok(None);
    }
    let wants = |key| config.boolean("DEFAULT", key).map(|wanted| wanted.unwrap_or(true));
    let on_status_changes = wants("notify_nova_on_port_status_changes")?;
    let on_data_changes = wants("notify_nova_on_port_data_changes")?;
    if !on_status_changes && !on_data_changes {
        return Ok(None);
    }

    let login = remote::login(config, NOVA)?;
    let endpoint = remote::endpoint(config, NOVA, login.is_some())?;
    let default = NovaConfig::new(login, endpoint);
    Ok(Some(NovaConfig {
        tls: config.client_tls(NOVA)?,
        timeout: remote::timeout(config, NOVA)?.unwrap_or(default.timeout),
        on_status_changes,
        on_data_changes,
        ..default
    }))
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
    use deuteron_server::ServiceEndpoint;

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
            ServiceEndpoint::Catalog { interfaces: vec!["internal".into()], region: Some("R".into()) };
        assert_eq!((&usual.endpoint, usual.on_data_changes), (&wanted, true));
        assert!(usual.login.is_some() && !format!("{usual:?}").contains("hidden"));
        let named = read("[nova]\nendpoint_override = http://localhost:8774");
        assert_eq!(
            (named.login, named.endpoint),
            (None, ServiceEndpoint::Fixed("http://localhost:8774".parse().unwrap()))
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
