//! FWaaS v2: groups on ports, each with a policy of ordered rules for each direction.

#[cfg(test)]
mod cost;
mod group;
mod policy;
mod rule;

use deuteron_topology::{Link, Meta, Model, Record};

use crate::ApiError;
use crate::config::Config;
use crate::feature::{Feature, RouterDependency, ServicePlugin};
use crate::import::ImportRules;
use crate::plugins::Quotas;
use crate::plugins::service_providers::ServiceProvider;
use crate::policy::Defaults;
use crate::resource::{Registry, Result};

pub(super) struct Firewall;

impl Feature for Firewall {
    fn service_plugin(&self) -> ServicePlugin {
        ServicePlugin {
            name: "firewall_v2",
            classes: &["neutron_fwaas.services.firewall.fwaas_plugin_v2.FirewallPluginV2"],
            router: RouterDependency::None,
        }
    }

    fn register(&self, registry: &mut Registry, quotas: &mut Quotas, _: &Config) {
        registry.extension("fwaas_v2", "FWaaS v2", "Firewalls filter the ports of guests and routers.");
        registry.optional_prefix("fwaas");
        rule::register(registry, quotas);
        policy::register(registry, quotas);
        group::register(registry, quotas);
    }

    fn quota_defaults(&self) -> &'static [(&'static str, i32)] {
        &[("firewall_group", 10), ("firewall_policy", 10), ("firewall_rule", 100)]
    }

    fn policy_defaults(&self) -> Defaults {
        Defaults {
            deprecated: &[
                ("rule:regular_user", "create_firewall_group create_firewall_policy create_firewall_rule"),
                ("rule:admin_or_owner", "get_firewall_group get_firewall_policy get_firewall_rule"),
            ],
            ..Defaults::new(include_str!("policy.yaml"))
        }
    }

    fn openapi_supplement(&self) -> Option<&'static str> {
        Some(include_str!("openapi.yaml"))
    }

    fn import_rules(&self) -> ImportRules {
        ImportRules {
            reported_paths: &["fwaas/firewall_groups", "fwaas/firewall_policies", "fwaas/firewall_rules"],
            ..ImportRules::default()
        }
    }

    fn service_provider(&self) -> Option<ServiceProvider> {
        Some(ServiceProvider { service_type: "FIREWALL_V2", name: "fwaas_db", is_default: true })
    }

    #[cfg(test)]
    fn cost_cases(&self) -> crate::cost::Cases {
        cost::cases()
    }
}

fn shared_links(_: &Model, _: &str) -> Vec<Link> {
    vec![Link::EVERYONE]
}

/// What is not shared can be used only within its project, and only by what is not shared either.
fn check_use<R: Record>(used: &R, is_shared: bool, (user, is_user_shared): (&Meta, bool)) -> Result<()> {
    if is_shared || !is_user_shared && used.meta().is_some_and(|meta| meta.project_id == user.project_id) {
        return Ok(());
    }
    let (kind, id) = (R::KIND.name, used.id());
    let message =
        format_args!("The {kind} {id} must be shared for use by a shared record or another project.");
    Err(ApiError::conflict("FirewallSharingConflict", message))
}
