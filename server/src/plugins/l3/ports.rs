//! The ports of routers and floating IPs: how the plugin makes them, and what clients may not do to them.

use deuteron_topology::{Id, Link, Model, Network, Port, PortRole, Router};

use super::bad_request;
use crate::ApiError;
use crate::plugins::ml2::WantedIp;
use crate::plugins::ml2::network::NETWORK_ID;
use crate::plugins::ml2::port::{DEVICE_ID, DEVICE_OWNER, FIXED_IPS};
use crate::resource::{Input, PROJECT_ID, Registry, Result, Transaction};

pub(crate) struct NewPort<'a> {
    pub project: &'a str,
    pub network: Id<Network>,
    pub owner: &'a str,
    pub device: String,
    /// Empty asks for one address of each IP version.
    pub addresses: Vec<WantedIp>,
}

pub(crate) fn create(tx: &mut Transaction, port: NewPort) -> Result<Id<Port>> {
    let NewPort { project, network, owner, device, addresses } = port;
    if tx.is_importing() {
        // Ports are imported ahead of their devices.
        let mut held = tx.model().referrers::<Port>(Link::device(&device));
        if let Some(port) = held.find(|port| port.device_owner == owner && port.network == network) {
            return Ok(port.id);
        }
    }
    let mut input = Input::default().with(PROJECT_ID, project.into()).with(NETWORK_ID, network);
    if !addresses.is_empty() {
        input = input.with(FIXED_IPS, addresses);
    }
    let assign = |port: &mut Port| (port.device_owner, port.device_id) = (owner.into(), device);
    tx.as_admin(|tx| tx.create_with(&input, assign))
}

/// The port's current addresses, in the form of a request.
pub(super) fn held_addresses(port: &Port) -> Vec<WantedIp> {
    port.fixed_ips.iter().map(|ip| WantedIp::Address(ip.ip_address, Some(ip.subnet_id))).collect()
}

/// The router that the port is an interface of, if that router exists.
pub(super) fn router_of<'a>(model: &'a Model, port: &Port) -> Option<&'a Router> {
    model.get(port.interface_of()?)
}

/// Whether a router or a floating IP depends on the port.
pub(super) fn is_router_owned(model: &Model, port: &Port) -> bool {
    port.gateway_of(model).or(router_of(model, port)).is_some() || port.floating_ip(model).is_some()
}

pub(super) fn register(registry: &mut Registry) {
    registry
        .extension(
            "l3-port-ip-change-not-allowed",
            "Prevent L3 router ports IP address change extension",
            "A router port's addresses change only through its router.",
        )
        .extend::<Port>()
        .before_create(|tx, port, input| if input.has(DEVICE_ID) { check_device(tx, port) } else { Ok(()) })
        .before_update(|tx, old, new, input| check_update(tx, old, new, input))
        .before_delete(|tx, port| {
            if is_router_owned(tx.model(), port) { Err(service_port_in_use(port)) } else { Ok(()) }
        });
}

fn service_port_in_use(port: &Port) -> ApiError {
    let Port { id, device_owner, device_id, .. } = port;
    let message =
        format_args!("Port {id} is a {device_owner} of {device_id}. Change it through that device.");
    ApiError::conflict("ServicePortInUse", message)
}

fn check_update(tx: &Transaction, old: &Port, new: &Port, input: &Input) -> Result<()> {
    let changes_device = (input.has(DEVICE_ID) || input.has(DEVICE_OWNER))
        && (old.device_id != new.device_id || old.device_owner != new.device_owner);
    if !is_router_owned(tx.model(), old) {
        return if changes_device { check_device(tx, new) } else { Ok(()) };
    }
    if changes_device {
        return Err(service_port_in_use(old));
    }
    let is_kept = |port: &Port, other: &Port| port.fixed_ips.iter().all(|ip| other.fixed_ips.contains(ip));
    if input.has(FIXED_IPS) && !(is_kept(old, new) && is_kept(new, old)) {
        return Err(bad_request(format_args!("The addresses of a {} port cannot change.", old.device_owner)));
    }
    Ok(())
}

/// Naming a router attaches the port's network to it, so a device must be of the port's own project.
/// Only those who see every project are told that a missing one differs from another project's.
fn check_device(tx: &Transaction, port: &Port) -> Result<()> {
    let Some(device) = port.device() else { return Ok(()) };
    let owner = tx.model().stored(device).and_then(|it| it.any_meta()).map(|meta| &meta.project_id);
    if owner.is_none() && tx.caller().can_access_all_projects() {
        return Ok(());
    }
    if owner != Some(&port.meta.project_id) && (port.interface_of().is_some() || !tx.caller().is_admin()) {
        let message = format_args!("The port's project has no {device}.");
        return Err(ApiError::conflict("DeviceIDNotOwnedByTenant", message));
    }
    if port.role() == PortRole::RouterGateway {
        return Err(bad_request("A gateway port is made by setting the router's external_gateway_info."));
    }
    if port.interface_of().is_some() {
        tx.caller().require_owner(tx.get(port.network)?, "name a router in a port on it")?;
    }
    Ok(())
}
