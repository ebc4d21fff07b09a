//! Whose tunnel packets br-tun takes: for each network and router, those of the nodes that hold it.
//!
//! A sender adds one flow, which all receivers share. Open vSwitch's cache tells a tunnel's sources apart anyway.

use deuteron_openflow::{Action, Field};
use deuteron_topology::{Enrolment, Family, Network, Node, Port, Router, Scope, Segment, address_number};

use super::TunnelTable::{Admit, Admitted};
use super::external_addresses::has_interfaces;
use super::matching::any;
use super::register::{MARKED_ROUTER, SENDERS};
use super::resubmit;
use crate::compiler::{Output, Rules, View};

pub fn register(rules: &mut Rules) {
    rules.each(routed_network);
    rules.each_held(network);
    rules.each_held(router);
}

pub fn is_revoked(view: &View, node: &Node) -> bool {
    view.get(Enrolment::id_of(node.host())).is_some_and(Enrolment::is_revoked)
}

/// Has the nodes that hold `receivers` take the packets with this mark from `sender`.
pub fn admit(view: &View, sender: &Node, mark: u128, receivers: Scope, out: &mut Output) -> Option<()> {
    let address = sender.facts.local_ip.filter(|_| !is_revoked(view, sender))?;
    let source = Family::from(address).pick(Field::TunSrc, Field::TunIpv6Src);
    let packets = any().bits(SENDERS, mark).with(source, address_number(address));
    out.br_tun(receivers).flow(Admit, 100, packets, [resubmit(Admitted)]);
    Some(())
}

fn mark_of(router: &Router) -> u128 {
    u128::from(router.key) | MARKED_ROUTER.mask()
}

/// A router with an interface on the network. The very same nodes hold both, so one list of senders serves.
fn router_on<'a>(view: &View<'a>, network: &Network) -> Option<&'a Router> {
    view.get(view.first_referrer::<Port>(Router::interfaces_on(network.id))?.interface_of()?)
}

fn routed_network(view: &View, network: &Network, out: &mut Output) -> Option<()> {
    let as_for_router = [Action::load(SENDERS, mark_of(router_on(view, network)?)), resubmit(Admit)];
    out.br_tun(Scope::of(network.id)).flow(Admit, 200, any().bits(SENDERS, network.key), as_for_router);
    Some(())
}

fn network(view: &View, node: &Node, network: &Network, out: &mut Output) -> Option<()> {
    let scope = Scope::of(network.id);
    let has_tunnel = matches!(network.segment_on(&node.facts), None | Some(Segment::Tunnel { .. }));
    // Nearly every node holds an external network, but only to hand packets to its routers' gateways.
    let sends = || !network.external || view.depends_on(node.id, scope);
    (has_tunnel && !has_interfaces(view, network) && sends()).then_some(())?;
    admit(view, node, network.key.into(), scope, out)
}

fn router(view: &View, node: &Node, router: &Router, out: &mut Output) -> Option<()> {
    admit(view, node, mark_of(router), Scope::of(router.id), out)
}
