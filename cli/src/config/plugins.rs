//! The keys that list Neutron's plugins and drivers.

use std::collections::BTreeSet;

use anyhow::Result;
use deuteron_server::{ExtensionDriver, RouterDependency, feature_extension_drivers, service_plugins};

use super::Config;

/// A plugin's name, and another spelling: its class, or a driver that builds on it.
type Plugin = (&'static str, &'static str);

const CORE: &[Plugin] = &[("ml2", "neutron.plugins.ml2.plugin.Ml2Plugin")];
const SERVICES: &[Plugin] = &[
    ("router", "neutron.services.l3_router.l3_router_plugin.L3RouterPlugin"),
    // `[placement]` is what turns this on.
    ("placement", "neutron.services.placement_report.plugin.PlacementReportPlugin"),
    // Neutron loads these whether or not they are listed.
    ("auto_allocate", "neutron.services.auto_allocate.plugin.Plugin"),
    ("flavors", "neutron.services.flavors.flavors_plugin.FlavorsPlugin"),
    (
        "network_ip_availability",
        "neutron.services.network_ip_availability.plugin.NetworkIPAvailabilityPlugin",
    ),
    ("revisions", "neutron.services.revisions.revision_plugin.RevisionPlugin"),
    ("tag", "neutron.services.tag.tag_plugin.TagPlugin"),
    ("timestamp", "neutron.services.timestamp.timestamp_plugin.TimeStampPlugin"),
];
const MECHANISMS: &[Plugin] = &[("openvswitch", ""), ("l2population", "")];
const EXTENSIONS: &[Plugin] = &[
    ("port_security", ""),
    ("tag_ports_during_bulk_creation", ""),
    // What these add to `dns` only steers what Neutron publishes to Designate.
    ("dns", "dns_domain_ports"),
    ("dns", "subnet_dns_publish_fixed_ip"),
    ("dns", "dns_domain_keywords"),
];

/// Deuteron lacks these, but the charms list them in every cloud, so they say nothing of what it needs.
const IGNORED_WITH_WARNING: &[Plugin] = &[
    ("metering", "neutron.services.metering.metering_plugin.MeteringPlugin"),
    ("segments", "neutron.services.segments.plugin.Plugin"),
    ("bgp", "neutron_dynamic_routing.services.bgp.bgp_plugin.BgpPlugin"),
    ("hyperv", ""),
];

fn services() -> Vec<Plugin> {
    let of_features = service_plugins().flat_map(|it| it.classes.iter().map(move |&class| (it.name, class)));
    SERVICES.iter().copied().chain(of_features).collect()
}

/// The name of what is listed, or else what was written.
fn named(known: &[Plugin], written: &str) -> Result<&'static str, String> {
    let path = written.replace(':', ".");
    let found = known.iter().find(|&&(name, class)| name == written || class == path);
    found.map(|&(name, _)| name).ok_or_else(|| written.to_owned())
}

/// Names all that is missing at once, to spare the operator a start for each.
pub fn refuse_what_is_missing(config: &Config) -> Result<()> {
    let mut complaints = Vec::new();
    let of_features = feature_extension_drivers().map(|name| (name, ""));
    let extensions = Vec::from_iter(EXTENSIONS.iter().copied().chain(of_features));
    let keys = [
        ("DEFAULT", "core_plugin", CORE),
        ("DEFAULT", "service_plugins", &services()),
        ("ml2", "mechanism_drivers", MECHANISMS),
        ("ml2", "extension_drivers", &extensions),
    ];
    for (section, key, known) in keys {
        let listed = config.list(section, key, |written| anyhow::Ok(named(known, written)))?;
        let (ignored, missing): (Vec<_>, Vec<_>) = (listed.into_iter().flatten().filter_map(Result::err))
            .partition(|written| key != "core_plugin" && named(IGNORED_WITH_WARNING, written).is_ok());
        if !ignored.is_empty() {
            tracing::warn!(
                "[{section}] {key}: going on without {}, which Deuteron lacks",
                ignored.join(", ")
            );
        }
        if !missing.is_empty() {
            let names = Vec::from_iter(BTreeSet::from_iter(known.iter().map(|&(name, _)| name)));
            let reason = format!("take out {}; this version has {}", missing.join(", "), names.join(", "));
            complaints.push(config.invalid(section, key, reason).to_string());
        }
    }
    anyhow::ensure!(complaints.is_empty(), complaints.join("\n"));
    Ok(())
}

/// All are on when `service_plugins` is not set. As under Neutron, some plugins bring `router`.
pub fn has_service(config: &Config, name: &str) -> Result<bool> {
    let is_it = |written: &str| {
        let listed = named(&services(), written);
        anyhow::Ok(
            listed == Ok(name)
                || name == "router"
                    && service_plugins()
                        .any(|it| it.router == RouterDependency::Implied && listed == Ok(it.name)),
        )
    };
    Ok(config.list("DEFAULT", "service_plugins", is_it)?.is_none_or(|listed| listed.contains(&true)))
}

pub fn disabled_services(config: &Config) -> Result<BTreeSet<&'static str>> {
    let mut disabled = BTreeSet::new();
    for service in service_plugins() {
        if !has_service(config, service.name)? {
            disabled.insert(service.name);
        } else if service.router != RouterDependency::None && !has_service(config, "router")? {
            let reason = format!("add router, which {} needs", service.name);
            return Err(config.invalid("DEFAULT", "service_plugins", reason));
        }
    }
    Ok(disabled)
}

/// A feature's driver has no extension of its own, since `service_plugins` decides whether it is served.
pub fn extension_drivers(config: &Config) -> Result<Option<BTreeSet<ExtensionDriver>>> {
    let driver = |name: &str| {
        anyhow::Ok(match named(EXTENSIONS, name) {
            Ok("port_security") => Some(ExtensionDriver::PortSecurity),
            Ok("dns") => Some(ExtensionDriver::Dns),
            Ok("tag_ports_during_bulk_creation") => Some(ExtensionDriver::PortTags),
            _ => None,
        })
    };
    Ok(config.list("ml2", "extension_drivers", driver)?.map(|listed| listed.into_iter().flatten().collect()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::config;

    #[test]
    fn only_the_listed_extension_drivers_are_on() {
        let drivers = |line| extension_drivers(&config(&format!("[ml2]\n{line}"))).unwrap();
        assert_eq!(drivers(""), None);
        assert_eq!(drivers("extension_drivers ="), Some([].into()));
        assert_eq!(drivers("extension_drivers = qos, dns"), Some([ExtensionDriver::Dns].into()));
        let tags = drivers("extension_drivers = tag_ports_during_bulk_creation");
        assert_eq!(tags, Some([ExtensionDriver::PortTags].into()));
    }

    #[test]
    fn plugins_go_by_name_or_class_and_all_that_are_missing_are_named() {
        let services = |names| config(&format!("[DEFAULT]\nservice_plugins = {names}"));
        for (names, has_router) in [
            ("tag, router", true),
            ("neutron.services.l3_router.l3_router_plugin:L3RouterPlugin", true),
            ("port_forwarding, placement", true),
            ("tag, metering", false),
        ] {
            refuse_what_is_missing(&services(names)).unwrap();
            assert_eq!(has_service(&services(names), "router").unwrap(), has_router);
        }
        let disabled = disabled_services(&services("qos, router, vpnaas")).unwrap();
        let enabled = service_plugins().map(|it| it.name).filter(|name| !disabled.contains(name));
        assert_eq!(Vec::from_iter(enabled), ["qos", "vpnaas"]);
        assert!(disabled_services(&config("")).unwrap().is_empty());
        assert!(disabled_services(&services("vpnaas")).unwrap_err().to_string().contains("add router"));
        let error = refuse_what_is_missing(&services("a,router,b\n[ml2]\nmechanism_drivers = ovn"));
        let error = error.unwrap_err().to_string();
        assert!(error.contains("take out a, b;") && error.contains("take out ovn;"), "{error}");
    }
}
