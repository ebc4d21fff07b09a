//! Port mirroring, by the API of Tap-as-a-Service.

#[cfg(test)]
mod cost;
mod node_config;
mod ports;
mod tap_mirror;
mod tap_service;

use crate::agents::NodeConfig;
use crate::config::Config;
use crate::feature::{Feature, RouterDependency, ServicePlugin};
use crate::import::ImportRules;
use crate::plugins::Quotas;
use crate::policy::Defaults;
use crate::resource::Registry;

pub(super) struct PortMirroring;

impl Feature for PortMirroring {
    fn service_plugin(&self) -> ServicePlugin {
        ServicePlugin {
            name: "taas",
            // Neutron has tap mirrors in a second plugin. Either gives all three resources here.
            classes: &[
                "neutron_taas.services.taas.taas_plugin.TaasPlugin",
                "neutron_taas.services.taas.tap_mirror_plugin.TapMirrorPlugin",
                "tapmirror",
            ],
            router: RouterDependency::None,
        }
    }

    fn register(&self, registry: &mut Registry, quotas: &mut Quotas, _: &Config) {
        ports::register(registry);
        tap_service::register(registry, quotas);
        tap_mirror::register(registry, quotas);
    }

    fn quota_defaults(&self) -> &'static [(&'static str, i32)] {
        &[("tap_service", 10), ("tap_flow", 100), ("tap_mirror", 100)]
    }

    fn policy_defaults(&self) -> Defaults {
        Defaults::new(include_str!("policy.yaml"))
    }

    fn openapi_supplement(&self) -> Option<&'static str> {
        Some(include_str!("openapi.yaml"))
    }

    fn import_rules(&self) -> ImportRules {
        let reported_paths = &["taas/tap_services", "taas/tap_flows", "taas/tap_mirrors"];
        ImportRules { reported_paths, ..ImportRules::default() }
    }

    fn node_config(&self) -> Option<NodeConfig> {
        Some(NodeConfig::new(node_config::tunnel_ports))
    }

    #[cfg(test)]
    fn cost_cases(&self) -> crate::cost::Cases {
        cost::cases()
    }
}
