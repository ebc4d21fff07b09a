//! Distributed routing. Every node that holds a router routes for its own guests.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use deuteron_openflow::{Action, Field, HashFields, Multipath, MultipathAlgorithm};
use deuteron_topology::{Datapath, Family, Node, Router, Scope};
use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::matching::{
    ARP_REPLY, MatchExt, NEIGHBOUR_ADVERTISEMENT, NEIGHBOUR_SOLICITATION, ROUTER_SOLICITATION, UDP, actions,
    any, clear, clear_in_port, destination, fragments, in_router, load_address, load_address_from,
    on_network, set_flag, source, swap,
};
use super::neighbours::{add_static, answer_guest};
use super::ports::Filtering;
use super::register::{
    DISTRIBUTED, ENTRY, FILTERING, FROM_LARGER_MTU, FROM_OUTSIDE, HOP, MAC, MAC_FOUND, NEIGHBOUR_FLAGS,
    NETWORK, OUTWARD, REMOTE, ROUTER, ROUTER_FLAGS, SCOPE4, SCOPE6, TO_SMALLER_MTU, TOO_BIG, TRUSTED,
};
use super::router_ports::{RouterPort, RouterPorts};
use super::services::LINK_LOCAL;
use super::{Drop, Punt, Table, external_addresses, live_trace, resubmit};
use crate::compiler::{FlowWriter, Output, Rules, View};

const ETHERNET_HEADER: u16 = 14;
const MULTICAST_AND_ABOVE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(224, 0, 0, 0), 3);
const MULTICAST6: Ipv6Net = Ipv6Net::new_assert(Ipv6Addr::new(0xff00, 0, 0, 0, 0, 0, 0, 0), 8);

pub fn register(rules: &mut Rules) {
    rules.each(node);
    rules.each(router);
}

/// The actions by which a packet enters `router` at `router_port`.
pub fn entry(router: &Router, router_ports: &RouterPorts, router_port: &RouterPort) -> Vec<Action> {
    actions![
        clear_in_port(),
        Action::load(ROUTER, router.key),
        Action::load(ENTRY, router_port.network.key),
        Action::load(SCOPE4, router_ports.scope_number(router_port, Family::V4)),
        Action::load(SCOPE6, router_ports.scope_number(router_port, Family::V6)),
        clear(ROUTER_FLAGS),
        Action::load(
            FROM_LARGER_MTU,
            router_ports.all.iter().any(|other| other.network.mtu < router_port.network.mtu)
        ),
        set_flag(if router_port.is_gateway { FROM_OUTSIDE } else { DISTRIBUTED }),
    ]
}

fn node(_: &View, node: &Node, out: &mut Output) -> Option<()> {
    let mut flows = out.br_int(Scope::of(node.id));
    flows.flow(Table::RouterIn, 400, any().arp().with(Field::ArpOp, ARP_REPLY), Punt::Heard.actions());
    flows.flow(Table::RouterIn, 400, any().discovery(NEIGHBOUR_ADVERTISEMENT), Punt::Heard.actions());
    // Every node may receive a frame from a provider network, and only one may route it.
    flows.flow(Table::RouterIn, 350, any().flagged(REMOTE), Drop::Unroutable.actions());
    for local in
        [any().sent_by(LINK_LOCAL), any().to(LINK_LOCAL), any().to(MULTICAST6), any().to(MULTICAST_AND_ABOVE)]
    {
        flows.flow(Table::RouterIn, 250, local, Drop::Unroutable.actions());
    }
    // These passed their sender's groups only because they belong to the link.
    for kind in [ROUTER_SOLICITATION, NEIGHBOUR_SOLICITATION] {
        flows.flow(Table::RouterIn, 250, any().icmp(Family::V6, kind), Drop::Unroutable.actions());
    }
    // Every port takes DHCP answers, but none may come from outside.
    for answer in [any().udp(Family::V4, 67, 68), any().udp(Family::V6, 547, 546)] {
        flows.flow(Table::RouterIn, 250, answer.flagged(FROM_OUTSIDE), Drop::ForgedService.actions());
    }
    flows.flow(Table::RouterIn, 0, any(), Drop::Unroutable.actions());
    flows.flow(Table::RouterLocal, 0, any(), Drop::NoSuchService.actions());
    flows.flow(Table::Route, 0, any(), Drop::NoRoute.actions());
    flows.flow(Table::PacketLengthCheck, 0, any(), [resubmit(Table::Forward)]);

    for family in Family::BOTH {
        for ttl in [0u8, 1] {
            flows.flow(
                Table::RouterIn,
                200,
                any().ip(family).with(Field::NwTtl, ttl),
                Punt::TimeExceeded.actions(),
            );
        }
        flows.flow(Table::RouterIn, 100, any().ip(family), [Action::DecTtl, resubmit(Table::Route)]);

        let (field, request, reply) = family.pick((Field::Icmpv4Type, 8, 0u8), (Field::Icmpv6Type, 128, 129));
        let echo = actions![
            swap(Field::EthSrc, Field::EthDst),
            swap(source(family), destination(family)),
            Action::set(field, reply),
            Action::set(Field::NwTtl, 64u8),
            resubmit(Table::L2Lookup),
        ];
        let pings = any().icmp(family, request).with(Field::IpFrag, 0u8);
        // The kernel cannot set an ICMP type, and conntrack does not work on what ovs-vswitchd does in its place.
        let of_tracking_port = pings.clone().bits(FILTERING, Filtering::Stateful as u8);
        flows.flow(Table::RouterLocal, 110, of_tracking_port, actions![set_flag(TRUSTED), echo.clone()]);
        flows.flow(Table::RouterLocal, 100, pings, echo);
        flows.flow(
            Table::RouterLocal,
            100,
            any().ip(family).with(Field::IpProto, UDP),
            Punt::PortUnreachable.actions(),
        );

        flows.flow(
            Table::Forward,
            100,
            any().ip(family).bits(family.pick(SCOPE4, SCOPE6), 0u8),
            [resubmit(Table::PostRouting)],
        );
    }
    // Outside hosts must not use the router to reach the external network again.
    flows.flow(Table::Forward, 300, any().flagged(FROM_OUTSIDE).flagged(OUTWARD), Drop::NoRoute.actions());
    // IPv4 may route_via from any scope, since NAT may follow.
    flows.flow(Table::Forward, 100, any().ip(Family::V4).flagged(OUTWARD), [resubmit(Table::PostRouting)]);
    flows.flow(Table::Forward, 0, any(), Drop::OtherScope.actions());
    flows.flow(Table::PostRouting, 400, any().flagged(TOO_BIG), Punt::TooBig.actions());
    if node.facts.datapath == Datapath::Netdev {
        // Its conntrack joins only fragments that came the same way, so those that fit go with those that are cut.
        for fragment in fragments(any().ip(Family::V4).flagged(FROM_LARGER_MTU).flagged(TO_SMALLER_MTU)) {
            flows.flow(Table::PostRouting, 390, fragment, Punt::TooBig.actions());
        }
    }
    flows.flow(Table::PostRouting, 10, any().unflagged(OUTWARD), [resubmit(Table::NeighbourLookup)]);

    flows.flow(
        Table::NeighbourLookup,
        0,
        any(),
        [clear(NEIGHBOUR_FLAGS), resubmit(Table::StaticNeighbours), resubmit(Table::NeighbourRequest)],
    );
    flows.flow(
        Table::NeighbourRequest,
        100,
        any().flagged(MAC_FOUND),
        [Action::copy(MAC, Field::EthDst), resubmit(Table::L2Lookup)],
    );
    flows.flow(Table::NeighbourRequest, 0, any(), Punt::Unresolved.actions());
    Some(())
}

fn router(view: &View, router: &Router, out: &mut Output) -> Option<()> {
    let router_ports = RouterPorts::of(view, router);
    for router_port in &router_ports.all {
        for address in router_port.port.addresses() {
            if router_port.is_gateway {
                external_addresses::add(
                    view,
                    out,
                    router,
                    router_port.network,
                    address,
                    router_port.port.mac,
                );
            } else {
                add_static(out, router_port.network, address, router_port.port.mac);
            }
        }
    }
    let mut flows = out.br_int(Scope::of(router.id));
    for router_port in router_ports.interfaces() {
        let here = || on_network(router_port.network.key);
        let enter = actions![entry(router, &router_ports, router_port), resubmit(Table::RouterIn)];
        flows.flow(Table::L2Lookup, 200, here().with(Field::EthDst, router_port.port.mac), enter);
        for address in router_port.own_addresses() {
            flows.flow(
                Table::Services,
                150,
                here().neighbour_request_for(address),
                answer_guest(address, router_port.port.mac),
            );
        }
        // Security groups trust inside addresses, so none may arrive from outside.
        for subnet in router_port.subnets.iter().filter(|_| router_ports.external().is_some()) {
            drop_spoofed(&mut flows, router, subnet.cidr);
        }
    }
    for router_port in &router_ports.all {
        for address in router_port.own_addresses() {
            flows.flow(
                Table::RouterIn,
                300,
                in_router(router.key).to(address),
                [resubmit(Table::RouterLocal)],
            );
        }
        let families = router_port.subnets.iter().map(|subnet| Family::from(subnet.cidr));
        for family in families.chain(router_port.has_ipv6.then_some(Family::V6)) {
            let to_router_port = in_router(router.key).bits(NETWORK, router_port.network.key).ip(family);
            let same_scope = to_router_port
                .bits(family.pick(SCOPE4, SCOPE6), router_ports.scope_number(router_port, family));
            flows.flow(Table::Forward, 100, same_scope, [resubmit(Table::PostRouting)]);
        }
    }
    routes(view, &mut flows, router, &router_ports);
    Some(())
}

/// Of two routes for one prefix, the later kind wins.
#[derive(Clone, Copy)]
enum Origin {
    Gateway,
    Extra,
    Feature,
    /// The external network's owner may add a subnet that one inside already has.
    Outside,
    Inside,
}

/// Drops what comes from the external network with a source in `prefix`.
pub fn drop_spoofed(flows: &mut FlowWriter, router: &Router, prefix: IpNet) {
    let spoofed = in_router(router.key).flagged(FROM_OUTSIDE).sent_by(prefix);
    flows.flow(Table::RouterIn, 320, spoofed, Drop::ForgedAddress.actions());
}

/// Adds a feature's route. It wins over a static route for the same prefix, but not over a connected subnet.
pub fn add_route(flows: &mut FlowWriter, router: &Router, prefix: IpNet, actions: Vec<Action>) {
    flows.flow(Table::Route, priority(prefix, Origin::Feature), in_router(router.key).to(prefix), actions);
}

/// The priority of a route in [`Table::Route`].
fn priority(prefix: IpNet, origin: Origin) -> u16 {
    100 + 5 * u16::from(prefix.prefix_len()) + origin as u16
}

/// Sends a routed packet out by `router_port`. `next_hop` must load the address to look up.
pub fn route_via(router_ports: &RouterPorts, router_port: &RouterPort, next_hop: Vec<Action>) -> Vec<Action> {
    actions![
        next_hop,
        Action::load(NETWORK, router_port.network.key),
        Action::set(Field::EthSrc, router_port.port.mac),
        Action::load(DISTRIBUTED, !router_port.is_gateway),
        Action::load(OUTWARD, router_port.is_gateway),
        Action::load(TO_SMALLER_MTU, router_ports.has_smaller_mtu(router_port)),
        resubmit(if router_ports.has_smaller_mtu(router_port) {
            Table::PacketLengthCheck
        } else {
            Table::Forward
        }),
    ]
}

/// Sets `TOO_BIG` if the packet exceeds `mtu`.
pub(super) fn check_length(mtu: u16) -> Action {
    Action::CheckPktLarger { length: mtu.saturating_add(ETHERNET_HEADER), dst: TOO_BIG }
}

fn routes(view: &View, flows: &mut FlowWriter, router: &Router, router_ports: &RouterPorts) {
    let to = |prefix: IpNet| in_router(router.key).to(prefix);
    // The check costs every packet of a flow, and what came from the narrowest network fits any.
    for router_port in router_ports.all.iter().filter(|router_port| router_ports.has_smaller_mtu(router_port))
    {
        let narrowing = in_router(router.key).bits(NETWORK, router_port.network.key).flagged(FROM_LARGER_MTU);
        flows.flow(
            Table::PacketLengthCheck,
            100,
            narrowing,
            [check_length(router_port.network.mtu), resubmit(Table::Forward)],
        );
    }
    let route_via = |router_port, next_hop| route_via(router_ports, router_port, next_hop);

    for router_port in &router_ports.all {
        for prefix in router_port.subnets.iter().map(|subnet| subnet.cidr) {
            let itself = load_address_from(prefix.into(), destination(prefix.into()));
            let origin = if router_port.is_gateway { Origin::Outside } else { Origin::Inside };
            flows.flow(Table::Route, priority(prefix, origin), to(prefix), route_via(router_port, itself));
        }
    }
    for family in Family::BOTH {
        if let (Some(router_port), Some(hop)) =
            (router_ports.external(), router_ports.default_hop(view, family))
        {
            let everywhere = family.pick(Ipv4Net::default().into(), Ipv6Net::default().into());
            flows.flow(
                Table::Route,
                priority(everywhere, Origin::Gateway),
                to(everywhere),
                route_via(router_port, load_address(hop)),
            );
        }
    }

    let mut extra = BTreeMap::<IpNet, BTreeSet<IpAddr>>::new();
    for route in &router.routes {
        extra.entry(route.destination.trunc()).or_default().insert(route.nexthop);
    }
    for (prefix, hops) in extra {
        let priority = priority(prefix, Origin::Extra);
        let hops: Vec<_> = hops
            .into_iter()
            .filter_map(|hop| Some(route_via(router_ports.towards(hop)?, load_address(hop))))
            .collect();
        match hops.as_slice() {
            [] => {}
            [only] => flows.flow(Table::Route, priority, to(prefix), only.clone()),
            _ => {
                flows.flow(
                    Table::Route,
                    priority,
                    to(prefix),
                    actions![hash_ecmp(hops.len()), resubmit(Table::Ecmp)],
                );
                for (number, hop) in (0u16..).zip(hops) {
                    flows.flow(Table::Ecmp, priority, to(prefix).bits(HOP, number), hop);
                }
            }
        }
    }
}

/// Unlike a select group, this costs no recirculation and hashes alike on both datapaths.
fn hash_ecmp(hops: usize) -> [Action; 2] {
    let (fields, algorithm) = (HashFields::SymmetricL3L4Udp, MultipathAlgorithm::ModuloN);
    live_trace::hash(Multipath { fields, basis: 0, algorithm, links: hops as u32, arg: 0, dst: HOP })
}
