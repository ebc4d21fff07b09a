//! The routing plugin: routers, their gateways, floating IPs and address scopes.

mod address_scope;
mod floating_ip;
mod gateway;
mod interface;
pub(crate) mod neighbours;
mod ports;
mod router;
mod routes;
mod scheduler;

use std::fmt::Display;

use crate::resource::Registry;
use crate::{ApiError, Config};

pub(super) fn register(registry: &mut Registry, config: &Config) {
    // These hold even with the plugin off, for the records that it made while it was on.
    address_scope::register(registry);
    ports::register(registry);
    neighbours::register(registry);
    registry.store::<scheduler::GatewayLoad>();
    if !config.l3.enabled {
        return;
    }
    router::register(registry);
    interface::register(registry);
    gateway::register(registry);
    routes::register(registry, config.l3.max_routes);
    scheduler::register(registry, config.l3.max_gateway_nodes);
    floating_ip::register(registry);
}

fn bad_request(message: impl Display) -> ApiError {
    ApiError::bad_request("BadRequest", message)
}
