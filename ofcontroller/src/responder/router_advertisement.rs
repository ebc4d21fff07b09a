//! Router advertisements (RFC 4861): ours, made for one guest at a time, and those of routers outside.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv6Addr};

use deuteron_topology::dhcp::octets;
use deuteron_topology::{
    Advertised, Ipv6Mode, Mac, Model, Port, Preference, Settings, Subnet, address_number, service,
};
use etherparse::{NetSlice, SlicedPacket, TransportSlice};

use super::Context;
use super::frame::{ALL_NODES, FrameAddresses, multicast_mac};
use crate::pipeline::matching::ROUTER_ADVERTISEMENT;

/// The longest that RFC 8319 allows, so that guests outlast an absent controller.
const ROUTER_SECONDS: u16 = u16::MAX;
const PREFIX_SECONDS: u32 = 7 * 86_400;
const HOP_LIMIT: u8 = 64;
const MANAGED: u8 = 0x80;
const OTHER_CONFIGURATION: u8 = 0x40;
const ON_LINK: u8 = 0x80;
const AUTONOMOUS: u8 = 0x40;
/// These keep an advertisement within the smallest MTU.
const MAX_PREFIXES: usize = 24;
const MAX_RESOLVERS: usize = 24;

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
        let subnets: Vec<_> = subnets.into_values().take(MAX_PREFIXES).collect();
        context.send_to_guest(guest, frame(settings, router, mtu, &subnets)?);
    }
    Some(routers)
}

/// Takes back the default route through a router that has gone.
pub fn withdraw(context: &mut Context, guest: &Port, router: Mac) {
    if let Some(frame) = addresses(router, router.link_local()).icmp(ROUTER_ADVERTISEMENT, 0, [0; 4], &[0; 8])
    {
        context.send_to_guest(guest, frame);
    }
}

/// The sender of a valid advertisement (RFC 4861, 6.1.2), its MAC, and what it says of itself.
pub fn read(frame: &[u8]) -> Option<(IpAddr, Mac, Advertised)> {
    let packet = SlicedPacket::from_ethernet(frame).ok()?;
    let (NetSlice::Ipv6(ip), TransportSlice::Icmpv6(icmp)) = (packet.net?, packet.transport?) else {
        return None;
    };
    let header = ip.header();
    // Extension headers are a known way past the filters of switches (RFC 7113).
    let is_valid = ip.extensions().is_empty()
        && header.hop_limit() == 255
        && header.source_addr().is_unicast_link_local()
        && (icmp.type_u8(), icmp.code_u8()) == (ROUTER_ADVERTISEMENT, 0)
        && icmp.is_checksum_valid(header.source(), header.destination());
    let (mut mac, mut options) = (frame.get(6..12)?, icmp.payload().get(8..).filter(|_| is_valid)?);
    while !options.is_empty() {
        let units = options.get(1).filter(|&&units| units > 0)?;
        let (option, rest) = options.split_at_checked(8 * usize::from(*units))?;
        mac = option.strip_prefix(&[1, 1]).unwrap_or(mac);
        options = rest;
    }
    let mac = Some(Mac(mac.try_into().ok()?)).filter(|mac| *mac != Mac::ZERO && !mac.is_multicast())?;
    let [_, flags, high, low] = icmp.bytes5to8();
    let preference = match flags >> 3 & 0b11 {
        0b01 => Preference::High,
        0b11 => Preference::Low,
        _ => Preference::Medium,
    };
    let lifetime_seconds = u16::from_be_bytes([high, low]);
    Some((header.source_addr().into(), mac, Advertised { preference, lifetime_seconds }))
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
    let servers: Vec<u8> = resolvers(settings, subnets).into_iter().flat_map(octets).collect();
    if !servers.is_empty() {
        add_option(&mut body, 25, &[&[0; 2], &lifetime, &servers]);
    }

    let [high, low] = seconds.to_be_bytes();
    addresses(mac, source).icmp(ROUTER_ADVERTISEMENT, 0, [HOP_LIMIT, flags, high, low], &body)
}

/// The DNS servers of all the subnets. The node's own is used only if no subnet names any.
fn resolvers(settings: &Settings, subnets: &[&Subnet]) -> Vec<IpAddr> {
    let own = service::link_local(settings.service_address).into();
    let has_say = |subnet: &Subnet| !subnet.dns_nameservers.is_empty();
    if !subnets.iter().any(|subnet| has_say(subnet)) {
        return vec![own];
    }
    let mut seen = BTreeSet::new();
    let named = subnets.iter().filter(|subnet| has_say(subnet)).flat_map(|subnet| subnet.resolvers(own));
    named.filter(|&server| seen.insert(server)).take(MAX_RESOLVERS).collect()
}

fn addresses(mac: Mac, source: Ipv6Addr) -> FrameAddresses {
    FrameAddresses {
        from: (mac, source.into()),
        to: (multicast_mac(ALL_NODES), ALL_NODES.into()),
        hop_limit: 255,
    }
}

/// The parts and the two bytes before them must fill whole units of eight.
fn add_option(body: &mut Vec<u8>, kind: u8, parts: &[&[u8]]) {
    let data = parts.concat();
    body.extend([kind, ((data.len() + 2) / 8) as u8]);
    body.extend(data);
}
