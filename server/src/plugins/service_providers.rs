//! What implements each service, under the names that Neutron's drivers have.

use axum::http::Method;

use crate::resource::{Registry, Result, parse};

/// The extension that must be listed, the service's type, the provider's name, and whether it is the default.
/// A router's provider follows from its `distributed` and `ha`, so none of those is.
const PROVIDERS: [(&str, &str, &str, bool); 6] = [
    ("router", "L3_ROUTER_NAT", "dvrha", false),
    ("router", "L3_ROUTER_NAT", "dvr", false),
    ("router", "L3_ROUTER_NAT", "ha", false),
    ("router", "L3_ROUTER_NAT", "single_node", false),
    ("fwaas_v2", "FIREWALL_V2", "fwaas_db", true),
    ("vpnaas", "VPN", "strongswan", true),
];

pub(super) fn register(registry: &mut Registry) {
    registry.extension("service-type", "The providers of services can be listed.");
    registry.route(Method::GET, "service-providers", |request, _, _| {
        request.enforce("get_service_provider", request.caller.project_id())?;
        let defaults = request.query.all("default").map(|flag| parse::boolean(&flag.into()));
        let defaults = defaults.collect::<Result<Vec<_>>>()?;
        let wanted = PROVIDERS.into_iter().filter(|&(alias, service, name, is_default)| {
            request.registry.extensions().iter().any(|extension| extension.alias == alias)
                && request.admits("service_type", service)
                && request.admits("name", name)
                && (defaults.is_empty() || defaults.contains(&is_default))
        });
        let rows = wanted.map(|(_, service, name, is_default)| {
            vec![("service_type", service.into()), ("name", name.into()), ("default", is_default.into())]
        });
        request.answer_rows("service_providers", rows)
    });
}
