//! Load balancers, by Octavia's v2 API.

mod admin;
mod balancer;
mod component;
mod consistency;
#[cfg(test)]
mod cost;
mod declaration;
mod l7;
mod listener;
mod member;
mod monitor;
mod pool;
mod proxy;
mod reachability;
mod regex;
mod status;
mod traffic;

use crate::ApiError;
use crate::config::Config;
use crate::feature::{Feature, RouterDependency, ServicePlugin};
use crate::http::SecondaryApi;
use crate::import::ImportRules;
use crate::plugins::Quotas;
use crate::plugins::appliances::Job;
use crate::policy::Defaults;
use crate::resource::{Registry, Result};

pub(super) struct LoadBalancing;

impl Feature for LoadBalancing {
    fn service_plugin(&self) -> ServicePlugin {
        ServicePlugin {
            name: "lbaasv2",
            classes: &["neutron_lbaas.services.loadbalancer.plugin.LoadBalancerPluginv2"],
            router: RouterDependency::None,
        }
    }

    fn register(&self, registry: &mut Registry, quotas: &mut Quotas, _: &Config) {
        balancer::register(registry, quotas);
        pool::register(registry, quotas);
        listener::register(registry, quotas);
        member::register(registry, quotas);
        monitor::register(registry, quotas);
        l7::register(registry, quotas);
        consistency::register(registry);
        status::register(registry);
        reachability::register(registry);
        proxy::register(registry);
        admin::register(registry, quotas.limits());
    }

    fn quota_defaults(&self) -> &'static [(&'static str, i32)] {
        &[
            ("loadbalancer", 10),
            ("listener", 50),
            ("pool", 50),
            ("member", 500),
            ("healthmonitor", 50),
            ("l7policy", 100),
            ("l7rule", 500),
        ]
    }

    fn policy_defaults(&self) -> Defaults {
        Defaults {
            ignored_rules: &["get_loadbalancer-pools"],
            unsupported_prefixes: &[(
                "os_load-balancer_api:",
                "Octavia's rules are not read; name it by verb and resource, such as create_loadbalancer \
                 or get_listener",
            )],
            ..Defaults::new(include_str!("policy.yaml"))
        }
    }

    fn openapi_supplement(&self) -> Option<&'static str> {
        Some(include_str!("openapi.yaml"))
    }

    fn import_rules(&self) -> ImportRules {
        ImportRules {
            reported_paths: &["lbaas/loadbalancers"],
            internal_port_owners: &[proxy::PORT_OWNER],
            ..ImportRules::default()
        }
    }

    fn appliance_job(&self) -> Option<Job> {
        Some(proxy::JOB)
    }

    fn secondary_api(&self) -> Option<SecondaryApi> {
        Some(SecondaryApi {
            service_type: "load-balancer",
            root: "/load-balancer",
            prefix: "lbaas",
            // The last version of Octavia that adds something which works here: HTTP checks of UDP pools.
            // Kubernetes uses the last version listed, and sends `allowed_cidrs` only from v2.12 on.
            minor_version: 16,
            error_members: |status, message, body| {
                body["faultcode"] = if status.is_server_error() { "Server" } else { "Client" }.into();
                body["faultstring"] = message.into();
            },
        })
    }

    #[cfg(test)]
    fn cost_cases(&self) -> crate::cost::Cases {
        cost::cases()
    }
}

fn invalid<T>(message: impl std::fmt::Display) -> Result<T> {
    Err(ApiError::bad_request("BadRequest", message))
}
