//! `/v2.0/service-providers`: what implements each service, under the names of Neutron's drivers.

use axum::http::Method;

use crate::Config;
use crate::resource::{Registry, Result, parse};

pub(crate) struct ServiceProvider {
    pub service_type: &'static str,
    pub name: &'static str,
    pub is_default: bool,
}

pub(super) fn register(registry: &mut Registry, config: &Config) {
    // A router's provider follows from its `distributed` and `ha`, so none is the default.
    for name in ["dvrha", "dvr", "ha", "single_node"].into_iter().filter(|_| config.l3.enabled) {
        registry.add_hook(ServiceProvider { service_type: "L3_ROUTER_NAT", name, is_default: false });
    }
    registry.extension(
        "service-type",
        "Neutron Service Type Management",
        "The providers of services can be listed.",
    );
    registry.route(Method::GET, "service-providers", |request, _, _| {
        request.enforce("get_service_provider", request.caller.project_id())?;
        let defaults = request.query.all("default").map(|flag| parse::boolean(&flag.into()));
        let defaults = defaults.collect::<Result<Vec<_>>>()?;
        let wanted = request.registry.hooks::<ServiceProvider>().iter().filter(|it| {
            request.admits("service_type", it.service_type)
                && request.admits("name", it.name)
                && (defaults.is_empty() || defaults.contains(&it.is_default))
        });
        let rows = wanted.map(|it| {
            vec![
                ("service_type", it.service_type.into()),
                ("name", it.name.into()),
                ("default", it.is_default.into()),
            ]
        });
        request.answer_rows("service_providers", rows)
    });
}
