//! The core plugin: networks, subnets, subnet pools and ports.
//!
//! The public fields are for plugins that create these records inside their own transactions.

mod binding;
mod dhcp_options;
mod ipam;
pub mod network;
pub mod port;
mod provider;
pub mod subnet;
mod subnet_rules;
mod subnetpool;
mod type_drivers;

use crate::Config;
use crate::resource::{Field, Registry, parse};
pub use ipam::WantedIp;

pub const ADMIN_STATE_UP: Field<bool> = Field::new("admin_state_up", parse::boolean);
pub const SHARED: Field<bool> = Field::new("shared", parse::boolean);

pub(super) fn register(registry: &mut Registry, config: &Config) {
    network::register(registry);
    provider::register(registry, &config.ml2);
    subnetpool::register(registry);
    subnet::register(registry, config);
    port::register(registry, config.base_mac);
    ipam::register(registry);
    binding::register(registry);
    dhcp_options::register(registry);
}
