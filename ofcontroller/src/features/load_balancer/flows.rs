//! Load balancers. A connection is translated where it first reaches the balancer's MAC: on its
//! client's own node, or on the gateway that it came in by. The member sees the client's address.
//!
//! Listeners, pools, members and networks meet only in registers, so flows grow with their sum.

use std::collections::BTreeSet;
use std::net::IpAddr;

use deuteron_openflow::{Action, Field, HashFields, Multipath, MultipathAlgorithm, Subfield};

use deuteron_topology::features::firewall::FirewallGroup;
use deuteron_topology::features::load_balancer::{Listener, LoadBalancer, Member, Pool};
use deuteron_topology::{
    Appliance, Family, FastMap, FloatingIp, Id, Network, Node, Port, PortRange, Router, Scope, Subnet,
    address_number,
};

use super::buckets::{Distribution, eligible_members};
use super::layout::{
    BalancerDrop, BalancerTable, MEMBERS_SEARCHED, REPLY_TO_OUTSIDE, REPLY_TO_PORT, VIRTUAL_IP, WEIGHT,
};
use super::statistics::count;
use crate::compiler::{FlowWriter, Output, Rules, View};
use crate::features::firewall::layout::FirewallDrop;
use crate::pipeline::dnat::{Backend, Frontend, look_up};
use crate::pipeline::floating_ips::FloatingIpSite;
use crate::pipeline::live_trace;
use crate::pipeline::matching::{
    MatchExt, actions, any, clear, clear_in_port, destination, in_router, load_address_from, on_network,
    port_fields, set_flag, source,
};
use crate::pipeline::register::{
    AT_GATEWAY, DNAT_SET, DNATED, FLOODING, FROM_OUTSIDE, HOP, INBOUND, OUTWARD, REMOTE, RULE, SUBJECT,
    TRANSLATED, Tag, UNDNATED,
};
use crate::pipeline::router_ports::RouterPorts;
use crate::pipeline::routing::entry;
use crate::pipeline::{Drop, Punt, Table, dnat, neighbours, resubmit, switching};

/// More would not fit in one flow, and the network must not fail for that.
const MAX_ROUTERS_SEARCHED: usize = 1000;

pub fn register(rules: &mut Rules) {
    rules.each(node);
    rules.each(balancer);
    rules.each(listener);
    rules.each(pool);
    rules.each(member);
    rules.each(network);
    rules.each(router);
}

fn node(view: &View, node: &Node, out: &mut Output) -> Option<()> {
    view.has_any::<LoadBalancer>(node.id).then_some(())?;
    let mut flows = out.br_int(Scope::of(node.id));
    for (is_inbound, stage) in [(true, REPLY_TO_PORT.stage), (false, REPLY_TO_OUTSIDE.stage)] {
        let onward = [resubmit(BalancerTable::ListenerStatistics), Action::CtClear, stage.resume()];
        flows.flow(BalancerTable::UnDnat, 100, any().bits(INBOUND, is_inbound), onward);
        flows.flow(BalancerTable::MemberReply, 10, any().bits(INBOUND, is_inbound), [stage.resume()]);
    }
    for family in Family::BOTH {
        flows.flow(
            BalancerTable::MemberReply,
            100,
            any().ip(family).flagged(UNDNATED),
            look_up(BalancerTable::UnDnat),
        );
    }
    let [reason, drop] = BalancerDrop::NoMember.actions();
    flows.flow(
        BalancerTable::SelectMember,
        0,
        any(),
        [reason, resubmit(BalancerTable::ListenerStatistics), drop],
    );
    flows.flow(BalancerTable::MemberCheck, 0, any(), Punt::Stale.actions());
    Some(())
}

fn balancer(view: &View, balancer: &LoadBalancer, out: &mut Output) -> Option<()> {
    let (network, mac) = (view.get(balancer.network)?, view.get(balancer.port)?.mac);
    let (mut flows, address) = (out.br_int(Scope::of(balancer.id)), balancer.address);
    let here = || on_network(network.key);
    neighbours::add_virtual(&mut flows, network, address, mac);

    let appliance = view.get(Appliance::id_of(balancer.id)).and_then(|appliance| view.get(appliance.port));
    let otherwise = match appliance {
        Some(port) => vec![Action::CtClear, Action::set(Field::EthDst, port.mac), resubmit(Table::L2Lookup)],
        None => Drop::NoListener.actions().into(),
    };
    let (frontend, to_mac) = (Frontend(Tag::of(balancer)), || here().with(Field::EthDst, mac));
    switching::deliver_mac(&mut flows, network, mac, otherwise.clone());
    frontend.otherwise(&mut flows, otherwise);
    // Only for these clients do the answers come back the same route.
    let local = || to_mac().to(address).unflagged(REMOTE).unflagged(OUTWARD);
    for clients in [local().unflagged(AT_GATEWAY), local().flagged(AT_GATEWAY).flagged(FROM_OUTSIDE)] {
        VIRTUAL_IP.divert(&mut flows, clients, frontend.enter());
    }
    to_members(view, balancer, &mut flows);
    check_replies(network, 0, [Tag::of(network)], out);
    Some(())
}

/// The way from the load balancer's network to the member that the packet is now for.
fn to_members(view: &View, balancer: &LoadBalancer, flows: &mut FlowWriter) {
    let (family, translated) = (Family::from(balancer.address), || any().bits(SUBJECT, Tag::of(balancer)));
    let is_of_family = |subnet: &&Subnet| Family::from(subnet.cidr) == family;
    for subnet in view.referrers::<Subnet>(balancer.network).into_iter().filter(is_of_family) {
        let direct = actions![
            clear_in_port(),
            clear(TRANSLATED),
            load_address_from(family, destination(family)),
            resubmit(Table::NeighbourLookup)
        ];
        flows.flow(BalancerTable::ToMember, u16::MAX, translated().to(subnet.cidr), direct);
    }

    let gateway = view.get(balancer.subnet).and_then(|subnet| subnet.gateway_ip);
    let mut interfaces = view.referrers::<Port>(Router::interfaces_on(balancer.network));
    interfaces.sort_by_key(|port| !port.addresses().any(|address| Some(address) == gateway));
    let route = |interface: &Port| {
        let router = view.get(interface.interface_of()?)?;
        let router_ports = RouterPorts::of(view, router);
        let router_port = router_ports.on(balancer.network)?;
        let onward: Vec<Action> = match router_port.port.attached.get::<FirewallGroup>() {
            // There is no port here at which the interface's firewall could filter.
            Some(_) => FirewallDrop::Firewall.actions().into(),
            None => {
                actions![entry(router, &router_ports, router_port), set_flag(DNATED), resubmit(Table::Route)]
            }
        };
        Some((router_ports, onward))
    };
    let routes: Vec<_> = interfaces.into_iter().filter_map(route).collect();
    let first = routes.first().map_or_else(|| Drop::NoRoute.actions().into(), |(_, onward)| onward.clone());
    flows.flow(BalancerTable::ToMember, 1, translated(), first);
    // Of several routers, one that has the member's subnet goes ahead of the subnet's own gateway.
    for (priority, (router_ports, onward)) in (2..u16::MAX).rev().zip(&routes).filter(|_| routes.len() > 1) {
        for subnet in router_ports
            .interfaces()
            .flat_map(|router_port| router_port.subnets.iter().copied())
            .filter(is_of_family)
        {
            flows.flow(BalancerTable::ToMember, priority, translated().to(subnet.cidr), onward.clone());
        }
    }
}

fn listener(view: &View, listener: &Listener, out: &mut Output) -> Option<()> {
    let balancer = view.get(listener.balancer)?;
    (balancer.admin_state_up && listener.is_in_flows()).then_some(())?;
    let (mut flows, tag) = (out.br_int(Scope::of(balancer.id)), Tag::of(listener));
    count(&mut flows, tag);

    let (frontend, family) = (Frontend(Tag::of(balancer)), Family::from(balancer.address));
    let pool = || Action::load(DNAT_SET, listener.default_pool.unwrap_or(Id::NIL).uuid().as_u128());
    dnat::forward(&mut flows, frontend.translated_for(tag), [pool(), resubmit(BalancerTable::MemberCheck)]);
    let admit = [
        Action::load(RULE, tag),
        resubmit(BalancerTable::ListenerStatistics),
        pool(),
        resubmit(BalancerTable::SelectMember),
    ];
    let opening = frontend.new_connections(family, listener.protocol.transport(), (listener.port, u16::MAX));
    match &listener.allowed_cidrs {
        None => dnat::accept(&mut flows, opening, admit),
        Some(allowed) => {
            for &prefix in allowed.iter().filter(|&&prefix| Family::from(prefix) == family) {
                dnat::accept(&mut flows, opening.clone().sent_by(prefix), admit.clone());
            }
            dnat::refuse(&mut flows, opening);
        }
    }
    Some(())
}

/// The pool's balancer, if the flows send anything to the pool.
fn served_by<'a>(view: &View<'a>, pool: &Pool) -> Option<&'a LoadBalancer> {
    let is_used = pool.admin_state_up && view.has_dependents(Scope::of(pool.id));
    is_used.then(|| view.get(pool.balancer))?.filter(|balancer| balancer.admin_state_up)
}

fn backend(pool: &Pool, member: &Member) -> Backend {
    let (label, ports) = (member.id.uuid().as_u128(), PortRange::one(member.port));
    Backend { label, address: member.address, protocol: pool.protocol.transport(), ports }
}

fn pool(view: &View, pool: &Pool, out: &mut Output) -> Option<()> {
    let (balancer, members) = (served_by(view, pool)?, view.referrers::<Member>(pool.id));
    out.on_behalf_of(balancer, |out| {
        select_member(pool, &eligible_members(&members), &mut out.br_int(Scope::of(balancer.id)));
        exempt_floating_ips(view, (balancer, pool), &members, out)
    })
}

fn select_member(pool: &Pool, members: &[&Member], flows: &mut FlowWriter) {
    let (fields, distribution) = match pool.hashes_source_ip() {
        true => (HashFields::NwSrc, Distribution::stable(members)),
        false => (HashFields::SymmetricL3L4Udp, Distribution::by_weight(members)),
    };
    // Each hash has a basis of its own, or it would follow the other, or that of a route's next hop.
    let hash = |basis, links| match (MultipathAlgorithm::ModuloN, links) {
        (_, ..=1) => vec![clear(HOP)],
        (algorithm, links) => {
            live_trace::hash(Multipath { fields, basis, algorithm, links, arg: 0, dst: HOP }).into()
        }
    };
    let of_pool = || any().bits(DNAT_SET, pool.id.uuid().as_u128());
    if !members.is_empty() {
        flows.flow(
            BalancerTable::SelectMember,
            100,
            of_pool(),
            actions![hash(2, u32::from(distribution.buckets)), resubmit(BalancerTable::SelectWeight)],
        );
    }
    for class in distribution.classes {
        let pick = actions![
            Action::load(WEIGHT, class.weight),
            hash(1, class.places.len() as u32),
            resubmit(Table::DnatCommit),
        ];
        for (value, mask) in class.buckets.into_iter().flat_map(PortRange::masks) {
            let (value, mask) = (u32::from(value) << HOP.offset, u32::from(mask) << HOP.offset);
            flows.flow(
                BalancerTable::SelectWeight,
                100,
                of_pool().masked(HOP.field, value, mask),
                pick.clone(),
            );
        }
        for (place, member) in (0u16..).zip(class.places) {
            let picked = of_pool().ip(member.address.into()).bits(WEIGHT, class.weight).bits(HOP, place);
            let mark = Action::copy(RULE, Subfield::new(Field::CtMark, 0, RULE.bits));
            dnat::add_to_set(flows, picked, backend(pool, member).commit(mark, Some(member.port)));
        }
    }
}

/// A member's answers must not leave under its own floating IP.
fn exempt_floating_ips(
    view: &View,
    (balancer, pool): (&LoadBalancer, &Pool),
    members: &[&Member],
    out: &mut Output,
) -> Option<()> {
    let mut ports = FastMap::<IpAddr, Vec<u16>>::default();
    for member in members.iter().filter(|member| member.is_in_service()) {
        ports.entry(member.address).or_default().push(member.port);
    }
    let mut exempt = |floating: &FloatingIp| {
        let (target, protocol) = (floating.target?, pool.protocol.transport());
        let ports = ports.get(&IpAddr::V4(target.address))?;
        // Naming another project's guest as a member must not fill that guest's conntrack zone.
        view.get(target.port).filter(|guest| guest.meta.project_id == balancer.meta.project_id)?;
        let (site, requests) =
            (FloatingIpSite::external_only(view, floating)?, || any().protocol(Family::V4, protocol));
        ports.iter().try_for_each(|&port| {
            site.exempt_replies(view, out, requests().with(port_fields(protocol).1, port))
        })
    };
    for floating in routers_on(view, balancer.network).into_iter().flat_map(|it| view.referrers(it)) {
        exempt(floating);
    }
    Some(())
}

fn member(view: &View, member: &Member, out: &mut Output) -> Option<()> {
    let pool = member.is_in_service().then(|| view.get(member.pool))??;
    let (balancer, backend) = (served_by(view, pool)?, backend(pool, member));
    let (network, family) = (view.get(balancer.network)?, Family::from(member.address));
    out.on_behalf_of(balancer, |out| {
        let mut flows = out.br_int(Scope::of(balancer.id));
        let translated = backend.connections(any().bits(DNAT_SET, pool.id.uuid().as_u128()));
        let onward =
            [resubmit(BalancerTable::ListenerStatistics), Action::CtClear, resubmit(BalancerTable::ToMember)];
        flows.flow(BalancerTable::MemberCheck, 100, translated.clone(), onward.clone());

        // A member would not answer its own address, so the source becomes the virtual IP.
        let hairpin_snat = Action::set(source(family), address_number(balancer.address));
        flows.flow(
            BalancerTable::MemberCheck,
            110,
            translated.sent_by(member.address),
            actions![hairpin_snat, onward],
        );
        let to_balancer = on_network(network.key).to(balancer.address).sent_by(member.address);
        let answer =
            to_balancer.protocol(family, backend.protocol).with(port_fields(backend.protocol).0, member.port);
        let undo_snat = Action::set(destination(family), address_number(member.address));
        let back = [undo_snat, Action::load(SUBJECT, Tag::of(balancer)), resubmit(BalancerTable::ToMember)];
        VIRTUAL_IP.level(10).divert(&mut flows, answer.unflagged(REMOTE), back);

        // Balancers may share a member, so these flows are in the scopes of what they match.
        for answers in backend.replies(any().bits(SUBJECT, Tag::of(network))) {
            out.br_int(Scope::of(network.id)).flow(
                BalancerTable::MemberLookup,
                100,
                answers,
                [set_flag(UNDNATED)],
            );
        }
        let floating =
            view.referrers::<FloatingIp>(balancer.port).into_iter().filter(|_| family == Family::V4);
        for site in floating.filter_map(|floating| FloatingIpSite::external_only(view, floating)) {
            site.allow_hairpin_replies(out, member.address);
        }
        Some(())
    })
}

fn routers_on(view: &View, network: Id<Network>) -> BTreeSet<Id<Router>> {
    view.referrers::<Port>(Router::interfaces_on(network))
        .into_iter()
        .filter_map(Port::interface_of)
        .collect()
}

/// Looks for the sender among the members of the balancers on these networks, or behind these routers.
fn search(places: impl Iterator<Item = Tag>) -> Vec<Action> {
    places.flat_map(|place| [Action::load(SUBJECT, place), resubmit(BalancerTable::MemberLookup)]).collect()
}

fn search_once(places: impl Iterator<Item = Tag>) -> Vec<Action> {
    actions![set_flag(MEMBERS_SEARCHED), search(places), resubmit(BalancerTable::MemberReply)]
}

/// What reaches a port on the network may be a member's answer. The list with the higher `level` has the others in it.
fn check_replies(network: &Network, level: u16, places: impl IntoIterator<Item = Tag>, out: &mut Output) {
    let to_client = on_network(network.key).flagged(INBOUND).unflagged(FLOODING).unflagged(MEMBERS_SEARCHED);
    let search = search_once(places.into_iter());
    REPLY_TO_PORT.level(level).divert(&mut out.br_int(Scope::of(network.id)), to_client, search);
}

/// Lists the routers that lead to balancers, where it has several. A sole router lists itself.
fn network(view: &View, network: &Network, out: &mut Output) -> Option<()> {
    let routers = Some(routers_on(view, network.id)).filter(|routers| routers.len() > 1)?;
    let behind = |router: Id<Router>| {
        let router_ports = view.referrers::<Port>(router).into_iter();
        let mut others =
            router_ports.filter(|port| port.interface_of() == Some(router) && port.network != network.id);
        Some((
            others.find_map(|port| view.first_referrer::<LoadBalancer>(port.network))?,
            Tag::of(view.get(router)?),
        ))
    };
    let own = view.first_referrer(network.id).map(|balancer| (balancer, Tag::of(network)));
    let routers = routers.into_iter().filter_map(behind).take(MAX_ROUTERS_SEARCHED);
    let places = Vec::from_iter(routers.chain(own));
    out.on_behalf_of(places.last()?.0, |out| check_replies(network, 2, places.iter().map(|it| it.1), out));
    Some(())
}

/// Clients on any of a router's networks, and outside, may call the balancers on all of them.
fn router(view: &View, router: &Router, out: &mut Output) -> Option<()> {
    let router_ports = RouterPorts::of(view, router);
    let first_on = |network: &Network| view.first_referrer::<LoadBalancer>(network.id);
    let frontends: Vec<_> = router_ports
        .interfaces()
        .filter_map(|router_port| Some((router_port.network, first_on(router_port.network)?)))
        .collect();
    out.on_behalf_of(frontends.first()?.1, |out| {
        let (behind, networks) =
            (any().bits(SUBJECT, Tag::of(router)), frontends.iter().map(|it| Tag::of(it.0)));
        out.br_int(Scope::of(router.id)).flow(BalancerTable::MemberLookup, 100, behind, search(networks));
        router_ports
            .interfaces()
            .for_each(|router_port| check_replies(router_port.network, 1, [Tag::of(router)], out));

        router_ports.external()?;
        let leaving = in_router(router.key).flagged(OUTWARD).flagged(AT_GATEWAY);
        let (unknown, search) = (
            leaving.unflagged(MEMBERS_SEARCHED).unflagged(UNDNATED),
            search_once([Tag::of(router)].into_iter()),
        );
        REPLY_TO_OUTSIDE.divert(&mut out.br_int(Router::gateway_scope(router.id)), unknown, search);
        Some(())
    })
}
