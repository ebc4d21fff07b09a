//! Floating IPs: translated on the guest's own node if that has the external network's wire,
//! and otherwise on the router's gateway.

use std::net::IpAddr;

use deuteron_openflow::{Action, Ct, Field, Nat, Zone};
use deuteron_topology::{Family, FloatingIp, Mac, Placement, Port, Router, Scope};

use super::addresses::answer_anyone;
use super::conntrack::{self, Purpose};
use super::gateways::{answer_for, gateway_entry, pass_announcements, translate};
use super::legs::{Leg, Legs};
use super::matching::{MatchExt, actions, clear, in_router, on_network};
use super::register::{AT_GATEWAY, FROM_OUTSIDE, OUTWARD, REMOTE, SENDER, SLOT, TRANSLATED};
use super::routing::entry;
use super::switching::LivePort;
use super::{Table, directory, run};
use crate::compiler::{Output, Rules, View};

pub fn register(rules: &mut Rules) {
    rules.each(floating_ip);
}

/// Where a floating IP that points at something is served.
pub struct Site<'a> {
    pub router: &'a Router,
    pub legs: Legs<'a>,
    pub guest: &'a Port,
    pub fixed: IpAddr,
    /// The guest's own place, or `None` for the gateway.
    pub local: Option<Placement>,
    pub mac: Mac,
}

impl<'a> Site<'a> {
    pub fn of(view: &View<'a>, floating: &FloatingIp) -> Option<Self> {
        let target = floating.target?;
        let (router, guest) = (view.get(target.router)?, view.get(target.port)?);
        let legs = Legs::of(view, router);
        let outside = legs.outside().filter(|leg| leg.network.id == floating.network)?;
        let has_wire = |placement: &Placement| {
            view.get(placement.node).is_some_and(|node| outside.network.is_wired_on(&node.facts))
        };
        // A disabled port only reserves its address for others.
        let local = guest.placement().filter(|_| guest.admin_state_up).filter(has_wire);
        let mac = if local.is_some() { view.get(floating.own_port)?.mac } else { outside.port.mac };
        Some(Self { router, legs, guest, fixed: target.address.into(), local, mac })
    }

    /// Whether the fixed address can also be reached as it is, through the gateway. Such a
    /// connection is tracked with no translation, so that its replies get none either.
    fn is_exposed(&self) -> bool {
        self.legs.towards(self.fixed).is_some_and(|leg| self.legs.is_exposed(leg, Family::V4))
    }

    /// What a translation depends on.
    fn terms(&self) -> Vec<u8> {
        format!("{} {}", self.guest.key.0, self.fixed).into()
    }
}

fn floating_ip(view: &View, floating: &FloatingIp, out: &mut Output) -> Option<()> {
    let site = Site::of(view, floating)?;
    let outside = site.legs.outside()?;
    directory::list(view, out, site.router, outside.network, floating.address.into(), site.mac);
    // The router's other guests appear at its gateway address, so what is sent there may be a reply to them.
    if let Some(shared) = outside.address(Family::V4) {
        let to_shared = in_router(site.router.key).unflagged(FROM_OUTSIDE).sent_by(site.fixed).to(shared);
        let onward = [Action::DecTtl, run(Table::Route)];
        out.br_int(Scope::of(site.router.id)).flow(Table::RouterIn, 310, to_shared, onward);
        // They do so even with SNAT off, since no inside address may come back in.
        let hairpin = in_router(site.router.key).flagged(OUTWARD).flagged(AT_GATEWAY);
        let hide = [translate(Zone::Field(SLOT), Nat::src(shared), Table::NatOut)];
        let mut duties = out.br_int(Router::gateway_duties(site.router.id));
        duties.flow(Table::Exit, 250, hairpin.to(IpAddr::V4(floating.address)), hide);
    }
    match site.local {
        Some(placement) => on_own_node(view, floating, &site, outside, placement, out),
        None => on_gateway(floating, &site, outside, out),
    }
    Some(())
}

fn remember(zone: Zone) -> Action {
    Action::Ct(Ct { commit: true, zone, ..Ct::default() })
}

fn on_own_node(
    view: &View,
    floating: &FloatingIp,
    site: &Site,
    outside: &Leg,
    placement: Placement,
    out: &mut Output,
) {
    let (address, number) = (IpAddr::V4(floating.address), Purpose::FloatingIps.zone(placement.slot));
    let zone = || Zone::Immediate(number);
    directory::allow_detour(out, site.router, outside, address, site.mac);
    let mut page = out.br_int(Scope::of(placement.node));
    conntrack::occupy(&mut page, number, Some(floating.address), &site.terms());

    let here = || on_network(outside.network.key);
    pass_announcements(&mut page, outside, address);
    page.flow(Table::Switch, 400, here().asking_for(address), answer_anyone(address, site.mac));
    let enter = || actions![entry(site.router, &site.legs, outside), Action::load(SENDER, placement.slot)];
    let to_mac = || here().with(Field::EthDst, site.mac);
    let inward = actions![enter(), clear(REMOTE), translate(zone(), Nat::dst(site.fixed), Table::NatIn)];
    page.flow(Table::Switch, 210, to_mac().to(address), inward);
    page.flow(Table::Switch, 200, to_mac().arp(), actions![enter(), run(Table::RouterIn)]);

    let leaving = || in_router(site.router.key).flagged(OUTWARD).unflagged(AT_GATEWAY).sent_by(site.fixed);
    let outward = [Action::set(Field::EthSrc, site.mac), translate(zone(), Nat::src(address), Table::NatOut)];
    page.flow(Table::Exit, 300, leaving(), outward);
    page.flow(Table::NatOut, 200, leaving().tracked(0, 0), [Action::CtClear, run(Table::ToGateway)]);

    if let Some(live) = LivePort::of(view, site.guest).filter(|_| site.is_exposed()) {
        let to_guest = || {
            on_network(live.network.key)
                .with(Field::EthDst, site.guest.mac)
                .to(site.fixed)
                .unflagged(TRANSLATED)
        };
        for by_gateway in [REMOTE, AT_GATEWAY] {
            page.flow(
                Table::Switch,
                210,
                to_guest().flagged(by_gateway),
                actions![remember(zone()), live.delivery()],
            );
        }
    }
}

fn on_gateway(floating: &FloatingIp, site: &Site, outside: &Leg, out: &mut Output) {
    let (router, address) = (site.router, IpAddr::V4(floating.address));
    for placement in router.gateway_nodes() {
        let zone = Purpose::Own.zone(placement.slot);
        conntrack::occupy(
            &mut out.br_int(Scope::of(placement.node)),
            zone,
            Some(floating.address),
            &site.terms(),
        );
    }
    let zone = || Zone::Field(SLOT);
    let mut page = out.br_int(Router::gateway_duties(router.id));
    answer_for(&mut page, router, outside, address);
    let inward = actions![
        gateway_entry(router, &site.legs, outside),
        translate(zone(), Nat::dst(site.fixed), Table::NatIn)
    ];
    page.flow(Table::GatewayIn, 200, in_router(router.key).with(Field::EthDst, site.mac).to(address), inward);

    let at_gateway = || in_router(router.key).flagged(AT_GATEWAY);
    let outward = [translate(zone(), Nat::src(address), Table::NatOut)];
    page.flow(Table::Exit, 300, at_gateway().flagged(OUTWARD).sent_by(site.fixed), outward);
    if site.is_exposed() {
        let direct =
            at_gateway().flagged(FROM_OUTSIDE).unflagged(TRANSLATED).unflagged(OUTWARD).to(site.fixed);
        page.flow(Table::Exit, 300, direct, [remember(zone()), run(Table::Address)]);
    }
}
