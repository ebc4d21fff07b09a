//! What implements each service. There is one provider, so nothing to choose.

use axum::http::Method;

use crate::Config;
use crate::resource::Registry;

const NAME: &str = "deuteron";

pub(super) fn register(registry: &mut Registry, config: &Config) {
    let services = Vec::from_iter(config.l3.enabled.then_some("L3_ROUTER_NAT"));
    registry.extension("service-type", "The providers of services can be listed.");
    registry.route(Method::GET, "service-providers", move |request, _, _| {
        request.enforce("get_service_provider", request.caller.project_id())?;
        request.allow_filters(&["service_type", "name"])?;
        let wanted =
            services.iter().filter(|it| request.admits("service_type", it) && request.admits("name", NAME));
        let rows = wanted
            .map(|&it| vec![("service_type", it.into()), ("name", NAME.into()), ("default", true.into())]);
        request.answer_rows("service_providers", rows)
    });
}
