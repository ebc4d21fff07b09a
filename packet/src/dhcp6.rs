//! The DHCPv6 server (RFC 8415), stateful and stateless. It keeps no leases.
//!
//! Only the names of messages and options come from `dhcproto`, because its decoder (0.15) is not safe for guests'
//! packets. In a debug build, a jumbo frame of nested options overflowed the stack, and an empty status code panicked.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr};

use deuteron_topology::dhcp::{Client, DhcpSettings, PortConfig, SubnetConfig, encode_domain, octets, wrap6};
use deuteron_topology::{Family, Ipv6Mode, service};
use dhcproto::v6::{MessageType, OptionCode};

use super::frame::{FrameAddresses, Received};

const SUCCESS: [u8; 2] = [0, 0];
const NOT_ON_LINK: [u8; 2] = [0, 4];
/// The server, and not the client, puts the name into DNS (RFC 4704).
const SERVER_UPDATES: u8 = 1;
const MIN_REFRESH: u32 = 600;
const MAX_ID_BYTES: usize = 130;
const MAX_ADDRESSES: usize = 16;
/// What fits the smallest IPv6 MTU.
const MAX_REPLY_BYTES: usize = 1280 - 48;

pub fn answer(port: &PortConfig, frame: &[u8]) -> Option<Vec<u8>> {
    let received = Received::parse(frame)?;
    let (&[kind, transaction @ ..], rest) = received.udp()?.1.split_first_chunk::<4>()?;
    let kind = MessageType::from(kind);
    let options: BTreeMap<_, _> = read_options(rest)?.into_iter().collect();
    let server_id = [&[0, 3, 0, 1][..], &service::MAC.0].concat();
    if options.get(&OptionCode::ServerId).is_some_and(|&id| id != server_id) {
        return None;
    }
    let served = Vec::from_iter(port.served_addresses().filter_map(|(it, subnet)| Some((ipv6(it)?, subnet))));
    // A guest on a SLAAC subnet alone has no need to ask.
    let subnet = served.iter().map(|it| it.1).min_by_key(|it| it.ipv6_mode() == Some(Ipv6Mode::Slaac))?;
    let settings = &*subnet.settings;
    let is_stateful =
        |subnet: &SubnetConfig| subnet.ipv6_mode().is_none_or(|it| it == Ipv6Mode::Dhcpv6Stateful);
    let leased = served.iter().filter(|(_, subnet)| is_stateful(subnet)).map(|&(address, _)| address);
    let leased: Vec<_> = leased.take(MAX_ADDRESSES).collect();
    let association = options.get(&OptionCode::IANA).and_then(|data| data.split_first_chunk::<12>());
    let held = association.and_then(|(_, rest)| read_options(rest)).into_iter().flatten();
    let held =
        held.filter(|&(code, _)| code == OptionCode::IAAddr).filter_map(|(_, data)| data.first_chunk::<16>());
    let stale: Vec<_> = held
        .map(|&octets| Ipv6Addr::from(octets))
        .filter(|held| !leased.contains(held))
        .take(MAX_ADDRESSES)
        .collect();

    let is_offer = kind == MessageType::Solicit && !options.contains_key(&OptionCode::RapidCommit);
    let reply_kind = if is_offer { MessageType::Advertise } else { MessageType::Reply };
    let mut reply = [&[reply_kind.into()][..], &transaction].concat();
    add(&mut reply, OptionCode::ServerId, &server_id);
    if let Some(id) = options.get(&OptionCode::ClientId).filter(|id| id.len() <= MAX_ID_BYTES) {
        add(&mut reply, OptionCode::ClientId, id);
    }
    match kind {
        MessageType::Solicit | MessageType::Request | MessageType::Renew | MessageType::Rebind => {
            leased.first()?;
            match kind {
                // The highest preference spares the client its wait for other servers.
                MessageType::Solicit if is_offer => add(&mut reply, OptionCode::Preference, &[255]),
                MessageType::Solicit => add(&mut reply, OptionCode::RapidCommit, &[]),
                _ => {}
            }
            let stale = if kind == MessageType::Solicit { &[] } else { stale.as_slice() };
            add(
                &mut reply,
                OptionCode::IANA,
                &lease(&association?.0[..4], settings.lease_seconds, &leased, stale),
            );
        }
        MessageType::Confirm if !stale.is_empty() => add(&mut reply, OptionCode::StatusCode, &NOT_ON_LINK),
        MessageType::Confirm | MessageType::Release | MessageType::Decline => {
            add(&mut reply, OptionCode::StatusCode, &SUCCESS)
        }
        MessageType::InformationRequest => {}
        _ => return None,
    }
    let is_ipxe = options.get(&OptionCode::UserClass).is_some_and(|class| class.ends_with(b"iPXE"));
    let own = settings.own_address(Family::V6);
    let mut configuration = BTreeMap::from([
        (OptionCode::DomainNameServers, subnet.resolvers.iter().copied().flat_map(octets).collect()),
        (OptionCode::DomainSearchList, encode_domain(&settings.domain).unwrap_or_default()),
    ]);
    let requested = options.get(&OptionCode::ORO).copied().unwrap_or_default();
    let wants_name = options.contains_key(&OptionCode::ClientFqdn)
        || requested.chunks(2).any(|it| it == u16::from(OptionCode::ClientFqdn).to_be_bytes());
    if kind == MessageType::InformationRequest {
        configuration.insert(
            OptionCode::InformationRefreshTime,
            settings.lease_seconds.max(MIN_REFRESH).to_be_bytes().into(),
        );
    } else if let Some(&address) = leased.first().filter(|_| wants_name) {
        configuration.extend(full_name(settings, port, address).map(|name| (OptionCode::ClientFqdn, name)));
    }
    let client = Client { port, subnet: subnet.id, is_ipxe, vendor_class: &[], server: own, resolver: own };
    configuration.extend(client.extra_options().into_iter().map(|(code, data)| (code.into(), data)));
    for (code, data) in configuration {
        if !data.is_empty() && reply.len() + 4 + data.len() <= MAX_REPLY_BYTES {
            add(&mut reply, code, &data);
        }
    }
    let from = (service::MAC, own);
    FrameAddresses { from, to: (received.source_mac, received.source), hop_limit: 64 }.udp(547, 546, &reply)
}

fn full_name(settings: &DhcpSettings, port: &PortConfig, address: Ipv6Addr) -> Option<Vec<u8>> {
    let named = Some(port.host_name.as_str()).filter(|name| !name.is_empty());
    let host = named.map_or_else(|| format!("host-{address}").replace(':', "-"), str::to_owned);
    Some([vec![SERVER_UPDATES], encode_domain(&format!("{host}.{}", settings.domain))?].concat())
}

/// An association's body. An address that is no longer the port's gets a lifetime of zero.
fn lease(association: &[u8], seconds: u32, leased: &[Ipv6Addr], stale: &[Ipv6Addr]) -> Vec<u8> {
    let timers = if seconds == u32::MAX { [seconds; 2] } else { [seconds / 2, seconds - seconds / 5] };
    let mut body = [association, &timers[0].to_be_bytes(), &timers[1].to_be_bytes()].concat();
    for (addresses, lifetime) in [(leased, seconds.to_be_bytes()), (stale, [0; 4])] {
        for address in addresses {
            add(&mut body, OptionCode::IAAddr, &[&address.octets()[..], &lifetime, &lifetime].concat());
        }
    }
    body
}

fn add(message: &mut Vec<u8>, code: OptionCode, data: &[u8]) {
    message.extend(wrap6(code.into(), data));
}

fn read_options(mut rest: &[u8]) -> Option<Vec<(OptionCode, &[u8])>> {
    let mut options = Vec::new();
    while let Some((&[a, b, c, d], after)) = rest.split_first_chunk() {
        let (data, after) = after.split_at_checked(u16::from_be_bytes([c, d]).into())?;
        options.push((u16::from_be_bytes([a, b]).into(), data));
        rest = after;
    }
    rest.is_empty().then_some(options)
}

fn ipv6(address: IpAddr) -> Option<Ipv6Addr> {
    if let IpAddr::V6(address) = address { Some(address) } else { None }
}
