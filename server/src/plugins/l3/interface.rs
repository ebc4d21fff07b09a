//! Router interfaces. The checks are callbacks on ports, so they apply however a port became an interface.

use axum::http::Method;
use deuteron_topology::{FixedIp, FloatingIp, Id, Model, Port, Router, Subnet, address_number};
use serde_json::{Value as Json, json};

use super::bad_request;
use super::ports::{self, NewPort, router_of};
use super::router::{check_no_overlap, external_subnets, interfaces, subnets_of};
use crate::ApiError;
use crate::plugins::ml2::WantedIp;
use crate::plugins::ml2::port::set_addresses;
use crate::resource::{Registry, Result, Transaction, parse};

/// A hook that may refuse a port when it becomes a router interface, or gains an address as one.
pub(crate) struct InterfaceCheck(pub fn(&Port) -> Result<()>);

pub(super) fn register(registry: &mut Registry) {
    registry.extend::<Router>().action(Method::PUT, "add_router_interface", add).action(
        Method::PUT,
        "remove_router_interface",
        remove,
    );
    registry.extend::<Port>().created(|tx, port| attached(tx, port, &[])).updated(|tx, old, new| {
        let stays = old.interface_of() == new.interface_of();
        detached(tx, old, if stays { &new.fixed_ips } else { &[] })?;
        attached(tx, new, if stays { &old.fixed_ips } else { &[] })
    });
    // An import brings a router after its ports.
    registry.extend::<Router>().created(|tx, router| {
        let ports: Vec<_> = interfaces(tx.model(), router.id).cloned().collect();
        ports.iter().try_for_each(|port| attached(tx, port, &[]))
    });
    registry.extend::<Subnet>().updated(|tx, old, new| keep_gateway_address(tx.model(), old, new));
}

struct Named {
    port: Option<Id<Port>>,
    subnet: Option<Id<Subnet>>,
}

impl Named {
    fn parse(body: &Json) -> Result<Self> {
        let port = body.get("port_id").map(parse::id).transpose().map_err(bad_request)?;
        let subnet = body.get("subnet_id").map(parse::id).transpose().map_err(bad_request)?;
        Ok(Self { port, subnet })
    }
}

fn answer(router: Id<Router>, port: &Port, subnet: Option<Id<Subnet>>) -> Json {
    let all = || port.fixed_ips.iter().map(|ip| ip.subnet_id).collect();
    let subnets: Vec<_> = subnet.map_or_else(all, |subnet| vec![subnet]);
    json!({
        "id": router,
        "project_id": port.meta.project_id,
        "port_id": port.id,
        "network_id": port.network,
        "subnet_id": subnets.first(),
        "subnet_ids": subnets,
    })
}

fn notify(tx: &mut Transaction, event_type: &str, answer: Json) -> Result<Json> {
    tx.notify(event_type, || {
        let mut interface = answer.clone();
        interface["tenant_id"] = answer["project_id"].clone();
        json!({"router_interface": interface})
    })?;
    Ok(answer)
}

fn add(tx: &mut Transaction, router: Id<Router>, body: &Json) -> Result<Json> {
    let named = Named::parse(body)?;
    let port = match named {
        Named { port: Some(port), subnet: None } => add_port(tx, router, port)?,
        Named { port: None, subnet: Some(subnet) } => add_subnet(tx, router, subnet)?,
        _ => return Err(bad_request("Give either subnet_id or port_id.")),
    };
    let answer = answer(router, tx.get(port)?, named.subnet);
    notify(tx, "router.interface.create", answer)
}

fn add_port(tx: &mut Transaction, router: Id<Router>, id: Id<Port>) -> Result<Id<Port>> {
    let port = tx.find(id)?;
    tx.caller().require_owner(port, "attach it to a router")?;
    if !port.device_id.is_empty() {
        let message = format_args!("Port {id} is in use by the device {}.", port.device_id);
        return Err(ApiError::conflict("PortInUse", message));
    }
    for ip in &port.fixed_ips {
        let subnet = tx.get(ip.subnet_id)?;
        let is_pooled =
            subnet.allocation_pools.iter().any(|pool| (pool.start..=pool.end).contains(&ip.ip_address));
        if !is_pooled && !tx.caller().is_owner_or_admin(subnet) {
            let message = format_args!("{} is outside the pools of another project's subnet.", ip.ip_address);
            return Err(bad_request(message));
        }
    }
    let attach = |port: &mut Port| {
        (port.device_id, port.device_owner) = (router.to_string(), Router::INTERFACE_OWNERS[0].into());
    };
    tx.as_admin(|tx| tx.change(id, attach))?;
    Ok(id)
}

pub(super) fn add_subnet(tx: &mut Transaction, router: Id<Router>, id: Id<Subnet>) -> Result<Id<Port>> {
    let (model, subnet) = (tx.model(), tx.find(id)?);
    let address =
        subnet.gateway_ip.ok_or_else(|| bad_request("The subnet has no gateway_ip for the router."))?;
    if !tx.caller().is_owner_or_admin(subnet) {
        return Err(bad_request(format_args!("Subnet {id} belongs to another project.")));
    }
    // Checked before the allocation, which would report the router's own address as taken.
    check_no_overlap(subnet, interfaces(model, router).flat_map(|port| subnets_of(model, port)))?;
    let (network, wanted) = (subnet.network, WantedIp::Address(address, Some(id)));
    let can_share = |port: &&Port| port.network == network && address.is_ipv6() && has_ipv6(port);
    let shared = interfaces(model, router).find(can_share).map(|port| (port.id, ports::held_addresses(port)));
    if let Some((port, mut addresses)) = shared {
        addresses.push(wanted);
        return set_addresses(tx, port, addresses).map(|()| port);
    }
    let project = &tx.get(router)?.meta.project_id.clone();
    let (owner, device) = (Router::INTERFACE_OWNERS[0], router.to_string());
    ports::create(tx, NewPort { project, network, owner, device, addresses: vec![wanted] })
}

fn has_ipv6(port: &Port) -> bool {
    port.addresses().any(|address| address.is_ipv6())
}

fn remove(tx: &mut Transaction, router: Id<Router>, body: &Json) -> Result<Json> {
    let named = Named::parse(body)?;
    let port = find(tx, router, &named)?.clone();
    let only_subnet = named.subnet.filter(|_| named.port.is_none());
    if only_subnet.is_some() && port.fixed_ips.len() > 1 {
        tx.change(port.id, |port| port.fixed_ips.retain(|ip| Some(ip.subnet_id) != only_subnet))?;
    } else {
        delete(tx, port.id)?;
    }
    notify(tx, "router.interface.delete", answer(router, &port, only_subnet))
}

pub(crate) fn delete(tx: &mut Transaction, interface: Id<Port>) -> Result<()> {
    // A port cannot be deleted while it is an interface.
    tx.change(interface, |port| port.device_id.clear())?;
    tx.delete(interface)
}

fn find<'a>(tx: &'a Transaction, router: Id<Router>, named: &Named) -> Result<&'a Port> {
    let is_on = |port: &Port, subnet| port.fixed_ips.iter().any(|ip| ip.subnet_id == subnet);
    let missing = |kind, what: std::fmt::Arguments| {
        ApiError::not_found(kind, format_args!("Router {router} has no interface {what}."))
    };
    let mut interfaces = interfaces(tx.model(), router);
    match *named {
        Named { port: Some(id), subnet } => {
            let port = interfaces.find(|port| port.id == id);
            let port = port.ok_or_else(|| missing("RouterInterfaceNotFound", format_args!("{id}")))?;
            if let Some(subnet) = subnet.filter(|&subnet| !is_on(port, subnet)) {
                let message = format_args!("Port {id} has no address on subnet {subnet}.");
                return Err(ApiError::bad_request("SubnetMismatchForPort", message));
            }
            Ok(port)
        }
        Named { port: None, subnet: Some(subnet) } => match interfaces.find(|port| is_on(port, subnet)) {
            Some(port) => Ok(port),
            None => {
                tx.find(subnet)?;
                Err(missing("RouterInterfaceNotFoundForSubnet", format_args!("on subnet {subnet}")))
            }
        },
        Named { port: None, subnet: None } => Err(bad_request("Give subnet_id or port_id.")),
    }
}

/// The router that a port was an interface of, with each subnet that an update takes off that router.
pub(crate) fn lost_subnets<'a>(
    old: &'a Port,
    new: &'a Port,
) -> impl Iterator<Item = (Id<Router>, Id<Subnet>)> {
    let is_kept = |ip: &&FixedIp| old.interface_of() == new.interface_of() && new.fixed_ips.contains(ip);
    let lost = move |router| {
        old.fixed_ips.iter().filter(move |ip| !is_kept(ip)).map(move |ip| (router, ip.subnet_id))
    };
    old.interface_of().into_iter().flat_map(lost)
}

pub(crate) fn is_on_router(model: &Model, subnet: Id<Subnet>, router: Id<Router>) -> bool {
    interfaces(model, router).flat_map(|port| &port.fixed_ips).any(|ip| ip.subnet_id == subnet)
}

/// Checks the addresses that an interface has gained, beyond those that it `had`.
fn attached(tx: &mut Transaction, port: &Port, had: &[FixedIp]) -> Result<()> {
    let model = tx.model();
    let Some(router) = router_of(model, port) else { return Ok(()) };
    let gained: Vec<_> = port.fixed_ips.iter().filter(|ip| !had.contains(ip)).collect();
    if port.fixed_ips.is_empty() {
        return Err(bad_request("A router's interface needs an address."));
    }
    if gained.is_empty() {
        return Ok(());
    }
    if port.addresses().filter(|address| address.is_ipv4()).count() > 1 {
        return Err(bad_request("A router's interface can have only one IPv4 address."));
    }
    if model.referrers::<FloatingIp>(port.id).next().is_some() {
        let message = format_args!("Port {} has a floating IP. Take that off first.", port.id);
        return Err(ApiError::conflict("PortInUse", message));
    }
    tx.hooks::<InterfaceCheck>().iter().try_for_each(|check| check.0(port))?;
    let others = || interfaces(model, router.id).filter(|other| other.id != port.id);
    for ip in gained {
        let subnet = tx.get(ip.subnet_id)?;
        if subnet.ipv6_ra_mode.is_none() && subnet.ipv6_address_mode.is_some() {
            let message = format_args!("Subnet {} expects another router's advertisements.", subnet.id);
            return Err(bad_request(message));
        }
        if router.routes.iter().any(|route| route.nexthop == ip.ip_address) {
            return Err(bad_request(format_args!("{} is the next hop of a route.", ip.ip_address)));
        }
        let inside = others().flat_map(|other| subnets_of(model, other));
        check_no_overlap(subnet, inside.chain(external_subnets(model, router)))?;
    }
    if has_ipv6(port) && others().any(|other| other.network == port.network && has_ipv6(other)) {
        return Err(bad_request("The router already has an IPv6 interface on that network."));
    }
    tx.touch(router.id)
}

/// Checks that nothing needs the addresses that an interface has lost, beyond those that it `keeps`.
fn detached(tx: &mut Transaction, port: &Port, keeps: &[FixedIp]) -> Result<()> {
    let model = tx.model();
    let Some(router) = router_of(model, port) else { return Ok(()) };
    let lost: Vec<_> = port.fixed_ips.iter().filter(|ip| !keeps.contains(ip)).collect();
    for ip in &lost {
        let subnet = tx.get(ip.subnet_id)?;
        let in_use = |kind, by: std::fmt::Arguments| {
            ApiError::conflict(kind, format_args!("{by} needs the interface on subnet {}.", subnet.id))
        };
        let is_behind = |floating: &&FloatingIp| {
            floating.target.is_some_and(|target| subnet.cidr.contains(&std::net::IpAddr::V4(target.address)))
        };
        if let Some(floating) = model.referrers(router.id).find(is_behind) {
            let by = format_args!("The floating IP {}", floating.address);
            return Err(in_use("RouterInterfaceInUseByFloatingIP", by));
        }
        if let Some(route) = router.routes.iter().find(|route| subnet.cidr.contains(&route.nexthop)) {
            return Err(in_use(
                "RouterInterfaceInUseByRoute",
                format_args!("The route to {}", route.destination),
            ));
        }
    }
    if lost.is_empty() { Ok(()) } else { tx.touch(router.id) }
}

fn keep_gateway_address(model: &Model, old: &Subnet, new: &Subnet) -> Result<()> {
    let Some(address) = old.gateway_ip.filter(|_| old.gateway_ip != new.gateway_ip) else { return Ok(()) };
    let holder = model.holder(Subnet::addresses(old.id).claim(address_number(address)));
    match holder.and_then(|holder| model.get::<Port>(holder.id()?)).and_then(|port| router_of(model, port)) {
        Some(router) => {
            let message =
                format_args!("Router {} has the gateway address. Remove its interface first.", router.id);
            Err(ApiError::conflict("GatewayIpInUse", message))
        }
        None => Ok(()),
    }
}
