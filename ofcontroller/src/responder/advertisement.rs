//! Router advertisements (RFC 4861), made for one guest at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv6Addr};

use deuteron_topology::{Ipv6Mode, Mac, Model, Port, Settings, Subnet, address_number, service};

use super::Context;
use super::dhcp6::dns_servers;
use super::frame::{ALL_NODES, Envelope, multicast_mac};
use crate::pipeline::matching::ROUTER_ADVERTISEMENT;

/// The longest that RFC 8319 allows, so that guests outlast an absent controller.
const ROUTER_SECONDS: u16 = u16::MAX;
const PREFIX_SECONDS: u32 = 7 * 86_400;
const HOP_LIMIT: u8 = 64;
const MANAGED: u8 = 0x80;
const OTHER_CONFIGURATION: u8 = 0x40;
const ON_LINK: u8 = 0x80;
const AUTONOMOUS: u8 = 0x40;
/// Keeps an advertisement within the smallest MTU.
const MOST_PREFIXES: usize = 24;

/// One advertisement comes from each router of the guest's subnets, and one with no default
/// route from the node's services for subnets that have none. Returns the routers.
pub fn advertise(context: &mut Context, guest: &Port) -> Option<BTreeSet<Mac>> {
    let (settings, model) = (context.compiler.settings(), context.model());
    let mtu = model.get(guest.network).filter(|network| network.admin_state_up)?.mtu;
    let mut by_router = BTreeMap::<Option<Mac>, BTreeMap<_, &Subnet>>::new();
    for subnet in guest
        .fixed_ips
        .iter()
        .filter(|fixed| fixed.ip_address.is_ipv6())
        .filter_map(|fixed| model.get(fixed.subnet_id))
    {
        let router = router_of(model, subnet);
        // An address mode alone means that a router outside advertises.
        if subnet.ipv6_ra_mode.is_some() || (subnet.ipv6_address_mode.is_none() && router.is_some()) {
            by_router.entry(router).or_default().insert(subnet.cidr, subnet);
        }
    }
    let routers = by_router.keys().flatten().copied().collect();
    for (router, subnets) in by_router {
        let subnets: Vec<_> = subnets.into_values().take(MOST_PREFIXES).collect();
        context.send_to_guest(guest, frame(settings, router, mtu, &subnets)?);
    }
    Some(routers)
}

/// Takes back the default route through a router that has gone.
pub fn withdraw(context: &mut Context, guest: &Port, router: Mac) {
    if let Some(frame) = envelope(router, router.link_local()).icmp(ROUTER_ADVERTISEMENT, 0, [0; 4], &[0; 8])
    {
        context.send_to_guest(guest, frame);
    }
}

/// The MAC of the working router interface that holds the subnet's gateway address.
fn router_of(model: &Model, subnet: &Subnet) -> Option<Mac> {
    let holder = model.holder(Subnet::addresses(subnet.id).claim(address_number(subnet.gateway_ip?)))?;
    let port: &Port = model.get(holder.id()?)?;
    (port.admin_state_up && model.get(port.interface_of()?)?.admin_state_up).then_some(port.mac)
}

fn frame(settings: &Settings, router: Option<Mac>, mtu: u16, subnets: &[&Subnet]) -> Option<Vec<u8>> {
    let (mac, source, seconds) = match router {
        Some(mac) => (mac, mac.link_local(), ROUTER_SECONDS),
        None => (service::MAC, service::link_local(settings.service_address), 0),
    };
    // The two timers are left to the guest.
    let mut body = vec![0; 8];
    add_option(&mut body, 1, &[&mac.0]);
    add_option(&mut body, 5, &[&[0; 2], &u32::from(mtu).to_be_bytes()]);
    let (mut flags, lifetime) = (0, PREFIX_SECONDS.to_be_bytes());
    for subnet in subnets {
        let IpAddr::V6(prefix) = subnet.cidr.network() else { continue };
        let (wish, kind) = match subnet.ipv6_ra_mode {
            Some(Ipv6Mode::Slaac) => (0, ON_LINK | AUTONOMOUS),
            Some(Ipv6Mode::Dhcpv6Stateless) => (OTHER_CONFIGURATION, ON_LINK | AUTONOMOUS),
            _ if subnet.enable_dhcp => (MANAGED | OTHER_CONFIGURATION, ON_LINK),
            _ => (0, ON_LINK),
        };
        flags |= wish;
        add_option(
            &mut body,
            3,
            &[&[subnet.cidr.prefix_len(), kind], &lifetime, &lifetime, &[0; 4], &prefix.octets()],
        );
    }
    let servers: Vec<u8> =
        dns_servers(settings, subnets.first()?).iter().flat_map(Ipv6Addr::octets).collect();
    add_option(&mut body, 25, &[&[0; 2], &lifetime, &servers]);

    let [high, low] = seconds.to_be_bytes();
    envelope(mac, source).icmp(ROUTER_ADVERTISEMENT, 0, [HOP_LIMIT, flags, high, low], &body)
}

fn envelope(mac: Mac, source: Ipv6Addr) -> Envelope {
    Envelope { from: (mac, source.into()), to: (multicast_mac(ALL_NODES), ALL_NODES.into()), hop_limit: 255 }
}

/// The parts and the two bytes before them must fill whole units of eight.
fn add_option(body: &mut Vec<u8>, kind: u8, parts: &[&[u8]]) {
    let data = parts.concat();
    body.extend([kind, ((data.len() + 2) / 8) as u8]);
    body.extend(data);
}
