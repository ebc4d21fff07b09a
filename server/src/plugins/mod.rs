//! The plugins: one folder each, registered in the order in which they build on each other.

pub mod dns;
pub mod l3;
pub mod ml2;
mod quotas;
mod rbac;
mod security;
mod service_providers;

use std::sync::Arc;

use crate::Config;
use crate::agents::Presence;
use crate::resource::Registry;

pub(crate) fn register(registry: &mut Registry, config: &Config, presence: &Arc<Presence>) {
    ml2::register(registry, config, presence);
    l3::register(registry, config, presence);
    security::register(registry, config);
    dns::register(registry, config);
    service_providers::register(registry, config);
    rbac::register(registry);
    quotas::register(registry, config);
}
