//! The addresses and routes in an appliance's namespace.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::{Context, Result};
use deuteron_protocol::appliance::{ApplianceNetwork, ApplianceRoute};
use futures_util::TryStreamExt;
use ipnet::IpNet;
use rtnetlink::RouteMessageBuilder;
use rtnetlink::packet_route::AddressFamily;
use rtnetlink::packet_route::address::{AddressAttribute, AddressMessage};
use rtnetlink::packet_route::route::{
    RouteAddress, RouteAttribute, RouteHeader, RouteMessage, RouteMetric, RouteProtocol, RouteType,
};

use super::veth::InnerLink;
use crate::linux::netdev::add_address;

/// Behind the routes that come with addresses, so that none of those is replaced.
const METRIC: u32 = 1024;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum RouteTarget {
    Blackhole,
    Via { nexthop: IpAddr, mtu: Option<u16> },
}

/// Adds all that can be added, and returns the first failure. Packets for the `blackholes` prefixes are dropped
/// unless the program has a route for them.
pub async fn reconcile(link: &InnerLink, network: &ApplianceNetwork, blackholes: &[IpNet]) -> Result<()> {
    let addressed = reconcile_addresses(link, &network.addresses).await;
    addressed.and(reconcile_routes(link, &network.routes, blackholes).await)
}

/// Where connections to `target` leave from.
pub fn source_address(network: &ApplianceNetwork, target: IpAddr) -> Option<IpAddr> {
    network.addresses.iter().map(IpNet::addr).find(|own| own.is_ipv4() == target.is_ipv4())
}

async fn reconcile_addresses(InnerLink { netlink, index, .. }: &InnerLink, wanted: &[IpNet]) -> Result<()> {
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

async fn reconcile_routes(link: &InnerLink, routes: &[ApplianceRoute], blackholes: &[IpNet]) -> Result<()> {
    let open = routes
        .iter()
        .map(|it| (it.destination.trunc(), RouteTarget::Via { nexthop: it.nexthop, mtu: it.mtu }));
    let wanted = blackholes.iter().map(|prefix| (prefix.trunc(), RouteTarget::Blackhole)).chain(open);
    // Of several routes to one destination, the first counts.
    let mut missing = BTreeMap::from_iter(wanted.rev());
    let listing = link.netlink.route().get(RouteMessageBuilder::<IpAddr>::new().build()).execute();
    for message in listing.try_collect::<Vec<_>>().await.context("cannot list routes")? {
        let Some((destination, target)) = route_of(&message) else { continue };
        match missing.get(&destination) {
            Some(wanted) if *wanted == target => drop(missing.remove(&destination)),
            Some(_) => {}
            None => link.netlink.route().del(message).execute().await.context("cannot remove a route")?,
        }
    }
    let (mut missing, mut outcome) = (Vec::from_iter(missing), Ok(()));
    // Blackholes come before the wider routes that their packets would otherwise take.
    missing.sort_by_key(|&(_, target)| target);
    for (destination, target) in missing {
        let added = add_route(link, destination, target).await;
        outcome = outcome.and(added.with_context(|| format!("cannot add the route to {destination}")));
    }
    outcome
}

async fn add_route(link: &InnerLink, destination: IpNet, target: RouteTarget) -> Result<()> {
    let route = RouteMessageBuilder::<IpAddr>::new()
        .destination_prefix(destination.addr(), destination.prefix_len())?
        .protocol(RouteProtocol::Static)
        .priority(METRIC);
    let message = match target {
        RouteTarget::Blackhole => route.kind(RouteType::BlackHole).build(),
        RouteTarget::Via { nexthop, mtu } => {
            let mut message = route.gateway(nexthop)?.output_interface(link.index).onlink().build();
            let metrics = mtu.map(|mtu| RouteAttribute::Metrics(vec![RouteMetric::Mtu(mtu.into())]));
            message.attributes.extend(metrics);
            message
        }
    };
    Ok(link.netlink.route().add(message).replace().execute().await?)
}

fn address_of(message: &AddressMessage) -> Option<IpNet> {
    message.attributes.iter().find_map(|attribute| match attribute {
        AddressAttribute::Address(address) => IpNet::new(*address, message.header.prefix_len).ok(),
        _ => None,
    })
}

/// `None` for the kernel's routes, and for those in other tables, which a program has added.
fn route_of(RouteMessage { header, attributes, .. }: &RouteMessage) -> Option<(IpNet, RouteTarget)> {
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
    let target = match header.kind {
        RouteType::BlackHole => RouteTarget::Blackhole,
        _ => RouteTarget::Via { nexthop: nexthop?, mtu },
    };
    let anywhere = match header.address_family {
        AddressFamily::Inet => Ipv4Addr::UNSPECIFIED.into(),
        _ => Ipv6Addr::UNSPECIFIED.into(),
    };
    Some((IpNet::new(destination.unwrap_or(anywhere), header.destination_prefix_length).ok()?, target))
}
