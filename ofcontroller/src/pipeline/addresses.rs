//! Which MAC has which address. Where that is certain, ARP is answered on the asker's own node,
//! and a neighbour solicitation goes to its target alone. Routers learn the rest.

use std::net::IpAddr;

use deuteron_openflow::{Action, Field, Match};
use deuteron_topology::{Family, Mac, Neighbour, Network, Node, Port, Scope};
use ipnet::IpNet;

use super::matching::{
    ARP_REPLY, ARP_REQUEST, MatchExt, NEIGHBOUR_ADVERTISEMENT, NEIGHBOUR_SOLICITATION, actions, any, clear,
    forget_in_port, on_network, raise, study, swap,
};
use super::port_security::check_ownership;
use super::register::{CERTAIN, FOUND, KNOWLEDGE, MAC, OWNED, REMOTE, SENDER};
use super::switching::{LivePort, to_sender};
use super::{Punt, Table, run};
use crate::compiler::{FlowWriter, Output, Rules, View};

pub fn register(rules: &mut Rules) {
    rules.each(node);
    rules.each(bound_port);
    rules.each(open_port);
    rules.each(neighbour);
}

/// Says that on `network` only `mac` can have `address`.
pub fn declare(out: &mut Output, network: &Network, address: impl Into<IpNet>, mac: Mac) {
    out.br_int(Scope::of(network.id)).flow(
        Table::Neighbour,
        100,
        on_network(network.key).studying(address),
        certainly(mac),
    );
}

pub fn certainly(mac: Mac) -> [Action; 2] {
    [Action::load(MAC, mac), Action::load(KNOWLEDGE, 0b11u8)]
}

/// Answers a local guest that is asking for `address`.
pub fn answer_guest(address: IpAddr, mac: Mac) -> Vec<Action> {
    match address {
        IpAddr::V4(_) => actions![Action::load(MAC, mac), arp_answer(), to_sender()],
        IpAddr::V6(_) => actions![Action::load(MAC, mac), run(Table::Advertise)],
    }
}

/// Answers whoever on the network is asking for `address`.
pub fn answer_anyone(address: IpAddr, mac: Mac) -> Vec<Action> {
    match address {
        IpAddr::V4(_) => actions![
            Action::load(MAC, mac),
            arp_answer(),
            clear(REMOTE),
            forget_in_port(),
            run(Table::Switch)
        ],
        IpAddr::V6(_) => {
            actions![Action::load(MAC, mac), run(Table::ServiceRate), clear(SENDER), run(Table::Advertise)]
        }
    }
}

/// Turns an ARP request into the answer that its target is at [`MAC`].
fn arp_answer() -> Vec<Action> {
    actions![
        Action::copy(Field::EthSrc, Field::EthDst),
        Action::copy(MAC, Field::EthSrc),
        Action::set(Field::ArpOp, ARP_REPLY),
        Action::copy(Field::ArpSha, Field::ArpTha),
        Action::copy(MAC, Field::ArpSha),
        swap(Field::ArpSpa, Field::ArpTpa),
    ]
}

fn node(_: &View, node: &Node, out: &mut Output) -> Option<()> {
    let mut page = out.br_int(Scope::of(node.id));
    let request = || any().arp().with(Field::ArpOp, ARP_REQUEST);
    let solicitation = || any().discovery(NEIGHBOUR_SOLICITATION).multicast();
    let onward = || run(Table::Filter);

    // A probe is for the real owner to answer, if there is one.
    page.flow(Table::Services, 110, request().with(Field::ArpSpa, 0u8), [onward()]);
    for (asking, family, target) in
        [(request(), Family::V4, Field::ArpTpa), (solicitation(), Family::V6, Field::NdTarget)]
    {
        let check = actions![study(family, target), check_ownership(Field::EthSrc), run(Table::Resolve)];
        page.flow(Table::Services, 100, asking, check);
    }

    // Whoever asks for an address of its own is announcing it, and everyone should hear.
    page.flow(Table::Resolve, 100, any().flagged(OWNED), [onward()]);
    page.flow(Table::Resolve, 0, any(), [run(Table::Neighbour), run(Table::Resolved)]);
    page.flow(Table::Resolved, 100, request().flagged(CERTAIN), actions![arp_answer(), to_sender()]);
    page.flow(
        Table::Resolved,
        100,
        solicitation().flagged(CERTAIN),
        [Action::copy(MAC, Field::EthDst), onward()],
    );
    page.flow(Table::Resolved, 0, any(), [onward()]);
    page.flow(Table::Neighbour, 0, any(), [run(Table::Learned)]);
    Some(())
}

/// An unbound port says nothing: it may only reserve an address that guests share.
fn bound_port(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    port.node().filter(|_| port.admin_state_up)?;
    let network = view.get(port.network)?;
    let about = |prefix: IpNet| on_network(network.key).studying(prefix);
    for prefix in port.prefixes() {
        if port.security.enabled {
            declare(out, network, prefix, port.mac);
        } else {
            out.br_int(Scope::of(network.id)).flow(Table::Learned, 50, about(prefix), guess(port.mac));
        }
    }
    // An address that a pair names may be here, even if it is another port's own.
    let single = port
        .security
        .address_pairs
        .iter()
        .filter(|pair| pair.prefix.prefix_len() == pair.prefix.max_prefix_len());
    for pair in single {
        out.br_int(Scope::of(network.id)).flow(
            Table::Neighbour,
            200,
            about(pair.prefix),
            [run(Table::Learned)],
        );
    }
    Some(())
}

fn open_port(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    let live = LivePort::of(view, port).filter(|_| !port.security.enabled)?;
    for address in port.addresses() {
        overhear(
            &mut out.br_int(Scope::of(live.node)),
            100,
            any().bits(SENDER, live.slot),
            address,
            port.mac,
        );
    }
    Some(())
}

fn neighbour(view: &View, neighbour: &Neighbour, out: &mut Output) -> Option<()> {
    let network = view.get(neighbour.network)?;
    let mut page = out.br_int(Scope::of(network.id));
    page.flow(Table::Learned, 100, on_network(network.key).studying(neighbour.address), guess(neighbour.mac));
    overhear(&mut page, 200, on_network(network.key), neighbour.address, neighbour.mac);
    Some(())
}

/// The address under study may be at `mac`.
pub fn guess(mac: Mac) -> [Action; 2] {
    [Action::load(MAC, mac), raise(FOUND)]
}

/// Tells the controller when `address` is claimed for any MAC but `mac`.
fn overhear(page: &mut FlowWriter, priority: u16, frames: Match, address: IpAddr, mac: Mac) {
    let (claims, claimed) = match address {
        IpAddr::V4(_) => (frames.arp().within(Field::ArpSpa, address), Field::ArpSha),
        IpAddr::V6(_) => {
            (frames.discovery(NEIGHBOUR_ADVERTISEMENT).within(Field::NdTarget, address), Field::NdTll)
        }
    };
    page.flow(Table::Overhear, priority + 10, claims.clone().with(claimed, mac), []);
    page.flow(Table::Overhear, priority, claims, Punt::Heard.copy());
}
