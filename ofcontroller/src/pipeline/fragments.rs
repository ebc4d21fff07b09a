//! Conntrack holds fragments until their datagram is whole, in one store for the whole node. So each project
//! may add to that store only at a rate.

use deuteron_openflow::{Action, Ct, Meter, MeterUnit, Zone};
use deuteron_topology::fragments::{KERNEL_KILOBITS, KERNEL_RATE, USERSPACE_RATE};
use deuteron_topology::{Datapath, Family, Id, Metered, Node, Placement, Port, Router, Scope};

use super::conntrack::slot_in;
use super::matching::{MatchExt, actions, any, fragments};
use super::punt::{ProjectMeter, Share};
use super::register::ZONE;
use super::{Table, run};
use crate::compiler::{Output, Rules, View};

const BURSTS_A_SECOND: u32 = 8;
/// A throttled port can still send a large datagram at once.
const LEAST_BURST: u32 = 32;

pub fn register(rules: &mut Rules) {
    rules.each(node);
    rules.each(port);
    rules.each(router);
}

/// What precedes every `ct`: loads [`ZONE`], and meters a fragment.
pub fn enter_zone(ct: &Ct) -> Vec<Action> {
    let note = match ct.zone {
        Zone::Field(ZONE) => None,
        Zone::Field(bits) => Some(Action::copy(bits, ZONE)),
        Zone::Immediate(zone) => Some(Action::load(ZONE, zone)),
    };
    actions![note, run(Table::Reassembly)]
}

fn node(_: &View, node: &Node, out: &mut Output) -> Option<()> {
    let mut page = out.br_int(Scope::of(node.id));
    for fragment in Family::BOTH.into_iter().flat_map(|family| fragments(any().ip(family))) {
        page.flow(
            Table::Reassembly,
            100,
            fragment,
            [run(Table::FragmentRate), run(Table::FragmentBandwidth)],
        );
    }
    Some(())
}

fn port(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    limit(view, out, port.placement()?, port.interface(), &port.meta.project_id)
}

fn router(view: &View, router: &Router, out: &mut Output) -> Option<()> {
    let gateway = router.gateway.as_ref()?;
    for &placement in &gateway.nodes {
        limit(view, out, placement, gateway.port, &router.meta.project_id);
    }
    Some(())
}

fn limit(view: &View, out: &mut Output, placement: Placement, port: Id<Port>, project: &str) -> Option<()> {
    let (node, mut page) = (view.get(placement.node)?, out.br_int(Scope::of(placement.node)));
    let mut meter = |table, kind, unit, rate: u32| {
        let burst = (rate / BURSTS_A_SECOND).max(LEAST_BURST);
        let meter = Meter::new(Share::of(project).meter(kind), unit, rate, Some(burst));
        page.metered(table, 100, any().bits(slot_in(ZONE), placement.slot), meter);
    };
    let (kind, rate) = match node.facts.datapath {
        Datapath::System => {
            meter(
                Table::FragmentBandwidth,
                ProjectMeter::FragmentBandwidth,
                MeterUnit::Kbps,
                KERNEL_KILOBITS,
            );
            (ProjectMeter::Fragments, KERNEL_RATE)
        }
        Datapath::Netdev => {
            match view.throttles(node.id, port).iter().find(|it| it.metered == Metered::Fragments) {
                Some(throttle) => (ProjectMeter::ThrottledFragments, throttle.rate),
                None => (ProjectMeter::Fragments, USERSPACE_RATE),
            }
        }
    };
    meter(Table::FragmentRate, kind, MeterUnit::Pktps, rate);
    Some(())
}
