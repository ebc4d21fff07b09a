//! Load balancers. A connection is steered where it first reaches the balancer's MAC: on its
//! client's own node, or on the gateway that it came in by. The member sees the client's address.
//!
//! Listeners, pools, members and networks meet only in registers, so flows grow with their sum.

use std::collections::BTreeSet;
use std::net::IpAddr;

use deuteron_openflow::{
    Action, Field, FlowStats, HashFields, Multipath, MultipathAlgorithm, Subfield, ct_state,
};
use deuteron_protocol::features::load_balancer::Counters;
use deuteron_topology::features::firewall::FirewallGroup;
use deuteron_topology::features::load_balancer::{Listener, LoadBalancer, Member, Pool};
use deuteron_topology::{
    Appliance, Family, FastMap, FloatingIp, Id, Network, Node, Port, PortRange, Router, Scope, Subnet,
    address_number,
};

use super::shares::{Shares, takers};
use super::steering::{Front, Target, look_up};
use crate::compiler::{FlowWriter, Output, Rules, View};
use crate::pipeline::addresses::{answer_guest, certainly};
use crate::pipeline::matching::{
    MatchExt, actions, any, clear, destination, forget_in_port, in_router, on_network, port_fields, raise,
    source, study,
};
use crate::pipeline::register::{
    AT_GATEWAY, BALANCED, FLOODING, FROM_OUTSIDE, HOP, INBOUND, OUTWARD, POOL, REASON, REMOTE, RESTORED,
    RULE, SEARCHED, SUBJECT, TRANSLATED, Tag, WEIGHT,
};
use crate::pipeline::routing::entry;
use crate::pipeline::{Drop, Legs, Punt, Site, Table, run};

// The priorities of the flows that count.
const CONNECTIONS: u16 = 101;
const BYTES_IN: u16 = 102;
const BYTES_OUT: u16 = 103;
const UNSERVED: u16 = 104;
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

/// What one of a listener's flows in [`Table::Tally`] has counted.
pub fn counted(stats: &FlowStats) -> Counters {
    let none = Counters::default();
    match stats.flow.priority() {
        CONNECTIONS => Counters { total_connections: stats.packets, ..none },
        BYTES_IN => Counters { bytes_in: stats.bytes, ..none },
        BYTES_OUT => Counters { bytes_out: stats.bytes, ..none },
        UNSERVED => Counters { request_errors: stats.packets, ..none },
        _ => none,
    }
}

fn node(view: &View, node: &Node, out: &mut Output) -> Option<()> {
    view.has_any::<LoadBalancer>(node.id).then_some(())?;
    let mut page = out.br_int(Scope::of(node.id));
    for (is_inbound, table) in [(true, Table::Filter), (false, Table::Exit)] {
        let onward = [run(Table::Tally), Action::CtClear, run(table)];
        page.flow(Table::Restored, 100, any().bits(INBOUND, is_inbound), onward);
        page.flow(Table::Searched, 10, any().bits(INBOUND, is_inbound), [run(table)]);
    }
    for family in Family::BOTH {
        page.flow(Table::Searched, 100, any().ip(family).flagged(RESTORED), look_up(Table::Restored));
    }
    let [reason, drop] = Drop::NoMember.actions();
    page.flow(Table::Choose, 0, any(), [reason, run(Table::Tally), drop]);
    page.flow(Table::Serve, 0, any(), Punt::Stale.actions());
    Some(())
}

fn balancer(view: &View, balancer: &LoadBalancer, out: &mut Output) -> Option<()> {
    let (network, mac) = (view.get(balancer.network)?, view.get(balancer.port)?.mac);
    let (mut page, address) = (out.br_int(Scope::of(balancer.id)), balancer.address);
    let here = || on_network(network.key);
    page.flow(Table::Neighbour, 290, here().studying(address), certainly(mac));
    if address.is_ipv6() {
        page.flow(Table::Services, 150, here().asking_for(address), answer_guest(address, mac));
    }

    let appliance = view.get(Appliance::id_of(balancer.id)).and_then(|appliance| view.get(appliance.port));
    let otherwise = match appliance {
        Some(port) => vec![Action::CtClear, Action::set(Field::EthDst, port.mac), run(Table::Switch)],
        None => Drop::NoListener.actions().into(),
    };
    let (front, to_mac) = (Front(Tag::of(balancer)), || here().with(Field::EthDst, mac));
    page.flow(Table::Switch, 200, to_mac(), otherwise.clone());
    front.close(&mut page, otherwise);
    // Only for these clients do the answers come back the same way.
    let local = || to_mac().to(address).unflagged(REMOTE).unflagged(OUTWARD);
    for clients in [local().unflagged(AT_GATEWAY), local().flagged(AT_GATEWAY).flagged(FROM_OUTSIDE)] {
        page.flow(Table::Switch, 220, clients, front.enter());
    }
    reach(view, balancer, &mut page);
    await_answers(network, 0, [Tag::of(network)], out);
    Some(())
}

/// From the balancer's network on to the member that the packet is now for.
fn reach(view: &View, balancer: &LoadBalancer, page: &mut FlowWriter) {
    let (family, steered) = (Family::from(balancer.address), || any().bits(SUBJECT, Tag::of(balancer)));
    let is_of_family = |subnet: &&Subnet| Family::from(subnet.cidr) == family;
    for subnet in view.referrers::<Subnet>(balancer.network).into_iter().filter(is_of_family) {
        let direct = actions![
            forget_in_port(),
            clear(TRANSLATED),
            study(family, destination(family)),
            run(Table::Address)
        ];
        page.flow(Table::Reach, u16::MAX, steered().to(subnet.cidr), direct);
    }

    let gateway = view.get(balancer.subnet).and_then(|subnet| subnet.gateway_ip);
    let mut interfaces = view.referrers::<Port>(Router::interfaces_on(balancer.network));
    interfaces.sort_by_key(|port| !port.addresses().any(|address| Some(address) == gateway));
    let way = |interface: &Port| {
        let router = view.get(interface.interface_of()?)?;
        let legs = Legs::of(view, router);
        let leg = legs.on(balancer.network)?;
        let onward: Vec<Action> = match leg.port.attached.get::<FirewallGroup>() {
            // There is no port here at which the interface's firewall could judge.
            Some(_) => Drop::Firewall.actions().into(),
            None => actions![entry(router, &legs, leg), raise(BALANCED), run(Table::Route)],
        };
        Some((legs, onward))
    };
    let ways: Vec<_> = interfaces.into_iter().filter_map(way).collect();
    let first = ways.first().map_or_else(|| Drop::NoRoute.actions().into(), |(_, onward)| onward.clone());
    page.flow(Table::Reach, 1, steered(), first);
    // Of several routers, one that has the member's subnet goes ahead of the subnet's own gateway.
    for (priority, (legs, onward)) in (2..u16::MAX).rev().zip(&ways).filter(|_| ways.len() > 1) {
        for subnet in legs.inside().flat_map(|leg| leg.subnets.iter().copied()).filter(is_of_family) {
            page.flow(Table::Reach, priority, steered().to(subnet.cidr), onward.clone());
        }
    }
}

fn listener(view: &View, listener: &Listener, out: &mut Output) -> Option<()> {
    let balancer = view.get(listener.balancer)?;
    (balancer.admin_state_up && listener.is_in_flows()).then_some(())?;
    let (mut page, tag) = (out.br_int(Scope::of(balancer.id)), Tag::of(listener));
    count(&mut page, tag);

    let (front, family) = (Front(Tag::of(balancer)), Family::from(balancer.address));
    let pool = || Action::load(POOL, listener.default_pool.unwrap_or(Id::NIL).uuid().as_u128());
    page.flow(Table::Steer, 200, front.steered(tag), [pool(), run(Table::Serve)]);
    let admit = [Action::load(RULE, tag), run(Table::Tally), pool(), run(Table::Choose)];
    let opening = front.opening(family, listener.protocol.transport(), (listener.port, u16::MAX));
    match &listener.allowed_cidrs {
        None => page.flow(Table::Steer, 100, opening, admit),
        Some(allowed) => {
            for &prefix in allowed.iter().filter(|&&prefix| Family::from(prefix) == family) {
                page.flow(Table::Steer, 100, opening.clone().sent_by(prefix), admit.clone());
            }
            page.flow(Table::Steer, 90, opening, Drop::NoListener.actions());
        }
    }
    Some(())
}

fn count(page: &mut FlowWriter, listener: Tag) {
    let known = || any().with(Field::CtMark, listener);
    // Packets that have no mark yet are counted with the listener in a register.
    let opening = any().with(Field::CtMark, 0u8).bits(RULE, listener).tracked(ct_state::NEW, 0);
    for (priority, packets) in [
        (CONNECTIONS, opening.unflagged(RESTORED)),
        (UNSERVED, any().bits(RULE, listener).bits(REASON, Drop::NoMember as u8)),
        (BYTES_IN, known().tracked(0, ct_state::REPLY)),
        (BYTES_OUT, known().tracked(ct_state::REPLY, 0)),
    ] {
        page.flow(Table::Tally, priority, packets, []);
    }
}

/// The pool's balancer, if the flows send anything to the pool.
fn served_by<'a>(view: &View<'a>, pool: &Pool) -> Option<&'a LoadBalancer> {
    let is_used = pool.admin_state_up && view.has_dependents(Scope::of(pool.id));
    is_used.then(|| view.get(pool.balancer))?.filter(|balancer| balancer.admin_state_up)
}

fn target(pool: &Pool, member: &Member) -> Target {
    let (label, ports) = (member.id.uuid().as_u128(), PortRange::one(member.port));
    Target { label, address: member.address, protocol: pool.protocol.transport(), ports }
}

fn pool(view: &View, pool: &Pool, out: &mut Output) -> Option<()> {
    let (balancer, members) = (served_by(view, pool)?, view.referrers::<Member>(pool.id));
    out.on_behalf_of(balancer, |out| {
        choose(pool, &takers(&members), &mut out.br_int(Scope::of(balancer.id)));
        spare_floating_ips(view, (balancer, pool), &members, out)
    })
}

fn choose(pool: &Pool, takers: &[&Member], page: &mut FlowWriter) {
    let (fields, shares) = match pool.hashes_source_ip() {
        true => (HashFields::NwSrc, Shares::stable(takers)),
        false => (HashFields::SymmetricL3L4Udp, Shares::by_weight(takers)),
    };
    // Each hash has a basis of its own, or it would follow the other, or that of a route's next hop.
    let hash = |basis, links| match (MultipathAlgorithm::ModuloN, links) {
        (_, ..=1) => clear(HOP),
        (algorithm, links) => {
            Action::Multipath(Multipath { fields, basis, algorithm, links, arg: 0, dst: HOP })
        }
    };
    let of_pool = || any().bits(POOL, pool.id.uuid().as_u128());
    if !takers.is_empty() {
        page.flow(Table::Choose, 100, of_pool(), [hash(2, u32::from(shares.buckets)), run(Table::Weights)]);
    }
    for class in shares.classes {
        let pick = [Action::load(WEIGHT, class.weight), hash(1, class.places.len() as u32), run(Table::Pick)];
        for (value, mask) in class.buckets.into_iter().flat_map(PortRange::masks) {
            let (value, mask) = (u32::from(value) << HOP.offset, u32::from(mask) << HOP.offset);
            page.flow(Table::Weights, 100, of_pool().masked(HOP.field, value, mask), pick.clone());
        }
        for (place, member) in (0u16..).zip(class.places) {
            let picked = of_pool().ip(member.address.into()).bits(WEIGHT, class.weight).bits(HOP, place);
            let mark = Action::copy(RULE, Subfield::new(Field::CtMark, 0, RULE.bits));
            page.flow(Table::Pick, 100, picked, [target(pool, member).take(mark, Some(member.port))]);
        }
    }
}

/// A member's answers must not leave under its own floating IP.
fn spare_floating_ips(
    view: &View,
    (balancer, pool): (&LoadBalancer, &Pool),
    members: &[&Member],
    out: &mut Output,
) -> Option<()> {
    let mut ports = FastMap::<IpAddr, Vec<u16>>::default();
    for member in members.iter().filter(|member| member.is_in_service()) {
        ports.entry(member.address).or_default().push(member.port);
    }
    let mut spare = |floating: &FloatingIp| {
        let (target, protocol) = (floating.target?, pool.protocol.transport());
        let ports = ports.get(&IpAddr::V4(target.address))?;
        // Naming a stranger as a member must not fill its connection table.
        view.get(target.port).filter(|guest| guest.meta.project_id == balancer.meta.project_id)?;
        let (site, requests) = (Site::outer(view, floating)?, || any().protocol(Family::V4, protocol));
        ports.iter().try_for_each(|&port| {
            site.spare_replies(view, out, requests().with(port_fields(protocol).1, port))
        })
    };
    for floating in routers_on(view, balancer.network).into_iter().flat_map(|it| view.referrers(it)) {
        spare(floating);
    }
    Some(())
}

fn member(view: &View, member: &Member, out: &mut Output) -> Option<()> {
    let pool = member.is_in_service().then(|| view.get(member.pool))??;
    let (balancer, target) = (served_by(view, pool)?, target(pool, member));
    let (network, family) = (view.get(balancer.network)?, Family::from(member.address));
    out.on_behalf_of(balancer, |out| {
        let mut page = out.br_int(Scope::of(balancer.id));
        let steered = target.taken(any().bits(POOL, pool.id.uuid().as_u128()));
        let onward = [run(Table::Tally), Action::CtClear, run(Table::Reach)];
        page.flow(Table::Serve, 100, steered.clone(), onward.clone());

        // A member would not answer its own address, so it hears from the balancer's.
        let disguise = Action::set(source(family), address_number(balancer.address));
        page.flow(Table::Serve, 110, steered.sent_by(member.address), actions![disguise, onward]);
        let to_balancer = on_network(network.key).to(balancer.address).sent_by(member.address);
        let answer =
            to_balancer.protocol(family, target.protocol).with(port_fields(target.protocol).0, member.port);
        let unmask = Action::set(destination(family), address_number(member.address));
        let back = [unmask, Action::load(SUBJECT, Tag::of(balancer)), run(Table::Reach)];
        page.flow(Table::Switch, 230, answer.unflagged(REMOTE), back);

        // Balancers may share a member, so these flows are in the scopes of what they match.
        for answers in target.answers(any().bits(SUBJECT, Tag::of(network))) {
            out.br_int(Scope::of(network.id)).flow(Table::Answers, 100, answers, [raise(RESTORED)]);
        }
        let floating =
            view.referrers::<FloatingIp>(balancer.port).into_iter().filter(|_| family == Family::V4);
        for site in floating.filter_map(|floating| Site::outer(view, floating)) {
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
    places.flat_map(|place| [Action::load(SUBJECT, place), run(Table::Answers)]).collect()
}

fn search_once(places: impl Iterator<Item = Tag>) -> Vec<Action> {
    actions![raise(SEARCHED), search(places), run(Table::Searched)]
}

/// What reaches a port on the network may be a member's answer. The list with the higher `rank` has the others in it.
fn await_answers(network: &Network, rank: u16, places: impl IntoIterator<Item = Tag>, out: &mut Output) {
    let to_client = on_network(network.key).flagged(INBOUND).unflagged(FLOODING).unflagged(SEARCHED);
    let search = search_once(places.into_iter());
    out.br_int(Scope::of(network.id)).flow(Table::Filter, 500 + rank, to_client, search);
}

/// Lists the routers that lead to balancers, where it has several. A sole router lists itself.
fn network(view: &View, network: &Network, out: &mut Output) -> Option<()> {
    let routers = Some(routers_on(view, network.id)).filter(|routers| routers.len() > 1)?;
    let behind = |router: Id<Router>| {
        let legs = view.referrers::<Port>(router).into_iter();
        let mut others =
            legs.filter(|port| port.interface_of() == Some(router) && port.network != network.id);
        Some((
            others.find_map(|port| view.first_referrer::<LoadBalancer>(port.network))?,
            Tag::of(view.get(router)?),
        ))
    };
    let own = view.first_referrer(network.id).map(|balancer| (balancer, Tag::of(network)));
    let routers = routers.into_iter().filter_map(behind).take(MAX_ROUTERS_SEARCHED);
    let places = Vec::from_iter(routers.chain(own));
    out.on_behalf_of(places.last()?.0, |out| await_answers(network, 2, places.iter().map(|it| it.1), out));
    Some(())
}

/// Clients on any of a router's networks, and outside, may call the balancers on all of them.
fn router(view: &View, router: &Router, out: &mut Output) -> Option<()> {
    let legs = Legs::of(view, router);
    let first_on = |network: &Network| view.first_referrer::<LoadBalancer>(network.id);
    let fronts: Vec<_> =
        legs.inside().filter_map(|leg| Some((leg.network, first_on(leg.network)?))).collect();
    out.on_behalf_of(fronts.first()?.1, |out| {
        let (behind, networks) =
            (any().bits(SUBJECT, Tag::of(router)), fronts.iter().map(|it| Tag::of(it.0)));
        out.br_int(Scope::of(router.id)).flow(Table::Answers, 100, behind, search(networks));
        legs.inside().for_each(|leg| await_answers(leg.network, 1, [Tag::of(router)], out));

        legs.outside()?;
        let leaving = in_router(router.key).flagged(OUTWARD).flagged(AT_GATEWAY);
        let (unknown, search) =
            (leaving.unflagged(SEARCHED).unflagged(RESTORED), search_once([Tag::of(router)].into_iter()));
        out.br_int(Router::gateway_scope(router.id)).flow(Table::Exit, 360, unknown, search);
        Some(())
    })
}
