//! Canonical matches.

use bytes::{BufMut, Bytes, BytesMut};

use crate::error::require;
use crate::field::{Prerequisite, low_bits};
use crate::wire::{Decoded, Encoded, Reader, Writer};
use crate::{EncodeError, Field, FieldMatch, Subfield, VLAN_PRESENT, ct_state, oxm, port};

const OXM_MATCH: u16 = 1;
/// The header of `packet_type`, which a switch accepts only as a match's first entry.
const PACKET_TYPE: [u8; 4] = [0x80, 0x00, 44 << 1, 4];

/// A set of packets. Matches that the switch holds to be the same are equal, and encode alike.
///
/// Wide registers become the 32-bit registers that they overlay, and `vlan_tci` becomes `vlan_vid`
/// and `vlan_pcp`, because a switch dumps them so. Where two calls cover the same bits, the later
/// wins. A value too wide for its bits, a mask on an unmaskable field or a missing prerequisite is
/// an error when the match is encoded.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Match {
    /// Sorted by field.
    entries: Vec<FieldMatch>,
    unknown: Vec<Bytes>,
    /// Truncating a value would match someone else's packets, so it is remembered and refused.
    overflowed: Option<Field>,
}

impl Match {
    /// Matches every packet.
    pub const fn new() -> Self {
        Self { entries: Vec::new(), unknown: Vec::new(), overflowed: None }
    }

    #[must_use]
    pub fn with(self, field: Field, value: impl Into<u128>) -> Self {
        self.masked(field, value, u128::MAX)
    }

    /// Bits of `value` outside `mask` are ignored.
    #[must_use]
    pub fn masked(mut self, field: Field, value: impl Into<u128>, mask: impl Into<u128>) -> Self {
        let mask = mask.into();
        self.insert(field, value.into() & mask, mask);
        self
    }

    /// Matches the first `length` bits of an address.
    #[must_use]
    pub fn prefix(self, field: Field, address: impl Into<u128>, length: u8) -> Self {
        self.masked(field, address, !low_bits(field.bits().saturating_sub(length)))
    }

    #[must_use]
    pub fn bits(mut self, subfield: Subfield, value: impl Into<u128>) -> Self {
        match subfield.place(value.into()) {
            Some((value, mask)) => self.insert(subfield.field, value, mask),
            None => self.overflowed = Some(subfield.field),
        }
        self
    }

    /// Matches packets tagged with this VLAN id.
    #[must_use]
    pub fn vlan(self, id: u16) -> Self {
        self.with(Field::VlanVid, VLAN_PRESENT).bits(Field::VlanVid.into(), id)
    }

    #[must_use]
    pub fn untagged(self) -> Self {
        self.with(Field::VlanVid, 0u16)
    }

    /// The field's value, with unmatched bits zero. `None` if no bit of it is matched.
    pub fn get(&self, field: Field) -> Option<u128> {
        self.entry(field).map(|entry| entry.value)
    }

    /// The range's value, with unmatched bits zero. A packet-in leaves out fields that are zero, so
    /// this is how to read its metadata.
    pub fn get_bits(&self, subfield: Subfield) -> u128 {
        (self.get(subfield.field).unwrap_or(0) & subfield.mask()).unbounded_shr(subfield.offset.into())
    }

    /// The field's value and mask. Wide registers and `vlan_tci` are put together from their parts.
    pub fn entry(&self, field: Field) -> Option<FieldMatch> {
        let stored = |field| match self.position(field) {
            Ok(index) => (self.entries[index].value, self.entries[index].mask),
            Err(_) => (0, 0),
        };
        let join = |high: (u128, u128), low: (u128, u128), shift: u32| {
            (high.0 << shift | low.0, high.1 << shift | low.1)
        };
        let (value, mask) = match field.overlaid_registers() {
            [] if field == Field::VlanTci => join(stored(Field::VlanPcp), stored(Field::VlanVid), 13),
            [] => stored(field),
            registers => registers.iter().fold((0, 0), |high, &register| join(high, stored(register), 32)),
        };
        (mask != 0).then_some(FieldMatch { field, value, mask })
    }

    pub fn entries(&self) -> &[FieldMatch] {
        &self.entries
    }

    /// Received entries that [`Field`] does not cover, headers included. They are sent back unchanged.
    pub fn unknown(&self) -> &[Bytes] {
        &self.unknown
    }

    fn position(&self, field: Field) -> Result<usize, usize> {
        self.entries.binary_search_by_key(&field, |entry| entry.field)
    }

    fn insert(&mut self, field: Field, value: u128, mask: u128) {
        if value > field.full_mask() {
            self.overflowed = Some(field);
            return;
        }
        let mask = mask & field.full_mask();
        match field.overlaid_registers() {
            _ if mask == 0 => {}
            [] if field == Field::VlanTci => {
                self.insert(Field::VlanVid, value & low_bits(13), mask);
                // An untagged packet has no priority to match.
                if value != 0 || mask & u128::from(VLAN_PRESENT) == 0 {
                    self.insert(Field::VlanPcp, value >> 13, mask >> 13);
                }
            }
            [] => match self.position(field) {
                Ok(index) => {
                    let old = &mut self.entries[index];
                    (old.value, old.mask) = (old.value & !mask | value, old.mask | mask);
                }
                Err(index) => self.entries.insert(index, FieldMatch { field, value, mask }),
            },
            registers => {
                for (index, &register) in registers.iter().rev().enumerate() {
                    self.insert(register, value >> (32 * index) & low_bits(32), mask >> (32 * index));
                }
            }
        }
    }

    /// Refuses what a switch would refuse, or would store as something else.
    pub(crate) fn check(&self) -> Encoded {
        self.check_overflow()?;
        self.entries.iter().try_for_each(|entry| self.check_entry(entry))
    }

    pub(crate) fn check_overflow(&self) -> Encoded {
        match self.overflowed {
            Some(field) => {
                Err(EncodeError::Invalid(format!("a value does not fit its bits of {}", field.name())))
            }
            None => Ok(()),
        }
    }

    pub(crate) fn check_entry(&self, entry: &FieldMatch) -> Encoded {
        entry.check()?;
        let (met, needed) = self.meets(entry.field.spec().prerequisite);
        // An unknown field, such as `packet_type`, may stand in for a prerequisite.
        require!(met || !self.unknown.is_empty(), "to match {}, also match {needed}", entry.field.name());
        match entry.field {
            Field::InPort => drop(port::narrow(entry.value as u32)?),
            Field::CtNwSrc | Field::CtNwDst => {
                require!(self.meets(Prerequisite::Ipv4).0, "to match {}, also match ip", entry.field.name())
            }
            Field::CtIpv6Src | Field::CtIpv6Dst => {
                require!(self.meets(Prerequisite::Ipv6).0, "to match {}, also match ipv6", entry.field.name())
            }
            Field::CtNwProto => require!(entry.value != 0, "the switch cannot report ct_nw_proto=0"),
            Field::VlanVid => require!(
                entry.value == 0 || entry.mask & !entry.value & u128::from(VLAN_PRESENT) == 0,
                "vlan_vid={} matches no packet; add the present bit, 0x1000",
                entry.value
            ),
            _ => {}
        }
        Ok(())
    }

    /// Whether the prerequisite is met, and how to meet it.
    fn meets(&self, prerequisite: Prerequisite) -> (bool, &'static str) {
        let is = |field, values: &[u128]| self.get(field).is_some_and(|value| values.contains(&value));
        let ethertype = |values| is(Field::EthType, values);
        let protocol = |number| is(Field::IpProto, &[number]);
        let discovery = |types| is(Field::Icmpv6Type, types) && self.get(Field::Icmpv6Code).unwrap_or(0) == 0;
        match prerequisite {
            Prerequisite::None => (true, ""),
            Prerequisite::Vlan => (self.get_bits(Subfield::bit(Field::VlanTci, 12)) == 1, "a VLAN tag"),
            Prerequisite::Ip => (ethertype(&[0x0800, 0x86dd]), "ip or ipv6"),
            Prerequisite::Ipv4 => (ethertype(&[0x0800]), "ip"),
            Prerequisite::Ipv6 => (ethertype(&[0x86dd]), "ipv6"),
            Prerequisite::Arp => (ethertype(&[0x0806, 0x8035]), "arp"),
            Prerequisite::Tcp => (protocol(6), "tcp or tcp6"),
            Prerequisite::Udp => (protocol(17), "udp or udp6"),
            Prerequisite::Sctp => (protocol(132), "sctp or sctp6"),
            Prerequisite::Icmpv4 => (ethertype(&[0x0800]) && protocol(1), "icmp"),
            Prerequisite::Icmpv6 => (ethertype(&[0x86dd]) && protocol(58), "icmp6"),
            Prerequisite::Nd => (discovery(&[135, 136]), "icmp6 with icmp_type=135 or 136"),
            Prerequisite::Solicit => (discovery(&[135]), "icmp6 with icmp_type=135"),
            Prerequisite::Advert => (discovery(&[136]), "icmp6 with icmp_type=136"),
            Prerequisite::Ct => (self.implies_connection(), "a valid connection, as by ct_state=+trk-inv"),
            // Without a protocol the switch leaves the ports out of its dump.
            Prerequisite::CtProto => (self.get(Field::CtNwProto).is_some(), "ct_nw_proto"),
        }
    }

    fn implies_connection(&self) -> bool {
        use ct_state::{DNAT, ESTABLISHED, INVALID, NEW, RELATED, REPLY, SNAT, TRACKED};
        self.entry(Field::CtState).is_some_and(|state| {
            let (set, clear) = (state.value as u8, (state.mask & !state.value) as u8);
            set & (NEW | ESTABLISHED | RELATED | REPLY | SNAT | DNAT) != 0
                || (set & TRACKED != 0 && clear & INVALID != 0)
        })
    }

    /// The entries alone, with no header or padding.
    pub(crate) fn to_entries(&self) -> BytesMut {
        let mut out = BytesMut::with_capacity(64);
        let unknown =
            |first| self.unknown.iter().filter(move |entry| entry.starts_with(&PACKET_TYPE) == first);
        unknown(true).for_each(|entry| out.put_slice(entry));
        self.entries.iter().for_each(|entry| entry.put(entry.field.spec().oxm, &mut out));
        unknown(false).for_each(|entry| out.put_slice(entry));
        out
    }

    pub(crate) fn put(&self, out: &mut BytesMut) -> Encoded {
        out.property(OXM_MATCH, &self.to_entries())
    }

    pub(crate) fn from_entries(mut entries: Reader) -> Decoded<Self> {
        let mut matches = Self::new();
        while !entries.is_empty() {
            let entry = oxm::cut_entry(&mut entries)?;
            match FieldMatch::read(entry) {
                Ok(FieldMatch { field, value, mask }) => matches.insert(field, value, mask),
                Err(_) => matches.unknown.push(Bytes::copy_from_slice(entry)),
            }
        }
        Ok(matches)
    }

    pub(crate) fn read(reader: &mut Reader) -> Decoded<Self> {
        match reader.property()? {
            (OXM_MATCH, entries) => Self::from_entries(entries),
            _ => Err("its match is not in OXM form"),
        }
    }
}
