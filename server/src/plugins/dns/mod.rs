//! The names of ports and floating IPs, which each node's DNS service answers for.

mod floating_ip;
mod names;

use std::net::IpAddr;

use deuteron_topology::dns::{Host, ZoneId, generated_name, relative};
use deuteron_topology::{Model, Network, Port, Stored};
use serde::Serialize;

use crate::resource::{Attribute, Field, Registry, Result, Scalar, Value};
use crate::{ApiError, Config};
use floating_ip::FloatingName;

const DNS_NAME: Field<String> = Field::new("dns_name", names::any);
const DNS_DOMAIN: Field<String> = Field::new("dns_domain", names::domain);

pub(super) fn register(registry: &mut Registry, config: &Config) {
    registry.extension(
        "dns-integration",
        "DNS Integration",
        "Ports and floating IPs have names that guests can resolve.",
    );
    registry.extend::<Network>().attributes([Attribute::stored(
        DNS_DOMAIN,
        |network: &mut Network, domain| {
            network.dns_domain = domain;
        },
    )
    .shown(|network, _| (&network.dns_domain).into())
    .searchable(Scalar::Text)]);

    let [shown, on_create, on_update] = std::array::from_fn(|_| format!("{}.", config.dns_domain));
    registry
        .extend::<Port>()
        .attributes([
            Attribute::stored(DNS_NAME, |port: &mut Port, name| port.dns_name = name)
                .shown(|port, _| (&port.dns_name).into())
                .searchable(Scalar::Text),
            Attribute::derived("dns_assignment", move |port, model| assignment(port, model, &shown)),
        ])
        .before_create(move |_, port, input| check_name(port, input.has(DNS_NAME), &on_create))
        .before_update(move |_, _, port, input| check_name(port, input.has(DNS_NAME), &on_update));

    registry.store::<FloatingName>();
    if config.l3.enabled {
        floating_ip::register(registry);
    }
}

/// What a record adds to DNS. `cloud_domain` has no final dot.
pub(crate) fn host(record: &Stored, model: &Model, cloud_domain: &str) -> Option<(ZoneId, Host)> {
    let Some(port) = record.downcast::<Port>() else { return record.downcast().map(FloatingName::host) };
    let name = match port.dns_name.strip_suffix('.') {
        Some(complete) => relative(complete, cloud_domain).unwrap_or(&port.dns_name),
        None => &port.dns_name,
    };
    let project = &port.meta.project_id;
    let is_foreign = || model.get(port.network).is_some_and(|network| network.meta.project_id != *project);
    let project_id = (!name.is_empty() && is_foreign()).then(|| project.clone());
    let host = Host { name: name.to_owned(), addresses: port.addresses().collect(), project_id };
    Some((ZoneId::of_network(port.network), host))
}

fn check_name(Port { dns_name, .. }: &Port, was_sent: bool, cloud_domain: &str) -> Result<()> {
    if !was_sent || dns_name.is_empty() {
        Ok(())
    } else if !dns_name.ends_with('.') {
        names::check_length(&format!("{dns_name}.{cloud_domain}"))
    } else if relative(dns_name, cloud_domain).is_none() {
        Err(ApiError::malformed(format_args!(
            "A dns_name with a final dot must be in the domain {cloud_domain}, and {dns_name} is not."
        )))
    } else {
        Ok(())
    }
}

#[derive(Serialize)]
struct Assignment {
    fqdn: String,
    hostname: String,
    ip_address: IpAddr,
}

fn assignment(port: &Port, model: &Model, cloud_domain: &str) -> Value<'static> {
    let own_domain = || model.get(port.network).map(|network| &*network.dns_domain);
    Value::list(port.addresses().map(|ip_address| {
        let (hostname, domain) = match &*port.dns_name {
            "" => (generated_name(ip_address), cloud_domain),
            name => (name.to_owned(), own_domain().filter(|own| !own.is_empty()).unwrap_or(cloud_domain)),
        };
        let fqdn = if hostname.ends_with('.') { hostname.clone() } else { [&hostname, ".", domain].concat() };
        Assignment { fqdn, hostname, ip_address }
    }))
}
