//! Meters the packets of a guest or a gateway that causes too many upcalls, while its node's agent reports that.
//!
//! A meter acts only once a packet has been translated. So a recirculation follows it, ahead of the lookups
//! that narrow the datapath's flows. No other port's packets take that way.

use deuteron_openflow::{Action, Bucket, Ct, Group, GroupKind, Match, Meter, MeterUnit, Zone, ct_state};
use deuteron_protocol::{Throttle, ThrottleKind};
use deuteron_topology::{Direction, Family, Node, Port, Router, Scope};

use super::layout::IdRange;
use super::matching::{MatchExt, actions, any, at_slot, set_flag};
use super::ports::{Filtering, LivePort};
use super::register::{
    ALLOWED, AT_GATEWAY, FILTERING, FLOODING, FROM_OUTSIDE, INBOUND, OUTWARD, READ_TO_THROTTLE, SLOT,
    THROTTLED, TRANSLATED, TRYING_REMOTES,
};
use super::router_ports::RouterPorts;
use super::userspace::isolated_on;
use super::{Table, resubmit};
use crate::compiler::{FlowWriter, Output, Rules, View};

/// A select group recirculates any frame, whereas conntrack takes only IP.
const RECIRCULATION: u32 = 0xffff_fe00;
pub const GROUPS: IdRange =
    IdRange::block(RECIRCULATION, 0, "The select group that recirculates a throttled packet.");
pub const METERS: IdRange =
    IdRange::block(SENT_SERIES << 20, 22, "The upcall throttles of ports and gateways.");
// The top bits of a meter's id. The low bits are an OpenFlow port in the first two series, and a slot in the others.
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
    let mut throttled = ThrottledSlot {
        node: view.get(live.node)?,
        slot: live.slot,
        flows: out.br_int(Scope::of(live.node)),
    };
    for &Throttle { metered, rate, .. } in throttles {
        let id = |series: u32| series << 20 | live.interface.ofport;
        let (own, inbound) = (|| at_slot(live.slot), || at_slot(live.slot).flagged(INBOUND));
        match metered.direction() {
            Some(Direction::Egress) => {
                throttled.add_meter(own().unflagged(INBOUND), id(SENT_SERIES), rate);
                throttled.sent(&live, metered);
            }
            Some(Direction::Ingress) if live.filtering == Filtering::Stateless => {
                throttled.add_meter(inbound().unflagged(FLOODING), id(RECEIVED_SERIES), rate);
                throttled.received_untracked(&live, metered);
            }
            Some(Direction::Ingress) => {
                throttled.add_meter(inbound().unflagged(FLOODING), id(RECEIVED_SERIES), rate);
                throttled.add_meter(
                    inbound().flagged(FLOODING),
                    FLOOD_SERIES << 20 | u32::from(live.slot),
                    rate,
                );
                throttled.received(metered);
            }
            None if metered == ThrottleKind::Floods && live.filtering == Filtering::Stateless => {
                let flooded = || inbound().flagged(FLOODING);
                throttled.add_meter(flooded(), FLOOD_SERIES << 20 | u32::from(live.slot), rate);
                // Conntrack makes a copy, so the meter drops no other port's.
                throttled.exempt_connections((Table::Acl, 150), stateless(flooded()), None, flooded());
            }
            None => {}
        }
    }
    Some(())
}

fn router(view: &View, router: &Router, out: &mut Output) -> Option<()> {
    let gateway = router.gateway.as_ref()?;
    for binding in &gateway.nodes {
        let mut throttles = view.throttles(binding.node, gateway.port).iter();
        let throttle = throttles.find(|it| it.metered.direction() == Some(Direction::Ingress));
        let Some(&Throttle { metered, rate, .. }) = throttle else { continue };
        let (node, slot) = (view.get(binding.node)?, binding.slot);
        let mut throttled = ThrottledSlot { node, slot, flows: out.br_int(Scope::of(node.id)) };
        throttled.add_meter(at_slot(slot), GATEWAY_SERIES << 20 | u32::from(slot), rate);
        throttled.intercept((Table::RouterLocal, 300), at_slot(slot), meter(Table::RouterLocal));
        if metered == ThrottleKind::NewReceived {
            throttled.intercept(
                (Table::Dnat, 1000),
                at_slot(slot).tracked(ct_state::NEW, 0),
                meter(Table::Dnat),
            );
            throttled.routed(&RouterPorts::of(view, router));
        }
    }
    Some(())
}

fn meter(then: Table) -> Vec<Action> {
    vec![resubmit(Table::Throttle), Action::Group(RECIRCULATION), resubmit(then)]
}

fn unmatched(packets: Match) -> Match {
    packets.unflagged(ALLOWED).unflagged(TRYING_REMOTES)
}

/// A feature may send a stateless port's packets through the ACL tables again, as if the port were stateful.
fn stateless(packets: Match) -> Match {
    packets.bits(FILTERING, Filtering::Stateless as u8)
}

/// Writes the throttle's flows for one slot.
struct ThrottledSlot<'a> {
    node: &'a Node,
    slot: u16,
    flows: FlowWriter<'a>,
}

impl ThrottledSlot<'_> {
    fn add_meter(&mut self, packets: Match, id: u32, rate: u32) {
        let bucket = Bucket { weight: 1, ..Bucket::default() };
        self.flows.group(Group { id: RECIRCULATION, kind: GroupKind::Select, buckets: vec![bucket] });
        self.flows.metered(Table::Throttle, 100, packets, Meter::new(id, MeterUnit::Pktps, rate, Some(rate)));
    }

    fn intercept(&mut self, (table, priority): (Table, u16), packets: Match, then: Vec<Action>) {
        // Reading a further bit makes the switch delete the flows that it has cached for these packets.
        let evict = Action::copy(READ_TO_THROTTLE, THROTTLED);
        self.flows.flow(
            table,
            priority,
            packets.unflagged(THROTTLED),
            actions![evict, set_flag(THROTTLED), then],
        );
    }

    fn sent(&mut self, live: &LivePort, metered: ThrottleKind) {
        // Ports that share an interface share the meter, so any one of their slots will do.
        let select = Action::load(SLOT, live.slot);
        self.intercept(
            (Table::Classify, 1000),
            live.interface.any_frames(),
            actions![select.clone(), meter(Table::Classify)],
        );
        if metered == ThrottleKind::NewSent {
            let sent = at_slot(live.slot).unflagged(INBOUND);
            self.exempt_connections((Table::Classify, 1010), live.interface.frames(), Some(select), sent);
            self.track_answers(live, Direction::Ingress);
        }
    }

    fn received(&mut self, metered: ThrottleKind) {
        let new = at_slot(self.slot).flagged(INBOUND).tracked(ct_state::NEW, 0);
        match metered {
            ThrottleKind::NewReceived => {
                self.intercept((Table::AclConntrack, 300), new, meter(Table::AclConntrack))
            }
            _ => self.intercept((Table::AclVerdict, 150), unmatched(new), meter(Table::AclVerdict)),
        }
    }

    fn received_untracked(&mut self, live: &LivePort, metered: ThrottleKind) {
        let inbound = || at_slot(live.slot).flagged(INBOUND).unflagged(FLOODING);
        let (place, packets) = match metered {
            ThrottleKind::NewReceived => ((Table::Acl, 150), stateless(inbound())),
            _ => ((Table::AclVerdict, 150), unmatched(stateless(inbound()))),
        };
        self.exempt_connections(place, packets, None, inbound());
        self.track_answers(live, Direction::Egress);
        // So a connection must pass the meter only once.
        for family in Family::BOTH {
            let passed = stateless(inbound()).flagged(THROTTLED).ip(family);
            self.flows.flow(Table::AclPass, 102, passed, self.commit_after(Table::Output));
        }
    }

    /// What a gateway passes with no translation, and so otherwise does not track.
    fn routed(&mut self, router_ports: &RouterPorts) {
        let arriving = at_slot(self.slot).flagged(FROM_OUTSIDE).unflagged(TRANSLATED);
        self.exempt_connections((Table::RouterIn, 330), arriving, None, at_slot(self.slot));

        let exposed = router_ports
            .interfaces()
            .filter(|router_port| router_ports.is_exposed(router_port, Family::V4))
            .flat_map(|router_port| &router_port.subnets);
        let sources =
            exposed.filter(|subnet| subnet.cidr.addr().is_ipv4()).map(|subnet| any().sent_by(subnet.cidr));
        for packets in sources.chain([any().ip(Family::V6)]) {
            let leaving = packets.bits(SLOT, self.slot).flagged(OUTWARD).flagged(AT_GATEWAY);
            let track = actions![set_flag(THROTTLED), self.commit_after(Table::NeighbourLookup)];
            self.flows.flow(Table::NeighbourLookup, 50, leaving.unflagged(THROTTLED), track);
        }
    }

    /// Meters the IP among `packets`, unless conntrack knows its connection. They come back as `looked_up`.
    fn exempt_connections(
        &mut self,
        place: (Table, u16),
        packets: Match,
        first: Option<Action>,
        looked_up: Match,
    ) {
        let look_up = isolated_on(self.node, Ct { table: Some(Table::Throttled.into()), ..self.in_zone() });
        for family in Family::BOTH {
            self.intercept(place, packets.clone().ip(family), actions![first.clone(), look_up.clone()]);
        }
        let known = looked_up.clone().tracked(0, ct_state::NEW);
        self.flows.flow(Table::Throttled, 200, known, [Action::CtClear, resubmit(place.0)]);
        self.flows.flow(Table::Throttled, 100, looked_up, actions![Action::CtClear, meter(place.0)]);
    }

    /// A port that is not stateful must still track the other direction's connections, so that their replies
    /// bypass the meter.
    fn track_answers(&mut self, live: &LivePort, direction: Direction) {
        let is_inbound = direction == Direction::Ingress;
        let track = self.commit_after(if is_inbound { Table::Output } else { Table::L2Lookup });
        for family in Family::BOTH.into_iter().filter(|_| live.filtering != Filtering::Stateful) {
            let packets = live.filtering.matches().bits(SLOT, live.slot).bits(INBOUND, is_inbound).ip(family);
            self.flows.flow(Table::AclPass, 101, packets.unflagged(FLOODING), track.clone());
        }
    }

    /// The packet goes on first, because the kernel drops one that finds its zone full.
    fn commit_after(&self, table: Table) -> Vec<Action> {
        actions![
            Action::Clone(vec![resubmit(table)]),
            isolated_on(self.node, Ct { commit: true, ..self.in_zone() })
        ]
    }

    fn in_zone(&self) -> Ct {
        Ct { zone: Zone::Immediate(self.slot), ..Ct::default() }
    }
}
