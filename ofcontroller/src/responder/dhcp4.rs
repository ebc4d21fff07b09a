//! The DHCPv4 server. It keeps no leases: a port's address is in the model.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use deuteron_topology::dhcp::{NEXT_SERVER, encode_route};
use deuteron_topology::{Mac, Model, Network, Port, Settings, Subnet, service};
use ipnet::{IpNet, Ipv4Net};

use super::dhcp4_message::{Reply, Request};
use super::frame::{Envelope, Received};

const DISCOVER: u8 = 1;
const OFFER: u8 = 2;
const REQUEST: u8 = 3;
const ACK: u8 = 5;
const NAK: u8 = 6;
const INFORM: u8 = 8;

const NETMASK: u8 = 1;
const ROUTER: u8 = 3;
const DNS_SERVERS: u8 = 6;
const HOST_NAME: u8 = 12;
const DOMAIN_NAME: u8 = 15;
const MTU: u8 = 26;
const BROADCAST: u8 = 28;
const REQUESTED_ADDRESS: u8 = 50;
const LEASE_TIME: u8 = 51;
const MESSAGE_TYPE: u8 = 53;
const SERVER_ID: u8 = 54;
const WISH_LIST: u8 = 55;
const LARGEST_MESSAGE: u8 = 57;
const RENEWAL_TIME: u8 = 58;
const REBINDING_TIME: u8 = 59;
const CLIENT_ID: u8 = 61;
const BOOT_FILE: u8 = 67;
const USER_CLASS: u8 = 77;
const ROUTES: u8 = 121;
const IPXE_FEATURES: u8 = 175;
const WINDOWS_ROUTES: u8 = 249;

/// When a reply cannot hold everything, these go in first.
const ESSENTIAL: [u8; 6] = [LEASE_TIME, NETMASK, ROUTER, MTU, DNS_SERVERS, ROUTES];
const IP_AND_UDP_BYTES: usize = 28;

/// The frame that answers a guest's request, if it deserves one.
pub fn answer(settings: &Settings, model: &Model, port: &Port, frame: &[u8]) -> Option<Vec<u8>> {
    let received = Received::parse(frame)?;
    let request = Request::parse(received.udp()?.1)?;
    if request.client_mac() != port.mac {
        return None;
    }
    let asked = request.address_option(REQUESTED_ADDRESS).or(request.client_address());
    let leases =
        port.fixed_ips.iter().filter_map(|fixed| match (fixed.ip_address, model.get(fixed.subnet_id)?) {
            (IpAddr::V4(address), subnet) if subnet.enable_dhcp => Some((address, subnet)),
            _ => None,
        });
    let (address, subnet) = leases.min_by_key(|&(address, _)| Some(address) != asked)?;
    let servers = servers(settings, model, subnet);
    let named = request.address_option(SERVER_ID);
    let &(server_mac, server) = servers.iter().min_by_key(|(_, server)| Some(*server) != named)?;
    let is_for_us = named.is_none_or(|named| named == server);
    let (kind, lease) = match *request.option(MESSAGE_TYPE)? {
        [DISCOVER] => (OFFER, Some(address)),
        [REQUEST] if is_for_us && asked == Some(address) => (ACK, Some(address)),
        [REQUEST] if is_for_us => (NAK, None),
        [INFORM] => (ACK, None),
        _ => return None,
    };

    let mtu = model.get(port.network)?.mtu;
    let largest =
        request.option(LARGEST_MESSAGE).and_then(|size| size.try_into().ok()).map(u16::from_be_bytes);
    let limit = usize::from(largest.unwrap_or(mtu).min(mtu).max(576)) - IP_AND_UDP_BYTES;
    let mut reply = Reply::to(&request, lease.unwrap_or(Ipv4Addr::UNSPECIFIED), limit);
    reply.add(MESSAGE_TYPE, &[kind]);
    reply.add(SERVER_ID, &server.octets());
    if kind != NAK {
        let mut options = standard_options(settings, model, subnet, address, mtu);
        if let Some(name) = port.dns_name.split('.').next().filter(|name| !name.is_empty()) {
            options.insert(HOST_NAME, name.into());
        }
        add_extra_options(&mut options, settings, port, &request, &mut reply);
        if lease.is_none() {
            options.retain(|code, _| ![LEASE_TIME, RENEWAL_TIME, REBINDING_TIME].contains(code));
        }
        let wishes = request.option(WISH_LIST).unwrap_or_default();
        if wishes.contains(&WINDOWS_ROUTES) && !wishes.contains(&ROUTES) {
            options.extend(options.get(&ROUTES).cloned().map(|routes| (WINDOWS_ROUTES, routes)));
        }
        let mut options: Vec<_> = options.into_iter().collect();
        options.sort_by_key(|(code, _)| {
            (
                ESSENTIAL.iter().position(|first| first == code).unwrap_or(ESSENTIAL.len()),
                !wishes.contains(code),
            )
        });
        for (code, data) in options {
            if !reply.add(code, &data) {
                tracing::debug!(port = %port.id, code, limit, "a DHCP option does not fit the client's largest message");
            }
        }
    }
    reply.add(CLIENT_ID, request.option(CLIENT_ID).unwrap_or_default());

    let to = match request.client_address() {
        Some(current) if kind != NAK => (received.source_mac, current),
        None if kind != NAK && !request.wants_broadcast() => (port.mac, address),
        _ => (Mac::BROADCAST, Ipv4Addr::BROADCAST),
    };
    let from = (server_mac, server.into());
    Envelope { from, to: (to.0, to.1.into()), hop_limit: 64 }.udp(67, 68, &reply.finish())
}

/// Who may answer on the subnet, best first: its DHCP ports, then the services' address.
fn servers(settings: &Settings, model: &Model, subnet: &Subnet) -> Vec<(Mac, Ipv4Addr)> {
    let ports =
        model.referrers::<Port>(Network::dhcp_ports(subnet.network)).filter(|port| port.admin_state_up);
    let addresses = ports.flat_map(|port| {
        port.fixed_ips.iter().filter_map(|fixed| match fixed.ip_address {
            IpAddr::V4(address) if fixed.subnet_id == subnet.id => Some((port.mac, address)),
            _ => None,
        })
    });
    addresses.chain([(service::MAC, settings.service_address)]).collect()
}

type Options = BTreeMap<u8, Vec<u8>>;

fn standard_options(
    settings: &Settings,
    model: &Model,
    subnet: &Subnet,
    address: Ipv4Addr,
    mtu: u16,
) -> Options {
    let own = [settings.service_address.into()];
    let servers = if subnet.dns_nameservers.is_empty() { &own } else { subnet.dns_nameservers.as_slice() };
    let lease = settings.dhcp_lease_seconds;
    let mut options = Options::from([
        (NETMASK, octets([subnet.cidr.netmask()])),
        (BROADCAST, octets([subnet.cidr.broadcast()])),
        (ROUTER, octets(subnet.gateway_ip)),
        (DNS_SERVERS, octets(servers.iter().copied())),
        (HOST_NAME, format!("host-{address}").replace('.', "-").into()),
        (DOMAIN_NAME, settings.dns_domain.clone().into()),
        (MTU, mtu.to_be_bytes().into()),
        (LEASE_TIME, lease.to_be_bytes().into()),
        (ROUTES, routes(model, subnet)),
    ]);
    if lease != u32::MAX {
        options.insert(RENEWAL_TIME, (lease / 2).to_be_bytes().into());
        options.insert(REBINDING_TIME, (lease - lease / 8).to_be_bytes().into());
    }
    options
}

/// Lays the port's own options over the standard ones, and completes the routes to match.
fn add_extra_options(
    options: &mut Options,
    settings: &Settings,
    port: &Port,
    request: &Request,
    reply: &mut Reply,
) {
    let is_ipxe = request.option(IPXE_FEATURES).is_some() || request.option(USER_CLASS) == Some(b"iPXE");
    let extras = port.extra_dhcp_opts.iter().filter(|extra| extra.ip_version == 4);
    for extra in extras.filter_map(|extra| extra.encode().ok()) {
        if extra.ipxe.is_some_and(|wanted| wanted != is_ipxe) {
            continue;
        }
        if extra.code == NEXT_SERVER {
            reply.set_next_server(&extra.data);
            continue;
        }
        let code = extra.code as u8;
        if code == LEASE_TIME {
            options.retain(|code, _| ![RENEWAL_TIME, REBINDING_TIME].contains(code));
        }
        if code == BOOT_FILE {
            reply.set_boot_file(&extra.data);
        }
        options.insert(code, extra.data);
    }

    let router = options.get(&ROUTER).and_then(|routers| routers.first_chunk::<4>().copied());
    let routes = options.entry(ROUTES).or_default();
    // A client that gets routes ignores the router option (RFC 3442).
    if let Some(router) = router.filter(|_| !has_default_route(routes)) {
        routes.extend(encode_route(Ipv4Net::default(), router.into()));
    }
    // The services are reached directly, with or without a router.
    routes.extend(encode_route(settings.service_address.into(), Ipv4Addr::UNSPECIFIED));
}

/// The subnet's own routes, and as on-link what else the network holds.
fn routes(model: &Model, subnet: &Subnet) -> Vec<u8> {
    let siblings = model.referrers::<Subnet>(subnet.network).filter(|other| other.id != subnet.id);
    let far_gateway = subnet.gateway_ip.filter(|gateway| !subnet.cidr.contains(gateway));
    let on_link =
        far_gateway.map(IpNet::from).into_iter().chain(siblings.map(|other| other.cidr).take(MOST_SIBLINGS));
    let on_link = on_link.map(|destination| (destination, Ipv4Addr::UNSPECIFIED.into()));
    on_link
        .chain(subnet.host_routes.iter().map(|route| (route.destination, route.nexthop)))
        .flat_map(|route| match route {
            (IpNet::V4(destination), IpAddr::V4(nexthop)) => encode_route(destination, nexthop),
            _ => Vec::new(),
        })
        .collect()
}

/// More would crowd the tenant's own routes out of a 576-byte reply; the rest are reached by the gateway.
const MOST_SIBLINGS: usize = 4;

fn has_default_route(mut routes: &[u8]) -> bool {
    while let Some(&prefix_length) = routes.first() {
        if prefix_length == 0 {
            return true;
        }
        routes = routes.get(5 + usize::from(prefix_length.div_ceil(8))..).unwrap_or_default();
    }
    false
}

fn octets(addresses: impl IntoIterator<Item = IpAddr>) -> Vec<u8> {
    let ipv4 = |address| match address {
        IpAddr::V4(address) => Some(address.octets()),
        IpAddr::V6(_) => None,
    };
    addresses.into_iter().filter_map(ipv4).flatten().collect()
}
