//! A router's port on an external network. Which nodes serve it is in `scheduler`.

use deuteron_topology::{Family, FloatingIp, Gateway, Id, Model, Network, Port, Router, Subnet};
use serde_json::{Value as Json, json};

use super::bad_request;
use super::ports::{self, NewPort};
use super::router::{check_no_overlap, interfaces, subnets_of};
use crate::ApiError;
use crate::plugins::ml2::port::{FIXED_IPS, set_addresses};
use crate::plugins::ml2::{WantedIp, serves};
use crate::resource::parse::{self, Object};
use crate::resource::{Attribute, Field, Input, Registry, Result, Scalar, Transaction, Value};

/// Null, or an empty object, takes the gateway away.
pub(super) const GATEWAY_INFO: Field<Option<Wanted>> = Field::new("external_gateway_info", parse_info);

pub(super) struct Wanted {
    network: Id<Network>,
    enable_snat: bool,
    addresses: Vec<WantedIp>,
}

fn parse_info(json: &Json) -> Result<Option<Wanted>> {
    if json.is_null() || *json == json!({}) {
        return Ok(None);
    }
    let info = Object::new(json, &["network_id", "enable_snat", "external_fixed_ips"])?;
    Ok(Some(Wanted {
        network: info.required("network_id", parse::id)?,
        enable_snat: info.optional("enable_snat", parse::boolean)?.unwrap_or(true),
        addresses: info.optional("external_fixed_ips", FIXED_IPS.parse)?.unwrap_or_default(),
    }))
}

pub(super) fn register(registry: &mut Registry) {
    registry
        .extension(
            "ext-gw-mode",
            "Neutron L3 Configurable external gateway mode",
            "SNAT can be switched off on a router's gateway.",
        )
        .extend::<Router>()
        .attributes([
            Attribute::input(GATEWAY_INFO).shown(show),
            Attribute::<Router>::derived("gw_port_id", |router, _| port_of(router).into())
                .searchable(Scalar::Id)
                .hidden(),
        ])
        .before_create(apply)
        .before_update(|tx, _, router, input| apply(tx, router, input))
        .updated(|tx, old, new| if port_of(old) == port_of(new) { Ok(()) } else { release(tx, old) })
        .deleted(release);
    registry.extend::<Network>().updated(|tx, old, new| {
        if old.external && !new.external && tx.model().referrers::<Router>(new.id).next().is_some() {
            let message = format_args!("Network {} must stay external while it has gateways.", new.id);
            return Err(ApiError::conflict("ExternalNetworkInUse", message));
        }
        Ok(())
    });
    registry.extend::<Subnet>().created(extend_gateway_ports);
}

fn port_of(router: &Router) -> Option<Id<Port>> {
    router.gateway.as_ref().map(|gateway| gateway.port)
}

fn show<'a>(router: &'a Router, model: &'a Model) -> Value<'a> {
    Value::json(&router.gateway.as_ref().map(|gateway| {
        json!({
            "network_id": gateway.network,
            "enable_snat": gateway.enable_snat,
            "external_fixed_ips": model.get(gateway.port).map(|port| &port.fixed_ips),
        })
    }))
}

fn apply(tx: &mut Transaction, router: &mut Router, input: &Input) -> Result<()> {
    let Some(wanted) = input.get(GATEWAY_INFO) else { return Ok(()) };
    let Some(wanted) = wanted else {
        router.gateway = None;
        return Ok(());
    };
    check(tx, wanted)?;
    let Wanted { network, enable_snat, ref addresses } = *wanted;
    if let Some(gateway) = router.gateway.as_mut().filter(|gateway| gateway.network == network) {
        gateway.enable_snat = enable_snat;
        return if addresses.is_empty() {
            Ok(())
        } else {
            set_addresses(tx, gateway.port, addresses.clone())
        };
    }
    let model = tx.model();
    for subnet in model.referrers(network) {
        check_no_overlap(subnet, interfaces(model, router.id).flat_map(|port| subnets_of(model, port)))?;
    }
    // With no project, the port is hidden from all but admins.
    let (owner, device, addresses) = (Router::GATEWAY_OWNER, router.id.to_string(), addresses.clone());
    let port = ports::create(tx, NewPort { project: "", network, owner, device, addresses })?;
    router.gateway = Some(Gateway { network, port, enable_snat, nodes: Vec::new() });
    Ok(())
}

fn check(tx: &Transaction, wanted: &Wanted) -> Result<()> {
    if !tx.find(wanted.network)?.external {
        return Err(bad_request(format_args!("Network {} is not an external network.", wanted.network)));
    }
    for address in tx.model().referrers::<Subnet>(wanted.network).filter_map(|subnet| subnet.gateway_ip) {
        if wanted.addresses.iter().any(|&ip| matches!(ip, WantedIp::Address(named, _) if named == address)) {
            return Err(bad_request(format_args!("{address} is the external subnet's own gateway.")));
        }
    }
    Ok(())
}

/// Deletes the gateway port that the router had.
fn release(tx: &mut Transaction, router: &Router) -> Result<()> {
    let Some(port) = port_of(router) else { return Ok(()) };
    if let Some(floating) = tx.model().referrers::<FloatingIp>(router.id).next() {
        let message = format_args!("The floating IP {} needs the router's gateway.", floating.address);
        return Err(ApiError::conflict("RouterExternalGatewayInUseByFloatingIp", message));
    }
    tx.delete(port)
}

/// Gateways with no address of a new subnet's IP version get one from it, while it has any.
fn extend_gateway_ports(tx: &mut Transaction, subnet: &Subnet) -> Result<()> {
    let model = tx.model();
    let gateways = model.referrers::<Router>(subnet.network).filter_map(|router| model.get(port_of(router)?));
    let lacking = gateways.filter(|port| port.addresses().all(|ip| Family::from(ip) != subnet.cidr.into()));
    let lacking = lacking.filter(|port| serves(subnet, port));
    let lacking: Vec<_> = lacking.map(|port| (port.id, ports::held_addresses(port))).collect();
    for (port, mut addresses) in lacking {
        addresses.push(WantedIp::AnyIn(subnet.id));
        if let Err(error) = tx.attempt(|tx| set_addresses(tx, port, addresses)) {
            tracing::warn!(%port, subnet = %subnet.id, "a gateway gets no address in the new subnet: {error}");
        }
    }
    Ok(())
}
