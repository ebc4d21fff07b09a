//! A provider network's MTU leaves no room for a tunnel's headers. Where a router sends such a network's packets
//! through a tunnel, it therefore treats the tunnel as a link with a smaller MTU.

use deuteron_openflow::{Action, Field, Match, Subfield};
use deuteron_packet::icmp::MAX_QUOTED_FRAME;
use deuteron_protocol::{Attachment, Bridge};
use deuteron_topology::{Network, Node, Router, Scope, service};

use super::external_addresses::has_interfaces;
use super::matching::{MatchExt, any, in_router, on_network};
use super::register::{AT_GATEWAY, DNATED, ENTRY, FROM_OUTSIDE, OUTWARD, REASON, SENDER, TOO_BIG};
use super::router_ports::RouterPorts;
use super::routing::check_length;
use super::{Punt, Table, resubmit};
use crate::compiler::{FlowWriter, Output, Rules, View};

pub fn register(rules: &mut Rules) {
    rules.each(to_agent);
    rules.each(to_gateway);
    rules.each_held(to_other_physnet);
}

/// The controller gets the packet too, because it alone can fragment one, undo DNAT in an error, and answer a host
/// that is no guest. The packet has passed its port's meter for packet-ins, so it cannot crowd out the port's DNS.
fn to_agent(view: &View, node: &Node, out: &mut Output) -> Option<()> {
    (node.facts.capabilities.serves_dhcp && !node.facts.bridge_mappings.is_empty()).then_some(())?;
    let port = view.bridge_port(node.id, &Bridge::Integration, &Attachment::Service)?;
    let hand_over = vec![
        resubmit(Table::ServiceRate),
        Action::set(Field::EthSrc, service::too_big_mac(view.settings.tunnel_mtu)),
        Action::set(Field::EthDst, service::caller_mac(0)),
        Action::copy(SENDER, Subfield::new(Field::EthDst, 0, SENDER.bits)),
        Action::OutputTruncated { port, max_len: MAX_QUOTED_FRAME.into() },
    ];
    let too_big = any().bits(REASON, Punt::TooBigForTunnel as u8);
    let from_guests = too_big.unflagged(AT_GATEWAY).unflagged(FROM_OUTSIDE).unflagged(DNATED);
    out.br_int(Scope::of(node.id)).flow(Table::TooBigToAgent, 100, from_guests, [Action::Clone(hand_over)]);
    Some(())
}

fn exceeds_tunnels(view: &View, network: &Network) -> bool {
    network.is_provider() && network.mtu > view.settings.tunnel_mtu
}

fn to_gateway(view: &View, router: &Router, out: &mut Output) -> Option<()> {
    let active = router.gateway_nodes().first()?.node;
    let router_ports = RouterPorts::of(view, router);
    exceeds_tunnels(view, router_ports.external()?.network).then_some(())?;
    let leaving = || in_router(router.key).flagged(OUTWARD).unflagged(AT_GATEWAY);
    for inside in router_ports.interfaces().filter(|it| exceeds_tunnels(view, it.network)) {
        let mut flows = out.br_int(Scope::of(router.id));
        check(view, &mut flows, leaving().bits(ENTRY, inside.network.key), Table::ToGateway);
        let mut flows = out.br_int(Scope::of(active));
        let packets = leaving().bits(ENTRY, inside.network.key);
        flows.flow(Table::PostRouting, 30, packets, [resubmit(Table::ToGateway)]);
    }
    Some(())
}

/// A node that has no physical network routes only what comes from tunnel networks, and that fits.
fn to_other_physnet(view: &View, node: &Node, network: &Network, out: &mut Output) -> Option<()> {
    let is_elsewhere = !node.facts.bridge_mappings.is_empty() && network.segment_on(&node.facts).is_none();
    (is_elsewhere && exceeds_tunnels(view, network) && has_interfaces(view, network)).then_some(())?;
    let packets = on_network(network.key).unflagged(OUTWARD);
    check(view, &mut out.br_int(Scope::of(node.id)), packets, Table::NeighbourLookup);
    Some(())
}

fn check(view: &View, flows: &mut FlowWriter, packets: Match, next: Table) {
    let check = [check_length(view.settings.tunnel_mtu), resubmit(Table::TunnelLengthCheck)];
    flows.flow(Table::PostRouting, 20, packets.clone(), check);
    flows.flow(
        Table::TunnelLengthCheck,
        200,
        packets.clone().flagged(TOO_BIG),
        Punt::TooBigForTunnel.actions(),
    );
    flows.flow(Table::TunnelLengthCheck, 100, packets, [resubmit(next)]);
}
