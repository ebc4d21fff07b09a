//! A gateway also needs its uplinks to the VLANs behind a router, which may be on other physical networks than
//! the external one. The [election](super::election) prefers the first gateway that has them all.

use std::collections::BTreeSet;

use deuteron_openflow::Action;
use deuteron_protocol::echo::Uplink;
use deuteron_topology::{Network, Node, Router, Scope};

use super::TunnelTable::{InsideUplink, Prefer};
use super::matching::{MatchExt, NO_PORT, actions, any, clear, first_live, set_flag};
use super::register::{CANDIDATE, LACKS_UPLINK, LIVE_PEER};
use super::resubmit;
use super::router_ports::RouterPorts;
use crate::compiler::{Output, View};

/// The gateway's uplinks that the router needs besides the one to `outside`.
pub(super) fn needed<'a>(
    view: &View<'a>,
    router: &'a Router,
    outside: &Network,
    gateway: &Node,
) -> BTreeSet<Uplink> {
    let facts = &gateway.facts;
    // This spares most clouds a read of the router's interfaces for each node.
    if facts.bridge_mappings.len() < 2 {
        return BTreeSet::new();
    }
    let router_ports = RouterPorts::of(view, router);
    let uplinks = router_ports.interfaces().map(|it| it.network).filter(|it| it.uses_physnet_on(facts));
    uplinks.map(|it| Uplink::towards(it, facts)).filter(|&it| it != Uplink::towards(outside, facts)).collect()
}

/// br-tun's echo ports to one gateway.
pub(super) struct Candidate {
    pub outside: u32,
    pub inside: Vec<u32>,
}

/// Puts the first candidate whose ports are all live in `LIVE_PEER`, and leaves that alone if there is none.
pub(super) fn prefer(node: &Node, candidates: &[Candidate], out: &mut Output) -> Vec<Action> {
    if candidates.iter().all(|it| it.inside.is_empty()) {
        return Vec::new();
    }
    out.on_behalf_of(node, |out| {
        let mut flows = out.br_tun(Scope::of(node.id));
        let is_down = || any().bits(CANDIDATE, NO_PORT);
        flows.flow(InsideUplink, 100, is_down(), [set_flag(LACKS_UPLINK)]);
        flows.flow(Prefer, 200, is_down(), []);
        flows.flow(Prefer, 100, any().unflagged(LACKS_UPLINK), [Action::copy(CANDIDATE, LIVE_PEER)]);
    });
    let consider = |Candidate { outside, inside }: &Candidate| {
        let inside = inside.iter().flat_map(|&it| [first_live(CANDIDATE, vec![it]), resubmit(InsideUplink)]);
        actions![
            clear(LACKS_UPLINK),
            Vec::from_iter(inside),
            first_live(CANDIDATE, vec![*outside]),
            resubmit(Prefer)
        ]
    };
    // The last that is considered wins.
    candidates.iter().rev().flat_map(consider).collect()
}
