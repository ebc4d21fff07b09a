//! Neighbour tables, the ARP responder and ARP snooping.
//!
//! Where only one MAC can have an address, ARP is answered on the requester's own node, and a neighbour
//! solicitation goes to its target alone. Routers learn the other addresses.

use std::net::IpAddr;

use deuteron_openflow::{Action, Field, Match};
use deuteron_topology::{Family, Mac, Neighbour, Network, Node, Port, Scope};
use ipnet::IpNet;

use super::matching::{
    ARP_REPLY, ARP_REQUEST, MatchExt, NEIGHBOUR_SOLICITATION, actions, any, clear, clear_in_port,
    load_address_from, on_network, set_flag, swap,
};
use super::port_security::check_allowed_address;
use super::ports::{LivePort, to_sender};
use super::register::{ADDRESS_ALLOWED, MAC, MAC_FOUND, MAC_STATIC, NEIGHBOUR_FLAGS, REMOTE, SENDER};
use super::{Punt, Table, resubmit};
use crate::compiler::{FlowWriter, Output, Rules, View};

pub fn register(rules: &mut Rules) {
    rules.each(node);
    rules.each(bound_port);
    rules.each(open_port);
    rules.each(neighbour);
}

/// Says that on `network` only `mac` can have `address`.
pub fn add_static(out: &mut Output, network: &Network, address: impl Into<IpNet>, mac: Mac) {
    out.br_int(Scope::of(network.id)).flow(
        Table::StaticNeighbours,
        100,
        on_network(network.key).address_in(address),
        static_mac(mac),
    );
}

/// Says that `address` is at a MAC that a feature answers for itself. This wins over any port's claim to it.
pub fn add_virtual(flows: &mut FlowWriter, network: &Network, address: IpAddr, mac: Mac) {
    let here = || on_network(network.key);
    flows.flow(Table::StaticNeighbours, 290, here().address_in(address), static_mac(mac));
    // An appliance announces its own MAC to the hosts that have no port. Guests must keep this one.
    if network.is_provider() {
        flows.flow(Table::L2Lookup, 420, here().claim_to(address).multicast(), [resubmit(Table::Transport)]);
    }
    // No guest has the MAC, so none would answer the solicitation.
    if address.is_ipv6() {
        flows.flow(Table::Services, 150, here().neighbour_request_for(address), answer_guest(address, mac));
    }
}

pub fn static_mac(mac: Mac) -> [Action; 2] {
    [Action::load(MAC, mac), Action::load(NEIGHBOUR_FLAGS, 0b11u8)]
}

/// Answers a local guest that is asking for `address`.
pub fn answer_guest(address: IpAddr, mac: Mac) -> Vec<Action> {
    match address {
        IpAddr::V4(_) => actions![Action::load(MAC, mac), arp_answer(), to_sender()],
        IpAddr::V6(_) => actions![Action::load(MAC, mac), resubmit(Table::NdResponder)],
    }
}

/// Answers whoever on the network is asking for `address`.
pub fn answer_anyone(address: IpAddr, mac: Mac) -> Vec<Action> {
    match address {
        IpAddr::V4(_) => actions![
            Action::load(MAC, mac),
            arp_answer(),
            clear(REMOTE),
            clear_in_port(),
            resubmit(Table::L2Lookup)
        ],
        IpAddr::V6(_) => {
            actions![
                Action::load(MAC, mac),
                resubmit(Table::ServiceRate),
                clear(SENDER),
                resubmit(Table::NdResponder)
            ]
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
    let mut flows = out.br_int(Scope::of(node.id));
    let request = || any().arp().with(Field::ArpOp, ARP_REQUEST);
    let solicitation = || any().discovery(NEIGHBOUR_SOLICITATION).multicast();
    let onward = || resubmit(Table::Acl);

    // A probe is for the real owner to answer, if there is one.
    flows.flow(Table::Services, 110, request().with(Field::ArpSpa, 0u8), [onward()]);
    for (asking, family, target) in
        [(request(), Family::V4, Field::ArpTpa), (solicitation(), Family::V6, Field::NdTarget)]
    {
        let check = actions![
            load_address_from(family, target),
            check_allowed_address(Field::EthSrc),
            resubmit(Table::ArpLookup)
        ];
        flows.flow(Table::Services, 100, asking, check);
    }

    // A request for the sender's own address is an announcement, which everyone must receive.
    flows.flow(Table::ArpLookup, 100, any().flagged(ADDRESS_ALLOWED), [onward()]);
    flows.flow(
        Table::ArpLookup,
        0,
        any(),
        [resubmit(Table::StaticNeighbours), resubmit(Table::ArpResponder)],
    );
    flows.flow(Table::ArpResponder, 100, request().flagged(MAC_STATIC), actions![arp_answer(), to_sender()]);
    flows.flow(
        Table::ArpResponder,
        100,
        solicitation().flagged(MAC_STATIC),
        [Action::copy(MAC, Field::EthDst), onward()],
    );
    flows.flow(Table::ArpResponder, 0, any(), [onward()]);
    flows.flow(Table::StaticNeighbours, 0, any(), [resubmit(Table::LearnedNeighbours)]);
    Some(())
}

/// An unbound port gets no entry, since it may only reserve an address that guests share.
fn bound_port(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    port.node().filter(|_| port.admin_state_up)?;
    let network = view.get(port.network)?;
    let about = |prefix: IpNet| on_network(network.key).address_in(prefix);
    for prefix in port.prefixes() {
        if port.security.enabled {
            add_static(out, network, prefix, port.mac);
        } else {
            out.br_int(Scope::of(network.id)).flow(
                Table::LearnedNeighbours,
                50,
                about(prefix),
                learned_mac(port.mac),
            );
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
            Table::StaticNeighbours,
            200,
            about(pair.prefix),
            [resubmit(Table::LearnedNeighbours)],
        );
    }
    Some(())
}

fn open_port(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    let live = LivePort::of(view, port).filter(|_| !port.security.enabled)?;
    for address in port.addresses() {
        snoop(&mut out.br_int(Scope::of(live.node)), 100, any().bits(SENDER, live.slot), address, port.mac);
    }
    Some(())
}

fn neighbour(view: &View, neighbour: &Neighbour, out: &mut Output) -> Option<()> {
    let network = view.get(neighbour.network)?;
    let mut flows = out.br_int(Scope::of(network.id));
    flows.flow(
        Table::LearnedNeighbours,
        100,
        on_network(network.key).address_in(neighbour.address),
        learned_mac(neighbour.mac),
    );
    snoop(&mut flows, 200, on_network(network.key), neighbour.address, neighbour.mac);
    Some(())
}

/// The address that was looked up was last seen at `mac`.
pub fn learned_mac(mac: Mac) -> [Action; 2] {
    [Action::load(MAC, mac), set_flag(MAC_FOUND)]
}

/// Tells the controller when `address` is claimed for any MAC but `mac`.
fn snoop(flows: &mut FlowWriter, priority: u16, frames: Match, address: IpAddr, mac: Mac) {
    let (claims, claimed) =
        (frames.claim_to(address), Family::from(address).pick(Field::ArpSha, Field::NdTll));
    flows.flow(Table::ArpSnooping, priority + 10, claims.clone().with(claimed, mac), []);
    flows.flow(Table::ArpSnooping, priority, claims, Punt::Heard.copy());
}
