//! A router's ICMP errors, and the fragmenting that a switch cannot do.

use std::net::IpAddr;

use deuteron_openflow::PacketIn;
use deuteron_topology::{Family, Id, Mac, Network, Node, Router};
use etherparse::{IpFragOffset, Ipv4Header, LaxIpSlice};

use super::{Context, resume};
use crate::pipeline::matching::{actions, clear, set_flag};
use crate::pipeline::register::{
    DNATED, ENTRY, FROM_OUTSIDE, ROUTER, SCOPES, TO_SMALLER_MTU, TOO_BIG, TRANSLATED, TRUSTED,
};
use crate::pipeline::router_ports::RouterPorts;
use crate::pipeline::{Punt, Table, resubmit};
use deuteron_packet::frame::FrameAddresses;
use deuteron_packet::icmp::{deserves_error, quote};

pub const ETHERNET_HEADER: usize = 14;

/// `network` is the one that the packet was about to enter.
pub fn send_error(
    context: &mut Context,
    node: Id<Node>,
    network: &Network,
    packet: &PacketIn,
    reason: Punt,
) -> Option<()> {
    let (ethernet, original) = packet.packet.split_at_checked(ETHERNET_HEADER)?;
    let (ip, _) = LaxIpSlice::from_slice(original).ok()?;
    let mtu = match reason {
        Punt::TooBigForTunnel => network.mtu.min(context.compiler.settings().tunnel_mtu),
        _ => network.mtu,
    };
    let (fits, is_too_big) =
        (original.len() <= mtu.into(), matches!(reason, Punt::TooBig | Punt::TooBigForTunnel));
    if is_too_big && ip.ipv4().is_some_and(|ip| fits || !ip.header().dont_fragment()) {
        for fragment in if fits { vec![original.to_vec()] } else { fragments(original, mtu)? } {
            context.send(
                node,
                [ethernet, &fragment].concat(),
                actions![resume(packet), clear(TOO_BIG), clear(TO_SMALLER_MTU), resubmit(Table::PostRouting)],
            );
        }
        return Some(());
    }
    if !deserves_error(&ip, is_too_big) {
        return None;
    }
    let family = Family::from(ip.source_addr());
    let (kind, code, rest) = match (reason, family) {
        (Punt::TimeExceeded, _) => (family.pick(11, 3), 0, 0),
        (Punt::PortUnreachable, Family::V4) => (3, 3, 0),
        (Punt::PortUnreachable, Family::V6) => (1, 4, 0),
        (_, Family::V4) => (3, 4, u32::from(mtu)),
        (_, Family::V6) => (2, 0, u32::from(mtu)),
    };
    // After NAT the error must look like the inside host's own, so that conntrack translates it back.
    let is_translated = [TRANSLATED, DNATED].into_iter().any(|flag| packet.metadata.get_bits(flag) == 1);
    let from = if is_translated || reason == Punt::PortUnreachable {
        ip.destination_addr()
    } else {
        entry_address(context, packet, family)?
    };
    // Routing fills in the MACs.
    let addresses =
        FrameAddresses { from: (Mac::ZERO, from), to: (Mac::ZERO, ip.source_addr()), hop_limit: 64 };
    let flags = [clear(TOO_BIG), clear(FROM_OUTSIDE), clear(TRANSLATED), clear(SCOPES)];
    let route =
        actions![resume(packet), flags, (!is_translated).then(|| set_flag(TRUSTED)), resubmit(Table::Route)];
    context.send(node, addresses.icmp(kind, code, rest.to_be_bytes(), quote(original, family))?, route);
    Some(())
}

/// The router's address on the network that the packet came from.
fn entry_address(context: &Context, packet: &PacketIn, family: Family) -> Option<IpAddr> {
    let router: &Router = context.keyed(packet.metadata.get_bits(ROUTER))?;
    let router_ports = RouterPorts::of(&context.compiler.view(), router);
    let is_entry = |key| u128::from(key) == packet.metadata.get_bits(ENTRY);
    router_ports
        .all
        .iter()
        .filter_map(|router_port| Some((router_port, router_port.address(family)?)))
        .min_by_key(|(router_port, _)| !is_entry(router_port.network.key))
        .map(|(_, address)| address)
}

/// Cuts an IPv4 packet into equal parts, since conntrack distrusts small fragments.
pub fn fragments(packet: &[u8], mtu: u16) -> Option<Vec<Vec<u8>>> {
    let (whole, rest) = Ipv4Header::from_slice(packet).ok()?;
    let payload = rest.get(..usize::from(whole.payload_len().ok()?))?;
    let room =
        usize::from(mtu).checked_sub(whole.header_len()).map(|room| room / 8).filter(|&units| units > 0)?;
    let units = payload.len().div_ceil(8).max(1);
    let size = 8 * units.div_ceil(units.div_ceil(room));
    let fragment = |(index, part): (usize, &[u8])| {
        let mut header = whole.clone();
        let offset = usize::from(whole.fragment_offset.value()) + index * size / 8;
        header.fragment_offset = IpFragOffset::try_new(offset.try_into().ok()?).ok()?;
        header.more_fragments |= (index + 1) * size < payload.len();
        header.set_payload_len(part.len()).ok()?;
        header.header_checksum = header.calc_header_checksum();
        Some([&header.to_bytes(), part].concat())
    };
    payload.chunks(size).enumerate().map(fragment).collect()
}
