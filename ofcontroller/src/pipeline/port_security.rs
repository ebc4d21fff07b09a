//! Port security, or anti-spoofing: a guest may use only its own addresses, also inside ARP and neighbour
//! discovery. Its source MAC was checked when its port was classified.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use deuteron_openflow::{Action, Field};
use deuteron_topology::{Family, Mac, Node, Port, Scope};
use ipnet::IpNet;

use super::matching::{
    MatchExt, NEIGHBOUR_ADVERTISEMENT, NEIGHBOUR_SOLICITATION, ROUTER_ADVERTISEMENT, ROUTER_SOLICITATION,
    actions, any, at_slot, clear, load_address_from, set_flag, source,
};
use super::ports::{Filtering, LivePort};
use super::register::{ADDRESS_ALLOWED, FILTERING, MAC};
use super::security_groups::LISTENER_MESSAGES;
use super::{Drop, Table, resubmit};
use crate::compiler::{FlowWriter, Output, Rules, View};

const REDIRECT: u8 = 137;

pub fn register(rules: &mut Rules) {
    rules.each(node);
    rules.each(local_port);
}

/// Looks up whether the sending port may use the loaded address with the MAC in `field`.
pub fn check_allowed_address(field: Field) -> [Action; 3] {
    [Action::copy(field, MAC), clear(ADDRESS_ALLOWED), resubmit(Table::AllowedAddresses)]
}

/// Admits what a port without port security sends.
pub fn skip_port_security() -> [Action; 3] {
    [resubmit(Table::MacLearning), resubmit(Table::ArpSnooping), resubmit(Table::Services)]
}

fn node(_: &View, node: &Node, out: &mut Output) -> Option<()> {
    let mut flows = out.br_int(Scope::of(node.id));
    let pass = || [resubmit(Table::ArpSnooping), resubmit(Table::Services)];
    flows.flow(Table::PortSecurity, 400, any().bits(FILTERING, Filtering::Open as u8), skip_port_security());

    let servers = [any().udp(Family::V4, 67, 68), any().udp(Family::V6, 547, 546)];
    for server in
        servers.into_iter().chain([ROUTER_ADVERTISEMENT, REDIRECT].map(|kind| any().icmp(Family::V6, kind)))
    {
        flows.flow(Table::PortSecurity, 300, server, Drop::ForgedService.actions());
    }

    // A guest must be able to send these before it has an address.
    let (nobody4, nobody6) = (IpAddr::V4(Ipv4Addr::UNSPECIFIED), IpAddr::V6(Ipv6Addr::UNSPECIFIED));
    flows.flow(Table::PortSecurity, 200, any().udp(Family::V4, 68, 67).sent_by(nobody4).multicast(), pass());
    for kind in LISTENER_MESSAGES.into_iter().chain([ROUTER_SOLICITATION, NEIGHBOUR_SOLICITATION]) {
        flows.flow(
            Table::PortSecurity,
            200,
            any().icmp(Family::V6, kind).sent_by(nobody6).multicast(),
            pass(),
        );
    }
    // An ARP probe may have an empty source address, but an IP packet may not.
    flows.flow(Table::PortSecurity, 150, any().sent_by(nobody4), Drop::ForgedAddress.actions());

    let check_arp = actions![
        load_address_from(Family::V4, Field::ArpSpa),
        check_allowed_address(Field::ArpSha),
        resubmit(Table::AntiSpoofing)
    ];
    flows.flow(Table::PortSecurity, 100, any().arp(), check_arp);
    for family in Family::BOTH {
        let check = actions![
            load_address_from(family, source(family)),
            check_allowed_address(Field::EthSrc),
            resubmit(Table::AntiSpoofing)
        ];
        flows.flow(Table::PortSecurity, 100, any().ip(family), check);
    }
    flows.flow(Table::PortSecurity, 0, any(), Drop::NotIp.actions());

    let discovery = [
        (NEIGHBOUR_SOLICITATION, Field::Ipv6Src, Field::NdSll),
        (NEIGHBOUR_ADVERTISEMENT, Field::NdTarget, Field::NdTll),
    ];
    for (kind, claimed, option) in discovery {
        let message = || any().flagged(ADDRESS_ALLOWED).discovery(kind);
        let check = |mac| {
            actions![
                load_address_from(Family::V6, claimed),
                check_allowed_address(mac),
                resubmit(Table::NdAntiSpoofing)
            ]
        };
        flows.flow(Table::AntiSpoofing, 210, message().with(option, 0u8), check(Field::EthSrc));
        flows.flow(Table::AntiSpoofing, 200, message(), check(option));
    }
    for table in [Table::AntiSpoofing, Table::NdAntiSpoofing] {
        flows.flow(table, 100, any().flagged(ADDRESS_ALLOWED), pass());
        flows.flow(table, 0, any(), Drop::ForgedAddress.actions());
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
    let mut flows = out.br_int(Scope::of(live.node));
    for (mac, prefix) in fixed.chain(paired).chain(implied) {
        allow_address(&mut flows, live.slot, mac, prefix);
    }
    Some(())
}

pub(super) fn allow_address(flows: &mut FlowWriter, slot: u16, mac: Mac, prefix: IpNet) {
    let claimed = at_slot(slot).bits(MAC, mac).address_in(prefix);
    flows.flow(Table::AllowedAddresses, 100, claimed, [set_flag(ADDRESS_ALLOWED)]);
}
