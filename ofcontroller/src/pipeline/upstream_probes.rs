//! Each gateway node asks the upstream routers for their MACs in its own name, which shows whether its uplink
//! leads anywhere. These flows bring the answers to the controller.

use std::net::IpAddr;

use deuteron_openflow::{Action, Field};
use deuteron_topology::{Network, Node, Scope, service};

use super::matching::{ARP_REPLY, MatchExt, NEIGHBOUR_ADVERTISEMENT, on_network};
use super::punt::{PROBE_METER, ProjectHash, metered_punt};
use super::register::REASON;
use super::upstream_routers::default_gateways;
use super::{Punt, Table};
use crate::compiler::{Output, Rules, View};

const PACKETS: (u32, u32) = (2000, 2000);
const MAX_TARGETS: usize = 8;

pub fn register(rules: &mut Rules) {
    rules.each_held(network);
}

/// The addresses that the node asks for. There are none unless it is a gateway of the network's routers.
pub fn targets(view: &View, node: &Node, network: &Network) -> Vec<IpAddr> {
    let is_gateway = node.facts.gateway
        && network.external
        && network.segment_on(&node.facts).is_some_and(|segment| segment.physnet().is_some())
        && view.depends_on(node.id, Network::directory(network.id));
    if is_gateway { default_gateways(view, network).take(MAX_TARGETS).collect() } else { Vec::new() }
}

/// No guest may claim these addresses, so none can use up the meter.
fn network(view: &View, node: &Node, network: &Network, out: &mut Output) -> Option<()> {
    for address in targets(view, node, network) {
        let to_node = on_network(network.key).with(Field::EthDst, service::node_mac(node));
        let answers = match address {
            IpAddr::V4(_) => to_node.arp().with(Field::ArpOp, ARP_REPLY).within(Field::ArpSpa, address),
            IpAddr::V6(_) => to_node.discovery(NEIGHBOUR_ADVERTISEMENT).within(Field::NdTarget, address),
        };
        let mut flows = out.br_int(Scope::of(node.id));
        let punt = metered_punt(&mut flows, ProjectHash::default(), PROBE_METER.first, PACKETS);
        flows.flow(Table::L2Lookup, 255, answers, [Action::load(REASON, Punt::UpstreamAnswer as u8), punt]);
    }
    Some(())
}
