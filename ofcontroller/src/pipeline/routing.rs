//! Routers. Every node that holds one routes for its own guests.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use deuteron_openflow::{Action, Field, HashFields, Multipath, MultipathAlgorithm};
use deuteron_topology::{Datapath, Family, Node, Router, Scope};
use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::addresses::{answer_guest, declare};
use super::legs::{Leg, Legs};
use super::matching::{
    ARP_REPLY, MatchExt, NEIGHBOUR_ADVERTISEMENT, NEIGHBOUR_SOLICITATION, ROUTER_SOLICITATION, UDP, actions,
    any, clear, destination, forget_in_port, fragments, in_router, on_network, raise, source, study,
    study_address, swap,
};
use super::register::{
    DISTRIBUTED, ENTRY, FILTERING, FOUND, FROM_OUTSIDE, FROM_WIDE, HOP, KNOWLEDGE, MAC, NETWORK, OUTWARD,
    REMOTE, ROUTER, ROUTER_FLAGS, SCOPE4, SCOPE6, TO_NARROW, TOO_BIG, TRUSTED,
};
use super::security_groups::Filtering;
use super::services::LINK_LOCAL;
use super::{Drop, Punt, Table, directory, run};
use crate::compiler::{FlowWriter, Output, Rules, View};

const ETHERNET_HEADER: u16 = 14;
const MULTICAST_AND_ABOVE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(224, 0, 0, 0), 3);
const MULTICAST6: Ipv6Net = Ipv6Net::new_assert(Ipv6Addr::new(0xff00, 0, 0, 0, 0, 0, 0, 0), 8);

pub fn register(rules: &mut Rules) {
    rules.each(node);
    rules.each(router);
}

/// Notes that the packet enters `router` by `leg`.
pub fn entry(router: &Router, legs: &Legs, leg: &Leg) -> Vec<Action> {
    actions![
        forget_in_port(),
        Action::load(ROUTER, router.key),
        Action::load(ENTRY, leg.network.key),
        Action::load(SCOPE4, legs.scope_number(leg, Family::V4)),
        Action::load(SCOPE6, legs.scope_number(leg, Family::V6)),
        clear(ROUTER_FLAGS),
        Action::load(FROM_WIDE, legs.all.iter().any(|other| other.network.mtu < leg.network.mtu)),
        raise(if leg.is_gateway { FROM_OUTSIDE } else { DISTRIBUTED }),
    ]
}

fn node(_: &View, node: &Node, out: &mut Output) -> Option<()> {
    let mut page = out.br_int(Scope::of(node.id));
    page.flow(Table::RouterIn, 400, any().arp().with(Field::ArpOp, ARP_REPLY), Punt::Heard.actions());
    page.flow(Table::RouterIn, 400, any().discovery(NEIGHBOUR_ADVERTISEMENT), Punt::Heard.actions());
    // Every node may hear a frame on a wire, and only one may route it.
    page.flow(Table::RouterIn, 350, any().flagged(REMOTE), Drop::Unroutable.actions());
    for local in
        [any().sent_by(LINK_LOCAL), any().to(LINK_LOCAL), any().to(MULTICAST6), any().to(MULTICAST_AND_ABOVE)]
    {
        page.flow(Table::RouterIn, 250, local, Drop::Unroutable.actions());
    }
    // These passed their sender's groups only because they belong to the link.
    for kind in [ROUTER_SOLICITATION, NEIGHBOUR_SOLICITATION] {
        page.flow(Table::RouterIn, 250, any().icmp(Family::V6, kind), Drop::Unroutable.actions());
    }
    // Every port takes DHCP answers, but none may come from outside.
    for answer in [any().udp(Family::V4, 67, 68), any().udp(Family::V6, 547, 546)] {
        page.flow(Table::RouterIn, 250, answer.flagged(FROM_OUTSIDE), Drop::ForgedService.actions());
    }
    page.flow(Table::RouterIn, 0, any(), Drop::Unroutable.actions());
    page.flow(Table::RouterOwn, 0, any(), Drop::NoSuchService.actions());
    page.flow(Table::Route, 0, any(), Drop::NoRoute.actions());
    page.flow(Table::Fit, 0, any(), [run(Table::Forward)]);

    for family in Family::BOTH {
        for ttl in [0u8, 1] {
            page.flow(
                Table::RouterIn,
                200,
                any().ip(family).with(Field::NwTtl, ttl),
                Punt::TimeExceeded.actions(),
            );
        }
        page.flow(Table::RouterIn, 100, any().ip(family), [Action::DecTtl, run(Table::Route)]);

        let (field, request, reply) = family.pick((Field::Icmpv4Type, 8, 0u8), (Field::Icmpv6Type, 128, 129));
        let echo = actions![
            swap(Field::EthSrc, Field::EthDst),
            swap(source(family), destination(family)),
            Action::set(field, reply),
            Action::set(Field::NwTtl, 64u8),
            run(Table::Switch),
        ];
        let pings = any().icmp(family, request).with(Field::IpFrag, 0u8);
        // The kernel cannot set an ICMP type, and conntrack does not work on what ovs-vswitchd does in its place.
        let of_tracking_port = pings.clone().bits(FILTERING, Filtering::Stateful as u8);
        page.flow(Table::RouterOwn, 110, of_tracking_port, actions![raise(TRUSTED), echo.clone()]);
        page.flow(Table::RouterOwn, 100, pings, echo);
        page.flow(
            Table::RouterOwn,
            100,
            any().ip(family).with(Field::IpProto, UDP),
            Punt::PortUnreachable.actions(),
        );

        page.flow(
            Table::Forward,
            100,
            any().ip(family).bits(family.pick(SCOPE4, SCOPE6), 0u8),
            [run(Table::Exit)],
        );
    }
    // Strangers must not borrow the router's address or its place on the network.
    page.flow(Table::Forward, 300, any().flagged(FROM_OUTSIDE).flagged(OUTWARD), Drop::NoRoute.actions());
    // IPv4 may leave from any scope, since NAT may follow.
    page.flow(Table::Forward, 100, any().ip(Family::V4).flagged(OUTWARD), [run(Table::Exit)]);
    page.flow(Table::Forward, 0, any(), Drop::OtherScope.actions());
    page.flow(Table::Exit, 400, any().flagged(TOO_BIG), Punt::TooBig.actions());
    if node.facts.datapath == Datapath::Netdev {
        // Its conntrack joins only fragments that came the same way, so those that fit go with those that are cut.
        for fragment in fragments(any().ip(Family::V4).flagged(FROM_WIDE).flagged(TO_NARROW)) {
            page.flow(Table::Exit, 390, fragment, Punt::TooBig.actions());
        }
    }
    page.flow(Table::Exit, 10, any().unflagged(OUTWARD), [run(Table::Address)]);

    page.flow(Table::Address, 0, any(), [clear(KNOWLEDGE), run(Table::Neighbour), run(Table::Addressed)]);
    page.flow(
        Table::Addressed,
        100,
        any().flagged(FOUND),
        [Action::copy(MAC, Field::EthDst), run(Table::Switch)],
    );
    page.flow(Table::Addressed, 0, any(), Punt::Unresolved.actions());
    Some(())
}

fn router(view: &View, router: &Router, out: &mut Output) -> Option<()> {
    let legs = Legs::of(view, router);
    for leg in &legs.all {
        for address in leg.port.addresses() {
            if leg.is_gateway {
                directory::list(view, out, router, leg.network, address, leg.port.mac);
            } else {
                declare(out, leg.network, address, leg.port.mac);
            }
        }
    }
    let mut page = out.br_int(Scope::of(router.id));
    for leg in legs.inside() {
        let here = || on_network(leg.network.key);
        let enter = actions![entry(router, &legs, leg), run(Table::RouterIn)];
        page.flow(Table::Switch, 200, here().with(Field::EthDst, leg.port.mac), enter);
        for address in leg.own_addresses() {
            page.flow(Table::Services, 150, here().asking_for(address), answer_guest(address, leg.port.mac));
        }
        // Security groups trust inside addresses, so none may arrive from outside.
        for subnet in leg.subnets.iter().filter(|_| legs.outside().is_some()) {
            let forged = in_router(router.key).flagged(FROM_OUTSIDE).sent_by(subnet.cidr);
            page.flow(Table::RouterIn, 320, forged, Drop::ForgedAddress.actions());
        }
    }
    for leg in &legs.all {
        for address in leg.own_addresses() {
            page.flow(Table::RouterIn, 300, in_router(router.key).to(address), [run(Table::RouterOwn)]);
        }
        let families = leg.subnets.iter().map(|subnet| Family::from(subnet.cidr));
        for family in families.chain(leg.has_ipv6.then_some(Family::V6)) {
            let to_leg = in_router(router.key).bits(NETWORK, leg.network.key).ip(family);
            let same_scope = to_leg.bits(family.pick(SCOPE4, SCOPE6), legs.scope_number(leg, family));
            page.flow(Table::Forward, 100, same_scope, [run(Table::Exit)]);
        }
    }
    routes(view, &mut page, router, &legs);
    Some(())
}

/// Of two routes for one prefix, the later kind wins.
#[derive(Clone, Copy)]
pub enum Origin {
    Gateway,
    Extra,
    Plugin,
    /// The external network's owner may add a subnet that one inside already has.
    Outside,
    Inside,
}

/// Of a route in [`Table::Route`].
pub fn priority(prefix: IpNet, origin: Origin) -> u16 {
    100 + 5 * u16::from(prefix.prefix_len()) + origin as u16
}

/// Sends a routed packet out by `leg`. `next_hop` makes that the address under study.
pub fn leave(legs: &Legs, leg: &Leg, next_hop: Vec<Action>) -> Vec<Action> {
    actions![
        next_hop,
        Action::load(NETWORK, leg.network.key),
        Action::set(Field::EthSrc, leg.port.mac),
        Action::load(DISTRIBUTED, !leg.is_gateway),
        Action::load(OUTWARD, leg.is_gateway),
        Action::load(TO_NARROW, legs.is_narrow(leg)),
        run(if legs.is_narrow(leg) { Table::Fit } else { Table::Forward }),
    ]
}

fn routes(view: &View, page: &mut FlowWriter, router: &Router, legs: &Legs) {
    let to = |prefix: IpNet| in_router(router.key).to(prefix);
    // The check costs every packet of a flow, and what came from the narrowest network fits any.
    for leg in legs.all.iter().filter(|leg| legs.is_narrow(leg)) {
        let length = leg.network.mtu.saturating_add(ETHERNET_HEADER);
        let narrowing = in_router(router.key).bits(NETWORK, leg.network.key).flagged(FROM_WIDE);
        page.flow(
            Table::Fit,
            100,
            narrowing,
            [Action::CheckPktLarger { length, dst: TOO_BIG }, run(Table::Forward)],
        );
    }
    let leave = |leg, next_hop| leave(legs, leg, next_hop);

    for leg in &legs.all {
        for prefix in leg.subnets.iter().map(|subnet| subnet.cidr) {
            let itself = study(prefix.into(), destination(prefix.into()));
            let origin = if leg.is_gateway { Origin::Outside } else { Origin::Inside };
            page.flow(Table::Route, priority(prefix, origin), to(prefix), leave(leg, itself));
        }
    }
    for family in Family::BOTH {
        if let (Some(leg), Some(hop)) = (legs.outside(), legs.default_hop(view, family)) {
            let everywhere = family.pick(Ipv4Net::default().into(), Ipv6Net::default().into());
            page.flow(
                Table::Route,
                priority(everywhere, Origin::Gateway),
                to(everywhere),
                leave(leg, study_address(hop)),
            );
        }
    }

    let mut extra = BTreeMap::<IpNet, BTreeSet<IpAddr>>::new();
    for route in &router.routes {
        extra.entry(route.destination.trunc()).or_default().insert(route.nexthop);
    }
    for (prefix, hops) in extra {
        let priority = priority(prefix, Origin::Extra);
        let hops: Vec<_> =
            hops.into_iter().filter_map(|hop| Some(leave(legs.towards(hop)?, study_address(hop)))).collect();
        match hops.as_slice() {
            [] => {}
            [only] => page.flow(Table::Route, priority, to(prefix), only.clone()),
            _ => {
                page.flow(Table::Route, priority, to(prefix), [choose_hop(hops.len()), run(Table::NextHop)]);
                for (number, hop) in (0u16..).zip(hops) {
                    page.flow(Table::NextHop, priority, to(prefix).bits(HOP, number), hop);
                }
            }
        }
    }
}

/// Unlike a select group, this costs no recirculation and hashes alike on both datapaths.
fn choose_hop(hops: usize) -> Action {
    let (fields, algorithm) = (HashFields::SymmetricL3L4Udp, MultipathAlgorithm::ModuloN);
    Action::Multipath(Multipath { fields, basis: 0, algorithm, links: hops as u32, arg: 0, dst: HOP })
}
