//! Load balancers. A connection is steered where it first reaches the balancer's MAC: on its
//! client's own node, or on the gateway that it came in by. The member sees the client's address.

use deuteron_openflow::{Action, Field, FlowStats, HashFields, Multipath, MultipathAlgorithm, ct_state};
use deuteron_topology::balancer::{Counters, Listener, LoadBalancer, Member};
use deuteron_topology::{
    Appliance, Family, FirewallGroup, FloatingIp, Network, Node, Port, PortRange, Router, Scope, Subnet,
    address_number,
};

use super::shares::{Shares, takers};
use super::steering::{Front, Target};
use crate::compiler::{Output, Page, Rules, View};
use crate::pipeline::addresses::{answer_guest, certainly};
use crate::pipeline::matching::{
    MatchExt, actions, any, clear, destination, forget_in_port, in_router, on_network, port_fields, raise,
    source, study_address,
};
use crate::pipeline::register::{
    AT_GATEWAY, BALANCED, FLOODING, FROM_OUTSIDE, HOP, INBOUND, OUTWARD, REASON, REMOTE, RESTORED, RULE,
    TRANSLATED, Tag,
};
use crate::pipeline::routing::entry;
use crate::pipeline::{Drop, Legs, Site, Table, run};

// The priorities of the flows that count.
const CONNECTIONS: u16 = 101;
const BYTES_IN: u16 = 102;
const BYTES_OUT: u16 = 103;
const UNSERVED: u16 = 104;

pub fn register(rules: &mut Rules) {
    rules.each(node);
    rules.each(balancer);
    rules.each(listener);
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
    }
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
    Some(())
}

/// One listener, with all that surrounds its balancer.
struct Service<'a> {
    view: &'a View<'a>,
    listener: &'a Listener,
    balancer: &'a LoadBalancer,
    network: &'a Network,
    subnets: Vec<&'a Subnet>,
    /// Those on its network, with the subnet's own gateway first.
    routers: Vec<(&'a Router, Legs<'a>)>,
}

fn listener(view: &View, listener: &Listener, out: &mut Output) -> Option<()> {
    let balancer = view.get(listener.balancer)?;
    (balancer.admin_state_up && listener.admin_state_up && !listener.is_proxied()).then_some(())?;
    let (network, subnet) = (view.get(balancer.network)?, view.get(balancer.subnet)?);
    let mut interfaces = view.referrers::<Port>(Router::interfaces_on(network.id));
    interfaces.sort_by_key(|port| !port.addresses().any(|address| Some(address) == subnet.gateway_ip));
    let routers = interfaces.into_iter().filter_map(|port| view.get(port.interface_of()?));
    let routers = routers.map(|router| (router, Legs::of(view, router))).collect();
    let service = Service { view, listener, balancer, network, subnets: view.referrers(network.id), routers };

    let pool = listener.default_pool.and_then(|pool| view.get(pool)).filter(|pool| pool.admin_state_up);
    let members = pool.map(|pool| view.referrers::<Member>(pool.id)).unwrap_or_default();
    let mut page = out.br_int(Scope::of(balancer.id));
    service.count(&mut page);
    service.choose(&mut page, &takers(&members), pool.is_some_and(|pool| pool.goes_by_source()));
    for member in members.into_iter().filter(|member| member.is_in_service()) {
        service.lead_to(member, out);
        service.lead_back_from(member, out);
    }
    Some(())
}

impl Service<'_> {
    fn front(&self) -> Front {
        Front(Tag::of(self.balancer))
    }

    fn target(&self, member: &Member) -> Target {
        let (service, protocol) = (Tag::of(self.listener), self.listener.protocol.transport());
        let (label, ports) = (member.id.uuid().as_u128(), PortRange::one(member.port));
        Target { service, label, address: member.address, protocol, ports }
    }

    fn count(&self, page: &mut Page) {
        let tag = Tag::of(self.listener);
        let known = || any().with(Field::CtMark, tag);
        // Packets that have no mark yet are counted with the listener in a register.
        let opening = any().with(Field::CtMark, 0u8).bits(RULE, tag).tracked(ct_state::NEW, 0);
        for (priority, packets) in [
            (CONNECTIONS, opening.unflagged(RESTORED)),
            (UNSERVED, any().bits(RULE, tag).bits(REASON, Drop::NoMember as u8)),
            (BYTES_IN, known().tracked(0, ct_state::REPLY)),
            (BYTES_OUT, known().tracked(ct_state::REPLY, 0)),
        ] {
            page.flow(Table::Tally, priority, packets, []);
        }
        let [reason, drop] = Drop::NoMember.actions();
        page.flow(Table::Choose, 0, any().bits(RULE, tag), [reason, run(Table::Tally), drop]);
    }

    fn choose(&self, page: &mut Page, takers: &[&Member], goes_by_source: bool) {
        let (tag, family) = (Tag::of(self.listener), Family::from(self.balancer.address));
        let (fields, shares) = match goes_by_source {
            true => (HashFields::NwSrc, Shares::stable(takers)),
            false => (HashFields::SymmetricL3L4Udp, Shares::by_weight(takers)),
        };
        // A basis of its own, or the choice would follow that of a route's next hop.
        let (algorithm, links) = (MultipathAlgorithm::ModuloN, shares.buckets.into());
        let hash = Multipath { fields, basis: 1, algorithm, links, arg: 0, dst: HOP };
        let pick = if shares.buckets > 1 { Action::Multipath(hash) } else { clear(HOP) };
        let admit = [Action::load(RULE, tag), run(Table::Tally), pick, run(Table::Choose)];

        let opening =
            self.front().opening(family, self.listener.protocol.transport(), (self.listener.port, u16::MAX));
        match &self.listener.allowed_cidrs {
            None => page.flow(Table::Steer, 100, opening, admit),
            Some(allowed) => {
                for &prefix in allowed.iter().filter(|&&prefix| Family::from(prefix) == family) {
                    page.flow(Table::Steer, 100, opening.clone().sent_by(prefix), admit.clone());
                }
                page.flow(Table::Steer, 90, opening, Drop::NoListener.actions());
            }
        }
        for (range, member) in shares.ranges {
            for (value, mask) in range.masks() {
                let (value, mask) = (u32::from(value) << HOP.offset, u32::from(mask) << HOP.offset);
                let share = any().ip(family).bits(RULE, tag).masked(HOP.field, value, mask);
                page.flow(Table::Choose, 100, share, [self.target(member).take(Some(member.port))]);
            }
        }
    }

    /// From the balancer's network on to the member.
    fn way_to(&self, member: &Member) -> Vec<Action> {
        let address = member.address;
        if self.subnets.iter().any(|subnet| subnet.cidr.contains(&address)) {
            return actions![
                forget_in_port(),
                clear(TRANSLATED),
                study_address(address),
                run(Table::Address)
            ];
        }
        let ways =
            self.routers.iter().filter_map(|(router, legs)| Some((router, legs, legs.on(self.network.id)?)));
        match ways.min_by_key(|(_, legs, _)| legs.towards(address).is_none_or(|leg| leg.is_gateway)) {
            None => Drop::NoRoute.actions().into(),
            // There is no port here at which the interface's firewall could judge.
            Some((_, _, leg)) if leg.port.attached.get::<FirewallGroup>().is_some() => {
                Drop::Firewall.actions().into()
            }
            Some((router, legs, leg)) => {
                actions![entry(router, legs, leg), raise(BALANCED), run(Table::Route)]
            }
        }
    }

    fn lead_to(&self, member: &Member, out: &mut Output) {
        let (target, family) = (self.target(member), Family::from(member.address));
        let (mut page, steered) = (out.br_int(Scope::of(self.balancer.id)), self.front().steered(target));
        let onward = actions![run(Table::Tally), Action::CtClear, self.way_to(member)];
        page.flow(Table::Steer, 200, steered.clone(), onward.clone());

        // A member would not answer its own address, so it hears from the balancer's.
        let disguise = Action::set(source(family), address_number(self.balancer.address));
        page.flow(Table::Steer, 210, steered.sent_by(member.address), actions![disguise, onward]);
        let to_balancer = on_network(self.network.key).to(self.balancer.address).sent_by(member.address);
        let answer =
            to_balancer.protocol(family, target.protocol).with(port_fields(target.protocol).0, member.port);
        let unmask = Action::set(destination(family), address_number(member.address));
        page.flow(Table::Switch, 230, answer.unflagged(REMOTE), actions![unmask, self.way_to(member)]);
    }

    /// Listeners may share a member, so these flows are in the scopes of what they match.
    fn lead_back_from(&self, member: &Member, out: &mut Output) {
        let target = self.target(member);
        let routed = self.routers.iter().flat_map(|(_, legs)| legs.inside()).map(|leg| leg.network);
        for network in routed.chain([self.network]) {
            let to_client = on_network(network.key).flagged(INBOUND).unflagged(FLOODING);
            target.restore(
                &mut out.br_int(Scope::of(network.id)),
                (Table::Filter, 500),
                to_client,
                Table::Restored,
            );
        }
        for (router, _) in self.routers.iter().filter(|(_, legs)| legs.outside().is_some()) {
            let leaving = in_router(router.key).flagged(OUTWARD).flagged(AT_GATEWAY);
            let mut duties = out.br_int(Router::gateway_duties(router.id));
            target.restore(&mut duties, (Table::Exit, 360), leaving, Table::Restored);

            for floating in self.view.referrers::<FloatingIp>(router.id) {
                self.mind(floating, member, out);
            }
        }
    }

    /// A floating IP of the balancer, or of the member, has a say in where the member's answers go.
    fn mind(&self, floating: &FloatingIp, member: &Member, out: &mut Output) -> Option<()> {
        let (target, protocol) = (floating.target?, self.listener.protocol.transport());
        if target.port == self.balancer.port && member.address.is_ipv4() {
            return Site::of(self.view, floating)?.allow_hairpin_replies(out, member.address);
        }
        // Naming a stranger as a member must not fill its connection table.
        let guest = (target.address == member.address).then(|| self.view.get(target.port))??;
        (guest.meta.project_id == self.balancer.meta.project_id).then_some(())?;
        let requests = any().protocol(Family::V4, protocol).with(port_fields(protocol).1, member.port);
        Site::of(self.view, floating)?.spare_replies(self.view, out, requests)
    }
}
