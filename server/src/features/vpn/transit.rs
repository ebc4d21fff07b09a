//! A router's strongSwan appliance. It sits on a hidden transit network of the router, and sends from the
//! router's external address.

use std::num::NonZeroU32;

use deuteron_protocol::FeatureConfigs;
use deuteron_protocol::appliance::{ApplianceNetwork, AppliancePlan, ApplianceRoute};
use deuteron_protocol::features::vpn::{Tunnel, Tunnels};
use deuteron_topology::features::vpn::STRONGSWAN;
use deuteron_topology::features::vpn::{Initiator, SiteConnection};
use deuteron_topology::{Appliance, Family, Id, InstanceRole, Model, Network, Port, Router, Subnet};
use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::connection::is_enabled;
use super::router::external_address;
use crate::plugins::appliances::{self, Job};
use crate::plugins::l3::interface;
use crate::plugins::l3::ports::{self, NewPort};
use crate::plugins::ml2::WantedIp;
use crate::plugins::ml2::network::NETWORK_ID;
use crate::plugins::ml2::subnet::{CIDR, IP_VERSION};
use crate::resource::{Input, NAME, PROJECT_ID, Registry, Result, Transaction};

pub(super) const PORT_OWNER: &str = "network:vpn_namespace";
/// As Neutron names the same thing under OVN.
pub(super) const TRANSIT_NAME: &str = "vpn-transit-network-";
const PREFIXES: [IpNet; 2] = [
    IpNet::V4(Ipv4Net::new_assert(std::net::Ipv4Addr::new(169, 254, 0, 0), 30)),
    IpNet::V6(Ipv6Net::new_assert(std::net::Ipv6Addr::new(0xfd00, 0xde07, 2, 0, 0, 0, 0, 0), 64)),
];

pub(super) const JOB: Job = Job {
    program: STRONGSWAN,
    port_owner: PORT_OWNER,
    plan,
    health_differs: |model, appliance, id, works| {
        model.get::<SiteConnection>(Id::new(id)).is_some_and(|it| {
            it.router.uuid() == appliance.owner && it.is_up != works && is_enabled(it, model)
        })
    },
    store_health: |tx, id, works| tx.change::<SiteConnection>(Id::new(id), |it| it.is_up = works),
    recovery_time: |_, _| None,
    can_prepare: |model, id| {
        model
            .get::<SiteConnection>(Id::new(id))
            .is_some_and(|it| it.peer.initiator != Initiator::ResponseOnly)
    },
    on_report: |_, _, _| {},
};

pub(super) fn register(registry: &mut Registry) {
    registry
        .after_import(|tx| {
            let routers: Vec<_> = tx.model().all::<SiteConnection>().map(|it| it.router).collect();
            routers.into_iter().try_for_each(|router| ensure_appliance(tx, router))
        })
        .extend::<SiteConnection>()
        .created(|tx, it| if tx.is_importing() { Ok(()) } else { ensure_appliance(tx, it.router) })
        .deleted(|tx, it| ensure_appliance(tx, it.router));
}

/// Those of the router's hidden network.
pub(super) fn subnets(model: &Model, router: Id<Router>) -> impl Iterator<Item = Id<Subnet>> {
    let ports = model.referrers::<Appliance>(router).filter_map(|appliance| model.get(appliance.port));
    ports.flat_map(|port| &port.fixed_ips).map(|ip| ip.subnet_id)
}

/// Creates the appliance and its transit network with a router's first connection, and deletes them with its
/// last.
fn ensure_appliance(tx: &mut Transaction, router: Id<Router>) -> Result<()> {
    let appliance = tx.model().referrers::<Appliance>(router).next().cloned();
    let is_idle = tx.model().referrers::<SiteConnection>(router).next().is_none();
    tx.as_admin(|tx| match (is_idle, appliance) {
        (false, None) => create(tx, router),
        (true, Some(appliance)) => {
            let network = tx.get(appliance.port)?.network;
            appliances::delete(tx, &appliance)?;
            tx.referrers::<Port>(network).into_iter().try_for_each(|port| interface::delete(tx, port))?;
            tx.delete(network)
        }
        _ => Ok(()),
    })
}

fn create(tx: &mut Transaction, router: Id<Router>) -> Result<()> {
    let ownerless = || Input::default().with(PROJECT_ID, String::new());
    let network = tx.create::<Network>(&ownerless().with(NAME, format!("{TRANSIT_NAME}{router}")))?;
    let (mut subnets, mut addresses) = (Vec::new(), Vec::new());
    for prefix in PREFIXES {
        let version = Family::from(prefix).pick(4, 6);
        let input = ownerless().with(NETWORK_ID, network).with(IP_VERSION, version).with(CIDR, Some(prefix));
        let subnet = tx.create_with(&input, |subnet: &mut Subnet| subnet.enable_dhcp = false)?;
        addresses.extend(tx.get(subnet)?.gateway_ip.map(|address| WantedIp::Address(address, Some(subnet))));
        subnets.push(subnet);
    }
    let (owner, device) = (Router::INTERFACE_OWNERS[0], router.to_string());
    ports::create(tx, NewPort { project: "", network, owner, device, addresses })?;
    let anywhere = [Ipv4Net::default().into(), Ipv6Net::default().into()];
    appliances::create(tx, (router.uuid(), &JOB), (network, &subnets), &anywhere)
}

fn tunnel(model: &Model, appliance: &Appliance, it: &SiteConnection) -> Option<Tunnel> {
    let ike = model.get(it.ike_policy)?;
    let mut peer = it.peer.clone();
    peer.prefixes.iter_mut().for_each(|prefix| *prefix = prefix.trunc());
    Some(Tunnel {
        connection: it.id,
        address: external_address(model, it.router, peer.address.into())?,
        prefixes: it.subnets.iter().filter_map(|&subnet| Some(model.get(subnet)?.cidr)).collect(),
        peer,
        version: ike.version,
        ike: ike.suite,
        esp: model.get(it.ipsec_policy)?.suite,
        restart: NonZeroU32::new(appliance.lost_successors),
    })
}

fn plan(model: &Model, appliance: &Appliance) -> Option<AppliancePlan> {
    let (router, port) = (appliance.router(model)?, model.get(appliance.port)?);
    // Encrypted packets pass only to and from the gateway beside it, and so need not fit a tunnel.
    let mtu = model.get(router.gateway.as_ref()?.network)?.mtu;
    let connections = model.referrers::<SiteConnection>(router.id).filter(|it| is_enabled(it, model));
    let tunnels: Vec<_> = connections.filter_map(|it| tunnel(model, appliance, it)).collect();
    let (mut addresses, mut routes) = (Vec::new(), Vec::new());
    for ip in &port.fixed_ips {
        let subnet = model.get(ip.subnet_id)?;
        let nexthop = subnet.gateway_ip?;
        addresses.push(IpNet::new(ip.ip_address, subnet.cidr.prefix_len()).ok()?);
        routes.push(ApplianceRoute { destination: IpNet::new(nexthop, 0).ok()?.trunc(), nexthop, mtu: None });
        let peers = tunnels.iter().map(|tunnel| &tunnel.peer);
        let narrow = peers.filter(|peer| peer.mtu < mtu && peer.address.is_ipv4() == nexthop.is_ipv4());
        routes.extend(narrow.map(|peer| ApplianceRoute {
            destination: peer.address.into(),
            nexthop,
            mtu: Some(peer.mtu),
        }));
    }
    routes.sort_by_key(|route| (route.destination, route.mtu));
    routes.dedup_by_key(|route| route.destination);
    // strongSwan wants an address of its own within each local prefix, and no guest has the first.
    let own =
        tunnels.iter().flat_map(|tunnel| tunnel.prefixes.iter().map(IpNet::network).chain([tunnel.address]));
    addresses.extend(std::collections::BTreeSet::from_iter(own).into_iter().map(IpNet::from));
    let network = ApplianceNetwork {
        port: port.id,
        mac: port.mac,
        mtu,
        addresses,
        routes,
        forwards: true,
        uses_low_ports: false,
    };
    Some(AppliancePlan { network, config: FeatureConfigs::of(&Tunnels(tunnels)), role: InstanceRole::Active })
}
