//! br-tun: which MAC lives on which node, and how to get there.

use std::net::IpAddr;

use deuteron_openflow::{Action, Field, Match};
use deuteron_topology::{
    Attachment, Bridge, Network, Node, Port, Scope, Segment, TunnelType, address_number,
};

use super::TunnelTable::{Classify, Decapsulate, Deliver, Encapsulate, Locate};
use super::layout::run;
use super::matching::{Family, MatchExt, actions, any};
use super::register::{MARKED_KEY, TUNNEL_TYPE};
use super::switching::clear_mark;
use crate::compiler::{Output, Rules, View};

pub fn register(rules: &mut Rules) {
    rules.each(node);
    rules.each(network);
    rules.each(bound_port);
}

fn type_number(kind: TunnelType) -> u8 {
    kind as u8 + 1
}

fn destination_field(address: IpAddr) -> Field {
    Family::from(address).pick(Field::TunDst, Field::TunIpv6Dst)
}

fn choose_tunnel(kind: TunnelType, id: u32) -> [Action; 2] {
    [Action::load(TUNNEL_TYPE, type_number(kind)), Action::set(Field::TunId, id)]
}

fn send_to(node: &Node) -> Option<[Action; 2]> {
    let address = node.facts.local_ip?;
    Some([Action::set(destination_field(address), address_number(address)), run(Encapsulate)])
}

fn marked(network: &Network) -> Match {
    any().bits(MARKED_KEY, network.key)
}

fn node(view: &View, node: &Node, out: &mut Output) -> Option<()> {
    let mut page = out.br_tun(Scope::of(node.id));
    page.flow(Classify, 0, any(), []);
    // Shared flows list every node, this one included.
    let own = node.facts.local_ip?;
    page.flow(Encapsulate, 200, any().with(destination_field(own), address_number(own)), []);
    for (attachment, ofport) in view.links(node.id, &Bridge::Tunnel) {
        let from_port = any().with(Field::InPort, ofport);
        match *attachment {
            Attachment::Patch(Bridge::Integration) => {
                page.flow(Classify, 100, from_port, [run(Locate)]);
                page.flow(Deliver, 100, any(), [Action::Output(ofport)]);
            }
            Attachment::Tunnel(kind) => {
                let number = type_number(kind);
                page.flow(Classify, 100, from_port, [Action::load(TUNNEL_TYPE, number), run(Decapsulate)]);
                page.flow(
                    Encapsulate,
                    100,
                    any().bits(TUNNEL_TYPE, number),
                    [clear_mark(), Action::Output(ofport)],
                );
            }
            _ => {}
        }
    }
    Some(())
}

fn network(view: &View, network: &Network, out: &mut Output) -> Option<()> {
    let Segment::Tunnel { kind, id } = network.segment else { return None };
    let mut page = out.br_tun(Scope::of(network.id));
    let arriving = any().bits(TUNNEL_TYPE, type_number(kind)).with(Field::TunId, id);
    page.flow(Decapsulate, 100, arriving, [Action::set(Field::PktMark, network.key), run(Deliver)]);

    let flood = |scope| {
        let copies = view.needing_nodes(scope).into_iter().filter_map(send_to).flatten();
        actions![choose_tunnel(kind, id), copies.collect::<Vec<_>>()]
    };
    page.flow(Locate, 200, marked(network).multicast(), flood(Scope::of(network.id)));
    page.flow(Locate, 10, marked(network), flood(Network::unknown_unicast(network.id)));
    Some(())
}

fn bound_port(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    let (node, network) = (view.get(port.node()?)?, view.get(port.network)?);
    let Segment::Tunnel { kind, id } = network.segment else { return None };
    let to_port = marked(network).with(Field::EthDst, port.mac);
    out.br_tun(Scope::of(network.id)).flow(
        Locate,
        100,
        to_port,
        actions![choose_tunnel(kind, id), send_to(node)?],
    );
    Some(())
}
