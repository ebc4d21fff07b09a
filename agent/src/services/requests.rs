//! The answers to DHCP, DHCPv6, router solicitations, and packets that are too big for a tunnel.

use deuteron_packet::frame::Received;
use deuteron_packet::{dhcp4, dhcp6, icmp, router_advertisement};
use deuteron_protocol::LocalPort;
use deuteron_topology::{Mac, service};
use etherparse::icmpv6::TYPE_ROUTER_SOLICITATION;
use etherparse::{EtherType, Ethernet2Header, Ipv6HeaderSlice, TransportSlice};

enum Request {
    Dhcp4,
    Dhcp6,
    RouterSolicitation,
    TooBig { mtu: u16 },
}

fn kind_of(frame: &[u8]) -> Option<Request> {
    let (ethernet, packet) = Ethernet2Header::from_slice(frame).ok()?;
    // A tenant can give its router a MAC that looks like any slot's. Neighbour discovery for it then comes here
    // too, and only the address that the switch has put in tells it apart.
    if ethernet.ether_type == EtherType::IPV6
        && service::DISCOVERY.contains(&Ipv6HeaderSlice::from_slice(packet).ok()?.destination_addr())
    {
        return None;
    }
    if let Some(mtu) = service::exceeded_mtu(Mac(ethernet.source)) {
        return Some(Request::TooBig { mtu });
    }
    let Received { source, transport, .. } = Received::parse(frame)?;
    match transport? {
        TransportSlice::Udp(_) => Some(if source.is_ipv4() { Request::Dhcp4 } else { Request::Dhcp6 }),
        TransportSlice::Icmpv6(icmp) if icmp.type_u8() == TYPE_ROUTER_SOLICITATION => {
            Some(Request::RouterSolicitation)
        }
        _ => None,
    }
}

/// The slot of a request's sender, or `None` if the frame is no request.
pub fn slot_of(frame: &[u8]) -> Option<u16> {
    let &[.., high, low] = kind_of(frame).and(frame.first_chunk::<6>())?;
    Some(u16::from_be_bytes([high, low]))
}

pub fn answers(port: &LocalPort, request: &[u8]) -> Option<Vec<Vec<u8>>> {
    let config = port.dhcp.as_deref();
    Some(match kind_of(request)? {
        Request::Dhcp4 => vec![dhcp4::answer(config?, request)?],
        Request::Dhcp6 => vec![dhcp6::answer(config?, request)?],
        Request::RouterSolicitation => router_advertisement::advertisements(config?).into_values().collect(),
        Request::TooBig { mtu } => {
            vec![icmp::too_big(request.get(Ethernet2Header::LEN..)?, mtu, (service::MAC, port.mac?))?]
        }
    })
}

#[cfg(test)]
mod tests {
    use etherparse::PacketBuilder;

    use super::*;

    #[test]
    fn a_solicitation_for_a_router_with_a_slots_mac_does_not_speak_for_that_slot() {
        let sent_to = |address: [u8; 16], version: u8| {
            let ethernet = PacketBuilder::ethernet2(service::too_big_mac(1450).0, service::caller_mac(7).0);
            let mut frame = Vec::new();
            ethernet
                .ipv6([1; 16], address, 255)
                .icmpv6_raw(135, 0, [0; 4])
                .write(&mut frame, &[2; 16])
                .unwrap();
            frame[Ethernet2Header::LEN] = version << 4;
            slot_of(&frame)
        };
        assert_eq!(sent_to([2; 16], 6), Some(7));
        // The switch goes by the EtherType, whatever version the packet claims.
        for version in [4, 6] {
            assert_eq!(sent_to(service::DISCOVERY.network().octets(), version), None);
        }
    }

    #[test]
    fn no_port_can_have_the_mac_that_marks_a_packet_as_too_big() {
        assert!(service::too_big_mac(1450).is_multicast());
    }
}
