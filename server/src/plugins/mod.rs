//! The plugins: one folder each, registered in the order in which they build on each other.

pub(crate) mod agents;
pub(crate) mod appliances;
mod dhcp_hosting;
pub mod dns;
mod flavors;
pub mod l3;
pub mod ml2;
pub(crate) mod quotas;
pub(crate) mod rbac;
pub(crate) mod security;
mod service_providers;
mod zones;

use std::sync::Arc;

use crate::features::{firewall, load_balancer, packet_log, port_forwarding, qos, trunk, vpn};
use crate::presence::Presence;
use crate::resource::Registry;
use crate::{Config, ExtensionDriver};
pub(crate) use quotas::Quotas;

/// A plugin that `service_plugins` can leave out.
pub struct Service {
    /// Neutron's name for it, and its class.
    pub name: &'static str,
    pub class: &'static str,
    pub needs_router: bool,
    pub(crate) register: fn(&mut Registry, &mut Quotas),
}

pub const SERVICES: [Service; 7] = [
    qos::SERVICE,
    trunk::SERVICE,
    port_forwarding::SERVICE,
    firewall::SERVICE,
    packet_log::SERVICE,
    load_balancer::SERVICE,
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
