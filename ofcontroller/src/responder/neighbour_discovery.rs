//! ARP and neighbour discovery that the controller sends in the name of a port.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use deuteron_openflow::Action;
use deuteron_topology::{Family, Id, Mac, Model, Network, Node, Port, Scope};
use etherparse::{ArpHardwareId, ArpOperation, ArpPacket, EtherType, PacketBuilder};

use super::Context;
use crate::pipeline::floating_ips::FloatingIpSite;
use crate::pipeline::gateways::Redirect;
use crate::pipeline::matching::{
    NEIGHBOUR_ADVERTISEMENT, NEIGHBOUR_SOLICITATION, ROUTER_SOLICITATION, actions, clear_in_port,
};
use crate::pipeline::register::{DISTRIBUTED, NETWORK};
use crate::pipeline::{Table, resubmit};
use deuteron_packet::frame::{ALL_NODES, FrameAddresses, is_link_local, multicast_mac};

const ALL_ROUTERS: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 2);
const SOURCE_MAC_OPTION: [u8; 2] = [1, 1];
const TARGET_MAC_OPTION: [u8; 2] = [2, 1];
const ROUTER_AND_OVERRIDE: [u8; 4] = [0xa0, 0, 0, 0];

/// Puts `frame` on the network of `port`, which is a router's, a floating IP's or an appliance's. Says
/// whether it surely went out, which for a gateway takes all of its nodes.
pub fn send_from(context: &mut Context, port: &Port, frame: Vec<u8>) -> Option<bool> {
    resend_from(context, port, frame, 0)
}

/// Any node can send for a router's interface. Each `attempt` takes another, in case one is cut off from the network.
pub fn resend_from(context: &mut Context, port: &Port, frame: Vec<u8>, attempt: usize) -> Option<bool> {
    let (model, is_connected) = (context.model(), context.is_connected);
    let network = model.get(port.network)?;
    let node = if port.interface_of().is_some() {
        let carries = |node: &&Node| is_connected(node.id) && network.segment_on(&node.facts).is_some();
        let holders = || context.compiler.graph().holders(Scope::of(network.id));
        let senders = || holders().filter_map(|node| model.get(node)).filter(carries);
        let is_sound = |node: &&Node| !node.is_down && !network.has_dead_uplink_on(node);
        let ordered = senders().filter(is_sound).chain(senders().filter(|node| !is_sound(node)));
        Vec::from_iter(ordered.take(attempt + 1)).into_iter().cycle().nth(attempt)?.id
    } else if let Some(router) = port.gateway_of(model) {
        for node_binding in router.gateway_nodes() {
            context.send(node_binding.node, frame.clone(), Redirect::PacketOut.actions(router));
        }
        router.gateway_nodes().first()?;
        return Some(router.gateway_nodes().iter().all(|node_binding| is_connected(node_binding.node)));
    } else if let Some(node) = port.node() {
        node
    } else {
        FloatingIpSite::of(&context.compiler.view(), port.floating_ip(model)?)?.local?.node
    };
    let distributed = Action::load(DISTRIBUTED, port.interface_of().is_some());
    context.send(
        node,
        frame,
        actions![clear_in_port(), Action::load(NETWORK, network.key), distributed, resubmit(Table::L2Lookup)],
    );
    Some(is_connected(node))
}

/// Does nothing unless the network is up, and is a physical one on this node.
pub fn send_to_physnet(
    context: &mut Context,
    node: Id<Node>,
    network: Id<Network>,
    frame: Vec<u8>,
) -> Option<()> {
    let (facts, network) = (&context.model().get(node)?.facts, context.model().get(network)?);
    if network.admin_state_up && network.uses_physnet_on(facts) {
        let to_physnet =
            actions![clear_in_port(), Action::load(NETWORK, network.key), resubmit(Table::Transport)];
        context.send(node, frame, to_physnet);
    }
    Some(())
}

/// Asks who has `target`: only the MAC in `known`, or else everyone.
pub fn neighbour_request(
    model: &Model,
    requester: &Port,
    target: IpAddr,
    known: Option<Mac>,
) -> Option<Vec<u8>> {
    let of_family =
        requester.fixed_ips.iter().filter(|fixed| Family::from(fixed.ip_address) == target.into());
    let is_near = |subnet| {
        model.get::<deuteron_topology::Subnet>(subnet).is_some_and(|subnet| subnet.cidr.contains(&target))
    };
    let own = match is_link_local(target) {
        true => requester.mac.link_local().into(),
        false => of_family.min_by_key(|fixed| !is_near(fixed.subnet_id))?.ip_address,
    };
    request((requester.mac, own), target, known)
}

/// Asks everyone who has `target`, for a sender that has no address. Nobody learns anything from the IPv4 form,
/// which is a probe of RFC 5227.
pub fn probe(mac: Mac, target: IpAddr) -> Option<Vec<u8>> {
    let own = Family::from(target).pick(Ipv4Addr::UNSPECIFIED.into(), mac.link_local().into());
    request((mac, own), target, None)
}

fn request(from: (Mac, IpAddr), target: IpAddr, known: Option<Mac>) -> Option<Vec<u8>> {
    let IpAddr::V6(target6) = target else {
        return arp_request(from, (known.unwrap_or(Mac::BROADCAST), target));
    };
    let solicited = Ipv6Addr::from_bits(0xff02 << 112 | 0x1_ff00_0000 | target6.to_bits() & 0xff_ffff);
    let to = known.map_or((multicast_mac(solicited), solicited.into()), |mac| (mac, target));
    let body = [&target6.octets()[..], &SOURCE_MAC_OPTION, &from.0.0].concat();
    FrameAddresses { from, to, hop_limit: 255 }.icmp(NEIGHBOUR_SOLICITATION, 0, [0; 4], &body)
}

/// Asks the routers on the link to advertise themselves.
pub fn router_solicitation(mac: Mac) -> Option<Vec<u8>> {
    let (from, to) = ((mac, mac.link_local().into()), (multicast_mac(ALL_ROUTERS), ALL_ROUTERS.into()));
    let body = [&SOURCE_MAC_OPTION[..], &mac.0].concat();
    FrameAddresses { from, to, hop_limit: 255 }.icmp(ROUTER_SOLICITATION, 0, [0; 4], &body)
}

/// Tells everyone that `address` is at `mac`.
pub fn gratuitous_announcement(mac: Mac, address: IpAddr) -> Option<Vec<u8>> {
    let IpAddr::V6(address6) = address else { return arp_request((mac, address), (Mac::BROADCAST, address)) };
    let body = [&address6.octets()[..], &TARGET_MAC_OPTION, &mac.0].concat();
    let addresses = FrameAddresses {
        from: (mac, address),
        to: (multicast_mac(ALL_NODES), ALL_NODES.into()),
        hop_limit: 255,
    };
    addresses.icmp(NEIGHBOUR_ADVERTISEMENT, 0, ROUTER_AND_OVERRIDE, &body)
}

fn arp_request(from: (Mac, IpAddr), to: (Mac, IpAddr)) -> Option<Vec<u8>> {
    let (IpAddr::V4(sender), IpAddr::V4(target)) = (from.1, to.1) else { return None };
    let (hardware, protocol, request) = (ArpHardwareId::ETHERNET, EtherType::IPV4, ArpOperation::REQUEST);
    let arp = ArpPacket::new(
        hardware,
        protocol,
        request,
        &from.0.0,
        &sender.octets(),
        &Mac::ZERO.0,
        &target.octets(),
    );
    let mut frame = Vec::new();
    PacketBuilder::ethernet2(from.0.0, to.0.0).arp(arp.ok()?).write(&mut frame).ok()?;
    Some(frame)
}
