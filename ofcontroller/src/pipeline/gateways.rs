//! The part of a router that must be in one place: its gateway address and SNAT.
//!
//! BFD runs on br-tun's ports, so only br-tun knows which gateway node is active. br-int hands it
//! every packet for the gateway, and gets the packet back if this node is the one.

use std::net::IpAddr;

use deuteron_openflow::{
    Action, BundleAlgorithm, BundleLoad, Ct, Field, HashFields, Nat, Subfield, Zone, port,
};
use deuteron_protocol::{Attachment, Bridge};
use deuteron_topology::{Family, Node, RESERVED_TUNNEL_IDS, Router, Scope, address_number};

use super::addresses::answer_anyone;
use super::admission::is_revoked;
use super::conntrack::{self, ZoneUse};
use super::legs::{Leg, Legs};
use super::matching::{
    MatchExt, actions, any, clear, clear_mark, forget_in_port, in_router, on_network, raise,
};
use super::register::{
    AT_GATEWAY, FIRST_PEER, IS_GATEWAY, LIVE_PEER, MAC, MARKED_ERRAND, MARKED_KEY, MARKED_RECORD,
    MARKED_ROUTER, NETWORK, OUTWARD, REMOTE, ROUTER, SCOPES, SENDER, SLOT, TRANSLATED,
};
use super::routing::entry;
use super::userspace::isolated;
use super::{Drop, Table, TunnelTable, run};
use crate::compiler::{FlowWriter, Output, Rules, View};

/// What `bundle_load` gives when no port is live.
const NO_PEER: u16 = u16::MAX;

pub fn register(rules: &mut Rules) {
    rules.each(node_br_int);
    rules.each(node_br_tun);
    rules.each_held(election);
    rules.each(duties);
}

/// Why a packet goes to a router's gateway. Only the first travels to another node.
#[derive(Clone, Copy)]
pub enum Errand {
    /// It is routed, and on its way out.
    Leave = 0,
    /// It is addressed to the router, on a network that all gateway nodes hear.
    Arrive = 1,
    /// It is the controller's, to be sent on the external network in the router's name.
    Speak = 2,
}

impl Errand {
    pub fn actions(self, router: &Router) -> Vec<Action> {
        vec![Action::load(ROUTER, router.key), Action::load(MARKED_ERRAND, self as u8), run(Table::ToGateway)]
    }
}

/// Translates a new connection as `nat` says and a known one as before, then goes on at `table`.
pub fn translate(zone: Zone, nat: Nat, table: Table) -> Action {
    let commit = nat.direction.is_some();
    // The mark shows afterwards that the zone had room.
    let actions = actions![Action::Nat(nat), commit.then(|| Action::set(Field::CtMark, 1u8))];
    isolated(Ct { commit, zone, table: Some(table.into()), actions, ..Ct::default() })
}

fn node_br_int(view: &View, node: &Node, out: &mut Output) -> Option<()> {
    let mut page = out.br_int(Scope::of(node.id));
    // The kernel would take a later `ct` in the same zone for this one, and skip it.
    let inward = [Action::CtClear, raise(TRANSLATED), clear(SCOPES), run(Table::RouterIn)];
    page.flow(Table::NatIn, 100, any().ip(Family::V4).tracked(0, 0), inward);
    page.flow(Table::NatOut, 100, any().ip(Family::V4).tracked(0, 0), [Action::CtClear, run(Table::Address)]);
    for table in [Table::NatIn, Table::NatOut] {
        page.flow(table, 0, any(), Drop::Invalid.actions());
    }
    page.flow(Table::Exit, 10, any().flagged(OUTWARD).unflagged(AT_GATEWAY), [run(Table::ToGateway)]);

    let patch = view.bridge_port(node.id, &Bridge::Integration, &Attachment::Patch(Bridge::Tunnel))?;
    let hand_over = [
        forget_in_port(),
        Action::copy(ROUTER, MARKED_KEY),
        raise(MARKED_ROUTER),
        Action::Output(patch),
        clear_mark(),
    ];
    page.flow(Table::ToGateway, 100, any(), hand_over);
    let take = [Action::copy(MARKED_KEY, ROUTER), forget_in_port(), run(Table::Gateway)];
    page.flow(Table::Classify, 100, any().with(Field::InPort, patch).flagged(MARKED_ROUTER), take);
    Some(())
}

fn node_br_tun(_: &View, node: &Node, out: &mut Output) -> Option<()> {
    let mut page = out.br_tun(Scope::of(node.id));
    let none_live = || any().bits(LIVE_PEER, NO_PEER);
    let leaving = |packets: deuteron_openflow::Match| packets.bits(MARKED_ERRAND, Errand::Leave as u8);
    let send = |peer| {
        let id = Action::set(Field::TunId, *RESERVED_TUNNEL_IDS.start());
        [
            id,
            Action::copy(MARKED_RECORD, Subfield::new(Field::TunId, 0, MARKED_RECORD.bits)),
            clear_mark(),
            Action::OutputReg(peer),
        ]
    };
    page.flow(TunnelTable::Gateway, 300, none_live().flagged(IS_GATEWAY), [Action::Output(port::IN_PORT)]);
    // BFD takes a moment to come up, and there is nothing to lose by trying.
    page.flow(TunnelTable::Gateway, 200, leaving(none_live()), send(FIRST_PEER));
    page.flow(TunnelTable::Gateway, 100, leaving(any()), send(LIVE_PEER));
    Some(())
}

/// Finds the first live gateway ahead of this node.
fn election(view: &View, node: &Node, router: &Router, out: &mut Output) -> Option<()> {
    let mut gateways = router.gateway_nodes().to_vec();
    gateways.retain(|node_binding| !view.get(node_binding.node).is_some_and(|it| is_revoked(view, it)));
    let rank = gateways.iter().position(|node_binding| node_binding.node == node.id);
    let ahead = &gateways[..rank.unwrap_or(gateways.len())];
    let peers = ahead
        .iter()
        .filter_map(|node_binding| view.tunnel_port(node.id, view.get(node_binding.node)?.facts.local_ip?));
    let members: Vec<u32> = peers.collect();
    // A gateway that cannot watch one ahead of it must assume that one to be alive.
    let may_serve = rank == Some(members.len());
    let choose = match members.first() {
        None if may_serve => vec![Action::load(LIVE_PEER, NO_PEER)],
        None => return None,
        Some(&first) => {
            let (fields, algorithm) = (HashFields::EthSrc, BundleAlgorithm::ActiveBackup);
            let first_live = BundleLoad { fields, basis: 0, algorithm, dst: LIVE_PEER, members };
            vec![Action::load(FIRST_PEER, first), Action::BundleLoad(first_live)]
        }
    };
    let elect = actions![choose, may_serve.then(|| raise(IS_GATEWAY)), run(TunnelTable::Gateway)];
    let for_router = any().bits(MARKED_KEY, router.key).flagged(MARKED_ROUTER);
    out.br_tun(Scope::of(node.id)).flow(TunnelTable::Locate, 300, for_router, elect);
    Some(())
}

fn duties(view: &View, router: &Router, out: &mut Output) -> Option<()> {
    let legs = Legs::of(view, router);
    let outside = legs.outside()?;
    let snat_address = outside.address(Family::V4).filter(|_| legs.uses_snat());
    for node_binding in router.gateway_nodes() {
        let mut page = out.br_int(Scope::of(node_binding.node));
        let terms = snat_address.map_or(0, address_number).to_be_bytes();
        conntrack::occupy(&mut page, ZoneUse::Own.zone(node_binding.slot), None, &terms);
        // Only a flush by address is repeated, and the address may go to another project.
        if let Some(IpAddr::V4(address)) = snat_address {
            conntrack::occupy(&mut page, ZoneUse::Own.zone(node_binding.slot), Some(address), &[]);
        }
        let next = [
            // Routing replaces the source MAC, by which a detour is known.
            (Errand::Leave, vec![raise(AT_GATEWAY), Action::copy(Field::EthSrc, MAC), run(Table::Route)]),
            (Errand::Arrive, vec![run(Table::GatewayIn)]),
            (Errand::Speak, vec![Action::load(NETWORK, outside.network.key), run(Table::Switch)]),
        ];
        for (errand, next) in next {
            let serve = actions![
                clear_mark(),
                Action::load(SLOT, node_binding.slot),
                Action::load(SENDER, node_binding.slot),
                next
            ];
            page.flow(Table::Gateway, 100, in_router(router.key).bits(MARKED_ERRAND, errand as u8), serve);
        }
    }
    let mut page = out.br_int(Router::gateway_scope(router.id));
    arrivals(&mut page, router, &legs);
    departures(&mut page, router, &legs, snat_address);
    Some(())
}

/// Has the active gateway answer for `address` on the network of `leg`, with that leg's MAC.
pub fn answer_for(page: &mut FlowWriter, router: &Router, leg: &Leg, address: IpAddr) {
    pass_announcements(page, leg, address);
    let asked = on_network(leg.network.key).asking_for(address);
    page.flow(Table::Switch, 400, asked, actions![run(Table::Transport), Errand::Arrive.actions(router)]);
    let answer = actions![Action::load(NETWORK, leg.network.key), answer_anyone(address, leg.port.mac)];
    page.flow(Table::GatewayIn, 300, in_router(router.key).asking_for(address), answer);
}

/// A gratuitous ARP has the form of a question, but is for everyone to hear and nobody to answer.
pub fn pass_announcements(page: &mut FlowWriter, leg: &Leg, address: IpAddr) {
    if address.is_ipv4() {
        let announcing = on_network(leg.network.key).asking_for(address).within(Field::ArpSpa, address);
        page.flow(Table::Switch, 410, announcing, [run(Table::Transport), run(Table::Flood)]);
    }
}

pub fn gateway_entry(router: &Router, legs: &Legs, leg: &Leg) -> Vec<Action> {
    actions![Action::load(NETWORK, leg.network.key), entry(router, legs, leg), raise(AT_GATEWAY)]
}

/// Hosts that are no guests meet the router here: outside, and on its VLANs.
fn arrivals(page: &mut FlowWriter, router: &Router, legs: &Legs) {
    for leg in legs.all.iter().filter(|leg| leg.is_gateway || leg.network.is_provider()) {
        leg.own_addresses().for_each(|address| answer_for(page, router, leg, address));
        let to_leg = on_network(leg.network.key).with(Field::EthDst, leg.port.mac);
        // A sender on this node cannot know whether the active gateway is here or elsewhere.
        let offer = actions![run(Table::Transport), Errand::Arrive.actions(router)];
        page.flow(Table::Switch, 250, if leg.is_gateway { to_leg } else { to_leg.flagged(REMOTE) }, offer);

        let arrived = || in_router(router.key).with(Field::EthDst, leg.port.mac);
        page.flow(
            Table::GatewayIn,
            100,
            arrived(),
            actions![gateway_entry(router, legs, leg), run(Table::RouterIn)],
        );
        if let Some(address) = leg.address(Family::V4).filter(|_| leg.is_gateway) {
            let restore = translate(Zone::Field(SLOT), Nat::default(), Table::NatIn);
            page.flow(
                Table::GatewayIn,
                200,
                arrived().to(address),
                actions![gateway_entry(router, legs, leg), restore],
            );
        }
    }
}

fn departures(page: &mut FlowWriter, router: &Router, legs: &Legs, snat_address: Option<IpAddr>) {
    let leaving = || in_router(router.key).flagged(OUTWARD).flagged(AT_GATEWAY);
    let as_it_is = || [run(Table::Address)];
    page.flow(Table::Exit, 50, leaving(), as_it_is());
    if let Some(address) = snat_address {
        page.flow(
            Table::Exit,
            100,
            leaving().ip(Family::V4),
            [translate(Zone::Field(SLOT), Nat::src(address), Table::NatOut)],
        );
    }
    if let Some(address) = legs.outside().and_then(|leg| leg.address(Family::V4)) {
        page.flow(Table::Exit, 260, leaving().sent_by(address), as_it_is());
    }
    for leg in legs.inside() {
        for prefix in leg.subnets.iter().map(|subnet| subnet.cidr).filter(|prefix| prefix.addr().is_ipv4()) {
            match (legs.is_exposed(leg, Family::V4), snat_address) {
                (true, Some(_)) => page.flow(Table::Exit, 200, leaving().sent_by(prefix), as_it_is()),
                (false, None) => {
                    page.flow(Table::Exit, 200, leaving().sent_by(prefix), Drop::OtherScope.actions())
                }
                _ => {}
            }
        }
    }
}
