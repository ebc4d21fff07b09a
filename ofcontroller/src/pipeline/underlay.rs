//! A provider network may lead to the underlay, where a guest's tunnel packet could pass for a node's. So br-int
//! keeps tunnel packets for nodes off every provider network, after all routing and NAT, whatever their source.
//!
//! Flows name the prefixes that nodes are in, and not each node, so most new nodes change nothing here.

use deuteron_openflow::{Field, Match};
use deuteron_topology::{Family, IpProtocol, Network, Node, Port, Scope, TunnelType};

use super::matching::{FIRST_FRAGMENT, MatchExt, any, on_network};
use super::{Drop, Table, resubmit};
use crate::compiler::{Output, Rules, View};

const GRE: u8 = 47;
const GENEVE_PORT: u16 = 6081;

pub fn register(rules: &mut Rules) {
    rules.each(node);
    rules.each(port);
}

fn tunnel_packets(node: &Node, kind: TunnelType, family: Family) -> Vec<Match> {
    let to_port = |port: u16| any().protocol(family, IpProtocol::Udp).with(Field::UdpDst, port);
    // The switch reads a fragment's ports as zero.
    let fragments = to_port(0).with(Field::IpFrag, FIRST_FRAGMENT);
    match kind {
        TunnelType::Vxlan => vec![to_port(node.facts.vxlan_udp_port), fragments],
        TunnelType::Geneve => vec![to_port(GENEVE_PORT), fragments],
        TunnelType::Gre => vec![any().ip(family).with(Field::IpProto, GRE)],
    }
}

fn node(_: &View, node: &Node, out: &mut Output) -> Option<()> {
    for table in [Table::TunnelPorts, Table::Underlay] {
        out.br_int(Scope::of(node.id)).flow(table, 0, any(), [resubmit(Table::ToPhysnet)]);
    }
    let address = node.facts.local_ip?;
    let mut flows = out.br_int(Network::underlay());
    // Only these packets have their address looked at, so others cost the datapath no flow for each destination.
    for packets in node.facts.tunnel_types.iter().flat_map(|&kind| tunnel_packets(node, kind, address.into()))
    {
        flows.flow(Table::TunnelPorts, 100, packets, [resubmit(Table::Underlay)]);
    }
    flows.flow(Table::Underlay, 100, any().to(Node::underlay_prefix(address)), Drop::Underlay.actions());
    Some(())
}

/// Guests may share such a prefix with nodes, and have tunnels of their own.
fn port(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    let network = view.get(port.network).filter(|network| network.is_provider())?;
    for address in port.addresses() {
        let near = view.referrers::<Node>(Node::near(address));
        if !near.is_empty() && near.iter().all(|node| node.facts.local_ip != Some(address)) {
            let to_port = on_network(network.key).to(address);
            out.br_int(Scope::of(network.id)).flow(
                Table::Underlay,
                200,
                to_port,
                [resubmit(Table::ToPhysnet)],
            );
        }
    }
    Some(())
}
