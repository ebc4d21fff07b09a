//! The part of a router that must be in one place: its gateway address and SNAT.
//!
//! BFD runs on br-tun's ports, so only br-tun knows which gateway node is active. br-int hands it
//! every packet for the gateway, and gets the packet back if this node is the one.

use std::net::IpAddr;

use deuteron_openflow::{Action, Ct, Field, Nat, Zone};
use deuteron_protocol::{Attachment, Bridge};
use deuteron_topology::{Family, Mac, Node, Router, Scope, address_number};

use super::conntrack::{self, ZoneUse};
use super::matching::{
    MatchExt, actions, any, clear, clear_in_port, clear_mark, in_router, on_network, set_flag,
};
use super::neighbours::answer_anyone;
use super::register::{
    AT_GATEWAY, MAC, MARKED_KEY, MARKED_REDIRECT, MARKED_ROUTER, NETWORK, OUTWARD, REMOTE, ROUTER, SCOPES,
    SENDER, SLOT, TRANSLATED, UNDNATED,
};
use super::router_ports::{RouterPort, RouterPorts};
use super::routing::entry;
use super::userspace::isolated;
use super::{Drop, Table, resubmit};
use crate::compiler::{FlowWriter, Output, Rules, View};

pub fn register(rules: &mut Rules) {
    rules.each(node_br_int);
    rules.each(gateway);
}

/// Why a packet goes to a router's gateway. Only the first travels to another node.
#[derive(Clone, Copy)]
pub enum Redirect {
    /// It is routed, and on its way out.
    Egress = 0,
    /// It is addressed to the router, on a network that reaches all gateway nodes.
    Ingress = 1,
    /// It is the controller's, to be sent on the external network in the router's name.
    PacketOut = 2,
}

impl Redirect {
    pub fn actions(self, router: &Router) -> Vec<Action> {
        vec![
            Action::load(ROUTER, router.key),
            Action::load(MARKED_REDIRECT, self as u8),
            resubmit(Table::ToGateway),
        ]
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
    let mut flows = out.br_int(Scope::of(node.id));
    // The kernel would take a later `ct` in the same zone for this one, and skip it.
    let inward = [Action::CtClear, set_flag(TRANSLATED), clear(SCOPES), resubmit(Table::RouterIn)];
    flows.flow(Table::NatIn, 100, any().ip(Family::V4).tracked(0, 0), inward);
    flows.flow(
        Table::NatOut,
        100,
        any().ip(Family::V4).tracked(0, 0),
        [Action::CtClear, resubmit(Table::NeighbourLookup)],
    );
    for table in [Table::NatIn, Table::NatOut] {
        flows.flow(table, 0, any(), Drop::Invalid.actions());
    }
    flows.flow(
        Table::PostRouting,
        10,
        any().flagged(OUTWARD).unflagged(AT_GATEWAY),
        [resubmit(Table::ToGateway)],
    );

    let patch = view.bridge_port(node.id, &Bridge::Integration, &Attachment::Patch(Bridge::Tunnel))?;
    let hand_over = [
        clear_in_port(),
        Action::copy(ROUTER, MARKED_KEY),
        set_flag(MARKED_ROUTER),
        Action::Output(patch),
        clear_mark(),
    ];
    flows.flow(Table::ToGateway, 100, any(), hand_over);
    let take = [Action::copy(MARKED_KEY, ROUTER), clear_in_port(), resubmit(Table::Gateway)];
    flows.flow(Table::Classify, 100, any().with(Field::InPort, patch).flagged(MARKED_ROUTER), take);
    Some(())
}

fn gateway(view: &View, router: &Router, out: &mut Output) -> Option<()> {
    let router_ports = RouterPorts::of(view, router);
    let outside = router_ports.external()?;
    let snat_address = outside.address(Family::V4).filter(|_| router_ports.uses_snat());
    for binding in router.gateway_nodes() {
        let mut flows = out.br_int(Scope::of(binding.node));
        let terms = snat_address.map_or(0, address_number).to_be_bytes();
        conntrack::occupy(&mut flows, ZoneUse::Own.zone(binding.slot), None, &terms);
        // Only a flush by address is repeated, and the address may go to another project.
        if let Some(IpAddr::V4(address)) = snat_address {
            conntrack::occupy(&mut flows, ZoneUse::Own.zone(binding.slot), Some(address), &[]);
        }
        let next = [
            // Routing replaces the source MAC, by which a detour is known.
            (
                Redirect::Egress,
                vec![set_flag(AT_GATEWAY), Action::copy(Field::EthSrc, MAC), resubmit(Table::Route)],
            ),
            (Redirect::Ingress, vec![resubmit(Table::GatewayIn)]),
            (
                Redirect::PacketOut,
                vec![Action::load(NETWORK, outside.network.key), resubmit(Table::L2Lookup)],
            ),
        ];
        for (redirect, next) in next {
            let serve = actions![
                clear_mark(),
                Action::load(SLOT, binding.slot),
                Action::load(SENDER, binding.slot),
                next
            ];
            flows.flow(
                Table::Gateway,
                100,
                in_router(router.key).bits(MARKED_REDIRECT, redirect as u8),
                serve,
            );
        }
    }
    let mut flows = out.br_int(Router::gateway_scope(router.id));
    ingress(&mut flows, router, &router_ports);
    egress(&mut flows, router, &router_ports, snat_address);
    Some(())
}

/// Has the active gateway answer ARP or ND for `address`, on the network and with the MAC of `router_port`.
pub fn answer_for(flows: &mut FlowWriter, router: &Router, router_port: &RouterPort, address: IpAddr) {
    flood_gratuitous_arp(flows, router_port, address);
    let asked = on_network(router_port.network.key).neighbour_request_for(address);
    flows.flow(
        Table::L2Lookup,
        400,
        asked,
        actions![resubmit(Table::Transport), Redirect::Ingress.actions(router)],
    );
    let answer = actions![
        Action::load(NETWORK, router_port.network.key),
        answer_anyone(address, router_port.port.mac)
    ];
    flows.flow(Table::GatewayIn, 300, in_router(router.key).neighbour_request_for(address), answer);
}

/// A gratuitous ARP has the form of a request, but must be flooded and not answered.
pub fn flood_gratuitous_arp(flows: &mut FlowWriter, router_port: &RouterPort, address: IpAddr) {
    if address.is_ipv4() {
        let announcing =
            on_network(router_port.network.key).neighbour_request_for(address).within(Field::ArpSpa, address);
        flows.flow(Table::L2Lookup, 410, announcing, [resubmit(Table::Transport), resubmit(Table::Flood)]);
    }
}

/// Has the gateway take the packets for `address` at `mac` into the router, and give them `actions`.
pub fn receive_address(
    flows: &mut FlowWriter,
    router: &Router,
    router_ports: &RouterPorts,
    (mac, address): (Mac, IpAddr),
    actions: Vec<Action>,
) -> Option<()> {
    let arriving = in_router(router.key).with(Field::EthDst, mac).to(address);
    let enter = actions![gateway_entry(router, router_ports, router_ports.external()?), actions];
    flows.flow(Table::GatewayIn, 200, arriving, enter);
    Some(())
}

/// Lets replies leave without SNAT once their DNAT has been undone, which gave them `address` as their source.
pub fn send_undnated(flows: &mut FlowWriter, router: &Router, address: IpAddr) {
    let replies = in_router(router.key).flagged(AT_GATEWAY).flagged(UNDNATED).sent_by(address);
    flows.flow(Table::PostRouting, 300, replies, [Action::CtClear, resubmit(Table::NeighbourLookup)]);
}

fn gateway_entry(router: &Router, router_ports: &RouterPorts, router_port: &RouterPort) -> Vec<Action> {
    actions![
        Action::load(NETWORK, router_port.network.key),
        entry(router, router_ports, router_port),
        set_flag(AT_GATEWAY)
    ]
}

/// Hosts that have no port reach the router through its gateway node, on the external network and on its provider
/// networks.
fn ingress(flows: &mut FlowWriter, router: &Router, router_ports: &RouterPorts) {
    for router_port in router_ports
        .all
        .iter()
        .filter(|router_port| router_port.is_gateway || router_port.network.is_provider())
    {
        router_port.own_addresses().for_each(|address| answer_for(flows, router, router_port, address));
        let to_router_port = on_network(router_port.network.key).with(Field::EthDst, router_port.port.mac);
        // A sender on this node cannot know whether the active gateway is here or elsewhere.
        let offer = actions![resubmit(Table::Transport), Redirect::Ingress.actions(router)];
        flows.flow(
            Table::L2Lookup,
            250,
            if router_port.is_gateway { to_router_port } else { to_router_port.flagged(REMOTE) },
            offer,
        );

        let arrived = || in_router(router.key).with(Field::EthDst, router_port.port.mac);
        flows.flow(
            Table::GatewayIn,
            100,
            arrived(),
            actions![gateway_entry(router, router_ports, router_port), resubmit(Table::RouterIn)],
        );
        if let Some(address) = router_port.address(Family::V4).filter(|_| router_port.is_gateway) {
            let restore = translate(Zone::Field(SLOT), Nat::default(), Table::NatIn);
            flows.flow(
                Table::GatewayIn,
                200,
                arrived().to(address),
                actions![gateway_entry(router, router_ports, router_port), restore],
            );
        }
    }
}

fn egress(flows: &mut FlowWriter, router: &Router, router_ports: &RouterPorts, snat_address: Option<IpAddr>) {
    let leaving = || in_router(router.key).flagged(OUTWARD).flagged(AT_GATEWAY);
    let as_it_is = || [resubmit(Table::NeighbourLookup)];
    flows.flow(Table::PostRouting, 50, leaving(), as_it_is());
    if let Some(address) = snat_address {
        flows.flow(
            Table::PostRouting,
            100,
            leaving().ip(Family::V4),
            [translate(Zone::Field(SLOT), Nat::src(address), Table::NatOut)],
        );
    }
    if let Some(address) = router_ports.external().and_then(|router_port| router_port.address(Family::V4)) {
        flows.flow(Table::PostRouting, 260, leaving().sent_by(address), as_it_is());
    }
    for router_port in router_ports.interfaces() {
        for prefix in
            router_port.subnets.iter().map(|subnet| subnet.cidr).filter(|prefix| prefix.addr().is_ipv4())
        {
            match (router_ports.is_exposed(router_port, Family::V4), snat_address) {
                (true, Some(_)) => flows.flow(Table::PostRouting, 200, leaving().sent_by(prefix), as_it_is()),
                (false, None) => {
                    flows.flow(Table::PostRouting, 200, leaving().sent_by(prefix), Drop::OtherScope.actions())
                }
                _ => {}
            }
        }
    }
}
