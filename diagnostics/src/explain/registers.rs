//! Names the bits of registers, and the values that they hold.

use std::net::{Ipv4Addr, Ipv6Addr};

use deuteron_openflow::{Field, FieldMatch, Match, Subfield};
use deuteron_protocol::Bridge;
use deuteron_topology::features::load_balancer::Pool;
use deuteron_topology::features::port_forwarding::PortForwarding;
use deuteron_topology::{
    AddressGroup, Kind, Mac, Network, Node, Record, RecordRef, Router, SecurityGroup, Space,
};

use super::{Glossary, name_of};
use deuteron_ofcontroller::pipeline::register::{self, Named};
use deuteron_ofcontroller::pipeline::{Drop, Punt, Table};

pub(super) fn is_register(field: Field) -> bool {
    (Field::Reg0..=Field::PktMark).contains(&field) || field == Field::Metadata
}

impl Glossary {
    fn named(&self) -> impl Iterator<Item = Named> {
        let own = match self.bridge {
            Bridge::Integration => register::ON_BR_INT,
            Bridge::Tunnel => register::ON_BR_TUN,
            Bridge::Physical(_) => &[],
        };
        own.iter().chain(register::IN_MARK).copied()
    }

    pub(super) fn bits(&self, bits: Subfield) -> String {
        match self.named().find(|&(_, named)| named == bits) {
            Some((name, _)) => name.into(),
            None if bits == bits.field.into() => bits.field.name().into(),
            None => bits.to_string(),
        }
    }

    /// Words for the bits that have a name, and all the other bits.
    pub(super) fn registers(&self, fields: &Match, table: Option<u8>) -> (Vec<String>, Vec<FieldMatch>) {
        let spans_others = |wide: Subfield| {
            self.named().any(|(_, it)| it != wide && it.field == wide.field && it.mask() & !wide.mask() == 0)
        };
        let (mut words, mut told) = (Vec::new(), Match::new());
        for (name, bits) in self.named() {
            let mask = fields.entry(bits.field).map_or(0, |entry| entry.mask & bits.mask());
            if mask == 0 || spans_others(bits) {
                continue;
            }
            let (value, prefix) = (fields.get_bits(bits), mask.count_ones());
            told = told.masked(bits.field, 0u8, mask);
            if let Some(pool) = self.pool(bits, value) {
                words.push(format!("POOL={pool}"));
                continue;
            }
            if bits == register::ADDRESS6 && table == Some(Table::FirewallRules.into()) {
                words.push(format!("CANDIDATES={:#x}", fields.get_bits(register::CANDIDATES)));
                continue;
            }
            let text = match bits {
                register::ADDRESS4 => format!("{}/{prefix}", Ipv4Addr::from_bits(value as u32)),
                register::ADDRESS6 => format!("{}/{prefix}", Ipv6Addr::from_bits(value)),
                _ if mask != bits.mask() => format!("{value:#x}/{:#x}", mask >> bits.offset),
                _ => self.value(bits, value, fields, table).unwrap_or_else(|| value.to_string()),
            };
            words.push(format!("{name}={text}"));
        }
        let untold = |entry: &FieldMatch| FieldMatch {
            mask: entry.mask & !told.entry(entry.field).map_or(0, |it| it.mask),
            ..*entry
        };
        (words, fields.entries().iter().map(untold).collect())
    }

    /// A pool or a forwarding shares its register with an address, and is known by its id.
    fn pool(&self, bits: Subfield, value: u128) -> Option<String> {
        let id = (bits == register::POOL).then(|| uuid::Uuid::from_u128(value))?;
        let label = [Pool::KIND, PortForwarding::KIND]
            .into_iter()
            .find_map(|kind| self.label(RecordRef { kind, uuid: id }));
        Some(label?.to_string())
    }

    fn value(&self, bits: Subfield, value: u128, fields: &Match, table: Option<u8>) -> Option<String> {
        use register::*;
        let held =
            |space: Space, value: u128| Some(self.label(self.model.holder(space.claim(value))?)?.to_string());
        let keyed = |kind: Kind| held(Space::keys(kind), value & GROUP.mask());
        match (&self.bridge, bits) {
            (_, MARKED_KEY) if fields.get_bits(MARKED_ROUTER) == 1 => keyed(Router::KIND),
            (_, MARKED_KEY | NETWORK | ENTRY) => keyed(Network::KIND),
            (_, SENDERS) => keyed(if value > GROUP.mask() { Router::KIND } else { Network::KIND }),
            (Bridge::Tunnel, LIVE_PEER | FIRST_PEER) => self.port(value as u32),
            (_, ROUTER) => keyed(Router::KIND),
            (_, MEMBERS) if value > GROUP.mask() => keyed(AddressGroup::KIND),
            (_, MEMBERS | GROUP) => keyed(SecurityGroup::KIND),
            (_, SLOT | SENDER) => held(Node::slots(self.node), value),
            (_, RULE | SUBJECT) => Some(self.label(Tag(value as u32).record(&self.model)?)?.to_string()),
            (_, MAC) => Some(Mac::from_number(value).to_string()),
            (_, REASON) if table == Some(Table::Drop.into()) => name_of(Drop::ALL, value as u8),
            (_, REASON) if table == Some(Table::Punt.into()) || table == Some(Table::Report.into()) => {
                name_of(Punt::ALL, value as u8)
            }
            _ => None,
        }
    }
}
