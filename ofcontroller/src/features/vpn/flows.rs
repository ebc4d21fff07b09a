//! VPNs. A router hands its strongSwan what is for a peer's prefixes, and what a peer sends to the
//! gateway's address. strongSwan sends from that address itself, so nothing is translated.

use deuteron_openflow::{Action, Field};
use deuteron_topology::features::vpn::SiteConnection;
use deuteron_topology::{Appliance, Family, Id, IpProtocol, Router, Scope};

use super::layout::{FROM_PEER, FROM_TRANSIT, TO_TRANSIT};
use crate::compiler::{Output, Rules, View};
use crate::pipeline::matching::{LATER_FRAGMENT, MatchExt, actions, clear, in_router, load_address};
use crate::pipeline::register::{ENTRY, FROM_OUTSIDE, NETWORK, SCOPES};
use crate::pipeline::router_ports::{RouterPort, RouterPorts};
use crate::pipeline::routing::{add_route, drop_spoofed, route_via};
use crate::pipeline::{Drop, Table, resubmit};

const ESP: u8 = 50;
const IKE_PORTS: [u16; 2] = [500, 4500];

pub fn register(rules: &mut Rules) {
    rules.each(transit);
    rules.each(connection);
}

/// The hidden network between a router and its strongSwan.
fn transit(view: &View, appliance: &Appliance, out: &mut Output) -> Option<()> {
    let router: &Router = view.get(Id::new(appliance.owner))?;
    let network = view.get(view.get(appliance.port)?.network)?;
    let (mut flows, routed) = (out.br_int(Scope::of(router.id)), || in_router(router.key));
    for family in Family::BOTH {
        let from_any_scope = [clear(SCOPES), Action::DecTtl, resubmit(Table::Route)];
        FROM_TRANSIT.divert(&mut flows, routed().bits(ENTRY, network.key).ip(family), from_any_scope);
    }
    let to_transit = || routed().bits(NETWORK, network.key);
    let onward = actions![copy_to_second(view, appliance), resubmit(Table::PostRouting)];
    TO_TRANSIT.divert(&mut flows, to_transit(), onward);
    // What comes back found no tunnel, and must not leave in the clear.
    TO_TRANSIT.level(50).divert(&mut flows, to_transit().bits(ENTRY, network.key), Drop::NoRoute.actions());
    TO_TRANSIT.level(60).divert(&mut flows, to_transit().flagged(FROM_OUTSIDE), Drop::NoRoute.actions());
    Some(())
}

/// During a handover both instances get every packet. The peer decides when the tunnel moves, and an instance that
/// does not have it drops the packet.
fn copy_to_second(view: &View, appliance: &Appliance) -> Option<Action> {
    let second = view.get(appliance.handover.as_ref()?.port)?;
    Some(Action::Clone(vec![Action::set(Field::EthDst, second.mac), resubmit(Table::L2Lookup)]))
}

/// One that is down keeps its routes, so that its packets are dropped and not sent in the clear.
fn connection(view: &View, connection: &SiteConnection, out: &mut Output) -> Option<()> {
    let router = view.get(connection.router)?;
    let appliance = view.get(Appliance::id_of(router.id))?;
    let (router_ports, port) = (RouterPorts::of(view, router), view.get(appliance.port)?);
    let transit = router_ports.on(port.network)?;
    let mut flows = out.br_int(Scope::of(router.id));
    for &prefix in &connection.peer.prefixes {
        let hop = port.addresses().find(|&address| Family::from(address) == prefix.into())?;
        let to_strongswan = route_via(&router_ports, transit, load_address(hop));
        add_route(&mut flows, router, prefix, to_strongswan);
        // Guests trust the other site's addresses, so none may arrive in the clear.
        drop_spoofed(&mut flows, router, prefix);
    }
    let deliver = actions![
        copy_to_second(view, appliance),
        Action::set(Field::EthDst, port.mac),
        resubmit(Table::L2Lookup)
    ];
    from_peer(router, (router_ports.external()?, transit), deliver, connection, out)
}

fn from_peer(
    router: &Router,
    (outside, transit): (&RouterPort, &RouterPort),
    deliver: Vec<Action>,
    connection: &SiteConnection,
    out: &mut Output,
) -> Option<()> {
    let (peer, family) = (connection.peer.address, Family::from(connection.peer.address));
    let arriving = in_router(router.key).with(Field::EthDst, outside.port.mac);
    let arriving = arriving.sent_by(peer).to(outside.address(family)?);
    let ike =
        IKE_PORTS.map(|port| arriving.clone().protocol(family, IpProtocol::Udp).with(Field::UdpDst, port));
    let others = [arriving.clone().with(Field::IpProto, ESP), arriving.with(Field::IpFrag, LATER_FRAGMENT)];
    let hand_over = actions![
        Action::load(NETWORK, transit.network.key),
        Action::set(Field::EthSrc, transit.port.mac),
        deliver,
    ];
    let mut flows = out.br_int(Router::gateway_scope(router.id));
    for packets in ike.into_iter().chain(others) {
        FROM_PEER.divert(&mut flows, packets, hand_over.clone());
    }
    Some(())
}
