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

/// A router's inside provider networks.
pub(super) struct InsideNetworks<'a>(Vec<&'a Network>);

impl<'a> InsideNetworks<'a> {
    pub fn of(view: &View<'a>, router: &'a Router, gateways: &[&Node]) -> Self {
        // This spares most clouds a read of the router's interfaces for each node.
        if gateways.len() < 2 || gateways.iter().all(|it| it.facts.bridge_mappings.len() < 2) {
            return Self(Vec::new());
        }
        let router_ports = RouterPorts::of(view, router);
        Self(router_ports.interfaces().map(|it| it.network).filter(|it| it.is_provider()).collect())
    }

    /// The gateway's uplinks to them, other than the one to `outside`.
    pub fn uplinks(&self, outside: &Network, gateway: &Node) -> BTreeSet<Uplink> {
        let towards = |network| Uplink::towards(network, &gateway.facts);
        let carried = self.0.iter().copied().filter(|it| it.uses_physnet_on(&gateway.facts));
        carried.map(towards).filter(|&it| it != towards(outside)).collect()
    }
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
