//! Frames for many of a node's own ports. One flow lists them all, so no port costs a resubmit.

use deuteron_openflow::Action;
use deuteron_topology::{Network, Node, Scope};

use super::Table;
use super::matching::on_network;
use super::switching::LivePort;
use crate::compiler::{Output, Rules, View};

pub fn register(rules: &mut Rules) {
    rules.each_held(floods);
}

fn floods(view: &View, node: &Node, network: &Network, out: &mut Output) -> Option<()> {
    let mut page = out.br_int(Scope::of(node.id));
    for (table, scope) in
        [(Table::Flood, Scope::of(network.id)), (Table::FloodUnknown, Network::unknown_unicast(network.id))]
    {
        let ports = view.local_ports(node.id, scope).into_iter().filter_map(|port| LivePort::of(view, port));
        let outputs: Vec<_> = ports.map(|port| Action::Output(port.ofport)).collect();
        if !outputs.is_empty() {
            page.flow(table, 100, on_network(network.key), outputs);
        }
    }
    Some(())
}
