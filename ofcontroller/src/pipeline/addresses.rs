//! Which MAC has which address. ARP is answered on the asker's own node, and a neighbour
//! solicitation goes to its target alone.

use std::net::Ipv4Addr;

use deuteron_openflow::{Action, Field, Match, port};
use deuteron_topology::{Mac, Node, Port, Scope};

use super::layout::run;
use super::matching::{
    ARP_REPLY, ARP_REQUEST, Family, MatchExt, NEIGHBOUR_SOLICITATION, actions, any, at_slot, on_network,
};
use super::register::{CERTAIN, MAC, OWNED};
use super::switching::LivePort;
use super::{SERVICE_MAC, Table};
use crate::compiler::{Output, Rules, View};

pub fn register(rules: &mut Rules) {
    rules.each(node);
    rules.each(bound_port);
    rules.each(local_port);
}

pub fn arp_request_for(matches: Match, address: Ipv4Addr) -> Match {
    matches.arp().with(Field::ArpOp, ARP_REQUEST).with(Field::ArpTpa, address.to_bits())
}

/// Turns an ARP request into the answer that its target is at the MAC in [`MAC`].
pub fn arp_answer() -> Vec<Action> {
    vec![
        Action::copy(Field::EthSrc, Field::EthDst),
        Action::copy(MAC, Field::EthSrc),
        Action::set(Field::ArpOp, ARP_REPLY),
        Action::copy(Field::ArpSha, Field::ArpTha),
        Action::copy(MAC, Field::ArpSha),
        Action::StackPush(Field::ArpTpa.into()),
        Action::copy(Field::ArpSpa, Field::ArpTpa),
        Action::StackPop(Field::ArpSpa.into()),
    ]
}

pub fn load_mac(mac: Mac) -> Action {
    Action::load(MAC, mac)
}

fn node(view: &View, node: &Node, out: &mut Output) -> Option<()> {
    let mut page = out.br_int(Scope::of(node.id));
    let back = || Action::Output(port::IN_PORT);
    let request = || any().arp().with(Field::ArpOp, ARP_REQUEST);
    let solicitation = || any().discovery(NEIGHBOUR_SOLICITATION).multicast();

    let for_services = arp_request_for(any(), view.settings.service_address);
    page.flow(Table::Services, 200, for_services, actions![load_mac(SERVICE_MAC), arp_answer(), back()]);

    // A probe is for the real owner to answer, if there is one.
    page.flow(Table::Services, 110, request().with(Field::ArpSpa, 0u8), [run(Table::Switch)]);
    for (asking, family, target) in
        [(request(), Family::V4, Field::ArpTpa), (solicitation(), Family::V6, Field::NdTarget)]
    {
        let look_up = actions![family.study(target), run(Table::Ownership), run(Table::Resolve)];
        page.flow(Table::Services, 100, asking, look_up);
    }

    // Whoever asks for an address of its own is announcing it, and everyone should hear.
    page.flow(Table::Resolve, 100, any().bits(OWNED, true), [run(Table::Switch)]);
    page.flow(Table::Resolve, 0, any(), [run(Table::Neighbour), run(Table::Resolved)]);
    page.flow(Table::Resolved, 100, request().bits(CERTAIN, true), actions![arp_answer(), back()]);
    let to_target = [Action::copy(MAC, Field::EthDst), run(Table::Switch)];
    page.flow(Table::Resolved, 100, solicitation().bits(CERTAIN, true), to_target);
    page.flow(Table::Resolved, 0, any(), [run(Table::Switch)]);
    Some(())
}

fn bound_port(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    port.node().filter(|_| port.admin_state_up)?;
    let network = view.get(port.network)?;
    let mut page = out.br_int(Scope::of(network.id));
    for address in port.addresses() {
        let found = [load_mac(port.mac), Action::load(CERTAIN, true)];
        page.flow(Table::Neighbour, 100, on_network(network.key).studying(address), found);
    }
    Some(())
}

fn local_port(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    let live = LivePort::of(view, port)?;
    let mut page = out.br_int(Scope::of(live.node));
    for address in port.addresses() {
        page.flow(Table::Ownership, 100, at_slot(live.slot).studying(address), [Action::load(OWNED, true)]);
    }
    Some(())
}
