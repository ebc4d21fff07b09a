//! The DHCPv4 server. It keeps no leases: a port's address is in its configuration.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use deuteron_topology::Mac;
use deuteron_topology::dhcp::{Client, DhcpSettings, NEXT_SERVER, PortConfig, SubnetConfig, encode_route};
use dhcproto::v4::{MessageType, OptionCode};
use ipnet::{IpNet, Ipv4Net};

use super::dhcp4_message::{Reply, Request};
use super::frame::{FrameAddresses, Received};

// `dhcproto` has no names for these.
const IPV6_ONLY: OptionCode = OptionCode::Unknown(108);
const IPXE_FEATURES: OptionCode = OptionCode::Unknown(175);
const WINDOWS_ROUTES: OptionCode = OptionCode::Unknown(249);

/// When a reply cannot hold everything, these go in first.
const ESSENTIAL: [OptionCode; 6] = [
    OptionCode::AddressLeaseTime,
    OptionCode::SubnetMask,
    OptionCode::Router,
    OptionCode::InterfaceMtu,
    OptionCode::DomainNameServer,
    OptionCode::ClasslessStaticRoute,
];
/// These change what a client does, so only one that asks may get them (RFC 4039, RFC 8925).
const ON_REQUEST: [OptionCode; 2] = [OptionCode::RapidCommit, IPV6_ONLY];
const IP_AND_UDP_BYTES: usize = 28;
/// The MTU of the link to the service namespace.
const MAX_PACKET_BYTES: u16 = 1500;

/// The frame that answers a guest's request, if it deserves one.
pub fn answer(port: &PortConfig, frame: &[u8]) -> Option<Vec<u8>> {
    let received = Received::parse(frame)?;
    let request = Request::parse(received.udp()?.1)?;
    if request.client_mac() != Some(port.mac) && !has_ports_id(port, &request) {
        return None;
    }
    let asked = request.address_option(OptionCode::RequestedIpAddress).or(request.client_address());
    let leases = port.served_addresses().filter_map(|(address, subnet)| match address {
        IpAddr::V4(address) => Some((address, subnet)),
        IpAddr::V6(_) => None,
    });
    let (address, subnet) = leases.min_by_key(|&(address, _)| Some(address) != asked)?;
    let settings = &*subnet.settings;
    let named = request.address_option(OptionCode::ServerIdentifier);
    let &(server_mac, server) = subnet.servers.iter().min_by_key(|(_, server)| Some(*server) != named)?;
    let is_for_us = named.is_none_or(|named| named == server);
    let &[kind] = request.option(OptionCode::MessageType)? else { return None };
    let (kind, lease) = match kind.into() {
        MessageType::Discover => (MessageType::Offer, Some(address)),
        MessageType::Request if is_for_us && asked == Some(address) => (MessageType::Ack, Some(address)),
        MessageType::Request if is_for_us => (MessageType::Nak, None),
        MessageType::Inform => (MessageType::Ack, None),
        _ => return None,
    };

    let mtu = subnet.mtu.min(MAX_PACKET_BYTES);
    let largest = request
        .option(OptionCode::MaxMessageSize)
        .and_then(|size| size.try_into().ok())
        .map(u16::from_be_bytes);
    let limit = usize::from(largest.unwrap_or(mtu).min(mtu).max(576)) - IP_AND_UDP_BYTES;
    let mut reply = Reply::to(&request, lease.unwrap_or(Ipv4Addr::UNSPECIFIED), limit);
    reply.add(OptionCode::MessageType, &[kind.into()]);
    reply.add(OptionCode::ServerIdentifier, &server.octets());
    if kind != MessageType::Nak {
        let client = Client {
            port,
            subnet: subnet.id,
            is_ipxe: request.option(IPXE_FEATURES).is_some()
                || request.option(OptionCode::UserClass) == Some(b"iPXE"),
            vendor_class: request.option(OptionCode::ClassIdentifier).unwrap_or_default(),
            server: server.into(),
            resolver: settings.service_address.into(),
        };
        let requested = request.option(OptionCode::ParameterRequestList).unwrap_or_default();
        let requested = Vec::from_iter(requested.iter().map(|&code| OptionCode::from(code)));
        let mut options = standard_options(subnet, address);
        if !port.host_name.is_empty() {
            options.insert(OptionCode::Hostname, port.host_name.clone().into());
        }
        options.extend(client.extra_options().into_iter().map(|(code, data)| ((code as u8).into(), data)));
        options.retain(|code, _| !ON_REQUEST.contains(code) || requested.contains(code));
        set_boot_fields(&mut options, &requested, &mut reply);
        set_timers(&mut options, settings, lease.is_some());
        set_routes(&mut options, subnet, reply.room() / 2);
        if requested.contains(&WINDOWS_ROUTES) {
            let routes = options.get(&OptionCode::ClasslessStaticRoute).cloned().unwrap_or_default();
            options.entry(WINDOWS_ROUTES).or_insert(routes);
        }
        let mut options: Vec<_> = options.into_iter().collect();
        options.sort_by_key(|(code, _)| {
            (
                ESSENTIAL.iter().position(|first| first == code).unwrap_or(ESSENTIAL.len()),
                !requested.contains(code),
            )
        });
        for (code, data) in options {
            if !reply.add(code, &data) {
                tracing::debug!(port = %port.id, code = u8::from(code), limit, "a DHCP option does not fit the client's largest message");
            }
        }
    }
    reply.add(OptionCode::ClientIdentifier, request.option(OptionCode::ClientIdentifier).unwrap_or_default());

    let is_unicast = !(request.wants_broadcast() || settings.broadcast_reply);
    let to = match (request.client_address(), request.client_mac()) {
        (Some(current), _) if kind != MessageType::Nak => (received.source_mac, current),
        (None, Some(mac)) if kind != MessageType::Nak && is_unicast => (mac, address),
        _ => {
            reply.set_broadcast();
            (Mac::BROADCAST, Ipv4Addr::BROADCAST)
        }
    };
    let from = (server_mac, server.into());
    FrameAddresses { from, to: (to.0, to.1.into()), hop_limit: 64 }.udp(67, 68, &reply.finish()?)
}

/// A client with no MAC, as on InfiniBand, is known by the port's `client-id`. Some put a zero before it.
fn has_ports_id(port: &PortConfig, request: &Request) -> bool {
    let Some(given) = request.option(OptionCode::ClientIdentifier) else { return false };
    let mut ids = port.extra_options.iter().filter_map(|extra| extra.client_id());
    ids.any(|id| given == id || given.strip_prefix(&[0]) == Some(&id))
}

type Options = BTreeMap<OptionCode, Vec<u8>>;

fn standard_options(subnet: &SubnetConfig, address: Ipv4Addr) -> Options {
    Options::from([
        (OptionCode::SubnetMask, octets([subnet.cidr.netmask()])),
        (OptionCode::BroadcastAddr, octets([subnet.cidr.broadcast()])),
        (OptionCode::Router, octets(subnet.default_router.filter(|router| !router.is_unspecified()))),
        (OptionCode::DomainNameServer, octets(subnet.resolvers.iter().copied())),
        (OptionCode::Hostname, format!("host-{address}").replace('.', "-").into()),
        (OptionCode::DomainName, subnet.settings.domain.clone().into()),
        (OptionCode::InterfaceMtu, subnet.mtu.to_be_bytes().into()),
    ])
}

fn set_boot_fields(options: &mut Options, requested: &[OptionCode], reply: &mut Reply) {
    if let Some(name) =
        options.get(&OptionCode::TFTPServerName).filter(|_| !requested.contains(&OptionCode::TFTPServerName))
    {
        reply.set_server_name(name);
    }
    if let Some(server) = options.remove(&(NEXT_SERVER as u8).into()).filter(|server| !server.is_empty()) {
        reply.set_next_server(&server);
    }
    if let Some(file) = options.get(&OptionCode::BootfileName) {
        reply.set_boot_file(file);
    }
    // Some PXE firmware reads on past the end of a name that has no zero there.
    for code in [OptionCode::TFTPServerName, OptionCode::BootfileName] {
        if let Some(name) = options.get_mut(&code).filter(|name| (1..255).contains(&name.len())) {
            name.push(0);
        }
    }
}

/// A time that does not lie within the lease gives way to the default.
fn set_timers(options: &mut Options, settings: &DhcpSettings, is_lease: bool) {
    let mut take = |code| Some(u32::from_be_bytes(options.remove(&code)?.try_into().ok()?));
    let lease = take(OptionCode::AddressLeaseTime).unwrap_or(settings.lease_seconds);
    let mut timer = |code, configured| {
        Some(take(code).unwrap_or(configured)).filter(|seconds| (3..lease).contains(seconds))
    };
    let rebinding = timer(OptionCode::Rebinding, settings.rebinding_seconds).unwrap_or(lease - lease / 8);
    let renewal = timer(OptionCode::Renewal, settings.renewal_seconds).unwrap_or(lease / 2);
    let times = [
        (OptionCode::AddressLeaseTime, lease),
        (OptionCode::Renewal, renewal.min(rebinding.saturating_sub(1))),
        (OptionCode::Rebinding, rebinding),
    ];
    let sent = times
        .into_iter()
        .filter(|&(code, _)| is_lease && (code == OptionCode::AddressLeaseTime || lease != u32::MAX));
    options.extend(sent.map(|(code, seconds)| (code, seconds.to_be_bytes().into())));
}

/// A port's own routes take the place of all the subnet's, its default too.
fn set_routes(options: &mut Options, subnet: &SubnetConfig, room: usize) {
    // The services are reached directly, with or without a router.
    let to_services = encode_route(subnet.settings.service_address.into(), Ipv4Addr::UNSPECIFIED);
    if let Some(own) = options.get_mut(&OptionCode::ClasslessStaticRoute) {
        if !own.is_empty() {
            own.extend(to_services);
        }
        return;
    }
    let route = |destination, nexthop| match (destination, nexthop) {
        (IpNet::V4(destination), IpAddr::V4(nexthop)) => encode_route(destination, nexthop),
        _ => Vec::new(),
    };
    let on_link = |destination| route(destination, Ipv4Addr::UNSPECIFIED.into());
    let router = options
        .get(&OptionCode::Router)
        .and_then(|routers| routers.first_chunk::<4>().copied())
        .map(IpAddr::from);
    let far_router = router.filter(|router| !subnet.cidr.contains(router));
    let mut routes = far_router.map(|router| on_link(router.into())).unwrap_or_default();
    routes.extend(subnet.routes.iter().flat_map(|stated| route(stated.destination, stated.nexthop)));
    // A client that gets routes ignores the router option (RFC 3442).
    let default = router.or(subnet.default_router.filter(IpAddr::is_unspecified));
    routes.extend(default.into_iter().flat_map(|router| route(Ipv4Net::default().into(), router)));
    routes.extend(to_services);

    // The network's other subnets are on the link too. Those that do not fit are reached by the gateway.
    let mut first = Vec::new();
    for (index, &sibling) in subnet.siblings.iter().enumerate() {
        let sibling = on_link(sibling);
        if index >= SURE_SIBLINGS && first.len() + sibling.len() + routes.len() > room.min(255) {
            break;
        }
        first.extend(sibling);
    }
    options.insert(OptionCode::ClasslessStaticRoute, [first, routes].concat());
}

/// So many fit beside the most host routes, in a reply of 576 bytes.
const SURE_SIBLINGS: usize = 4;

fn octets(addresses: impl IntoIterator<Item = IpAddr>) -> Vec<u8> {
    let ipv4 = |address| match address {
        IpAddr::V4(address) => Some(address.octets()),
        IpAddr::V6(_) => None,
    };
    addresses.into_iter().filter_map(ipv4).flatten().collect()
}

#[test]
fn the_options_that_dhcproto_does_not_name_are_still_unnamed() {
    for code in [IPV6_ONLY, IPXE_FEATURES, WINDOWS_ROUTES] {
        assert_eq!(OptionCode::from(u8::from(code)), code);
    }
}
