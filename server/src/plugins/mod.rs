//! The plugins: one folder each, registered in the order in which they build on each other.

pub(crate) mod appliances;
mod balancer;
mod dhcp_hosting;
pub mod dns;
mod firewall;
mod flavors;
pub mod l3;
mod log;
pub mod ml2;
mod port_forwarding;
mod qos;
mod quotas;
mod rbac;
mod security;
mod service_providers;
mod trunk;
pub(crate) mod vpn;
mod zones;

use std::sync::Arc;

use crate::agents::Presence;
use crate::resource::Registry;
use crate::{Config, ExtensionDriver};
use quotas::Quotas;

/// A plugin that `service_plugins` can leave out.
pub struct Service {
    /// Neutron's name for it, and its class.
    pub name: &'static str,
    pub class: &'static str,
    pub needs_router: bool,
    register: fn(&mut Registry, &mut Quotas),
}

pub const SERVICES: [Service; 7] = [
    qos::SERVICE,
    trunk::SERVICE,
    port_forwarding::SERVICE,
    firewall::SERVICE,
    log::SERVICE,
    balancer::SERVICE,
    vpn::SERVICE,
];

pub(crate) fn register(registry: &mut Registry, config: &Config, presence: &Arc<Presence>) {
    ml2::register(registry, config, presence);
    flavors::register(registry);
    l3::register(registry, config, presence);
    zones::register(registry, config);
    dhcp_hosting::register(registry, config);
    security::register(registry, config);
    let has_dns = config.ml2.extension_drivers.contains(&ExtensionDriver::Dns);
    registry.optional(has_dns, |registry| dns::register(registry, config));
    if config.ml2.extension_drivers.contains(&ExtensionDriver::PortTags) {
        registry.extension("tag-ports-during-bulk-creation", "Ports can be given tags at creation.");
    }
    service_providers::register(registry);
    rbac::register(registry);
    let mut quotas = Quotas::of_core(registry, config);
    appliances::register(registry);
    registry.has_placement = config.placement.is_some();
    for service in SERVICES {
        let is_on =
            !config.disabled_services.contains(service.name) && (config.l3.enabled || !service.needs_router);
        registry.optional(is_on, |registry| (service.register)(registry, &mut quotas));
    }
    quotas.serve(registry);
}
