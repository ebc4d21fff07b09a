//! The type-length-value form of one field.

use bytes::{BufMut, BytesMut};

use crate::error::require;
use crate::field::Id;
use crate::wire::{Decoded, Encoded, ONF, Reader, Writer};
use crate::{Field, Subfield, port};

const HAS_MASK: u32 = 0x100;
/// How an OpenFlow 1.3 dump names `tcp_flags`. The ONF's experimenter id follows the header.
const ONF_TCP_FLAGS: Id = (0xffff, 42);

fn width(field: Field, id: Id) -> usize {
    if id == Field::InPort.spec().oxm { 4 } else { usize::from(field.bits()).div_ceil(8) }
}

fn header((class, number): Id, length: usize) -> u32 {
    u32::from(class) << 16 | u32::from(number) << 9 | length as u32
}

fn id(header: u32) -> Id {
    ((header >> 16) as u16, (header >> 9 & 0x7f) as u8)
}

/// Some bits of one field, and their value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FieldMatch {
    pub field: Field,
    pub value: u128,
    pub mask: u128,
}

impl FieldMatch {
    pub fn is_exact(&self) -> bool {
        self.mask == self.field.full_mask()
    }

    pub(crate) fn check(&self) -> Encoded {
        let (name, full) = (self.field.name(), self.field.full_mask());
        require!(
            self.value & !self.mask == 0 && self.mask & !full == 0,
            "a value does not fit its bits of {name}"
        );
        require!(self.is_exact() || self.field.is_maskable(), "{name} cannot be masked; give all of it");
        Ok(())
    }

    /// Writes the entry under `id`, which is one of its field's two.
    pub(crate) fn put(&self, id: Id, out: &mut BytesMut) {
        let width = width(self.field, id);
        out.put_u32(if self.is_exact() { header(id, width) } else { header(id, 2 * width) | HAS_MASK });
        out.uint(self.value, width);
        if !self.is_exact() {
            out.uint(self.mask, width);
        }
    }

    /// Interprets one whole entry, as cut by [`cut_entry`].
    pub(crate) fn read(entry: &[u8]) -> Decoded<Self> {
        let mut entry = Reader(entry);
        let header = entry.u32()?;
        let id = id(header);
        let field = match id {
            ONF_TCP_FLAGS if entry.u32()? == ONF => Field::TcpFlags,
            _ => Field::from_id(id).ok_or("a field is unknown")?,
        };
        let width = width(field, id);
        let mut value = entry.uint(width)?;
        let mask = if header & HAS_MASK == 0 { u128::MAX } else { entry.uint(width)? };
        if id == Field::InPort.spec().nxm {
            value = port::widen(value as u16).into();
        }
        let read = Self { field, value, mask: mask & field.full_mask() };
        if entry.is_empty() && read.check().is_ok() {
            Ok(read)
        } else {
            Err("a field has a bad length, value or mask")
        }
    }
}

/// Cuts off one entry, header included, whether or not its field is known.
pub fn cut_entry<'a>(reader: &mut Reader<'a>) -> Decoded<&'a [u8]> {
    let length = Reader(reader.0).skip(3)?.u8()?;
    reader.take(4 + usize::from(length))
}

impl Subfield {
    /// Writes the header that names the field.
    pub(crate) fn put_header(self, out: &mut BytesMut) -> Encoded {
        self.check()?;
        let id = self.field.spec().nxm;
        out.put_u32(header(id, width(self.field, id)));
        Ok(())
    }

    /// The range as most actions state it: 10 bits of offset, and 6 of width.
    pub(crate) fn put_range(self, out: &mut BytesMut) -> Encoded {
        self.check()?;
        require!(self.bits <= 64, "this action takes at most 64 bits of {}", self.field.name());
        out.put_u16(u16::from(self.offset) << 6 | u16::from(self.bits - 1));
        Ok(())
    }

    pub(crate) fn from_wire(header: u32, offset: u16, bits: u16) -> Decoded<Self> {
        let field = Field::from_id(id(header)).filter(|field| field.spec().nxm == id(header));
        match (field, u8::try_from(offset), u8::try_from(bits)) {
            (Some(field), Ok(offset), Ok(bits)) if (Self { field, offset, bits }).fits() => {
                Ok(Self { field, offset, bits })
            }
            _ => Err("a subfield is unknown"),
        }
    }

    pub(crate) fn from_range(header: u32, range: u16) -> Decoded<Self> {
        Self::from_wire(header, range >> 6, (range & 0x3f) + 1)
    }

    /// Reads a range and then a header.
    pub(crate) fn read(reader: &mut Reader) -> Decoded<Self> {
        let range = reader.u16()?;
        Self::from_range(reader.u32()?, range)
    }
}
