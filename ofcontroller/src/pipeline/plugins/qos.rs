//! QoS. Each port and floating IP has meters of its own, on the node that serves it.

use std::net::IpAddr;

use deuteron_openflow::{Action, Field, Match, Meter, MeterUnit};
use deuteron_topology::features::qos::{
    BandwidthLimit, DscpMarking, MinimumBandwidth, PacketRateLimit, QosPolicy, QosRule, RuleType,
};
use deuteron_topology::{Direction, Family, FloatingIp, Id, Port, Router, Scope};

use super::Hook;
use crate::compiler::{FlowWriter, Output, Rules, View};
use crate::pipeline::matching::{MatchExt, actions, any, at_slot, in_router, on_network};
use crate::pipeline::register::{FLOODING, GOVERNED, METERED_IN, METERED_OUT, OUTWARD, SUBJECT};
use crate::pipeline::switching::LivePort;
use crate::pipeline::{Site, Table, run};

/// With no burst stated, a quarter of a second's worth passes at once.
const BURSTS_A_SECOND: u32 = 4;
/// Enough for a jumbo frame.
const MIN_BURST_KILOBITS: u32 = 128;
/// Above the codes of kinds, so that no id of a meter reads as a tag.
const FIRST_SERIES: u32 = 200;

pub fn register(rules: &mut Rules) {
    rules.each(port);
    rules.each(floating_ip);
}

/// Whose meters they are: a slot's, or a floating IP's by its key.
#[derive(Clone, Copy)]
enum Owner {
    Slot(u16),
    FloatingIp(u32),
}

impl Owner {
    fn meter_id(self, unit: MeterUnit, direction: Direction) -> u32 {
        let (series, number) = match self {
            Self::Slot(slot) => (FIRST_SERIES, slot.into()),
            Self::FloatingIp(key) => (FIRST_SERIES + 4, key),
        };
        (series + 2 * u32::from(unit == MeterUnit::Pktps) + direction as u32) << 20 | number
    }
}

struct Policy<'a> {
    view: &'a View<'a>,
    id: Id<QosPolicy>,
    owner: Owner,
}

impl Policy<'_> {
    fn terms<T: RuleType>(&self, direction: Direction) -> Option<&T> {
        let rules = self.view.referrers::<QosRule<T>>(self.id);
        rules.into_iter().map(|rule| &rule.terms).find(|terms| terms.way() == direction.into())
    }

    /// Adds the meters, and returns the actions that pass a packet through them.
    fn limits(&self, page: &mut FlowWriter, direction: Direction) -> Vec<Action> {
        let bits = self.terms::<BandwidthLimit>(direction).map(|it| (it.max_kbps, it.max_burst_kbps));
        let packets = self.terms::<PacketRateLimit>(direction);
        let packets =
            packets.map(|it| (it.max_kpps.saturating_mul(1000), it.max_burst_kpps.saturating_mul(1000)));
        let mut limits = Vec::new();
        for (unit, least, terms) in
            [(MeterUnit::Kbps, MIN_BURST_KILOBITS, bits), (MeterUnit::Pktps, 1, packets)]
        {
            // As in Neutron, a rate of zero is no limit.
            let Some((rate @ 1.., burst)) = terms else { continue };
            let burst = if burst == 0 { rate / BURSTS_A_SECOND } else { burst };
            let id = self.owner.meter_id(unit, direction);
            page.metered(
                Table::Limit,
                100,
                any().bits(SUBJECT, id),
                Meter::new(id, unit, rate, Some(burst.max(least))),
            );
            limits.extend([Action::load(SUBJECT, id), run(Table::Limit)]);
        }
        limits
    }

    fn marking(&self) -> Option<Action> {
        self.terms::<DscpMarking>(Direction::Egress).map(|it| Action::set(Field::IpDscp, it.dscp_mark))
    }
}

fn govern(page: &mut FlowWriter, hook: Hook, packets: Match, measures: Vec<Action>) {
    if !measures.is_empty() {
        hook.add(page, packets, measures);
    }
}

fn port(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    port.node()?;
    let id = QosPolicy::of_port(port, view.get(port.network)?)?;
    let live = LivePort::of(view, port)?;
    let (policy, mut page) =
        (Policy { view, id, owner: Owner::Slot(live.slot) }, out.br_int(Scope::of(live.node)));

    let queue =
        policy.terms::<MinimumBandwidth>(Direction::Egress).map(|_| Action::SetQueue(live.slot.into()));
    let egress = actions![policy.limits(&mut page, Direction::Egress), queue];
    for (family, marking) in Family::BOTH.into_iter().filter_map(|family| Some((family, policy.marking()?))) {
        Hook(Table::Guard, 1010, GOVERNED).add(
            &mut page,
            at_slot(live.slot).ip(family),
            actions![egress.clone(), marking],
        );
    }
    govern(&mut page, Hook(Table::Guard, 1000, GOVERNED), at_slot(live.slot), egress);

    // A meter drops a frame for all who were still to get it, so floods do not count.
    let ingress = policy.limits(&mut page, Direction::Ingress);
    let to_port = at_slot(live.slot).unflagged(FLOODING).with(Field::EthDst, port.mac);
    govern(&mut page, Hook(Table::Output, 200, GOVERNED), to_port, ingress);
    Some(())
}

fn floating_ip(view: &View, floating: &FloatingIp, out: &mut Output) -> Option<()> {
    floating.router()?;
    let network = view.get(floating.network)?;
    let id = floating.attached.get().or_else(|| network.attached.get())?;
    let (site, address) = (Site::outer(view, floating)?, IpAddr::V4(floating.address));
    let (scope, table, arriving) = match site.local {
        Some(node_binding) => (Scope::of(node_binding.node), Table::Switch, on_network(network.key)),
        None => (Router::gateway_scope(site.router.id), Table::GatewayIn, in_router(site.router.key)),
    };
    let (policy, mut page) =
        (Policy { view, id, owner: Owner::FloatingIp(floating.key.0) }, out.br_int(scope));
    let ingress = policy.limits(&mut page, Direction::Ingress);
    govern(
        &mut page,
        Hook(table, 290, METERED_IN),
        arriving.with(Field::EthDst, site.mac).to(address),
        ingress,
    );
    let egress = actions![policy.limits(&mut page, Direction::Egress), policy.marking()];
    let leaving = in_router(site.router.key).flagged(OUTWARD).sent_by(address);
    govern(&mut page, Hook(Table::Address, 100, METERED_OUT), leaving, egress);
    Some(())
}
