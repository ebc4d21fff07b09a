//! Meters the packets of a guest that causes too many upcalls, while its node's agent reports that.
//!
//! A meter acts only once a packet has been translated. So a recirculation follows it, ahead of the lookups
//! that narrow the datapath's flows. No other port's packets take that way.

use deuteron_openflow::{Action, Bucket, Ct, Group, GroupKind, Match, Meter, MeterUnit, Zone, ct_state};
use deuteron_topology::{Direction, Family, Metered, Node, Port, Scope, Throttle};

use super::matching::{MatchExt, actions, any, at_slot, raise};
use super::register::{ALLOWED, FLOODING, INBOUND, READ_TO_THROTTLE, SLOT, THROTTLED, TRYING_REMOTES};
use super::security_groups::Filtering;
use super::switching::LivePort;
use super::userspace::isolated_on;
use super::{Table, run};
use crate::compiler::{Output, Page, Rules, View};

/// A select group recirculates any frame, whereas conntrack takes only IP.
const RECIRCULATION: u32 = 0xffff_fe00;
/// Above those of QoS. With a direction and an OpenFlow port, the id of a meter.
const FIRST_SERIES: u32 = 220;

pub fn register(rules: &mut Rules) {
    rules.each(local_port);
}

fn local_port(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    let throttles = view.throttles(port.node()?, port.interface());
    throttles.first()?;
    let live = LivePort::of(view, port)?;
    let (node, mut page) = (view.get(live.node)?, out.br_int(Scope::of(live.node)));
    let bucket = Bucket { weight: 1, ..Bucket::default() };
    page.group(Group { id: RECIRCULATION, kind: GroupKind::Select, buckets: vec![bucket] });
    for &Throttle { metered, rate, .. } in throttles {
        let direction = metered.direction();
        let id = (FIRST_SERIES + direction as u32) << 20 | live.interface.ofport;
        let packets = at_slot(live.slot).bits(INBOUND, direction == Direction::Ingress);
        page.metered(Table::Throttle, 100, packets, Meter::new(id, MeterUnit::Pktps, rate, Some(rate)));

        let new = || at_slot(live.slot).flagged(INBOUND).unflagged(FLOODING).tracked(ct_state::NEW, 0);
        match metered {
            Metered::AllSent => sent(&mut page, &live),
            Metered::NewSent => {
                sent(&mut page, &live);
                spare_connections(&mut page, node, &live);
            }
            Metered::NewReceived => step_in(&mut page, (Table::Tracked, 300), new(), meter(Table::Tracked)),
            Metered::UnmatchedReceived => {
                let unmatched = new().unflagged(ALLOWED).unflagged(TRYING_REMOTES);
                step_in(&mut page, (Table::Verdict, 150), unmatched, meter(Table::Verdict));
            }
        }
    }
    Some(())
}

fn meter(then: Table) -> Vec<Action> {
    vec![run(Table::Throttle), Action::Group(RECIRCULATION), run(then)]
}

fn step_in(page: &mut Page, (table, priority): (Table, u16), packets: Match, then: Vec<Action>) {
    // Reading a further bit makes the switch delete the flows that it has cached for these packets.
    let evict = Action::copy(READ_TO_THROTTLE, THROTTLED);
    page.flow(table, priority, packets.unflagged(THROTTLED), actions![evict, raise(THROTTLED), then]);
}

/// A trunk's ports share the meter, so any one of their slots will do.
fn sent(page: &mut Page, live: &LivePort) {
    let then = actions![Action::load(SLOT, live.slot), meter(Table::Classify)];
    step_in(page, (Table::Classify, 1000), live.interface.any_frames(), then);
}

fn spare_connections(page: &mut Page, node: &Node, live: &LivePort) {
    let in_zone = || Ct { zone: Zone::Immediate(live.slot), ..Ct::default() };
    for family in Family::BOTH {
        let look_up = isolated_on(node, Ct { table: Some(Table::Throttled.into()), ..in_zone() });
        let then = vec![Action::load(SLOT, live.slot), look_up];
        step_in(page, (Table::Classify, 1010), live.interface.frames().ip(family), then);
        // Such a port tracks nothing itself. What it sends in answer is spared.
        if live.filtering != Filtering::Stateful {
            let received = at_slot(live.slot).ip(family).unflagged(FLOODING).unflagged(THROTTLED);
            let note = isolated_on(node, Ct { commit: true, ..in_zone() });
            page.flow(Table::Output, 300, received, [raise(THROTTLED), note, run(Table::Output)]);
        }
    }
    page.flow(
        Table::Throttled,
        100,
        any().tracked(0, ct_state::NEW),
        [Action::CtClear, run(Table::Classify)],
    );
    page.flow(Table::Throttled, 0, any(), actions![Action::CtClear, meter(Table::Classify)]);
}
