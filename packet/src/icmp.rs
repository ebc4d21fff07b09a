//! ICMP errors.

use deuteron_topology::{Family, Mac};
use etherparse::{IpNumber, LaxIpSlice};

use crate::frame::FrameAddresses;

/// What is left of each family's smallest MTU after an error's headers.
const MAX_QUOTED_V4: u16 = 576 - 28;
const MAX_QUOTED_V6: u16 = 1280 - 48;
/// The most that an error quotes, with an Ethernet header.
pub const MAX_QUOTED_FRAME: u16 = 14 + MAX_QUOTED_V6;

/// As much of a packet as an error about it carries.
pub fn quote(original: &[u8], family: Family) -> &[u8] {
    &original[..original.len().min(family.pick(MAX_QUOTED_V4, MAX_QUOTED_V6).into())]
}

/// No error is sent about an error, a later fragment, or a sender that is not one host (RFC 1812, RFC 4443).
pub fn deserves_error(ip: &LaxIpSlice, is_too_big: bool) -> bool {
    let payload = ip.payload();
    let is_later_fragment = ip.ipv4().is_some_and(|ip| ip.header().fragments_offset().value() > 0);
    let is_error = match (payload.ip_number, payload.payload.first()) {
        // An IPv6 sender must be told that its fragments are too big, whatever they hold.
        _ if payload.fragmented && ip.ipv6().is_some() => !is_too_big,
        (IpNumber::ICMP, Some(kind)) => [3, 4, 5, 11, 12].contains(kind),
        (IpNumber::IPV6_ICMP, Some(&kind)) => kind < 128,
        _ => false,
    };
    !(is_later_fragment || is_error || ip.source_addr().is_multicast() || ip.source_addr().is_unspecified())
}

/// The packet-too-big error for a packet that must not be fragmented. `original` may be cut short. The error
/// comes from the packet's destination, because an agent does not know the routers' addresses.
pub fn too_big(original: &[u8], mtu: u16, (from, to): (Mac, Mac)) -> Option<Vec<u8>> {
    let (ip, _) = LaxIpSlice::from_slice(original).ok()?;
    (ip.ipv4().is_none_or(|ip| ip.header().dont_fragment()) && deserves_error(&ip, true)).then_some(())?;
    let family = Family::from(ip.source_addr());
    let (kind, code) = family.pick((3, 4), (2, 0));
    let addresses =
        FrameAddresses { from: (from, ip.destination_addr()), to: (to, ip.source_addr()), hop_limit: 64 };
    addresses.icmp(kind, code, u32::from(mtu).to_be_bytes(), quote(original, family))
}

#[cfg(test)]
mod tests {
    use etherparse::{PacketBuilder, SlicedPacket, TransportSlice};

    use super::*;

    fn error_for(
        builder: etherparse::PacketBuilderStep<etherparse::IpHeaders>,
        may_fragment: bool,
    ) -> Option<Vec<u8>> {
        let mut packet = Vec::new();
        builder.udp(1, 2).write(&mut packet, &[0; 8000]).unwrap();
        if may_fragment {
            packet[6] = 0;
        }
        let frame = too_big(&packet[..usize::from(MAX_QUOTED_FRAME) - 14], 1450, (Mac::ZERO, Mac::ZERO))?;
        let message = match SlicedPacket::from_ethernet(&frame).unwrap().transport? {
            TransportSlice::Icmpv4(icmp) => icmp.slice(),
            TransportSlice::Icmpv6(icmp) => icmp.slice(),
            _ => return None,
        };
        assert!(packet.starts_with(&message[8..]));
        Some([&message[..2], &message[4..8]].concat())
    }

    #[test]
    fn the_start_of_a_packet_is_enough_for_its_error() {
        let v4 = || PacketBuilder::ipv4([10, 0, 0, 1], [10, 0, 1, 1], 64);
        assert_eq!(error_for(v4(), false).unwrap(), [3, 4, 0, 0, 5, 170]);
        assert_eq!(
            error_for(PacketBuilder::ipv6([1; 16], [2; 16], 64), false).unwrap(),
            [2, 0, 0, 0, 5, 170]
        );
        assert_eq!(error_for(v4(), true), None);
    }
}
