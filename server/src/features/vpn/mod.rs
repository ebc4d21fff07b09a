//! VPNaaS: site-to-site IPsec from a router's external address.

mod connection;
#[cfg(test)]
mod cost;
mod peers;
mod policies;
mod router;
mod service;
mod transit;

use crate::ApiError;
use crate::config::Config;
use crate::feature::{Feature, RouterDependency, ServicePlugin};
use crate::import::ImportRules;
use crate::plugins::Quotas;
use crate::plugins::appliances::Job;
use crate::plugins::service_providers::ServiceProvider;
use crate::policy::Defaults;
use crate::resource::{Registry, Result};

pub(super) struct Vpn;

impl Feature for Vpn {
    fn service_plugin(&self) -> ServicePlugin {
        ServicePlugin {
            name: "vpnaas",
            classes: &[
                "neutron_vpnaas.services.vpn.plugin.VPNDriverPlugin",
                "neutron.services.vpn.plugin.VPNDriverPlugin",
            ],
            router: RouterDependency::Required,
        }
    }

    fn register(&self, registry: &mut Registry, quotas: &mut Quotas, _: &Config) {
        registry
            .extension("vpnaas", "VPN service", "Routers join other sites by IPsec.")
            .extension(
                "vpn-endpoint-groups",
                "VPN Endpoint Groups",
                "A site connection can cover several subnets.",
            )
            .optional_prefix("vpn");
        policies::register(registry, quotas);
        service::register(registry, quotas);
        connection::register(registry, quotas);
        transit::register(registry);
    }

    fn quota_defaults(&self) -> &'static [(&'static str, i32)] {
        &[
            ("vpnservice", 10),
            ("ipsec_site_connection", 50),
            ("ikepolicy", 50),
            ("ipsecpolicy", 50),
            ("endpoint_group", 100),
        ]
    }

    fn policy_defaults(&self) -> Defaults {
        Defaults {
            deprecated: &[(
                "rule:regular_user",
                "create_ikepolicy create_ipsecpolicy create_ipsec_site_connection create_endpoint_group
                 create_vpnservice",
            )],
            ..Defaults::new(include_str!("policy.yaml"))
        }
    }

    fn openapi_supplement(&self) -> Option<&'static str> {
        Some(include_str!("openapi.yaml"))
    }

    fn import_rules(&self) -> ImportRules {
        ImportRules {
            reported_paths: &["vpn/vpnservices", "vpn/ipsec-site-connections"],
            internal_port_owners: &[transit::PORT_OWNER, "network:vpn_router_gateway"],
            internal_network_prefixes: &[transit::TRANSIT_NAME],
            ..ImportRules::default()
        }
    }

    fn service_provider(&self) -> Option<ServiceProvider> {
        Some(ServiceProvider { service_type: "VPN", name: "strongswan", is_default: true })
    }

    fn appliance_job(&self) -> Option<Job> {
        Some(transit::JOB)
    }

    #[cfg(test)]
    fn cost_cases(&self) -> crate::cost::Cases {
        cost::cases()
    }
}

fn invalid<T>(message: impl std::fmt::Display) -> Result<T> {
    Err(ApiError::bad_request("BadRequest", message))
}
