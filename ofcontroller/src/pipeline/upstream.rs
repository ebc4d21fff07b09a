//! Routers outside that advertise themselves. Gateway nodes let the controller hear them, and
//! no tenant's guest may pass for one.

use deuteron_openflow::Field;
use deuteron_topology::{Family, Neighbour, Network, Port, Router, Scope};

use super::legs::Legs;
use super::matching::{MatchExt, NEIGHBOUR_ADVERTISEMENT, ROUTER_ADVERTISEMENT, at_slot, on_network};
use super::switching::LivePort;
use super::{Drop, Punt, Table};
use crate::compiler::{Output, Rules, View};

pub fn register(rules: &mut Rules) {
    rules.each(router);
    rules.each(open_port);
}

/// All routers on the network want the same flow, and it stays while any does.
fn router(view: &View, router: &Router, out: &mut Output) -> Option<()> {
    let network = Legs::of(view, router).listening(view)?.network;
    let advertisements = on_network(network.key).icmp(Family::V6, ROUTER_ADVERTISEMENT);
    let mut page = out.br_int(Network::directory(network.id));
    page.flow(Table::Overhear, 300, advertisements, Punt::Advertised.actions());
    Some(())
}

/// On the wire a guest's frames look like any other host's, so only its own node can stop them.
/// Port security does that for the other ports.
fn open_port(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    let live = (!port.security.enabled).then(|| LivePort::of(view, port))??;
    if !live.network.external || Neighbour::may_be_router(live.network, port) {
        return None;
    }
    let (mut page, sent) = (out.br_int(Scope::of(live.node)), || at_slot(live.slot));
    page.flow(
        Table::Guard,
        410,
        sent().icmp(Family::V6, ROUTER_ADVERTISEMENT),
        Drop::ForgedService.actions(),
    );
    for upstream in view.referrers::<Neighbour>(Neighbour::routers_on(live.network.id)) {
        // Switches would learn that the router is here.
        page.flow(Table::Guard, 420, sent().with(Field::EthSrc, upstream.mac), Drop::ForgedMac.actions());
        let claims = sent().discovery(NEIGHBOUR_ADVERTISEMENT).within(Field::NdTarget, upstream.address);
        page.flow(Table::Guard, 410, claims, Drop::ForgedAddress.actions());
    }
    Some(())
}
