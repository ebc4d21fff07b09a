//! Port security, allowed address pairs, security groups and address groups.

mod address_group;
mod address_pairs;
mod group;
mod port;
mod protocol;
mod rule;
mod template;

use std::net::IpAddr;

use ipnet::IpNet;

use crate::resource::Registry;
use crate::{ApiError, Config, ExtensionDriver};
pub(crate) use port::reset_port_security;

pub(super) fn register(registry: &mut Registry, config: &Config) {
    registry.optional(config.has_security_groups, |registry| register_all(registry, config));
}

fn register_all(registry: &mut Registry, config: &Config) {
    group::register(registry);
    address_group::register(registry);
    rule::register(registry);
    template::register(registry);
    // The port's checks look at its pairs, so those are filled in first.
    address_pairs::register(registry, config.max_allowed_address_pair);
    port::register(registry);
    registry.optional(
        config.ml2.extension_drivers.contains(&ExtensionDriver::PortSecurity),
        port::register_attribute,
    );
}

/// A prefix with any host bits, or a single address.
fn prefix_or_address(text: &str) -> Option<IpNet> {
    text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
}

/// `limit` completes "The limit is".
fn over_limit(limit: impl std::fmt::Display) -> ApiError {
    ApiError::conflict("OverQuota", format_args!("The limit is {limit}."))
}
