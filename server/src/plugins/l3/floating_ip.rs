//! Floating IPs, and the ports that they point at.

use std::net::{IpAddr, Ipv4Addr};

use deuteron_topology::{
    FixedIp, FloatingIp, FloatingTarget, Id, Meta, Model, Network, Node, Port, Router, Subnet,
};
use serde_json::json;

use super::bad_request;
use super::ports::{self, NewPort, router_of};
use crate::ApiError;
use crate::plugins::ml2::WantedIp;
use crate::resource::{self, Field, Input, Names, Registry, Result, Scalar, Transaction, Value, parse};

type Attribute = resource::Attribute<FloatingIp>;

const NETWORK_ID: Field<Id<Network>> = Field::new("floating_network_id", parse::id);
const SUBNET_ID: Field<Option<Id<Subnet>>> = Field::new("subnet_id", |json| parse::nullable(json, parse::id));
const ADDRESS: Field<Option<IpAddr>> =
    Field::new("floating_ip_address", |json| parse::nullable(json, parse::address));
const PORT_ID: Field<Option<Id<Port>>> = Field::new("port_id", |json| parse::nullable(json, parse::id));
const FIXED_ADDRESS: Field<Option<IpAddr>> =
    Field::new("fixed_ip_address", |json| parse::nullable(json, parse::address));

pub(super) fn register(registry: &mut Registry) {
    registry
        .extension(
            "fip-port-details",
            "Floating IP Port Details Extension",
            "Floating IPs show the port that they point at.",
        )
        .declare(Names {
            path: "floatingips",
            singular: "floatingip",
            plural: "floatingips",
            not_found: "FloatingIPNotFound",
        })
        .with_defaults(blank)
        .with_standard_attributes()
        .attributes([
            Attribute::stored(NETWORK_ID, |ip, network| ip.network = network)
                .shown(|ip, _| ip.network.into())
                .create_only()
                .required()
                .reference::<Network>(),
            Attribute::input(SUBNET_ID).create_only(),
            Attribute::input(ADDRESS)
                .shown(|ip, _| IpAddr::V4(ip.address).into())
                .create_only()
                .admin_writable()
                .searchable(Scalar::Address),
            Attribute::input(PORT_ID)
                .shown(|ip, _| ip.target.map(|target| target.port).into())
                .reference::<Port>(),
            Attribute::input(FIXED_ADDRESS)
                .shown(|ip, _| ip.target.map(|target| IpAddr::V4(target.address)).into())
                .searchable(Scalar::Address),
            Attribute::derived("router_id", |ip, _| ip.router().into()).reference::<Router>(),
            Attribute::derived("status", |ip, model| {
                match is_served(ip, model) {
                    true if Node::any_fails(model, ip.id) => "ERROR",
                    true => "ACTIVE",
                    false => "DOWN",
                }
                .into()
            })
            .searchable(Scalar::Text),
            Attribute::derived("port_details", port_details),
        ])
        .before_create(|tx, ip, input| allocate(tx, ip, input).and_then(|()| associate(tx, ip, input)))
        .before_update(|tx, _, ip, input| associate(tx, ip, input))
        .deleted(|tx, ip| tx.delete(ip.own_port));
    registry.extend::<Port>().updated(keep_fixed_addresses).deleted(|tx, port| {
        let pointing: Vec<_> = tx.model().referrers::<FloatingIp>(port.id).map(|ip| ip.id).collect();
        pointing.into_iter().try_for_each(|id| tx.change(id, |ip| ip.target = None))
    });
    registry.extend::<Network>().first_before_delete(|tx, network| {
        let idle = tx.model().referrers::<FloatingIp>(network.id).filter(|ip| ip.router().is_none());
        let idle: Vec<_> = idle.map(|ip| ip.id).collect();
        idle.into_iter().try_for_each(|id| tx.delete(id))
    });
}

fn blank(tx: &Transaction, meta: Meta) -> Result<FloatingIp> {
    Ok(FloatingIp {
        id: Id::random(),
        meta,
        key: tx.free_key::<FloatingIp>()?,
        network: Id::NIL,
        own_port: Id::NIL,
        attached: Default::default(),
        address: Ipv4Addr::UNSPECIFIED,
        target: None,
    })
}

/// Whether some node does its NAT: the port's own node, or a gateway.
fn is_served(ip: &FloatingIp, model: &Model) -> bool {
    let node = ip.target.and_then(|target| model.get(model.get(target.port)?.node()?));
    let is_direct =
        node.zip(model.get(ip.network)).is_some_and(|(node, network)| network.uses_physnet_on(&node.facts));
    ip.router()
        .and_then(|router| model.get(router))
        .is_some_and(|router| router.admin_state_up && (is_direct || !router.gateway_nodes().is_empty()))
}

fn port_details<'a>(ip: &'a FloatingIp, model: &'a Model) -> Value<'a> {
    Value::json(&ip.target.and_then(|target| model.get(target.port)).map(|port| {
        json!({
            "name": port.meta.name,
            "network_id": port.network,
            "mac_address": port.mac,
            "admin_state_up": port.admin_state_up,
            "status": port.status,
            "device_id": port.device_id,
            "device_owner": port.device_owner,
        })
    }))
}

fn allocate(tx: &mut Transaction, ip: &mut FloatingIp, input: &Input) -> Result<()> {
    let network = ip.network;
    if !tx.find(network)?.external {
        return Err(bad_request(format_args!("Network {network} is not an external network.")));
    }
    if !tx.model().referrers::<Subnet>(network).any(|subnet| subnet.cidr.addr().is_ipv4()) {
        return Err(bad_request(format_args!("Network {network} has no IPv4 subnet.")));
    }
    let subnet = input.non_null(SUBNET_ID).map(|&id| tx.find(id).map(|_| id)).transpose()?;
    let wanted = match input.non_null(ADDRESS) {
        Some(&address) => Some(WantedIp::Address(address, subnet)),
        None => subnet.map(WantedIp::AnyIn),
    };
    let (owner, device, addresses) =
        (FloatingIp::PORT_OWNER, ip.id.to_string(), wanted.into_iter().collect());
    ip.own_port = ports::create(tx, NewPort { project: "", network, owner, device, addresses })?;
    let none =
        || ApiError::bad_request("ExternalIpAddressExhausted", "A floating IP must be an IPv4 address.");
    ip.address = ipv4_addresses(tx.get(ip.own_port)?).next().ok_or_else(none)?.1;
    Ok(())
}

fn ipv4_addresses(port: &Port) -> impl Iterator<Item = (Id<Subnet>, Ipv4Addr)> {
    port.fixed_ips.iter().filter_map(|&FixedIp { subnet_id, ip_address }| match ip_address {
        IpAddr::V4(address) => Some((subnet_id, address)),
        IpAddr::V6(_) => None,
    })
}

fn associate(tx: &Transaction, ip: &mut FloatingIp, input: &Input) -> Result<()> {
    let wanted = input.non_null(FIXED_ADDRESS).copied();
    ip.target = match (input.get(PORT_ID), wanted) {
        (Some(&Some(port)), _) => Some(target(tx, ip, tx.find(port)?, wanted)?),
        (_, Some(_)) => return Err(bad_request("fixed_ip_address needs a port_id.")),
        (Some(None), None) => None,
        // Old clients clear the association with an empty body.
        (None, None) => ip.target.filter(|_| !input.is_empty_request()),
    };
    Ok(())
}

pub(crate) fn target(
    tx: &Transaction,
    ip: &FloatingIp,
    port: &Port,
    wanted: Option<IpAddr>,
) -> Result<FloatingTarget> {
    let (model, id) = (tx.model(), port.id);
    if !tx.caller().is_owner_or_admin(port) {
        return Err(bad_request(format_args!("Port {id} belongs to another project.")));
    }
    if port.role().is_distributed() {
        return Err(bad_request(format_args!("A {} port cannot have a floating IP.", port.device_owner)));
    }
    let mut fitting =
        ipv4_addresses(port).filter(|&(_, address)| wanted.is_none_or(|wanted| wanted == address));
    let (subnet, address) = match (fitting.next(), fitting.next()) {
        (Some(only), None) => only,
        (None, _) => return Err(bad_request(format_args!("Port {id} has no such IPv4 address."))),
        _ => {
            return Err(bad_request(format_args!("Port {id} has several addresses. Give fixed_ip_address.")));
        }
    };
    let router = router_between(model, port, tx.get(subnet)?, ip.network).ok_or_else(|| {
        let message = format_args!("No router joins subnet {subnet} to the external network {}.", ip.network);
        ApiError::not_found("ExternalGatewayForFloatingIPNotFound", message)
    })?;
    let conflicts = |other: &&FloatingIp| {
        other.id != ip.id
            && other.network == ip.network
            && other.target.is_some_and(|it| it.address == address)
    };
    if let Some(other) = model.referrers(id).find(conflicts) {
        let message = format_args!("{address} of port {id} already has the floating IP {}.", other.address);
        return Err(ApiError::conflict("FloatingIPPortAlreadyAssociated", message));
    }
    Ok(FloatingTarget { port: id, address, router })
}

/// The subnet's default gateway is preferred, since guests send their replies there. Anyone may join
/// a router to a shared network, so any other must be of the port's project or the network's.
fn router_between(model: &Model, port: &Port, subnet: &Subnet, outside: Id<Network>) -> Option<Id<Router>> {
    let trusted = [&port.meta.project_id, &model.get(subnet.network)?.meta.project_id];
    let candidates = model.referrers::<Port>(Router::interfaces_on(subnet.network)).filter_map(|port| {
        let ip = port.fixed_ips.iter().find(|ip| ip.subnet_id == subnet.id)?;
        let router = router_of(model, port)?;
        let is_trusted =
            Some(ip.ip_address) == subnet.gateway_ip || trusted.contains(&&router.meta.project_id);
        (is_trusted && router.gateway.as_ref()?.network == outside).then_some((ip.ip_address, router.id))
    });
    candidates.min_by_key(|&(address, _)| Some(address) != subnet.gateway_ip).map(|(_, router)| router)
}

fn keep_fixed_addresses(tx: &mut Transaction, old: &Port, new: &Port) -> Result<()> {
    if old.fixed_ips == new.fixed_ips {
        return Ok(());
    }
    let is_lost =
        |ip: &&FloatingIp| ip.target.is_some_and(|it| new.addresses().all(|held| held != it.address));
    match tx.model().referrers(new.id).find(is_lost) {
        Some(ip) => {
            Err(bad_request(format_args!("The floating IP {} needs the port's address.", ip.address)))
        }
        None => Ok(()),
    }
}
