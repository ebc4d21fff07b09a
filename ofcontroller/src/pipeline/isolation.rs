//! A gateway that has lost its tunnel network must fall silent, because a standby has taken its routers.
//!
//! To the gateway, that looks like the death of all its peers. So it counts itself as isolated only where two or
//! more would have had to die at once, and no server has said that the other gateways did.

use std::collections::BTreeSet;

use deuteron_openflow::{Action, Learn, LearnSource, LearnSpec, port};
use deuteron_protocol::echo::LocalEcho;
use deuteron_protocol::{Attachment, Bridge};
use deuteron_topology::{Node, Scope};

use super::TunnelTable::{EchoGate, Isolation, Serve, WasIsolated};
use super::matching::{NO_PORT, any, first_live};
use super::register::{ANY_PEER, LIVE_PEER, UPTIME};
use crate::compiler::{Cookie, Output, Rules, View};

const MAX_PEERS_ASKED: usize = 64;
/// Sessions come up in any order, so the standbys' echoes need this long after the first peer is heard again.
const SECONDS_TO_REJOIN: u16 = 10;

pub fn register(rules: &mut Rules) {
    rules.each(node);
}

fn node(view: &View, node: &Node, out: &mut Output) -> Option<()> {
    node.facts.gateway.then_some(())?;
    let mut flows = out.br_tun(Scope::of(node.id));
    flows.flow(Serve, 0, any(), [Action::Output(port::IN_PORT)]);
    flows.flow(Isolation, 100, any(), [first_live(ANY_PEER, peers_to_ask(view, node)?)]);

    let isolated = || any().bits(ANY_PEER, NO_PORT);
    flows.flow(Serve, 100, isolated(), []);
    // Its own echo then goes down, which keeps it from taking the routers back.
    let as_after_a_start = Learn {
        table: WasIsolated.into(),
        cookie: Cookie::naming(node).0,
        hard_timeout: SECONDS_TO_REJOIN,
        specs: vec![LearnSpec::Load { src: LearnSource::Value(NO_PORT.into()), dst: UPTIME }],
        ..Learn::default()
    };
    flows.flow(EchoGate, 300, isolated(), [Action::Learn(as_after_a_start)]);
    // Nor may it serve as the last resort, only because the standbys' echoes are still down.
    let uptime = view.bridge_port(node.id, &Bridge::Tunnel, &Attachment::LocalEcho(LocalEcho::Uptime))?;
    flows.flow(Serve, 90, any().bits(LIVE_PEER, uptime).bits(UPTIME, NO_PORT), []);
    Some(())
}

/// `None` if the node must serve even when it hears nobody.
fn peers_to_ask(view: &View, node: &Node) -> Option<Vec<u32>> {
    let could_take_over = |other: &Node| {
        let is_shared = |physnet| node.facts.bridge_mappings.contains_key(physnet);
        other.facts.bridge_mappings.keys().any(|it| is_shared(it) && !other.dead_physnets.contains(it))
    };
    let others = view.referrers::<Node>(Node::GATEWAYS).into_iter().filter(|other| other.id != node.id);
    let others = Vec::from_iter(others);
    others.iter().any(|other| could_take_over(other)).then_some(())?;

    let peers = view.bridge_ports(node.id, &Bridge::Tunnel).into_iter().filter_map(|(attachment, ofport)| {
        let Attachment::Peer { address, .. } = *attachment else { return None };
        Some((address, ofport))
    });
    let mut peers = Vec::from_iter(peers);
    let mut expected = BTreeSet::from_iter(peers.iter().map(|&(address, _)| address));
    let known_dead = others.iter().filter(|other| !other.dead_physnets.is_empty()).copied();
    let known_dead = known_dead.chain(view.referrers::<Node>(Node::DOWN));
    known_dead.filter_map(|other| other.facts.local_ip).for_each(|address| _ = expected.remove(&address));
    // Gateways come first, and then the oldest, so that a node which joins seldom changes the flow.
    peers.sort_by_key(|&(address, ofport)| {
        (others.iter().all(|it| it.facts.local_ip != Some(address)), ofport)
    });
    (expected.len() >= 2).then(|| peers.iter().take(MAX_PEERS_ASKED).map(|&(_, ofport)| ofport).collect())
}
