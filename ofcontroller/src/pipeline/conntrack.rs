//! Conntrack zones: dropping a packet that finds its zone full, and flushing a zone that changes hands.
//!
//! Each zone's occupant is recorded as a flow in a table that no packet visits. The bundle that removes or
//! replaces such a flow adds the flows of a [`Flush`], which stay until the flush is done. So a due flush is found
//! by the same comparison as any other difference, and survives a restart.

use std::net::{IpAddr, Ipv4Addr};

use deuteron_openflow::{
    Action, CtFlush, CtTuple, EncodedFlow, Field, Flow, Match, Message, Subfield, ct_state,
};
pub use deuteron_topology::conntrack::ZoneUse;
use deuteron_topology::{Node, NodeBinding, Port, Router, SLOTS, Scope};
use uuid::Uuid;

use super::matching::{MatchExt, any, at_slot};
use super::register::{ADDRESS4, SLOT, ZONE};
use super::{Drop, Table, resubmit};
use crate::compiler::{FlowWriter, Output, Rules, View};

/// The cookie of the flows of a [`Flush`], which are not part of any program.
const PENDING: u64 = 0xdeb7 << 48;
/// Whatever a slot sends or gets passes one of these.
const GATES: [Table; 4] = [Table::Services, Table::Acl, Table::GatewayIn, Table::PostRouting];

pub fn register(rules: &mut Rules) {
    rules.each(node);
    rules.each(port);
    rules.each(router);
}

/// With no room for a connection, the kernel drops its packet. The userspace datapath lets it go on
/// untranslated, and only the lack of the mark that every translation sets tells of that.
fn node(_: &View, node: &Node, out: &mut Output) -> Option<()> {
    let mut flows = out.br_int(Scope::of(node.id));
    let refused = || any().tracked(ct_state::NEW, 0).with(Field::CtMark, 0u8);
    for table in [Table::NatOut, Table::FloatingDnatCheck, Table::DnatCheck] {
        flows.flow(table, 500, refused(), Drop::TooManyConnections.actions());
    }
    flows.flow(Table::FloatingDnatCheck, 0, any(), [resubmit(Table::NatIn)]);
    flows.flow(Table::DnatCheck, 0, any(), [resubmit(Table::Dnat)]);
    Some(())
}

fn port(_: &View, port: &Port, out: &mut Output) -> Option<()> {
    port.node_bindings().for_each(|binding| occupy_slot(out, binding, port.id.uuid()));
    Some(())
}

fn router(_: &View, router: &Router, out: &mut Output) -> Option<()> {
    router.gateway_nodes().iter().for_each(|&binding| occupy_slot(out, binding, router.id.uuid()));
    Some(())
}

/// The occupant is named by its id, because its key can pass to another record too.
fn occupy_slot(out: &mut Output, NodeBinding { node, slot }: NodeBinding, occupant: Uuid) {
    out.br_int(Scope::of(node)).flow(Table::Slots, 100, at_slot(slot), [Action::note(occupant.as_bytes())]);
}

/// Loads [`ZONE`] with the one that [`SLOT`] has for `purpose`.
pub fn choose_zone(purpose: ZoneUse) -> [Action; 2] {
    [Action::load(ZONE, purpose.zone(0)), Action::copy(slot_in(SLOT), slot_in(ZONE))]
}

/// The bits that hold a slot, without a zone's purpose.
pub fn slot_in(bits: Subfield) -> Subfield {
    Subfield::new(bits.field, bits.offset, SLOTS.end().ilog2() as u8 + 1)
}

/// Says that this record's connections in `zone` hold only as long as `terms` stay the same.
/// With `only`, they are just those to or translated to that address.
pub fn occupy(flows: &mut FlowWriter, zone: u16, only: Option<Ipv4Addr>, terms: &[u8]) {
    flows.flow(Table::Zones, 100, place(zone, only), [Action::note(terms)]);
}

fn place(zone: u16, only: Option<Ipv4Addr>) -> Match {
    any().bits(ZONE, zone).bits(ADDRESS4, only.map_or(0, Ipv4Addr::to_bits))
}

pub fn is_occupancy(flow: &EncodedFlow) -> bool {
    [Table::Zones, Table::Slots, Table::Flushes].map(u8::from).contains(&flow.table())
}

/// Whether this is one of the flows of a [`Flush`].
pub fn is_pending(flow: &EncodedFlow) -> bool {
    flow.cookie() == PENDING
}

/// Connections that must go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flush {
    /// All of a slot's, as its occupant has left. Until then the slot passes nothing.
    Slot(u16),
    /// All of one zone's, whose occupant stays.
    Zone(u16),
    /// Those to an address, or translated to it.
    Address(u16, Ipv4Addr),
}

impl Flush {
    /// The one that is due once this flow of an occupant is gone, or that this pending flow stands for.
    pub fn of(flow: &EncodedFlow) -> Option<Self> {
        (is_occupancy(flow) || is_pending(flow)).then_some(())?;
        let place = flow.decode().matches;
        let address = Ipv4Addr::from_bits(place.get_bits(ADDRESS4) as u32);
        match (place.get_bits(SLOT), place.get_bits(ZONE) as u16) {
            (slot, _) if SLOTS.contains(&slot) => Some(Self::Slot(slot as u16)),
            // Zone 0 is the host's own, so this flow was never ours.
            (_, 0) => None,
            (_, zone) if address.is_unspecified() => Some(Self::Zone(zone)),
            (_, zone) => Some(Self::Address(zone, address)),
        }
    }

    /// The flush of the whole slot that it is about.
    pub fn of_slot(self) -> Self {
        let (Self::Slot(zone) | Self::Zone(zone) | Self::Address(zone, _)) = self;
        Self::Slot(zone & *SLOTS.end() as u16)
    }

    /// What the switch holds while it is pending.
    pub fn flows(self) -> Vec<EncodedFlow> {
        let record = |place| vec![Flow::new(Table::Flushes.into(), 100, place)];
        let gate = |table: Table, slot| Flow {
            actions: Drop::SlotNotEmpty.actions().into(),
            ..Flow::new(table.into(), 60_000, at_slot(slot))
        };
        let flows = match self {
            Self::Slot(slot) => GATES.map(|table| gate(table, slot)).into(),
            Self::Zone(zone) => record(place(zone, None)),
            Self::Address(zone, address) => record(place(zone, Some(address))),
        };
        flows.into_iter().filter_map(|flow| Flow { cookie: PENDING, ..flow }.encode().ok()).collect()
    }

    pub fn messages(self) -> Vec<Message> {
        match self {
            Self::Slot(slot) => ZoneUse::ALL.map(|purpose| Message::CtFlushZone(purpose.zone(slot))).into(),
            Self::Zone(zone) => vec![Message::CtFlushZone(zone)],
            Self::Address(zone, address) => {
                let to_address = || CtTuple { dst: Some(IpAddr::V4(address)), ..CtTuple::default() };
                let in_zone = || CtFlush { zone: Some(zone), ..CtFlush::default() };
                let both = [
                    CtFlush { original: to_address(), ..in_zone() },
                    CtFlush { reply: to_address(), ..in_zone() },
                ];
                both.map(Message::CtFlush).into()
            }
        }
    }
}

#[test]
fn a_pending_flush_is_read_back_from_any_of_its_flows() {
    for flush in [Flush::Slot(0x3fff), Flush::Zone(7), Flush::Address(0x8007, [203, 0, 113, 9].into())] {
        let flows = flush.flows();
        assert!(!flows.is_empty() && flows.iter().all(|flow| Flush::of(flow) == Some(flush)), "{flush:?}");
    }
}
