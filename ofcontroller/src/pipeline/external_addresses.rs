//! The addresses that routers have on an external network: those of their gateways and floating IPs.
//!
//! There are thousands, so only gateway nodes hold them all. A node that serves a floating IP knows the addresses
//! of its own routers, and reaches the others by a detour through the gateway. Meanwhile the controller stores the
//! address as a [`Neighbour`], which brings it to every node.

use std::net::IpAddr;

use deuteron_openflow::{Action, Field};
use deuteron_topology::{Family, Mac, Neighbour, Network, Node, Port, Router, Scope};

use super::matching::{MatchExt, actions, any, clear, in_router, on_network};
use super::neighbours::static_mac;
use super::register::{AT_GATEWAY, MAC, MAC_STATIC, NEIGHBOUR_FLAGS, NETWORK, OUTWARD, ROUTER};
use super::router_ports::RouterPort;
use super::{Punt, Table, resubmit};
use crate::compiler::{Output, Rules, View};

const ECHO_REPLY: u8 = 0;

pub fn register(rules: &mut Rules) {
    rules.each(node);
}

/// Whether a router has an inside interface there. Every node that holds the network then routes to it.
pub fn has_interfaces(view: &View, network: &Network) -> bool {
    view.first_referrer::<Port>(Router::interfaces_on(network.id)).is_some()
}

/// Says that on its external network `router` has `address` at `mac`, whatever anyone else claims.
pub fn add(view: &View, out: &mut Output, router: &Router, network: &Network, address: IpAddr, mac: Mac) {
    let about = || on_network(network.key).address_in(address);
    let is_for_all =
        has_interfaces(view, network) || view.get(Neighbour::id_of(network.id, address)).is_some();
    let scope = if is_for_all { Scope::of(network.id) } else { Network::directory(network.id) };
    out.br_int(scope).flow(Table::StaticNeighbours, 300, about(), static_mac(mac));
    // Only IPv4 leaves by other nodes than gateways.
    if address.is_ipv4() {
        let within_router = about().bits(ROUTER, router.key);
        out.br_int(Scope::of(router.id)).flow(Table::StaticNeighbours, 310, within_router, static_mac(mac));
    }
}

/// Has the gateway pass on what another node has translated to the floating IP `source`. A guest
/// may forge that address, but only the translation gives a routed packet its `mac`.
pub fn allow_detour(out: &mut Output, router: &Router, outside: &RouterPort, source: IpAddr, mac: Mac) {
    let mut flows = out.br_int(Router::gateway_scope(router.id));
    let leaving = in_router(router.key).flagged(OUTWARD).flagged(AT_GATEWAY);
    let translated = leaving.sent_by(source).bits(MAC, mac);
    let look_up = [clear(NEIGHBOUR_FLAGS), resubmit(Table::StaticNeighbours), resubmit(Table::GatewayDetour)];
    flows.flow(Table::PostRouting, 270, translated, look_up);

    // The packet leaves with the gateway's MAC, and that is where a router sends its answer to a ping.
    let answers = in_router(router.key).with(Field::EthDst, outside.port.mac).icmp(Family::V4, ECHO_REPLY);
    let onward = [
        Action::load(NETWORK, outside.network.key),
        Action::set(Field::EthSrc, outside.port.mac),
        Action::set(Field::EthDst, mac),
        resubmit(Table::L2Lookup),
    ];
    flows.flow(Table::GatewayIn, 200, answers.to(source), onward);
}

/// The node cannot tell whose address it lacks, so it sends the packet to both the gateway and the controller. The
/// gateway passes it on if the address is a router's, and the controller does if it is not.
fn node(_: &View, node: &Node, out: &mut Output) -> Option<()> {
    let mut flows = out.br_int(Scope::of(node.id));
    let send_to_both = actions![Punt::Unresolved.copy(), resubmit(Table::ToGateway)];
    flows.flow(Table::NeighbourRequest, 50, any().flagged(OUTWARD).unflagged(AT_GATEWAY), send_to_both);
    let onward = [Action::copy(MAC, Field::EthDst), resubmit(Table::L2Lookup)];
    flows.flow(Table::GatewayDetour, 100, any().flagged(MAC_STATIC), onward);
    Some(())
}
