//! QoS. Each port and floating IP has meters of its own, on the node that serves it.

use std::net::IpAddr;

use deuteron_openflow::{Action, Field, Match, Meter, MeterUnit, Subfield};
use deuteron_topology::features::qos::{
    BandwidthLimit, DscpMarking, MinimumBandwidth, PacketRateLimit, QosPolicy, QosRule, RuleType,
};
use deuteron_topology::{Direction, Family, FloatingIp, Id, Port, Router, Scope};

use super::layout::METERS;
use super::layout::{
    FLOATING_IP_EGRESS, FLOATING_IP_GATEWAY_INGRESS, FLOATING_IP_LOCAL_INGRESS, METERED_IN, METERED_OUT,
    PORT_EGRESS_LIMITS, PORT_INGRESS_LIMITS, PORT_METERED, QosTable,
};
use crate::compiler::{FlowWriter, Output, Rules, View};
use crate::pipeline::floating_ips::FloatingIpSite;
use crate::pipeline::layout::Hook;
use crate::pipeline::matching::{MatchExt, actions, any, at_slot, in_router, on_network};
use crate::pipeline::ports::LivePort;
use crate::pipeline::register::{FLOODING, OUTWARD, SUBJECT};
use crate::pipeline::resubmit;

/// With no burst stated, a quarter of a second's worth passes at once.
const BURSTS_A_SECOND: u32 = 4;
/// Enough for a jumbo frame.
const MIN_BURST_KILOBITS: u32 = 128;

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
            Self::Slot(slot) => (0, slot.into()),
            Self::FloatingIp(key) => (4, key),
        };
        METERS.first | (series + 2 * u32::from(unit == MeterUnit::Pktps) + direction as u32) << 20 | number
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
    fn limits(&self, flows: &mut FlowWriter, direction: Direction) -> Vec<Action> {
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
            flows.metered(
                QosTable::QosMeter,
                100,
                any().bits(SUBJECT, id),
                Meter::new(id, unit, rate, Some(burst.max(least))),
            );
            limits.extend([Action::load(SUBJECT, id), resubmit(QosTable::QosMeter)]);
        }
        limits
    }

    fn marking(&self) -> Option<Action> {
        self.terms::<DscpMarking>(Direction::Egress).map(|it| Action::set(Field::IpDscp, it.dscp_mark))
    }
}

fn apply(flows: &mut FlowWriter, hook: Hook, done: Subfield, packets: Match, actions: Vec<Action>) {
    if !actions.is_empty() {
        hook.run_once(flows, done, packets, actions);
    }
}

fn port(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    port.node()?;
    let id = QosPolicy::of_port(port, view.get(port.network)?)?;
    let live = LivePort::of(view, port)?;
    let (policy, mut flows) =
        (Policy { view, id, owner: Owner::Slot(live.slot) }, out.br_int(Scope::of(live.node)));

    let queue =
        policy.terms::<MinimumBandwidth>(Direction::Egress).map(|_| Action::SetQueue(live.slot.into()));
    let egress = actions![policy.limits(&mut flows, Direction::Egress), queue];
    for (family, marking) in Family::BOTH.into_iter().filter_map(|family| Some((family, policy.marking()?))) {
        PORT_EGRESS_LIMITS.level(10).run_once(
            &mut flows,
            PORT_METERED,
            at_slot(live.slot).ip(family),
            actions![egress.clone(), marking],
        );
    }
    apply(&mut flows, PORT_EGRESS_LIMITS, PORT_METERED, at_slot(live.slot), egress);

    // A meter drops a frame for all who were still to get it, so floods do not count.
    let ingress = policy.limits(&mut flows, Direction::Ingress);
    let to_port = at_slot(live.slot).unflagged(FLOODING).with(Field::EthDst, port.mac);
    apply(&mut flows, PORT_INGRESS_LIMITS, PORT_METERED, to_port, ingress);
    Some(())
}

fn floating_ip(view: &View, floating: &FloatingIp, out: &mut Output) -> Option<()> {
    floating.router()?;
    let network = view.get(floating.network)?;
    let id = floating.attached.get().or_else(|| network.attached.get())?;
    let (site, address) = (FloatingIpSite::external_only(view, floating)?, IpAddr::V4(floating.address));
    let (scope, hook, arriving) = match site.local {
        Some(node_binding) => {
            (Scope::of(node_binding.node), FLOATING_IP_LOCAL_INGRESS, on_network(network.key))
        }
        None => {
            (Router::gateway_scope(site.router.id), FLOATING_IP_GATEWAY_INGRESS, in_router(site.router.key))
        }
    };
    let (policy, mut flows) =
        (Policy { view, id, owner: Owner::FloatingIp(floating.key.0) }, out.br_int(scope));
    let ingress = policy.limits(&mut flows, Direction::Ingress);
    apply(&mut flows, hook, METERED_IN, arriving.with(Field::EthDst, site.mac).to(address), ingress);
    let egress = actions![policy.limits(&mut flows, Direction::Egress), policy.marking()];
    let leaving = in_router(site.router.key).flagged(OUTWARD).sent_by(address);
    apply(&mut flows, FLOATING_IP_EGRESS, METERED_OUT, leaving, egress);
    Some(())
}
