//! The trait through which a feature joins the server.

use futures_util::future::BoxFuture;

use crate::agents::NodeConfig;
use crate::cloud::Cloud;
use crate::config::Config;
use crate::http::{MountedApi, SecondaryApi};
use crate::import::ImportRules;
use crate::plugins::Quotas;
use crate::plugins::appliances::Job;
use crate::plugins::service_providers::ServiceProvider;
use crate::policy::Defaults;
use crate::resource::Registry;

/// How `service_plugins` names a feature.
#[derive(Clone, Copy)]
pub struct ServicePlugin {
    pub name: &'static str,
    /// Neutron's Python classes, which operators may list instead of the name.
    pub classes: &'static [&'static str],
    pub router: RouterDependency,
}

/// Whether a feature needs the `router` service plugin.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RouterDependency {
    None,
    /// The operator must list `router` too.
    Required,
    /// Listing the feature enables `router`.
    Implied,
}

/// Runs from the moment that the server serves until it stops, when it is dropped.
pub(crate) type BackgroundTask = Box<dyn FnOnce(Cloud) -> BoxFuture<'static, ()> + Send + Sync>;

/// An optional part of the API. A disabled feature is registered too, because its records may still exist:
/// its callbacks keep them consistent, and only its collections, attributes, routes and extensions are hidden.
pub(crate) trait Feature: Sync {
    fn service_plugin(&self) -> ServicePlugin;

    /// The name that Neutron needs for it in `[ml2] extension_drivers`. It is accepted there, and changes nothing.
    fn extension_driver(&self) -> Option<&'static str> {
        None
    }

    /// Declares its extensions, resources, routes, RBAC types and notifications, and extends the core's
    /// resources. An import creates records in the order of these declarations.
    fn register(&self, registry: &mut Registry, quotas: &mut Quotas, config: &Config);

    /// The name and the default limit of each quota. The key `[quotas] quota_NAME` overrides the limit.
    fn quota_defaults(&self) -> &'static [(&'static str, i32)] {
        &[]
    }

    /// Its policy rules, where they differ from those that its declarations imply.
    fn policy_defaults(&self) -> Defaults {
        Defaults::new("")
    }

    /// What the OpenAPI document cannot derive from its declarations, in the form of `openapi/supplement.yaml`.
    fn openapi_supplement(&self) -> Option<&'static str> {
        None
    }

    fn import_rules(&self) -> ImportRules {
        ImportRules::default()
    }

    /// Its entry in `/v2.0/service-providers`.
    fn service_provider(&self) -> Option<ServiceProvider> {
        None
    }

    /// The configuration of its service on each node.
    fn node_config(&self) -> Option<NodeConfig> {
        None
    }

    /// How the server handles the feature's appliances.
    fn appliance_job(&self) -> Option<Job> {
        None
    }

    /// The API of another OpenStack service that its resources belong to.
    fn secondary_api(&self) -> Option<SecondaryApi> {
        None
    }

    /// An error stops the server from starting.
    fn background_task(&self, _: &Config) -> Result<Option<BackgroundTask>, String> {
        Ok(None)
    }

    /// The cases that show that the cost of its requests grows no faster than their size.
    #[cfg(test)]
    fn cost_cases(&self) -> crate::cost::Cases;
}

pub(crate) fn register(feature: &dyn Feature, registry: &mut Registry, quotas: &mut Quotas, config: &Config) {
    let plugin = feature.service_plugin();
    let is_enabled = !config.disabled_services.contains(plugin.name)
        && (config.l3.enabled || plugin.router == RouterDependency::None);
    registry.optional(is_enabled, |registry| feature.register(registry, quotas, config));
    registry.add_hook(feature.policy_defaults()).add_hook(feature.import_rules());
    if let Some(supplement) = feature.openapi_supplement() {
        registry.describe(supplement);
    }
    if let Some(provider) = feature.service_provider().filter(|_| is_enabled) {
        registry.add_hook(provider);
    }
    if let Some(config) = feature.node_config() {
        registry.add_hook(config);
    }
    if let Some(job) = feature.appliance_job() {
        registry.add_hook(job);
    }
    if let Some(api) = feature.secondary_api() {
        registry.add_hook(MountedApi::new(api, is_enabled));
    }
}
