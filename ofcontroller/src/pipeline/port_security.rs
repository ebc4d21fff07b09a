//! A guest speaks only for its own addresses, also inside ARP and neighbour discovery.
//! Its source MAC was checked when its port was classified.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use deuteron_openflow::{Action, Field};
use deuteron_topology::{Family, Node, Port, Scope};

use super::matching::{
    MatchExt, NEIGHBOUR_ADVERTISEMENT, NEIGHBOUR_SOLICITATION, ROUTER_ADVERTISEMENT, ROUTER_SOLICITATION,
    actions, any, at_slot, clear, raise, source, study,
};
use super::register::{FILTERING, MAC, OWNED};
use super::security_groups::{Filtering, LISTENER_MESSAGES};
use super::switching::LivePort;
use super::{Drop, Table, run};
use crate::compiler::{Output, Rules, View};

const REDIRECT: u8 = 137;

pub fn register(rules: &mut Rules) {
    rules.each(node);
    rules.each(local_port);
}

/// Asks whether the sending port may use the address under study with the MAC in `field`.
pub fn check_ownership(field: Field) -> [Action; 3] {
    [Action::copy(field, MAC), clear(OWNED), run(Table::Ownership)]
}

/// Admits what a port without port security sends.
pub fn pass_open() -> [Action; 3] {
    [run(Table::Learn), run(Table::Overhear), run(Table::Services)]
}

fn node(_: &View, node: &Node, out: &mut Output) -> Option<()> {
    let mut page = out.br_int(Scope::of(node.id));
    let pass = || [run(Table::Overhear), run(Table::Services)];
    page.flow(Table::Guard, 400, any().bits(FILTERING, Filtering::Open as u8), pass_open());

    let servers = [any().udp(Family::V4, 67, 68), any().udp(Family::V6, 547, 546)];
    for server in
        servers.into_iter().chain([ROUTER_ADVERTISEMENT, REDIRECT].map(|kind| any().icmp(Family::V6, kind)))
    {
        page.flow(Table::Guard, 300, server, Drop::ForgedService.actions());
    }

    // What a guest must be able to say before it has an address.
    let (nobody4, nobody6) = (IpAddr::V4(Ipv4Addr::UNSPECIFIED), IpAddr::V6(Ipv6Addr::UNSPECIFIED));
    page.flow(Table::Guard, 200, any().udp(Family::V4, 68, 67).sent_by(nobody4).multicast(), pass());
    for kind in LISTENER_MESSAGES.into_iter().chain([ROUTER_SOLICITATION, NEIGHBOUR_SOLICITATION]) {
        page.flow(Table::Guard, 200, any().icmp(Family::V6, kind).sent_by(nobody6).multicast(), pass());
    }
    // An ARP probe's empty address counts as owned, but an IP packet's must not.
    page.flow(Table::Guard, 150, any().sent_by(nobody4), Drop::ForgedAddress.actions());

    let check_arp =
        actions![study(Family::V4, Field::ArpSpa), check_ownership(Field::ArpSha), run(Table::GuardSource)];
    page.flow(Table::Guard, 100, any().arp(), check_arp);
    for family in Family::BOTH {
        let check =
            actions![study(family, source(family)), check_ownership(Field::EthSrc), run(Table::GuardSource)];
        page.flow(Table::Guard, 100, any().ip(family), check);
    }
    page.flow(Table::Guard, 0, any(), Drop::NotIp.actions());

    let discovery = [
        (NEIGHBOUR_SOLICITATION, Field::Ipv6Src, Field::NdSll),
        (NEIGHBOUR_ADVERTISEMENT, Field::NdTarget, Field::NdTll),
    ];
    for (kind, claimed, option) in discovery {
        let message = || any().flagged(OWNED).discovery(kind);
        let check =
            |mac| actions![study(Family::V6, claimed), check_ownership(mac), run(Table::GuardDiscovery)];
        page.flow(Table::GuardSource, 210, message().with(option, 0u8), check(Field::EthSrc));
        page.flow(Table::GuardSource, 200, message(), check(option));
    }
    for table in [Table::GuardSource, Table::GuardDiscovery] {
        page.flow(table, 100, any().flagged(OWNED), pass());
        page.flow(table, 0, any(), Drop::ForgedAddress.actions());
    }
    Some(())
}

fn local_port(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    let live = LivePort::of(view, port)?;
    let fixed = port.prefixes().into_iter().map(|prefix| (port.mac, prefix));
    let paired = port.security.address_pairs.iter().map(|pair| (pair.mac, pair.prefix));
    let implied = port.macs().flat_map(|mac| {
        [IpAddr::V4(Ipv4Addr::UNSPECIFIED), mac.link_local().into()].map(|address| (mac, address.into()))
    });
    let mut page = out.br_int(Scope::of(live.node));
    for (mac, prefix) in fixed.chain(paired).chain(implied) {
        page.flow(Table::Ownership, 100, at_slot(live.slot).bits(MAC, mac).studying(prefix), [raise(OWNED)]);
    }
    Some(())
}
