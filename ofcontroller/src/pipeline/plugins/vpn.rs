//! VPNs. A router hands its strongSwan what is for a peer's prefixes, and what a peer sends to the
//! gateway's address. strongSwan sends from that address itself, so nothing is translated.

use deuteron_openflow::{Action, Field};
use deuteron_topology::features::vpn::SiteConnection;
use deuteron_topology::{Appliance, Family, Id, IpProtocol, Port, Router, Scope};

use crate::compiler::{Output, Rules, View};
use crate::pipeline::legs::{Leg, Legs};
use crate::pipeline::matching::{LATER_FRAGMENT, MatchExt, clear, in_router, study_address};
use crate::pipeline::register::{ENTRY, FROM_OUTSIDE, NETWORK, SCOPES};
use crate::pipeline::routing::{Origin, leave, priority};
use crate::pipeline::{Drop, Table, run};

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
    let (mut page, routed) = (out.br_int(Scope::of(router.id)), || in_router(router.key));
    for family in Family::BOTH {
        let from_any_scope = [clear(SCOPES), Action::DecTtl, run(Table::Route)];
        page.flow(Table::RouterIn, 150, routed().bits(ENTRY, network.key).ip(family), from_any_scope);
    }
    let to_transit = || routed().bits(NETWORK, network.key);
    page.flow(Table::Forward, 200, to_transit(), [run(Table::Exit)]);
    // What comes back found no tunnel, and must not leave in the clear.
    page.flow(Table::Forward, 250, to_transit().bits(ENTRY, network.key), Drop::NoRoute.actions());
    page.flow(Table::Forward, 260, to_transit().flagged(FROM_OUTSIDE), Drop::NoRoute.actions());
    Some(())
}

/// One that is down keeps its routes, so that its packets are dropped and not sent in the clear.
fn connection(view: &View, connection: &SiteConnection, out: &mut Output) -> Option<()> {
    let router = view.get(connection.router)?;
    let (legs, port) = (Legs::of(view, router), view.get(view.get(Appliance::id_of(router.id))?.port)?);
    let transit = legs.on(port.network)?;
    let mut page = out.br_int(Scope::of(router.id));
    for &prefix in &connection.peer.prefixes {
        let hop = port.addresses().find(|&address| Family::from(address) == prefix.into())?;
        let to_strongswan = leave(&legs, transit, study_address(hop));
        page.flow(
            Table::Route,
            priority(prefix, Origin::Plugin),
            in_router(router.key).to(prefix),
            to_strongswan,
        );
        // Guests trust the other site's addresses, so none may arrive in the clear.
        let forged = in_router(router.key).flagged(FROM_OUTSIDE).sent_by(prefix);
        page.flow(Table::RouterIn, 320, forged, Drop::ForgedAddress.actions());
    }
    from_peer(router, (legs.outside()?, transit), port, connection, out)
}

fn from_peer(
    router: &Router,
    (outside, transit): (&Leg, &Leg),
    strongswan: &Port,
    connection: &SiteConnection,
    out: &mut Output,
) -> Option<()> {
    let (peer, family) = (connection.peer.address, Family::from(connection.peer.address));
    let arriving = in_router(router.key).with(Field::EthDst, outside.port.mac);
    let arriving = arriving.sent_by(peer).to(outside.address(family)?);
    let ike =
        IKE_PORTS.map(|port| arriving.clone().protocol(family, IpProtocol::Udp).with(Field::UdpDst, port));
    let others = [arriving.clone().with(Field::IpProto, ESP), arriving.with(Field::IpFrag, LATER_FRAGMENT)];
    let hand_over = [
        Action::load(NETWORK, transit.network.key),
        Action::set(Field::EthSrc, transit.port.mac),
        Action::set(Field::EthDst, strongswan.mac),
        run(Table::Switch),
    ];
    let mut page = out.br_int(Router::gateway_scope(router.id));
    for packets in ike.into_iter().chain(others) {
        page.flow(Table::GatewayIn, 250, packets, hand_over.clone());
    }
    Some(())
}
