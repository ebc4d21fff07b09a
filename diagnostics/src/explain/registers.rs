//! Names the bits of registers, and the values that they hold.

use std::net::{Ipv4Addr, Ipv6Addr};

use deuteron_ofcontroller::FEATURES;
use deuteron_ofcontroller::pipeline::Table;
use deuteron_ofcontroller::pipeline::register;
use deuteron_openflow::{Field, FieldMatch, Match, Subfield};
use deuteron_protocol::Bridge;
use deuteron_topology::{
    AddressGroup, Id, Kind, Label, Mac, Model, Network, Node, Record, Router, SecurityGroup, Space,
};

use super::Explainer;

/// The value that a flow matches in some named bits, or loads into them.
pub struct RegisterValue<'a> {
    pub model: &'a Model,
    pub bits: Subfield,
    pub value: u128,
    /// The whole match, or all that the action loads.
    pub fields: &'a Match,
    /// The table that reads the value, if that is known.
    pub table: Option<u8>,
}

impl RegisterValue<'_> {
    /// The record whose id this value is, if it is in `bits`.
    pub fn record_with_id<T: Record>(&self, bits: Subfield) -> Option<Label> {
        let id = (self.bits == bits).then(|| Id::<T>::new(uuid::Uuid::from_u128(self.value)))?;
        self.model.stored(id.into()).map(Label::of)
    }
}

pub(super) fn is_register(field: Field) -> bool {
    (Field::Reg0..=Field::PktMark).contains(&field) || field == Field::Metadata
}

impl Explainer {
    fn named(&self) -> impl Iterator<Item = (&'static str, Subfield)> {
        FEATURES.layout.bits(&self.bridge).map(|it| (it.name, it.bits))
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
        let (mut words, mut named_bits) = (Vec::new(), Match::new());
        for (name, bits) in self.named() {
            let mask = fields.entry(bits.field).map_or(0, |entry| entry.mask & bits.mask());
            if mask == 0 || spans_others(bits) {
                continue;
            }
            let (value, prefix) = (fields.get_bits(bits), mask.count_ones());
            named_bits = named_bits.masked(bits.field, 0u8, mask);
            let register = RegisterValue { model: &self.model, bits, value, fields, table };
            if let Some(text) = self.features.iter().find_map(|it| it.explain_register(&register)) {
                words.push(text);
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
        let unnamed = |entry: &FieldMatch| FieldMatch {
            mask: entry.mask & !named_bits.entry(entry.field).map_or(0, |it| it.mask),
            ..*entry
        };
        (words, fields.entries().iter().map(unnamed).collect())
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
            (_, REASON) if table == Some(Table::Drop.into()) => {
                Some(FEATURES.layout.drop_reason(value as u8)?.name.into())
            }
            (_, REASON)
                if [Table::Punt, Table::PuntCopy, Table::TooBigToAgent]
                    .iter()
                    .any(|&it| table == Some(it.into())) =>
            {
                Some(FEATURES.layout.punt_reason(value as u8)?.name.into())
            }
            _ => None,
        }
    }
}
