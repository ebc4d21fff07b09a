//! Keeps a `network:dhcp` port on each network that has DHCP, once the cloud has a DHCP agent. DHCP works
//! without the port, so a failure to create it fails no request.

use std::collections::HashSet;
use std::net::IpAddr;

use deuteron_topology::{Id, Model, Network, Port, Subnet, address_number, number_address};

use super::WantedIp;
use super::ipam::MAX_ADDRESSES;
use super::network::{NETWORK_ID, subnets};
use super::port::{FIXED_IPS, set_addresses};
use crate::ApiError;
use crate::plugins::agents::{Agent, AgentType};
use crate::resource::{Input, PROJECT_ID, Registry, Result, Transaction};

/// On one network.
const MAX_PORTS: usize = 32;

pub(super) fn register_ahead_of_ipam(registry: &mut Registry) {
    registry
        .extend::<Port>()
        .before_create(|tx, port, input| release_requested_addresses(tx, port, input))
        .before_update(|tx, _, port, input| release_requested_addresses(tx, port, input));
}

pub(super) fn register(registry: &mut Registry) {
    registry
        .extend::<Subnet>()
        .created(|tx, subnet| reconcile(tx, subnet.network))
        .updated(|tx, _, subnet| reconcile(tx, subnet.network))
        .deleted(|tx, subnet| reconcile(tx, subnet.network));
    registry
        .extend::<Port>()
        .created(replace_own)
        .created(check_count)
        .updated(|tx, old, new| if old.serves_dhcp() { Ok(()) } else { check_count(tx, new) })
        .updated(|tx, old, _| if old.serves_dhcp() { reconcile(tx, old.network) } else { Ok(()) })
        .deleted(|tx, port| if port.serves_dhcp() { reconcile(tx, port.network) } else { Ok(()) });
    registry.extend::<Agent>().created(|tx, agent| {
        if agent.kind != AgentType::Dhcp || dhcp_agents(tx.model()).nth(1).is_some() {
            return Ok(());
        }
        reconcile_all(tx)
    });
    registry.after_import(reconcile_all);
}

fn reconcile_all(tx: &mut Transaction) -> Result<()> {
    let networks: Vec<_> = tx.model().all::<Network>().map(|network| network.id).collect();
    networks.into_iter().try_for_each(|network| reconcile(tx, network))
}

fn dhcp_agents(model: &Model) -> impl Iterator<Item = &Agent> {
    model.all::<Agent>().filter(|agent| agent.kind == AgentType::Dhcp)
}

fn own_device(network: Id<Network>) -> String {
    format!("dhcp-{network}")
}

fn dhcp_ports(model: &Model, network: Id<Network>) -> impl Iterator<Item = &Port> {
    model.referrers(Network::dhcp_ports(network))
}

/// A port that was reserved for DHCP, or came from Neutron, takes the place of the automatic one.
fn replace_own(tx: &mut Transaction, new: &Port) -> Result<()> {
    if !new.serves_dhcp() {
        return Ok(());
    }
    let is_own = |port: &&Port| port.id != new.id && port.device_id == own_device(new.network);
    let own = dhcp_ports(tx.model(), new.network).find(is_own).map(|port| port.id);
    own.map_or(Ok(()), |own| tx.delete(own))
}

fn check_count(tx: &mut Transaction, new: &Port) -> Result<()> {
    if new.serves_dhcp() && !tx.is_importing() && dhcp_ports(tx.model(), new.network).count() > MAX_PORTS {
        let message = format_args!("A network can have {MAX_PORTS} DHCP ports. Delete some first.");
        return Err(ApiError::conflict("OverQuota", message));
    }
    Ok(())
}

fn reconcile(tx: &mut Transaction, network: Id<Network>) -> Result<()> {
    // A new port could take the address of one that is yet to come.
    if tx.is_importing() {
        return Ok(());
    }
    tx.defer(network, |tx, network| {
        if let Err(error) = tx.attempt(|tx| tx.as_admin(|tx| reconcile_once(tx, network))) {
            tracing::warn!(%network, "cannot bring the DHCP port up to date: {error}");
        }
        Ok(())
    })
}

/// Makes one change. That triggers this function again, until nothing is left to do.
fn reconcile_once(tx: &mut Transaction, network: Id<Network>) -> Result<()> {
    let model = tx.model();
    let served: Vec<_> = subnets(model, network).into_iter().filter(|subnet| subnet.enable_dhcp).collect();
    let ports: Vec<_> = dhcp_ports(model, network).collect();
    let served_ids: HashSet<_> = served.iter().map(|subnet| subnet.id).collect();
    let is_served = |id| served_ids.contains(&id);
    let is_stale = |port: &&&Port| !port.fixed_ips.iter().all(|ip| is_served(ip.subnet_id));
    let covered: HashSet<_> = ports.iter().flat_map(|port| &port.fixed_ips).map(|ip| ip.subnet_id).collect();
    let can_cover =
        |subnet: &Subnet| subnet.is_autoconfigured() || free_address(model, subnet, &[]).is_some();
    let missing = served.iter().filter(|subnet| !covered.contains(&subnet.id) && can_cover(subnet));
    let missing = missing.map(|subnet| WantedIp::AnyIn(subnet.id));

    let Some(port) = ports.iter().find(is_stale).or(ports.first()) else {
        let wanted: Vec<_> = missing.take(MAX_ADDRESSES).collect();
        if wanted.is_empty() || dhcp_agents(model).next().is_none() {
            return Ok(());
        }
        return create(tx, network, wanted);
    };
    let id = port.id;
    if served.is_empty() {
        // Only what was reserved may wait for DHCP to be turned on.
        let is_waiting = !port.device_id.starts_with("dhcp");
        return if is_waiting { Ok(()) } else { tx.delete(id) };
    }
    let held = port.fixed_ips.iter().filter(|ip| is_served(ip.subnet_id));
    let mut wanted: Vec<_> = held.map(|ip| WantedIp::Address(ip.ip_address, Some(ip.subnet_id))).collect();
    let kept = wanted.len();
    wanted.extend(missing.take(MAX_ADDRESSES.saturating_sub(kept)));
    if wanted.len() == kept && kept == port.fixed_ips.len() { Ok(()) } else { set_addresses(tx, id, wanted) }
}

fn create(tx: &mut Transaction, network: Id<Network>, addresses: Vec<WantedIp>) -> Result<()> {
    let project = tx.get(network)?.meta.project_id.clone();
    let input =
        Input::default().with(PROJECT_ID, project).with(NETWORK_ID, network).with(FIXED_IPS, addresses);
    let assign = |port: &mut Port| {
        (port.device_owner, port.device_id) = (Port::DHCP_OWNER.into(), own_device(network))
    };
    tx.create_with(&input, assign).map(drop)
}

/// The lowest one, leaving out `spared`.
fn free_address(model: &Model, subnet: &Subnet, excluded: &[IpAddr]) -> Option<IpAddr> {
    subnet.allocation_pools.iter().find_map(|pool| {
        let mut from = address_number(pool.start);
        loop {
            let number = model.first_free(Subnet::addresses(subnet.id), from..=address_number(pool.end))?;
            let address = number_address(number, pool.start);
            if !excluded.contains(&address) {
                return Some(address);
            }
            from = number.checked_add(1).filter(|&next| next <= address_number(pool.end))?;
        }
    })
}

/// Neutron creates its DHCP port a moment after the subnet, so a script that asks for the first address gets
/// it. To match that, the DHCP port gives up a requested address unless a guest may already have learned it.
fn release_requested_addresses(tx: &mut Transaction, requester: &Port, input: &Input) -> Result<()> {
    let Some(wanted) = input.get(FIXED_IPS) else { return Ok(()) };
    // A feature can ask for an address on another project's network.
    if !tx.caller().can_access_all_projects() && !tx.caller().is_owner_or_admin(tx.get(requester.network)?) {
        return Ok(());
    }
    let named = wanted.iter().filter_map(|entry| match *entry {
        WantedIp::Address(address, _) => Some(address),
        WantedIp::AnyIn(_) => None,
    });
    let (model, named) = (tx.model(), named.collect::<Vec<_>>());
    let is_in_the_way = |port: &&Port| {
        port.id != requester.id
            && port.addresses().any(|address| named.contains(&address))
            && port.device_id == own_device(port.network)
    };
    let Some(mut port) = dhcp_ports(model, requester.network).find(is_in_the_way).cloned() else {
        return Ok(());
    };
    if !requester.serves_dhcp()
        && model.referrers::<Port>(requester.network).any(|port| port.node().is_some())
    {
        return Ok(());
    }
    port.fixed_ips.retain_mut(|ip| {
        let subnet = model.get(ip.subnet_id).filter(|subnet| !subnet.is_autoconfigured());
        let Some(subnet) = subnet.filter(|_| named.contains(&ip.ip_address)) else { return true };
        free_address(model, subnet, &named).map(|address| ip.ip_address = address).is_some()
    });
    // With callbacks, the port would take the freed address back.
    let id = port.id;
    tx.put(port).and_then(|()| tx.touch(id))
}
