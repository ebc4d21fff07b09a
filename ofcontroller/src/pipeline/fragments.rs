//! Conntrack holds fragments until their datagram is whole, in one store for the whole node. So each project
//! may add to that store only at a rate.

use deuteron_openflow::{Match, Meter, MeterUnit};
use deuteron_protocol::ThrottleKind;
use deuteron_topology::fragments::{KERNEL_KILOBITS, KERNEL_RATE, USERSPACE_OUTSIDE_RATE, USERSPACE_RATE};
use deuteron_topology::{Datapath, Family, FloatingIp, Id, Node, NodeBinding, Port, Router, Scope};

use super::conntrack::{ZoneUse, slot_in};
use super::matching::{MatchExt, any, fragments};
use super::punt::{ProjectHash, ProjectMeter};
use super::register::ZONE;
use super::{Table, resubmit};
use crate::compiler::{Output, Rules, View};

const BURSTS_A_SECOND: u32 = 8;
/// A throttled port can still send a large datagram at once.
const MIN_BURST: u32 = 32;

pub fn register(rules: &mut Rules) {
    rules.each(node);
    rules.each(port);
    rules.each(floating_ip);
    rules.each(router);
}

fn node(_: &View, node: &Node, out: &mut Output) -> Option<()> {
    let mut flows = out.br_int(Scope::of(node.id));
    for fragment in Family::BOTH.into_iter().flat_map(|family| fragments(any().ip(family))) {
        flows.flow(
            Table::Reassembly,
            100,
            fragment,
            [resubmit(Table::FragmentRate), resubmit(Table::FragmentBandwidth)],
        );
    }
    Some(())
}

fn port(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    let (owner, slot) = Owner::of(view, port)?;
    owner.limit(view, out, (100, any().bits(slot_in(ZONE), slot)), ThrottleKind::Fragments);
    Some(())
}

fn floating_ip(view: &View, floating: &FloatingIp, out: &mut Output) -> Option<()> {
    let (owner, slot) = Owner::of(view, view.get(floating.target?.port)?)?;
    owner.limit(
        view,
        out,
        (200, any().bits(ZONE, ZoneUse::FloatingIps.zone(slot))),
        ThrottleKind::OutsideFragments,
    );
    Some(())
}

fn router(view: &View, router: &Router, out: &mut Output) -> Option<()> {
    let gateway = router.gateway.as_ref()?;
    for &NodeBinding { node, slot } in &gateway.nodes {
        let Some(node) = view.get(node) else { continue };
        let owner = Owner { node, port: gateway.port, project: &router.meta.project_id };
        owner.limit(view, out, (100, any().bits(slot_in(ZONE), slot)), ThrottleKind::OutsideFragments);
    }
    Some(())
}

/// The owner of some conntrack zones.
struct Owner<'a> {
    node: &'a Node,
    /// As a throttle names it.
    port: Id<Port>,
    project: &'a str,
}

impl<'a> Owner<'a> {
    /// With the port's slot.
    fn of(view: &View<'a>, port: &'a Port) -> Option<(Self, u16)> {
        let NodeBinding { node, slot } = port.node_binding()?;
        Some((Self { node: view.get(node)?, port: port.interface(), project: &port.meta.project_id }, slot))
    }

    /// What comes from outside has meters of its own, so that an outside host cannot stop the fragments between
    /// guests.
    fn limit(&self, view: &View, out: &mut Output, (priority, zones): (u16, Match), metered: ThrottleKind) {
        use ProjectMeter::*;
        let (usual, throttled, bandwidth, userspace_rate) = match metered {
            ThrottleKind::Fragments => (Fragments, ThrottledFragments, FragmentBandwidth, USERSPACE_RATE),
            _ => (
                OutsideFragments,
                ThrottledOutsideFragments,
                OutsideFragmentBandwidth,
                USERSPACE_OUTSIDE_RATE,
            ),
        };
        let mut flows = out.br_int(Scope::of(self.node.id));
        let mut meter = |table, kind, unit, rate: u32| {
            let burst = (rate / BURSTS_A_SECOND).max(MIN_BURST);
            let meter = Meter::new(ProjectHash::of(self.project).meter(kind), unit, rate, Some(burst));
            flows.metered(table, priority, zones.clone(), meter);
        };
        if self.node.facts.datapath == Datapath::System {
            meter(Table::FragmentRate, usual, MeterUnit::Pktps, KERNEL_RATE);
            return meter(Table::FragmentBandwidth, bandwidth, MeterUnit::Kbps, KERNEL_KILOBITS);
        }
        match view.throttles(self.node.id, self.port).iter().find(|it| it.metered == metered) {
            Some(throttle) => meter(Table::FragmentRate, throttled, MeterUnit::Pktps, throttle.rate),
            None => meter(Table::FragmentRate, usual, MeterUnit::Pktps, userspace_rate),
        }
    }
}
