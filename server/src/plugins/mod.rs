//! The built-in plugins: ML2, L3, security groups and the rest of the core API.

pub(crate) mod agents;
pub(crate) mod appliances;
mod availability_zones;
mod dhcp_scheduler;
pub mod dns;
mod flavors;
pub mod l3;
pub mod ml2;
pub(crate) mod quotas;
pub(crate) mod rbac;
pub(crate) mod security;
pub(crate) mod service_providers;

use std::sync::Arc;

use crate::presence::Presence;
use crate::resource::Registry;
use crate::{Config, ExtensionDriver, QuotaConfig};
pub(crate) use quotas::Quotas;

/// Registers the plugins in the order in which they build on each other.
pub(crate) fn register(
    registry: &mut Registry,
    config: &Config,
    presence: &Arc<Presence>,
    quota_defaults: QuotaConfig,
) -> Quotas {
    agents::register(registry, presence);
    ml2::register(registry, config, presence);
    flavors::register(registry);
    l3::register(registry, config, presence);
    availability_zones::register(registry, config);
    dhcp_scheduler::register(registry, config);
    security::register(registry, config);
    let has_dns = config.ml2.extension_drivers.contains(&ExtensionDriver::Dns);
    registry.optional(has_dns, |registry| dns::register(registry, config));
    if config.ml2.extension_drivers.contains(&ExtensionDriver::PortTags) {
        registry.extension(
            "tag-ports-during-bulk-creation",
            "Tag Ports During Bulk Creation",
            "Ports can be given tags at creation.",
        );
    }
    service_providers::register(registry, config);
    rbac::register(registry);
    let quotas = Quotas::of_core(registry, config, quota_defaults);
    appliances::register(registry);
    quotas
}
