//! Meters the packets of a guest or a gateway that causes too many upcalls, while its node's agent reports that.
//!
//! A meter acts only once a packet has been translated. So a recirculation follows it, ahead of the lookups
//! that narrow the datapath's flows. No other port's packets take that way.

use deuteron_openflow::{Action, Bucket, Ct, Group, GroupKind, Match, Meter, MeterUnit, Zone, ct_state};
use deuteron_protocol::{Throttle, ThrottleKind};
use deuteron_topology::{Direction, Family, Node, Port, Router, Scope};

use super::legs::Legs;
use super::matching::{MatchExt, actions, any, at_slot, raise};
use super::register::{
    ALLOWED, AT_GATEWAY, FILTERING, FLOODING, FROM_OUTSIDE, INBOUND, OUTWARD, READ_TO_THROTTLE, SLOT,
    THROTTLED, TRANSLATED, TRYING_REMOTES,
};
use super::security_groups::Filtering;
use super::switching::LivePort;
use super::userspace::isolated_on;
use super::{Table, run};
use crate::compiler::{FlowWriter, Output, Rules, View};

/// A select group recirculates any frame, whereas conntrack takes only IP.
const RECIRCULATION: u32 = 0xffff_fe00;
// The top bits of a meter's id, above those of QoS. The first two go with an OpenFlow port, and the others with a slot.
const SENT_SERIES: u32 = 220;
const RECEIVED_SERIES: u32 = 221;
const GATEWAY_SERIES: u32 = 222;
const FLOOD_SERIES: u32 = 223;

pub fn register(rules: &mut Rules) {
    rules.each(local_port);
    rules.each(router);
}

fn local_port(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    let throttles = view.throttles(port.node()?, port.interface());
    throttles.first()?;
    let live = LivePort::of(view, port)?;
    let mut flows =
        Flows { node: view.get(live.node)?, slot: live.slot, page: out.br_int(Scope::of(live.node)) };
    for &Throttle { metered, rate, .. } in throttles {
        let id = |series: u32| series << 20 | live.interface.ofport;
        let (own, inbound) = (|| at_slot(live.slot), || at_slot(live.slot).flagged(INBOUND));
        match metered.direction() {
            Some(Direction::Egress) => {
                flows.add_meter(own().unflagged(INBOUND), id(SENT_SERIES), rate);
                flows.sent(&live, metered);
            }
            Some(Direction::Ingress) if live.filtering == Filtering::Stateless => {
                flows.add_meter(inbound().unflagged(FLOODING), id(RECEIVED_SERIES), rate);
                flows.received_untracked(&live, metered);
            }
            Some(Direction::Ingress) => {
                flows.add_meter(inbound().unflagged(FLOODING), id(RECEIVED_SERIES), rate);
                flows.add_meter(inbound().flagged(FLOODING), FLOOD_SERIES << 20 | u32::from(live.slot), rate);
                flows.received(metered);
            }
            None if metered == ThrottleKind::Floods && live.filtering == Filtering::Stateless => {
                let flooded = || inbound().flagged(FLOODING);
                flows.add_meter(flooded(), FLOOD_SERIES << 20 | u32::from(live.slot), rate);
                // Conntrack makes a copy, so the meter drops no other port's.
                flows.spare_connections((Table::Filter, 150), stateless(flooded()), None, flooded());
            }
            None => {}
        }
    }
    Some(())
}

fn router(view: &View, router: &Router, out: &mut Output) -> Option<()> {
    let gateway = router.gateway.as_ref()?;
    for node_binding in &gateway.nodes {
        let mut throttles = view.throttles(node_binding.node, gateway.port).iter();
        let throttle = throttles.find(|it| it.metered.direction() == Some(Direction::Ingress));
        let Some(&Throttle { metered, rate, .. }) = throttle else { continue };
        let (node, slot) = (view.get(node_binding.node)?, node_binding.slot);
        let mut flows = Flows { node, slot, page: out.br_int(Scope::of(node.id)) };
        flows.add_meter(at_slot(slot), GATEWAY_SERIES << 20 | u32::from(slot), rate);
        flows.step_in((Table::RouterOwn, 300), at_slot(slot), meter(Table::RouterOwn));
        if metered == ThrottleKind::NewReceived {
            flows.step_in((Table::Steer, 1000), at_slot(slot).tracked(ct_state::NEW, 0), meter(Table::Steer));
            flows.routed(&Legs::of(view, router));
        }
    }
    Some(())
}

fn meter(then: Table) -> Vec<Action> {
    vec![run(Table::Throttle), Action::Group(RECIRCULATION), run(then)]
}

fn unmatched(packets: Match) -> Match {
    packets.unflagged(ALLOWED).unflagged(TRYING_REMOTES)
}

/// A firewall sends a stateless port's packets through its filter again, as if it were stateful.
fn stateless(packets: Match) -> Match {
    packets.bits(FILTERING, Filtering::Stateless as u8)
}

/// Those of one slot.
struct Flows<'a> {
    node: &'a Node,
    slot: u16,
    page: FlowWriter<'a>,
}

impl Flows<'_> {
    fn add_meter(&mut self, packets: Match, id: u32, rate: u32) {
        let bucket = Bucket { weight: 1, ..Bucket::default() };
        self.page.group(Group { id: RECIRCULATION, kind: GroupKind::Select, buckets: vec![bucket] });
        self.page.metered(Table::Throttle, 100, packets, Meter::new(id, MeterUnit::Pktps, rate, Some(rate)));
    }

    fn step_in(&mut self, (table, priority): (Table, u16), packets: Match, then: Vec<Action>) {
        // Reading a further bit makes the switch delete the flows that it has cached for these packets.
        let evict = Action::copy(READ_TO_THROTTLE, THROTTLED);
        self.page.flow(
            table,
            priority,
            packets.unflagged(THROTTLED),
            actions![evict, raise(THROTTLED), then],
        );
    }

    fn sent(&mut self, live: &LivePort, metered: ThrottleKind) {
        // A trunk's ports share the meter, so any one of their slots will do.
        let select = Action::load(SLOT, live.slot);
        self.step_in(
            (Table::Classify, 1000),
            live.interface.any_frames(),
            actions![select.clone(), meter(Table::Classify)],
        );
        if metered == ThrottleKind::NewSent {
            let sent = at_slot(live.slot).unflagged(INBOUND);
            self.spare_connections((Table::Classify, 1010), live.interface.frames(), Some(select), sent);
            self.track_answers(live, Direction::Ingress);
        }
    }

    fn received(&mut self, metered: ThrottleKind) {
        let new = at_slot(self.slot).flagged(INBOUND).tracked(ct_state::NEW, 0);
        match metered {
            ThrottleKind::NewReceived => self.step_in((Table::Tracked, 300), new, meter(Table::Tracked)),
            _ => self.step_in((Table::Verdict, 150), unmatched(new), meter(Table::Verdict)),
        }
    }

    fn received_untracked(&mut self, live: &LivePort, metered: ThrottleKind) {
        let inbound = || at_slot(live.slot).flagged(INBOUND).unflagged(FLOODING);
        let (place, packets) = match metered {
            ThrottleKind::NewReceived => ((Table::Filter, 150), stateless(inbound())),
            _ => ((Table::Verdict, 150), unmatched(stateless(inbound()))),
        };
        self.spare_connections(place, packets, None, inbound());
        self.track_answers(live, Direction::Egress);
        // So a connection must pass the meter only once.
        for family in Family::BOTH {
            let passed = stateless(inbound()).flagged(THROTTLED).ip(family);
            self.page.flow(Table::Pass, 102, passed, self.commit_after(Table::Output));
        }
    }

    /// What a gateway passes with no translation, and so otherwise does not track.
    fn routed(&mut self, legs: &Legs) {
        let arriving = at_slot(self.slot).flagged(FROM_OUTSIDE).unflagged(TRANSLATED);
        self.spare_connections((Table::RouterIn, 330), arriving, None, at_slot(self.slot));

        let exposed =
            legs.inside().filter(|leg| legs.is_exposed(leg, Family::V4)).flat_map(|leg| &leg.subnets);
        let sources =
            exposed.filter(|subnet| subnet.cidr.addr().is_ipv4()).map(|subnet| any().sent_by(subnet.cidr));
        for packets in sources.chain([any().ip(Family::V6)]) {
            let leaving = packets.bits(SLOT, self.slot).flagged(OUTWARD).flagged(AT_GATEWAY);
            let track = actions![raise(THROTTLED), self.commit_after(Table::Address)];
            self.page.flow(Table::Address, 50, leaving.unflagged(THROTTLED), track);
        }
    }

    /// Meters the IP among `packets`, unless conntrack knows its connection. They come back as `looked_up`.
    fn spare_connections(
        &mut self,
        place: (Table, u16),
        packets: Match,
        first: Option<Action>,
        looked_up: Match,
    ) {
        let look_up = isolated_on(self.node, Ct { table: Some(Table::Throttled.into()), ..self.in_zone() });
        for family in Family::BOTH {
            self.step_in(place, packets.clone().ip(family), actions![first.clone(), look_up.clone()]);
        }
        let known = looked_up.clone().tracked(0, ct_state::NEW);
        self.page.flow(Table::Throttled, 200, known, [Action::CtClear, run(place.0)]);
        self.page.flow(Table::Throttled, 100, looked_up, actions![Action::CtClear, meter(place.0)]);
    }

    /// A port that tracks nothing itself needs the connections of the other direction, to be spared their answers.
    fn track_answers(&mut self, live: &LivePort, direction: Direction) {
        let is_inbound = direction == Direction::Ingress;
        let track = self.commit_after(if is_inbound { Table::Output } else { Table::Switch });
        for family in Family::BOTH.into_iter().filter(|_| live.filtering != Filtering::Stateful) {
            let packets = live.filtering.matches().bits(SLOT, live.slot).bits(INBOUND, is_inbound).ip(family);
            self.page.flow(Table::Pass, 101, packets.unflagged(FLOODING), track.clone());
        }
    }

    /// The packet goes on first, because the kernel drops one that finds its zone full.
    fn commit_after(&self, table: Table) -> Vec<Action> {
        actions![
            Action::Clone(vec![run(table)]),
            isolated_on(self.node, Ct { commit: true, ..self.in_zone() })
        ]
    }

    fn in_zone(&self) -> Ct {
        Ct { zone: Zone::Immediate(self.slot), ..Ct::default() }
    }
}
