//! The subnets that floating IPs can come from.

use axum::http::Method;
use deuteron_topology::{Model, Network, Subnet};

use crate::plugins::rbac;
use crate::resource::{Registry, Request, Result, Step};

pub(super) fn register(registry: &mut Registry) {
    registry
        .extension(
            "floatingip-pools",
            "Floating IP Pools Extension",
            "Anyone can list the IPv4 subnets of external networks.",
        )
        .route(Method::GET, "floatingip-pools", list);
}

fn list(request: &Request, _: &[&str], model: &Model) -> Result<Step> {
    request.enforce("get_floatingip_pool", request.caller.project_id())?;
    request.allow_filters(&["subnet_id", "subnet_name", "network_id", "cidr"])?;
    let project = request.caller.project_id();
    let is_open = |network: &Network| {
        request.caller.is_owner_or_admin(network) || rbac::is_visible(network, model, project)
    };
    let networks = request
        .candidates::<Network>(model)?
        .into_iter()
        .filter(|network| network.external && is_open(network));
    let subnets = networks.flat_map(|network| model.referrers::<Subnet>(network.id)).filter(|subnet| {
        subnet.cidr.addr().is_ipv4()
            && request.admits("subnet_id", subnet.id)
            && request.admits("subnet_name", &subnet.meta.name)
            && request.admits("network_id", subnet.network)
            && request.admits("cidr", subnet.cidr)
    });
    let rows = subnets.map(|subnet| {
        vec![
            ("subnet_id", subnet.id.into()),
            ("subnet_name", (&subnet.meta.name).into()),
            ("network_id", subnet.network.into()),
            ("cidr", subnet.cidr.into()),
            ("project_id", project.into()),
            ("tenant_id", project.into()),
        ]
    });
    request.answer_rows("floatingip_pools", rows)
}
