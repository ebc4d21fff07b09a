//! The core plugin: networks, subnets, subnet pools and ports.
//!
//! The public fields are for plugins that create these records inside their own transactions.

mod availability;
mod binding;
mod dhcp_options;
mod dhcp_port;
mod ipam;
pub mod network;
mod pool_prefixes;
pub mod port;
mod port_bindings;
mod provider;
mod service_types;
pub mod subnet;
mod subnet_rules;
mod subnetpool;
mod type_drivers;

use std::sync::Arc;

use crate::Config;
use crate::presence::Presence;
use crate::resource::{Field, Registry, parse};
pub(crate) use binding::retry_failed_bindings;
pub use ipam::WantedIp;
pub(crate) use service_types::serves;
pub(crate) use subnetpool::default_pool;

pub const SHARED: Field<bool> = Field::new("shared", parse::boolean);

pub(super) fn register(registry: &mut Registry, config: &Config, presence: &Arc<Presence>) {
    network::register(registry);
    provider::register(registry, &config.ml2);
    subnetpool::register(registry);
    pool_prefixes::register(registry);
    subnet::register(registry, config);
    port::register(registry, config.base_mac);
    dhcp_port::register_ahead_of_ipam(registry);
    ipam::register(registry);
    dhcp_port::register(registry);
    // An agent that is only restarting must not fail the boot of a guest.
    let (presence, down_time) = (presence.clone(), config.agent_down_time);
    let is_dead = move |node| presence.absence(node).is_some_and(|absence| absence >= down_time);
    port_bindings::register(registry, Arc::new(is_dead.clone()));
    binding::register(registry, is_dead);
    dhcp_options::register(registry);
    service_types::register(registry);
    availability::register(registry);
}
