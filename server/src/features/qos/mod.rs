//! Quality of service: policies, their rules, and the resources that they apply to.

mod attachment;
#[cfg(test)]
mod cost;
mod node_config;
mod placement;
mod policy;
mod resource_request;
mod routers;
mod rules;

use crate::agents::NodeConfig;
use crate::config::Config;
use crate::feature::{BackgroundTask, Feature, RouterDependency, ServicePlugin};
use crate::import::ImportRules;
use crate::plugins::Quotas;
use crate::policy::Defaults;
use crate::resource::{Registry, Result};

pub(super) struct Qos;

impl Feature for Qos {
    fn service_plugin(&self) -> ServicePlugin {
        ServicePlugin {
            name: "qos",
            classes: &["neutron.services.qos.qos_plugin.QoSPlugin"],
            router: RouterDependency::None,
        }
    }

    fn node_config(&self) -> Option<NodeConfig> {
        Some(NodeConfig::new(node_config::queues))
    }

    fn extension_driver(&self) -> Option<&'static str> {
        Some("qos")
    }

    fn register(&self, registry: &mut Registry, quotas: &mut Quotas, config: &Config) {
        let has_placement = config.placement.is_some();
        policy::register(registry, quotas);
        rules::register(registry, has_placement);
        attachment::register(registry);
        routers::register(registry);
        if has_placement {
            resource_request::register(registry);
        }
    }

    fn quota_defaults(&self) -> &'static [(&'static str, i32)] {
        &[("qos_policy", 100)]
    }

    fn policy_defaults(&self) -> Defaults {
        Defaults {
            deprecated: &[
                (
                    "rule:regular_user",
                    "get_policy get_policy_bandwidth_limit_rule get_policy_dscp_marking_rule
                     get_policy_minimum_bandwidth_rule get_rule_type",
                ),
                ("!", "get_policy_packet_rate_limit_rule get_policy_minimum_packet_rate_rule"),
            ],
            ..Defaults::new(include_str!("policy.yaml"))
        }
    }

    fn openapi_supplement(&self) -> Option<&'static str> {
        Some(include_str!("openapi.yaml"))
    }

    fn import_rules(&self) -> ImportRules {
        ImportRules {
            reported_paths: &["qos/policies"],
            derived_attributes: &["resource_request"],
            translate: Some(routers::translate_import),
            ..ImportRules::default()
        }
    }

    fn background_task(&self, config: &Config) -> Result<Option<BackgroundTask>, String> {
        let Some(config) = config.placement.clone() else { return Ok(None) };
        let reporter = placement::Reporter::new(config)?;
        Ok(Some(Box::new(|cloud| Box::pin(reporter.run(cloud)))))
    }

    #[cfg(test)]
    fn cost_cases(&self) -> crate::cost::Cases {
        cost::cases()
    }
}
