//! The plugins: one folder each, registered in the order in which they build on each other.

mod dhcp_hosting;
pub mod dns;
mod flavors;
pub mod l3;
pub mod ml2;
mod quotas;
mod rbac;
mod security;
mod service_providers;
mod zones;

use std::sync::Arc;

use crate::Config;
use crate::agents::Presence;
use crate::resource::Registry;

pub(crate) fn register(registry: &mut Registry, config: &Config, presence: &Arc<Presence>) {
    ml2::register(registry, config, presence);
    flavors::register(registry);
    l3::register(registry, config, presence);
    zones::register(registry, config);
    dhcp_hosting::register(registry, config);
    security::register(registry, config);
    dns::register(registry, config);
    service_providers::register(registry, config);
    rbac::register(registry);
    quotas::register(registry, config);
}
