//! Floating IPs. The NAT happens on the guest's own node if that node has the external network's physnet, and
//! otherwise on the router's gateway node.

use std::net::IpAddr;

use deuteron_openflow::{Action, Ct, Field, Match, Nat, Zone};
use deuteron_topology::{Family, FloatingIp, Mac, NodeBinding, Port, Router, Scope};

use super::conntrack::{self, ZoneUse};
use super::gateways::{answer_for, flood_gratuitous_arp, receive_address, translate};
use super::matching::{MatchExt, actions, any, clear, in_router, on_network};
use super::neighbours::answer_anyone;
use super::ports::LivePort;
use super::register::{AT_GATEWAY, FROM_OUTSIDE, NETWORK, OUTWARD, REMOTE, SENDER, SLOT, TRANSLATED};
use super::router_ports::{RouterPort, RouterPorts};
use super::routing::entry;
use super::userspace::isolated;
use super::{Table, external_addresses, resubmit};
use crate::compiler::{Output, Rules, View};

pub fn register(rules: &mut Rules) {
    rules.each(floating_ip);
}

/// Where a floating IP that is in use is served.
pub struct FloatingIpSite<'a> {
    pub router: &'a Router,
    pub router_ports: RouterPorts<'a>,
    /// `None` when a feature takes its traffic.
    target: Option<Target<'a>>,
    /// The guest's own binding, or `None` if the gateway serves the address.
    pub local: Option<NodeBinding>,
    pub mac: Mac,
}

#[derive(Clone, Copy)]
struct Target<'a> {
    guest: &'a Port,
    fixed: IpAddr,
}

impl<'a> FloatingIpSite<'a> {
    pub fn of(view: &View<'a>, floating: &FloatingIp) -> Option<Self> {
        Self::with(view, floating, RouterPorts::of)
    }

    /// The same, but reads only the router's [external port](RouterPorts::external_only).
    pub fn external_only(view: &View<'a>, floating: &FloatingIp) -> Option<Self> {
        Self::with(view, floating, RouterPorts::external_only)
    }

    fn with(
        view: &View<'a>,
        floating: &FloatingIp,
        router_ports: fn(&View<'a>, &'a Router) -> RouterPorts<'a>,
    ) -> Option<Self> {
        let router = view.get(floating.router()?)?;
        let target = match floating.target {
            Some(target) => Some(Target { guest: view.get(target.port)?, fixed: target.address.into() }),
            None => None,
        };
        let router_ports = router_ports(view, router);
        let outside =
            router_ports.external().filter(|router_port| router_port.network.id == floating.network)?;
        let has_physnet = |binding: &NodeBinding| {
            view.get(binding.node).is_some_and(|node| outside.network.uses_physnet_on(&node.facts))
        };
        // A disabled port only reserves its address for others.
        let guest = target.map(|target| target.guest).filter(|guest| guest.admin_state_up);
        let local = guest.and_then(Port::node_binding).filter(has_physnet);
        let mac = if local.is_some() { view.get(floating.own_port)?.mac } else { outside.port.mac };
        Some(Self { router, router_ports, target, local, mac })
    }

    /// Whether the fixed address can also be reached as it is, through the gateway. Such a
    /// connection is tracked with no translation, so that its replies get none either.
    fn is_exposed(&self, fixed: IpAddr) -> bool {
        self.router_ports
            .towards(fixed)
            .is_some_and(|router_port| self.router_ports.is_exposed(router_port, Family::V4))
    }

    /// The router's other guests appear at its gateway address, so what `server` sends there may be a reply to them.
    pub fn allow_hairpin_replies(&self, out: &mut Output, server: IpAddr) -> Option<()> {
        let shared = self.router_ports.external()?.address(Family::V4)?;
        let to_shared = in_router(self.router.key).unflagged(FROM_OUTSIDE).sent_by(server).to(shared);
        let onward = [Action::DecTtl, resubmit(Table::Route)];
        out.br_int(Scope::of(self.router.id)).flow(Table::RouterIn, 310, to_shared, onward);
        Some(())
    }

    /// Has the replies to `requests` leave by way of the gateway, and not under this floating IP.
    pub fn exempt_replies(&self, view: &View, out: &mut Output, requests: Match) -> Option<()> {
        let (Target { guest, fixed }, binding) = self.target.zip(self.local)?;
        let live = LivePort::of(view, guest)?;
        let to_guest = requests.bits(NETWORK, live.network.key).with(Field::EthDst, guest.mac).to(fixed);
        let zone = Zone::Immediate(ZoneUse::FloatingIps.zone(binding.slot));
        let deliver = actions![commit(zone), live.delivery()];
        out.br_int(Scope::of(live.node)).flow(Table::L2Lookup, 210, to_guest.unflagged(TRANSLATED), deliver);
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
    let site = FloatingIpSite::of(view, floating)?;
    let outside = site.router_ports.external()?;
    external_addresses::add(view, out, site.router, outside.network, floating.address.into(), site.mac);
    // Guests call it from the gateway address even with SNAT off, since no inside address may come back in.
    if let Some(shared) = outside.address(Family::V4) {
        let hairpin = in_router(site.router.key).flagged(OUTWARD).flagged(AT_GATEWAY);
        let hide = [translate(Zone::Field(SLOT), Nat::src(shared), Table::NatOut)];
        let mut at_gateway = out.br_int(Router::gateway_scope(site.router.id));
        at_gateway.flow(Table::PostRouting, 250, hairpin.to(IpAddr::V4(floating.address)), hide);
    }
    if site.local.is_none() {
        let mut at_gateway = out.br_int(Router::gateway_scope(site.router.id));
        answer_for(&mut at_gateway, site.router, outside, floating.address.into());
    }
    let target = site.target?;
    site.allow_hairpin_replies(out, target.fixed);
    match site.local {
        Some(binding) => on_own_node(view, floating, (&site, target), outside, binding, out),
        None => on_gateway(floating, (&site, target), out),
    }
    Some(())
}

fn commit(zone: Zone) -> Action {
    isolated(Ct { commit: true, zone, ..Ct::default() })
}

fn on_own_node(
    view: &View,
    floating: &FloatingIp,
    (site, target): (&FloatingIpSite, Target),
    outside: &RouterPort,
    binding: NodeBinding,
    out: &mut Output,
) {
    let (address, number) = (IpAddr::V4(floating.address), ZoneUse::FloatingIps.zone(binding.slot));
    let zone = || Zone::Immediate(number);
    external_addresses::allow_detour(out, site.router, outside, address, site.mac);
    let mut flows = out.br_int(Scope::of(binding.node));
    conntrack::occupy(&mut flows, number, Some(floating.address), &target.terms());

    let here = || on_network(outside.network.key);
    flood_gratuitous_arp(&mut flows, outside, address);
    flows.flow(Table::L2Lookup, 400, here().neighbour_request_for(address), answer_anyone(address, site.mac));
    let enter =
        || actions![entry(site.router, &site.router_ports, outside), Action::load(SENDER, binding.slot)];
    let to_mac = || here().with(Field::EthDst, site.mac);
    let inward =
        actions![enter(), clear(REMOTE), translate(zone(), Nat::dst(target.fixed), Table::FloatingDnatCheck)];
    flows.flow(Table::L2Lookup, 210, to_mac().to(address), inward);
    flows.flow(Table::L2Lookup, 200, to_mac().arp(), actions![enter(), resubmit(Table::RouterIn)]);

    let leaving = || in_router(site.router.key).flagged(OUTWARD).unflagged(AT_GATEWAY).sent_by(target.fixed);
    let outward = [Action::set(Field::EthSrc, site.mac), translate(zone(), Nat::src(address), Table::NatOut)];
    flows.flow(Table::PostRouting, 300, leaving(), outward);
    flows.flow(Table::NatOut, 200, leaving().tracked(0, 0), [Action::CtClear, resubmit(Table::ToGateway)]);

    if site.is_exposed(target.fixed) {
        for by_gateway in [REMOTE, AT_GATEWAY] {
            site.exempt_replies(view, out, any().flagged(by_gateway));
        }
    }
}

fn on_gateway(floating: &FloatingIp, (site, target): (&FloatingIpSite, Target), out: &mut Output) {
    let (router, address) = (site.router, IpAddr::V4(floating.address));
    for binding in router.gateway_nodes() {
        let zone = ZoneUse::Own.zone(binding.slot);
        conntrack::occupy(
            &mut out.br_int(Scope::of(binding.node)),
            zone,
            Some(floating.address),
            &target.terms(),
        );
    }
    let zone = || Zone::Field(SLOT);
    let mut flows = out.br_int(Router::gateway_scope(router.id));
    let dnat = translate(zone(), Nat::dst(target.fixed), Table::FloatingDnatCheck);
    receive_address(&mut flows, router, &site.router_ports, (site.mac, address), vec![dnat]);

    let at_gateway = || in_router(router.key).flagged(AT_GATEWAY);
    let outward = [translate(zone(), Nat::src(address), Table::NatOut)];
    flows.flow(Table::PostRouting, 300, at_gateway().flagged(OUTWARD).sent_by(target.fixed), outward);
    if site.is_exposed(target.fixed) {
        let direct =
            at_gateway().flagged(FROM_OUTSIDE).unflagged(TRANSLATED).unflagged(OUTWARD).to(target.fixed);
        flows.flow(Table::PostRouting, 300, direct, [commit(zone()), resubmit(Table::NeighbourLookup)]);
    }
}
