//! Floating IPs: translated on the guest's own node if that has the external network's wire,
//! and otherwise on the router's gateway.

use std::net::IpAddr;

use deuteron_openflow::{Action, Ct, Field, Match, Nat, Zone};
use deuteron_topology::{Family, FloatingIp, Mac, NodeBinding, Port, Router, Scope};

use super::addresses::answer_anyone;
use super::conntrack::{self, ZoneUse};
use super::gateways::{answer_for, gateway_entry, pass_announcements, translate};
use super::legs::{Leg, Legs};
use super::matching::{MatchExt, actions, any, clear, in_router, on_network};
use super::register::{AT_GATEWAY, FROM_OUTSIDE, NETWORK, OUTWARD, REMOTE, SENDER, SLOT, TRANSLATED};
use super::routing::entry;
use super::switching::LivePort;
use super::userspace::isolated;
use super::{Table, directory, run};
use crate::compiler::{Output, Rules, View};

pub fn register(rules: &mut Rules) {
    rules.each(floating_ip);
}

/// Where a floating IP that is in use is served.
pub struct Site<'a> {
    pub router: &'a Router,
    pub legs: Legs<'a>,
    /// `None` when a plugin takes its traffic.
    target: Option<Target<'a>>,
    /// The guest's own place, or `None` for the gateway.
    pub local: Option<NodeBinding>,
    pub mac: Mac,
}

#[derive(Clone, Copy)]
struct Target<'a> {
    guest: &'a Port,
    fixed: IpAddr,
}

impl<'a> Site<'a> {
    pub fn of(view: &View<'a>, floating: &FloatingIp) -> Option<Self> {
        Self::with(view, floating, Legs::of)
    }

    /// With only the router's [outer](Legs::outer) leg.
    pub fn outer(view: &View<'a>, floating: &FloatingIp) -> Option<Self> {
        Self::with(view, floating, Legs::outer)
    }

    fn with(
        view: &View<'a>,
        floating: &FloatingIp,
        legs: fn(&View<'a>, &'a Router) -> Legs<'a>,
    ) -> Option<Self> {
        let router = view.get(floating.router()?)?;
        let target = match floating.target {
            Some(target) => Some(Target { guest: view.get(target.port)?, fixed: target.address.into() }),
            None => None,
        };
        let legs = legs(view, router);
        let outside = legs.outside().filter(|leg| leg.network.id == floating.network)?;
        let is_provider = |node_binding: &NodeBinding| {
            view.get(node_binding.node).is_some_and(|node| outside.network.uses_physnet_on(&node.facts))
        };
        // A disabled port only reserves its address for others.
        let guest = target.map(|target| target.guest).filter(|guest| guest.admin_state_up);
        let local = guest.and_then(Port::node_binding).filter(is_provider);
        let mac = if local.is_some() { view.get(floating.own_port)?.mac } else { outside.port.mac };
        Some(Self { router, legs, target, local, mac })
    }

    /// Whether the fixed address can also be reached as it is, through the gateway. Such a
    /// connection is tracked with no translation, so that its replies get none either.
    fn is_exposed(&self, fixed: IpAddr) -> bool {
        self.legs.towards(fixed).is_some_and(|leg| self.legs.is_exposed(leg, Family::V4))
    }

    /// The router's other guests appear at its gateway address, so what `server` sends there may be a reply to them.
    pub fn allow_hairpin_replies(&self, out: &mut Output, server: IpAddr) -> Option<()> {
        let shared = self.legs.outside()?.address(Family::V4)?;
        let to_shared = in_router(self.router.key).unflagged(FROM_OUTSIDE).sent_by(server).to(shared);
        let onward = [Action::DecTtl, run(Table::Route)];
        out.br_int(Scope::of(self.router.id)).flow(Table::RouterIn, 310, to_shared, onward);
        Some(())
    }

    /// Has the replies to `requests` leave by way of the gateway, and not under this floating IP.
    pub fn spare_replies(&self, view: &View, out: &mut Output, requests: Match) -> Option<()> {
        let (Target { guest, fixed }, node_binding) = self.target.zip(self.local)?;
        let live = LivePort::of(view, guest)?;
        let to_guest = requests.bits(NETWORK, live.network.key).with(Field::EthDst, guest.mac).to(fixed);
        let zone = Zone::Immediate(ZoneUse::FloatingIps.zone(node_binding.slot));
        let deliver = actions![remember(zone), live.delivery()];
        out.br_int(Scope::of(live.node)).flow(Table::Switch, 210, to_guest.unflagged(TRANSLATED), deliver);
        Some(())
    }
}

impl Target<'_> {
    /// What a translation depends on.
    fn terms(&self) -> Vec<u8> {
        format!("{} {}", self.guest.key.0, self.fixed).into()
    }
}

fn floating_ip(view: &View, floating: &FloatingIp, out: &mut Output) -> Option<()> {
    let site = Site::of(view, floating)?;
    let outside = site.legs.outside()?;
    directory::list(view, out, site.router, outside.network, floating.address.into(), site.mac);
    // Guests call it from the gateway address even with SNAT off, since no inside address may come back in.
    if let Some(shared) = outside.address(Family::V4) {
        let hairpin = in_router(site.router.key).flagged(OUTWARD).flagged(AT_GATEWAY);
        let hide = [translate(Zone::Field(SLOT), Nat::src(shared), Table::NatOut)];
        let mut duties = out.br_int(Router::gateway_scope(site.router.id));
        duties.flow(Table::Exit, 250, hairpin.to(IpAddr::V4(floating.address)), hide);
    }
    if site.local.is_none() {
        let mut duties = out.br_int(Router::gateway_scope(site.router.id));
        answer_for(&mut duties, site.router, outside, floating.address.into());
    }
    let target = site.target?;
    site.allow_hairpin_replies(out, target.fixed);
    match site.local {
        Some(node_binding) => on_own_node(view, floating, (&site, target), outside, node_binding, out),
        None => on_gateway(floating, (&site, target), outside, out),
    }
    Some(())
}

fn remember(zone: Zone) -> Action {
    isolated(Ct { commit: true, zone, ..Ct::default() })
}

fn on_own_node(
    view: &View,
    floating: &FloatingIp,
    (site, target): (&Site, Target),
    outside: &Leg,
    node_binding: NodeBinding,
    out: &mut Output,
) {
    let (address, number) = (IpAddr::V4(floating.address), ZoneUse::FloatingIps.zone(node_binding.slot));
    let zone = || Zone::Immediate(number);
    directory::allow_detour(out, site.router, outside, address, site.mac);
    let mut page = out.br_int(Scope::of(node_binding.node));
    conntrack::occupy(&mut page, number, Some(floating.address), &target.terms());

    let here = || on_network(outside.network.key);
    pass_announcements(&mut page, outside, address);
    page.flow(Table::Switch, 400, here().asking_for(address), answer_anyone(address, site.mac));
    let enter = || actions![entry(site.router, &site.legs, outside), Action::load(SENDER, node_binding.slot)];
    let to_mac = || here().with(Field::EthDst, site.mac);
    let inward =
        actions![enter(), clear(REMOTE), translate(zone(), Nat::dst(target.fixed), Table::Translated)];
    page.flow(Table::Switch, 210, to_mac().to(address), inward);
    page.flow(Table::Switch, 200, to_mac().arp(), actions![enter(), run(Table::RouterIn)]);

    let leaving = || in_router(site.router.key).flagged(OUTWARD).unflagged(AT_GATEWAY).sent_by(target.fixed);
    let outward = [Action::set(Field::EthSrc, site.mac), translate(zone(), Nat::src(address), Table::NatOut)];
    page.flow(Table::Exit, 300, leaving(), outward);
    page.flow(Table::NatOut, 200, leaving().tracked(0, 0), [Action::CtClear, run(Table::ToGateway)]);

    if site.is_exposed(target.fixed) {
        for by_gateway in [REMOTE, AT_GATEWAY] {
            site.spare_replies(view, out, any().flagged(by_gateway));
        }
    }
}

fn on_gateway(floating: &FloatingIp, (site, target): (&Site, Target), outside: &Leg, out: &mut Output) {
    let (router, address) = (site.router, IpAddr::V4(floating.address));
    for node_binding in router.gateway_nodes() {
        let zone = ZoneUse::Own.zone(node_binding.slot);
        conntrack::occupy(
            &mut out.br_int(Scope::of(node_binding.node)),
            zone,
            Some(floating.address),
            &target.terms(),
        );
    }
    let zone = || Zone::Field(SLOT);
    let mut page = out.br_int(Router::gateway_scope(router.id));
    let inward = actions![
        gateway_entry(router, &site.legs, outside),
        translate(zone(), Nat::dst(target.fixed), Table::Translated)
    ];
    page.flow(Table::GatewayIn, 200, in_router(router.key).with(Field::EthDst, site.mac).to(address), inward);

    let at_gateway = || in_router(router.key).flagged(AT_GATEWAY);
    let outward = [translate(zone(), Nat::src(address), Table::NatOut)];
    page.flow(Table::Exit, 300, at_gateway().flagged(OUTWARD).sent_by(target.fixed), outward);
    if site.is_exposed(target.fixed) {
        let direct =
            at_gateway().flagged(FROM_OUTSIDE).unflagged(TRANSLATED).unflagged(OUTWARD).to(target.fixed);
        page.flow(Table::Exit, 300, direct, [remember(zone()), run(Table::Address)]);
    }
}
