//! Conntrack zones, and flushing them when they change hands.
//!
//! A zone's occupant is written down as a flow in a table that no packet visits. Whenever such a
//! flow goes or is replaced, its connections are flushed. So the duty to flush is found by the
//! same comparison as any other difference, and survives a restart.

use std::net::{IpAddr, Ipv4Addr};

use deuteron_openflow::{Action, CtFlush, CtTuple, EncodedFlow, Message, Subfield};
use deuteron_topology::SLOTS;
pub use deuteron_topology::conntrack::Purpose;

use super::Table;
use super::matching::any;
use super::register::{ADDRESS4, SLOT, ZONE};
use crate::compiler::Page;

/// Loads [`ZONE`] with the one that [`SLOT`] has for `purpose`.
pub fn choose_zone(purpose: Purpose) -> [Action; 2] {
    let slot_in = |bits: Subfield| Subfield::new(bits.field, 0, SLOTS.end().ilog2() as u8 + 1);
    [Action::load(ZONE, purpose.zone(0)), Action::copy(slot_in(SLOT), slot_in(ZONE))]
}

/// Says that this record's connections in `zone` hold only as long as `terms` stay the same.
/// With `only`, they are just those to or translated to that address.
pub fn occupy(page: &mut Page, zone: u16, only: Option<Ipv4Addr>, terms: &[u8]) {
    let place = any().bits(ZONE, zone).bits(ADDRESS4, only.map_or(0, Ipv4Addr::to_bits));
    page.flow(Table::Zones, 100, place, [Action::note(terms)]);
}

pub fn is_occupancy(flow: &EncodedFlow) -> bool {
    flow.table() == Table::Zones as u8
}

/// What to send once `gone` is no longer on br-int.
pub fn flushes(gone: &EncodedFlow) -> Vec<Message> {
    if !is_occupancy(gone) {
        return Vec::new();
    }
    let place = gone.decode().matches;
    let (zone, address) = (place.get_bits(ZONE) as u16, Ipv4Addr::from_bits(place.get_bits(ADDRESS4) as u32));
    match (zone, address) {
        // Zone 0 is the host's own, so this flow was never ours.
        (0, _) => Vec::new(),
        (_, Ipv4Addr::UNSPECIFIED) => vec![Message::CtFlushZone(zone)],
        _ => {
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
