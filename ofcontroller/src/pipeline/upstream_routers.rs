//! Upstream routers on external networks. Gateway nodes copy their advertisements to the controller. No tenant's
//! guest may spoof such a router, or any other host of an external network.

use std::net::IpAddr;

use deuteron_openflow::Field;
use deuteron_topology::{Family, Neighbour, Network, Port, Router, Scope, Subnet};
use ipnet::IpNet;

use super::matching::{
    MatchExt, NEIGHBOUR_ADVERTISEMENT, NEIGHBOUR_SOLICITATION, ROUTER_ADVERTISEMENT, at_slot, on_network,
};
use super::port_security::skip_port_security;
use super::ports::LivePort;
use super::router_ports::RouterPorts;
use super::{Drop, Punt, Table};
use crate::compiler::{Output, Rules, View};

pub fn register(rules: &mut Rules) {
    rules.each(router);
    rules.each(open_port);
}

/// All routers on the network want the same flow, and it stays while any does.
fn router(view: &View, router: &Router, out: &mut Output) -> Option<()> {
    let network = RouterPorts::of(view, router).ra_listener(view)?.network;
    let advertisements = on_network(network.key).icmp(Family::V6, ROUTER_ADVERTISEMENT);
    let mut flows = out.br_int(Network::directory(network.id));
    flows.flow(Table::ArpSnooping, 300, advertisements, Punt::Advertised.copy());
    Some(())
}

/// On the provider network a guest's frames look like any other host's, so only its own node can stop an open
/// port's spoofing. Port security does that for the other ports.
fn open_port(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    let live = (!port.security.enabled).then(|| LivePort::of(view, port))??;
    if !live.network.external || Neighbour::may_be_router(live.network, port) {
        return None;
    }
    let (mut flows, sent) = (out.br_int(Scope::of(live.node)), || at_slot(live.slot));
    flows.flow(
        Table::PortSecurity,
        410,
        sent().icmp(Family::V6, ROUTER_ADVERTISEMENT),
        Drop::ForgedService.actions(),
    );
    // The switch reads nothing from a claim with odd options or an odd hardware type, though hosts would.
    let unread = sent().discovery(NEIGHBOUR_ADVERTISEMENT).with(Field::NdTarget, 0u8);
    for unread in [unread, sent().arp().with(Field::ArpOp, 0u8)] {
        flows.flow(Table::PortSecurity, 410, unread, Drop::ForgedAddress.actions());
    }
    let claims = |prefix: IpNet| match Family::from(prefix) {
        Family::V4 => vec![sent().arp().within(Field::ArpSpa, prefix)],
        Family::V6 => vec![
            sent().discovery(NEIGHBOUR_ADVERTISEMENT).within(Field::NdTarget, prefix),
            sent().discovery(NEIGHBOUR_SOLICITATION).sent_by(prefix),
        ],
    };
    let subnets = view.referrers::<Subnet>(port.network).into_iter().map(|subnet| subnet.cidr);
    for claim in subnets.chain(default_gateways(view, live.network).map(IpNet::from)).flat_map(claims) {
        flows.flow(Table::PortSecurity, 410, claim, Drop::ForgedAddress.actions());
    }
    for claim in port.addresses().map(IpNet::from).flat_map(claims) {
        flows.flow(Table::PortSecurity, 415, claim, skip_port_security());
    }
    for address in
        default_gateways(view, live.network).filter(|&address| port.addresses().all(|own| own != address))
    {
        // Switches would learn that the router is here.
        if let Some(known) = view.get(Neighbour::id_of(port.network, address)).filter(|it| it.mac != port.mac)
        {
            flows.flow(
                Table::PortSecurity,
                420,
                sent().with(Field::EthSrc, known.mac),
                Drop::ForgedMac.actions(),
            );
        }
    }
    Some(())
}

/// The addresses that a router's default route on the network may lead to.
pub fn default_gateways(view: &View, network: &Network) -> impl Iterator<Item = IpAddr> {
    let advertised = view.referrers::<Neighbour>(Neighbour::routers_on(network.id));
    let stated = view.referrers::<Subnet>(network.id).into_iter().filter_map(|subnet| subnet.gateway_ip);
    let configured = view.settings.ipv6_gateway.map(IpAddr::V6);
    advertised.into_iter().map(|router| router.address).chain(stated).chain(configured)
}
