//! Whose tunnel packets br-tun takes: for each network and router, those of the nodes that hold it.
//!
//! A sender adds one flow, which all receivers share. Open vSwitch's cache tells a tunnel's sources apart anyway.

use deuteron_openflow::{Field, Match};
use deuteron_topology::{Enrolment, Family, Network, Node, Router, Scope, Segment, address_number};

use super::TunnelTable::{Admit, Admitted};
use super::directory::has_interfaces;
use super::matching::{MatchExt, any};
use super::register::{MARKED_KEY, MARKED_ROUTER};
use super::run;
use super::tunnels::marked;
use crate::compiler::{Output, Rules, View};

pub fn register(rules: &mut Rules) {
    rules.each_held(network);
    rules.each_held(router);
}

pub fn is_revoked(view: &View, node: &Node) -> bool {
    view.get(Enrolment::id_of(node.host())).is_some_and(Enrolment::is_revoked)
}

/// Has the nodes that hold `receivers` take these packets from `sender`.
pub fn admit(view: &View, sender: &Node, packets: Match, receivers: Scope, out: &mut Output) -> Option<()> {
    let address = sender.facts.local_ip.filter(|_| !is_revoked(view, sender))?;
    let source = Family::from(address).pick(Field::TunSrc, Field::TunIpv6Src);
    out.br_tun(receivers).flow(Admit, 100, packets.with(source, address_number(address)), [run(Admitted)]);
    Some(())
}

fn network(view: &View, node: &Node, network: &Network, out: &mut Output) -> Option<()> {
    let scope = Scope::of(network.id);
    let has_tunnel = matches!(network.segment_on(&node.facts), None | Some(Segment::Tunnel { .. }));
    // Nearly every node holds an external network, but only to hand packets to its routers' gateways.
    let sends = || !network.external || view.needs(node.id, scope) || has_interfaces(view, network);
    (has_tunnel && sends()).then(|| admit(view, node, marked(network), scope, out))?
}

fn router(view: &View, node: &Node, router: &Router, out: &mut Output) -> Option<()> {
    router.gateway_nodes().first()?;
    let for_gateway = any().bits(MARKED_KEY, router.key).flagged(MARKED_ROUTER);
    admit(view, node, for_gateway, Router::gateway_duties(router.id), out)
}
