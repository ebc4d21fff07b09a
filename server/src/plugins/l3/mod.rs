//! The routing plugin: routers, their gateways, floating IPs and address scopes.

mod address_scope;
mod agent_scheduler;
mod auto_topology;
pub(crate) mod floating_ip;
mod floating_pools;
mod gateway;
pub(crate) mod interface;
mod manual_scheduling;
mod modes;
pub(crate) mod neighbours;
pub(crate) mod ports;
mod router;
mod routes;
pub(crate) mod scheduler;
pub(crate) mod upstream;

use std::fmt::Display;
use std::sync::Arc;

use crate::presence::Presence;
use crate::resource::Registry;
use crate::{ApiError, Config};

pub(super) fn register(registry: &mut Registry, config: &Config, presence: &Arc<Presence>) {
    address_scope::register(registry);
    ports::register(registry);
    neighbours::register(registry);
    upstream::register(registry);
    registry.store::<scheduler::GatewayLoad>();
    registry.store::<auto_topology::AutoTopology>();
    registry.store::<manual_scheduling::ManualSchedule>();
    registry.optional(config.l3.enabled, |registry| register_routers(registry, config, presence));
}

fn register_routers(registry: &mut Registry, config: &Config, presence: &Arc<Presence>) {
    router::register(registry);
    interface::register(registry);
    gateway::register(registry);
    routes::register(registry);
    modes::register(registry);
    scheduler::register(registry, presence, config);
    agent_scheduler::register(registry, config.l3.max_gateway_nodes);
    floating_ip::register(registry);
    floating_pools::register(registry);
    auto_topology::register(registry);
}

fn bad_request(message: impl Display) -> ApiError {
    ApiError::bad_request("BadRequest", message)
}
