//! The addresses and routes in an appliance's namespace.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::{Context, Result};
use deuteron_topology::appliance::{ApplianceNetwork, ApplianceRoute};
use futures_util::TryStreamExt;
use ipnet::IpNet;
use rtnetlink::RouteMessageBuilder;
use rtnetlink::packet_route::address::{AddressAttribute, AddressMessage};
use rtnetlink::packet_route::route::{
    RouteAddress, RouteAttribute, RouteHeader, RouteMessage, RouteMetric, RouteProtocol,
};

use super::wiring::Link;
use crate::veth::add_address;

/// Behind the routes that come with addresses, so that none of those is replaced.
const METRIC: u32 = 1024;

/// Adds all that can be added, and returns the first failure.
pub async fn repair(link: &Link, network: &ApplianceNetwork) -> Result<()> {
    let addressed = repair_addresses(link, &network.addresses).await;
    addressed.and(repair_routes(link, &network.routes).await)
}

/// Where connections to `target` leave from.
pub fn source(network: &ApplianceNetwork, target: IpAddr) -> Option<IpAddr> {
    network.addresses.iter().map(IpNet::addr).find(|own| own.is_ipv4() == target.is_ipv4())
}

async fn repair_addresses(Link { netlink, index, .. }: &Link, wanted: &[IpNet]) -> Result<()> {
    let listing = netlink.address().get().set_link_index_filter(*index).execute();
    let mut present = Vec::new();
    for message in listing.try_collect::<Vec<_>>().await.context("cannot list addresses")? {
        match address_of(&message) {
            Some(address) if wanted.contains(&address) => present.push(address),
            Some(IpNet::V6(address)) if address.addr().is_unicast_link_local() => {}
            _ => netlink.address().del(message).execute().await.context("cannot remove an address")?,
        }
    }
    let mut outcome = Ok(());
    for &address in wanted {
        // IPv6 takes an address only once, whatever its length.
        if present.iter().all(|other| other.addr() != address.addr()) {
            outcome = outcome.and(add_address(netlink, *index, address.addr(), address.prefix_len()).await);
            present.push(address);
        }
    }
    outcome
}

async fn repair_routes(link: &Link, wanted: &[ApplianceRoute]) -> Result<()> {
    // Of several routes to one destination, the first counts.
    let normal = |route: &ApplianceRoute| ApplianceRoute { destination: route.destination.trunc(), ..*route };
    let mut missing: BTreeMap<_, _> =
        wanted.iter().rev().map(normal).map(|it| (it.destination, it)).collect();
    let listing = link.netlink.route().get(RouteMessageBuilder::<IpAddr>::new().build()).execute();
    for message in listing.try_collect::<Vec<_>>().await.context("cannot list routes")? {
        let Some(route) = route_of(&message) else { continue };
        match missing.get(&route.destination) {
            Some(wanted) if *wanted == route => drop(missing.remove(&route.destination)),
            Some(_) => {}
            None => link.netlink.route().del(message).execute().await.context("cannot remove a route")?,
        }
    }
    let mut outcome = Ok(());
    for (destination, route) in missing {
        let added = add_route(link, route).await;
        outcome = outcome.and(added.with_context(|| format!("cannot add the route to {destination}")));
    }
    outcome
}

async fn add_route(link: &Link, ApplianceRoute { destination, nexthop, mtu }: ApplianceRoute) -> Result<()> {
    let mut message = RouteMessageBuilder::<IpAddr>::new()
        .destination_prefix(destination.addr(), destination.prefix_len())?
        .gateway(nexthop)?
        .output_interface(link.index)
        .protocol(RouteProtocol::Static)
        .priority(METRIC)
        .onlink()
        .build();
    message.attributes.extend(mtu.map(|mtu| RouteAttribute::Metrics(vec![RouteMetric::Mtu(mtu.into())])));
    Ok(link.netlink.route().add(message).replace().execute().await?)
}

fn address_of(message: &AddressMessage) -> Option<IpNet> {
    message.attributes.iter().find_map(|attribute| match attribute {
        AddressAttribute::Address(address) => IpNet::new(*address, message.header.prefix_len).ok(),
        _ => None,
    })
}

/// `None` for the kernel's routes, and for charon's, which have a table of their own.
fn route_of(RouteMessage { header, attributes, .. }: &RouteMessage) -> Option<ApplianceRoute> {
    if header.table != RouteHeader::RT_TABLE_MAIN || header.protocol != RouteProtocol::Static {
        return None;
    }
    let ip = |address: &RouteAddress| match *address {
        RouteAddress::Inet(address) => Some(IpAddr::from(address)),
        RouteAddress::Inet6(address) => Some(address.into()),
        _ => None,
    };
    let (mut destination, mut nexthop, mut mtu) = (None, None, None);
    for attribute in attributes {
        match attribute {
            RouteAttribute::Destination(address) => destination = ip(address),
            RouteAttribute::Gateway(address) => nexthop = ip(address),
            RouteAttribute::Metrics(metrics) => {
                mtu = metrics.iter().find_map(|metric| match *metric {
                    RouteMetric::Mtu(mtu) => mtu.try_into().ok(),
                    _ => None,
                });
            }
            _ => {}
        }
    }
    let nexthop = nexthop?;
    let anywhere =
        if nexthop.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let destination = IpNet::new(destination.unwrap_or(anywhere), header.destination_prefix_length).ok()?;
    Some(ApplianceRoute { destination, nexthop, mtu })
}
