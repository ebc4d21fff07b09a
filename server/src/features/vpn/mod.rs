//! VPNaaS: site-to-site IPsec from a router's external address.

mod connection;
mod peers;
mod policies;
mod service;
mod transit;

use crate::ApiError;
use crate::plugins::{Quotas, Service};
use crate::resource::{Registry, Result};
pub(crate) use transit::JOB;
pub(crate) use transit::TRANSIT_NAME;

pub(crate) const SERVICE: Service = Service {
    name: "vpnaas",
    class: "neutron_vpnaas.services.vpn.plugin.VPNDriverPlugin",
    needs_router: true,
    register,
};

fn register(registry: &mut Registry, quotas: &mut Quotas) {
    registry
        .extension("vpnaas", "Routers join other sites by IPsec.")
        .extension("vpn-endpoint-groups", "A site connection can cover several subnets.")
        .optional_prefix("vpn")
        .describe(include_str!("openapi.yaml"));
    policies::register(registry, quotas);
    service::register(registry, quotas);
    connection::register(registry, quotas);
    transit::register(registry);
}

fn invalid<T>(message: impl std::fmt::Display) -> Result<T> {
    Err(ApiError::bad_request("BadRequest", message))
}
