//! Ranges of bits within a field.

use crate::error::require;
use crate::field::low_bits;
use crate::wire::Encoded;
use crate::{Field, port};

/// `bits` bits of `field`, starting `offset` bits above the least significant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Subfield {
    pub field: Field,
    pub offset: u8,
    pub bits: u8,
}

impl Subfield {
    /// # Panics
    /// If the range is empty or leaves the field. In a `const`, that fails the build.
    pub const fn new(field: Field, offset: u8, bits: u8) -> Self {
        let subfield = Self { field, offset, bits };
        assert!(subfield.fits(), "the range is empty or leaves its field");
        subfield
    }

    pub const fn whole(field: Field) -> Self {
        Self::new(field, 0, field.bits())
    }

    /// # Panics
    /// As [`Subfield::new`].
    pub const fn bit(field: Field, offset: u8) -> Self {
        Self::new(field, offset, 1)
    }

    /// The range's bits within its field.
    pub const fn mask(self) -> u128 {
        low_bits(self.bits).unbounded_shl(self.offset as u32)
    }

    pub(crate) const fn fits(self) -> bool {
        self.bits > 0 && self.offset as u16 + self.bits as u16 <= self.field.bits() as u16
    }

    pub(crate) fn check(self) -> Encoded {
        let Self { field, offset, bits } = self;
        require!(self.fits(), "{} has no range of {bits} bits at offset {offset}", field.name());
        Ok(())
    }

    /// The value and mask of the whole field that hold `value` in this range, if it fits.
    pub(crate) fn place(self, value: u128) -> Option<(u128, u128)> {
        if !self.fits() || value > low_bits(self.bits) {
            return None;
        }
        if self == Self::whole(Field::InPort) {
            return Some((port::widen(value as u16).into(), Field::InPort.full_mask()));
        }
        Some((value << self.offset, self.mask()))
    }
}

impl From<Field> for Subfield {
    fn from(field: Field) -> Self {
        Self::whole(field)
    }
}
