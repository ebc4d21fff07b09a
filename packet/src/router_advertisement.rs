//! Router advertisements (RFC 4861): ours, made for one guest at a time, and those of routers outside.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use deuteron_topology::dhcp::{PortConfig, SubnetConfig, octets};
use deuteron_topology::{Advertised, Ipv6Mode, Mac, Preference, service};
use etherparse::icmpv6::TYPE_ROUTER_ADVERTISEMENT as ROUTER_ADVERTISEMENT;
use etherparse::{NetSlice, SlicedPacket, TransportSlice};

use super::frame::{ALL_NODES, FrameAddresses, multicast_mac};

/// The time between unsolicited advertisements.
pub const INTERVAL: Duration = Duration::from_secs(200);
/// The longest that RFC 8319 allows, so that guests outlast an absent agent.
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

/// A guest's advertisements by their routers' MACs. Subnets that have no router are under `None`, and their
/// advertisement comes from the node's services, with no default route.
pub type Advertisements = BTreeMap<Option<Mac>, Vec<u8>>;

pub fn advertisements(port: &PortConfig) -> Advertisements {
    let mut by_router = BTreeMap::<_, BTreeMap<_, &SubnetConfig>>::new();
    for (subnet, _) in &port.subnets {
        // An address mode alone means that a router outside advertises.
        if subnet.ra_mode.is_some() || (subnet.address_mode.is_none() && subnet.router.is_some()) {
            by_router.entry(subnet.router).or_default().insert(subnet.cidr, subnet);
        }
    }
    let advertisement = |(router, subnets): (_, BTreeMap<_, _>)| {
        Some((router, frame(router, &Vec::from_iter(subnets.into_values().take(MAX_PREFIXES)))?))
    };
    by_router.into_iter().filter_map(advertisement).collect()
}

/// Takes back the default route through a router that has gone.
pub fn withdrawal(router: Mac) -> Option<Vec<u8>> {
    addresses(router, router.link_local()).icmp(ROUTER_ADVERTISEMENT, 0, [0; 4], &[0; 8])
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

fn frame(router: Option<Mac>, subnets: &[&SubnetConfig]) -> Option<Vec<u8>> {
    let SubnetConfig { settings, mtu, .. } = subnets.first()?;
    let (mac, source, seconds) = match router {
        Some(mac) => (mac, mac.link_local(), ROUTER_SECONDS),
        None => (service::MAC, service::link_local(settings.service_address), 0),
    };
    // The two timers are left to the guest.
    let mut body = vec![0; 8];
    add_option(&mut body, 1, &[&mac.0]);
    add_option(&mut body, 5, &[&[0; 2], &u32::from(*mtu).to_be_bytes()]);
    let (mut flags, lifetime) = (0, PREFIX_SECONDS.to_be_bytes());
    for subnet in subnets {
        let IpAddr::V6(prefix) = subnet.cidr.network() else { continue };
        let (wish, kind) = match subnet.ra_mode {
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
    let servers: Vec<u8> = resolvers(subnets).into_iter().flat_map(octets).collect();
    if !servers.is_empty() {
        add_option(&mut body, 25, &[&[0; 2], &lifetime, &servers]);
    }

    let [high, low] = seconds.to_be_bytes();
    addresses(mac, source).icmp(ROUTER_ADVERTISEMENT, 0, [HOP_LIMIT, flags, high, low], &body)
}

/// The DNS servers of all the subnets. The node's own is used only if no subnet names any.
fn resolvers(subnets: &[&SubnetConfig]) -> Vec<IpAddr> {
    let any_has_own = subnets.iter().any(|subnet| subnet.has_own_resolvers);
    let deciding = subnets.iter().filter(|subnet| subnet.has_own_resolvers == any_has_own);
    let mut seen = BTreeSet::new();
    let named = deciding.flat_map(|subnet| &subnet.resolvers).copied();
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
