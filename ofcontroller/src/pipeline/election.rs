//! How br-tun finds a router's active gateway, with no help from a server.
//!
//! It is the first in the router's order whose [echoes](super::echoes) return. If none do, it is the first whose
//! switch runs, so that what needs no uplink still has one place.

use deuteron_openflow::{Action, Field, Match, Subfield, port};
use deuteron_protocol::echo::{LocalEcho, Uplink};
use deuteron_protocol::{Attachment, Bridge};
use deuteron_topology::{Family, Network, Node, RESERVED_TUNNEL_IDS, Router, Scope};

use super::TunnelTable::{Gateway, Isolation, Locate, Serve, WasIsolated};
use super::gateways::Redirect;
use super::inside_uplinks::{self, Candidate, InsideNetworks};
use super::matching::{MatchExt, NO_PORT, actions, any, clear_mark, first_live, set_flag};
use super::provider_networks::bypass_learning;
use super::register::{
    FIRST_PEER, IS_GATEWAY, LIVE_PEER, MARKED_KEY, MARKED_RECORD, MARKED_REDIRECT, MARKED_ROUTER, UPTIME,
};
use super::resubmit;
use super::tunnel_admission::is_revoked;
use crate::compiler::{Output, Rules, View};

pub fn register(rules: &mut Rules) {
    rules.each(node);
    rules.each_held(elect);
    rules.each_held(while_draining);
}

fn node(view: &View, node: &Node, out: &mut Output) -> Option<()> {
    let mut flows = out.br_tun(Scope::of(node.id));
    let none_live = || any().bits(LIVE_PEER, NO_PORT);
    let leaving = |packets: Match| packets.bits(MARKED_REDIRECT, Redirect::Egress as u8);
    let send = |peer| {
        [
            Action::set(Field::TunId, *RESERVED_TUNNEL_IDS.start()),
            Action::copy(MARKED_RECORD, Subfield::new(Field::TunId, 0, MARKED_RECORD.bits)),
            clear_mark(),
            Action::OutputReg(peer),
        ]
    };
    flows.flow(Gateway, 300, none_live().flagged(IS_GATEWAY), [Action::Output(port::IN_PORT)]);
    for echo in Uplink::all(&node.facts).map(LocalEcho::Uplink).chain([LocalEcho::Uptime]) {
        if let Some(own) = local_echo(view, node, echo) {
            let serve = [resubmit(Isolation), resubmit(WasIsolated), resubmit(Serve)];
            flows.flow(Gateway, 300, any().bits(LIVE_PEER, own), serve);
        }
    }
    // After a start, sessions come up in any order. A standby's must not be taken for news of a failover.
    if local_echo(view, node, LocalEcho::Uptime).is_some() {
        flows.flow(Gateway, 250, leaving(any().bits(UPTIME, NO_PORT)), send(FIRST_PEER));
    }
    // BFD takes a moment to come up, and there is nothing to lose by trying.
    flows.flow(Gateway, 200, leaving(none_live()), send(FIRST_PEER));
    flows.flow(Gateway, 100, leaving(any()), send(LIVE_PEER));
    Some(())
}

pub(super) fn local_echo(view: &View, node: &Node, echo: LocalEcho) -> Option<u32> {
    view.bridge_port(node.id, &Bridge::Tunnel, &Attachment::LocalEcho(echo))
}

/// The router's gateways that may be trusted, in order.
pub(super) fn gateways<'a>(view: &View<'a>, router: &Router) -> Vec<&'a Node> {
    let nodes = router.gateway_nodes().iter().filter_map(|binding| view.get(binding.node));
    nodes.filter(|node| !is_revoked(view, node)).collect()
}

/// br-tun's ports to another node that is a gateway.
#[derive(Clone, Copy)]
struct Watched {
    is_ready: u32,
    is_running: u32,
}

fn elect(view: &View, node: &Node, router: &Router, out: &mut Output) -> Option<()> {
    let (outside, gateways) = (view.get(router.gateway.as_ref()?.network)?, gateways(view, router));
    let watch = |gateway: &&Node| {
        let (address, uplink) = (gateway.facts.local_ip?, Uplink::towards(outside, &gateway.facts));
        let is_running = view.tunnel_port(node.id, address)?;
        Some(Watched { is_running, is_ready: view.echo_port(node.id, address, uplink).unwrap_or(is_running) })
    };
    let rank = gateways.iter().position(|gateway| gateway.id == node.id);
    let (ahead, rest) = gateways.split_at(rank.unwrap_or(gateways.len()));
    let ahead = Vec::from_iter(ahead.iter().filter_map(watch));
    // A gateway that cannot watch one ahead of it must assume that one to be alive.
    let may_serve = rank == Some(ahead.len());
    let behind = Vec::from_iter(rest.iter().skip(1).filter_map(watch).filter(|_| may_serve));
    let first = ahead.iter().chain(&behind).next().map(|it| it.is_running);
    let own = local_echo(view, node, LocalEcho::Uplink(Uplink::towards(outside, &node.facts)))
        .zip(local_echo(view, node, LocalEcho::Uptime))
        .filter(|_| may_serve && first.is_some());

    let mut members = Vec::from_iter(ahead.iter().map(|it| it.is_ready));
    if let Some((is_ready, _)) = own {
        members.extend([is_ready].into_iter().chain(behind.iter().map(|it| it.is_ready)));
    }
    // A gateway with no echoes of its own counts itself as ready.
    let always_serves = may_serve && own.is_none();
    if !always_serves {
        first?;
        members.extend(ahead.iter().filter(|it| it.is_running != it.is_ready).map(|it| it.is_running));
        // A switch that has just started sees no other gateway, and must not take that for their death.
        members.extend(own.map(|(_, uptime)| uptime));
    }
    let networks = InsideNetworks::of(view, router, &gateways);
    // The server's order knows better than the echoes of a gateway that it has put behind for another cause.
    let watched = gateways.iter().take(if may_serve { gateways.len() } else { rank.unwrap_or(usize::MAX) });
    let watched = watched.filter(|_| gateways.len() > 1 && !always_serves);
    let candidates = watched.enumerate().filter(|&(rank, it)| rank == 0 || !is_failing(it, router, outside));
    let candidates = candidates.filter_map(|(_, gateway)| {
        let is_own = gateway.id == node.id;
        let echo = |uplink| match is_own {
            true => local_echo(view, node, LocalEcho::Uplink(uplink)),
            false => view.echo_port(node.id, gateway.facts.local_ip?, uplink),
        };
        let ready = if is_own { own?.0 } else { watch(gateway)?.is_ready };
        let inside = networks.uplinks(outside, gateway);
        Some(Candidate { outside: ready, inside: inside.into_iter().filter_map(echo).collect() })
    });
    let candidates = Vec::from_iter(candidates);
    let elect = actions![
        first.map(|first| Action::load(FIRST_PEER, first)),
        first_live(LIVE_PEER, members),
        inside_uplinks::prefer(node, &candidates, out),
        local_echo(view, node, LocalEcho::Uptime).map(|uptime| first_live(UPTIME, vec![uptime])),
        always_serves.then(|| set_flag(IS_GATEWAY)),
        resubmit(Gateway)
    ];
    out.br_tun(Scope::of(node.id)).flow(Locate, 300, for_router(router), elect);
    Some(())
}

/// Whether a server has found that the gateway cannot serve the router at all.
pub(super) fn is_failing(gateway: &Node, router: &Router, outside: &Network) -> bool {
    outside.has_dead_uplink_on(gateway) || gateway.failed.contains(&router.id.uuid())
}

fn for_router(router: &Router) -> Match {
    any().bits(MARKED_KEY, router.key).flagged(MARKED_ROUTER)
}

/// While one of a router's gateways drains, each serves the packets that the physical network brings it. They
/// change over at different moments, and that network follows whichever sent last.
fn while_draining(view: &View, node: &Node, router: &Router, out: &mut Output) -> Option<()> {
    router.gateway_nodes().iter().find(|binding| binding.node == node.id)?;
    gateways(view, router).iter().find(|gateway| gateway.is_draining)?;
    for family in Family::BOTH {
        let arriving = for_router(router).bits(MARKED_REDIRECT, Redirect::Ingress as u8).ip(family).unicast();
        out.br_tun(Scope::of(node.id)).flow(Locate, 310, arriving, [resubmit(Isolation), resubmit(Serve)]);
    }
    let gateway = router.gateway.as_ref()?;
    bypass_learning(view, node, view.get(gateway.network)?, view.get(gateway.port)?.mac, out)
}
