//! How many addresses each network has, and how many of them are in use.

use axum::http::Method;
use deuteron_topology::{Id, Model, Network, Subnet};
use ipnet::IpNet;
use serde::Serialize;

use super::network::subnets;
use super::subnetpool::numbers;
use crate::ApiError;
use crate::resource::{Registry, Request, Result, Row, Step, Value};

/// An IPv6 total can pass 64 bits, which `serde_json::Value` cannot hold.
#[derive(Serialize)]
struct Availability<'a> {
    subnet_id: Id<Subnet>,
    subnet_name: &'a str,
    cidr: IpNet,
    ip_version: u8,
    total_ips: u128,
    used_ips: usize,
}

pub(super) fn register(registry: &mut Registry) {
    registry
        .extension(
            "network-ip-availability",
            "Network IP Availability",
            "Admins can see how full each network is.",
        )
        .route(Method::GET, "network-ip-availabilities", list)
        .route(Method::GET, "network-ip-availabilities/*", show);
}

fn list(request: &Request, _: &[&str], model: &Model) -> Result<Step> {
    request.enforce("get_network_ip_availability", "")?;
    request.allow_filters(&["network_id", "network_name", "project_id", "tenant_id", "ip_version"])?;
    let is_wanted = |network: &&Network| {
        request.admits("network_id", network.id)
            && request.admits("network_name", &network.meta.name)
            && ["project_id", "tenant_id"].iter().all(|name| request.admits(name, &network.meta.project_id))
            && (request.query.all("ip_version").next().is_none()
                || model.referrers(network.id).any(|subnet| request.admits("ip_version", version(subnet))))
    };
    let rows = model.all().filter(is_wanted).map(|network| row(request, model, network));
    request.answer_rows("network_ip_availabilities", rows)
}

fn show(request: &Request, named: &[&str], model: &Model) -> Result<Step> {
    request.enforce("get_network_ip_availability", "")?;
    let network = named[0].parse().ok().and_then(|id| model.get(id)).ok_or_else(|| {
        ApiError::not_found("NetworkNotFound", format_args!("No network has the id {}.", named[0]))
    })?;
    request.answer_row("network_ip_availability", &row(request, model, network))
}

fn row<'a>(request: &Request, model: &Model, network: &'a Network) -> Row<'a> {
    let wanted =
        subnets(model, network.id).into_iter().filter(|it| request.admits("ip_version", version(it)));
    let parts: Vec<_> = wanted.map(|subnet| availability(model, subnet)).collect();
    vec![
        ("network_id", network.id.into()),
        ("network_name", (&network.meta.name).into()),
        ("project_id", (&network.meta.project_id).into()),
        ("tenant_id", (&network.meta.project_id).into()),
        ("total_ips", Value::json(&parts.iter().map(|part| part.total_ips).fold(0, u128::saturating_add))),
        ("used_ips", Value::json(&parts.iter().map(|part| part.used_ips).sum::<usize>())),
        ("subnet_ip_availability", Value::json(&parts)),
    ]
}

fn version(subnet: &Subnet) -> u8 {
    if subnet.cidr.addr().is_ipv6() { 6 } else { 4 }
}

/// The total is that of the allocation pools or, with none, of the whole prefix.
fn availability<'a>(model: &Model, subnet: &'a Subnet) -> Availability<'a> {
    let (first, last) = numbers(subnet.cidr).into_inner();
    Availability {
        subnet_id: subnet.id,
        subnet_name: &subnet.meta.name,
        cidr: subnet.cidr,
        ip_version: version(subnet),
        total_ips: subnet.pooled_addresses().unwrap_or((last - first).saturating_add(1)),
        used_ips: model.claimed(Subnet::addresses(subnet.id)).count(),
    }
}
