//! The action that adds a flow built from the packet.

use bytes::{BufMut, BytesMut};

use super::UNSUPPORTED;
use crate::Subfield;
use crate::error::require;
use crate::field::low_bits;
use crate::table::{DEFAULT_PRIORITY, check_table};
use crate::wire::{Decoded, Encoded, Reader, Writer};

const SEND_FLOW_REMOVED: u16 = 1;
const DELETE_LEARNED: u16 = 2;
const WRITE_RESULT: u16 = 4;

// The parts of a spec's header.
const BITS: u16 = 0x3ff;
const KIND: u16 = 3 << 11;
const MATCH: u16 = 0;
const LOAD: u16 = 1 << 11;
const OUTPUT: u16 = 2 << 11;
const IMMEDIATE: u16 = 1 << 13;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Learn {
    pub table: u8,
    pub priority: u16,
    pub cookie: u64,
    pub idle_timeout: u16,
    pub hard_timeout: u16,
    pub send_flow_removed: bool,
    /// Deletes the flows with this table and cookie when the last flow that learns them goes.
    pub delete_learned: bool,
    /// The most flows with this table and cookie. Zero is no limit.
    pub limit: u32,
    /// One bit, set if the flow was learned and cleared if the limit stopped it.
    pub result: Option<Subfield>,
    pub specs: Vec<LearnSpec>,
}

/// A piece of the learned flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LearnSpec {
    Match { src: LearnSource, dst: Subfield },
    Load { src: LearnSource, dst: Subfield },
    Output(Subfield),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LearnSource {
    /// Read from the packet that is being learned from.
    Field(Subfield),
    Value(u128),
}

impl Default for Learn {
    /// The defaults of `ovs-ofctl`.
    fn default() -> Self {
        Self {
            table: 1,
            priority: DEFAULT_PRIORITY,
            cookie: 0,
            idle_timeout: 0,
            hard_timeout: 0,
            send_flow_removed: false,
            delete_learned: false,
            limit: 0,
            result: None,
            specs: Vec::new(),
        }
    }
}

impl Learn {
    /// Whether it needs the second version of the action.
    pub(super) fn is_extended(&self) -> bool {
        self.limit != 0 || self.result.is_some()
    }

    pub(super) fn put(&self, out: &mut BytesMut) -> Encoded {
        check_table(self.table)?;
        for number in [self.idle_timeout, self.hard_timeout, self.priority] {
            out.put_u16(number);
        }
        out.put_u64(self.cookie);
        out.put_u16(
            u16::from(self.send_flow_removed) * SEND_FLOW_REMOVED
                + u16::from(self.delete_learned) * DELETE_LEARNED
                + u16::from(self.result.is_some()) * WRITE_RESULT,
        );
        out.put_u8(self.table);
        out.zeros(5);
        if self.is_extended() {
            out.put_u32(self.limit);
            out.put_u16(self.result.map_or(0, |result| result.offset.into()));
            out.zeros(2);
        }
        if let Some(result) = self.result {
            require!(result.bits == 1, "the result of learn is one bit, not {}", result.bits);
            result.put_header(out)?;
        }
        self.specs.iter().try_for_each(|spec| spec.put(out))
    }

    pub(super) fn read(mut body: Reader, extended: bool) -> Decoded<Self> {
        let (idle_timeout, hard_timeout, priority) = (body.u16()?, body.u16()?, body.u16()?);
        let (cookie, flags, table) = (body.u64()?, body.u16()?, body.u8()?);
        let fin_timeouts = body.skip(1)?.u32()?;
        if fin_timeouts != 0 || flags & !(SEND_FLOW_REMOVED | DELETE_LEARNED | WRITE_RESULT) != 0 {
            return Err(UNSUPPORTED);
        }
        let (mut limit, mut result) = (0, None);
        if extended {
            limit = body.u32()?;
            let offset = body.u16()?;
            body.skip(2)?;
            if flags & WRITE_RESULT != 0 {
                result = Some(Subfield::from_wire(body.u32()?, offset, 1)?);
            }
        }
        let mut specs = Vec::new();
        while let Ok(header @ 1..) = body.u16() {
            specs.push(LearnSpec::read(header, &mut body)?);
        }
        let (send_flow_removed, delete_learned) =
            (flags & SEND_FLOW_REMOVED != 0, flags & DELETE_LEARNED != 0);
        Ok(Self {
            table,
            priority,
            cookie,
            idle_timeout,
            hard_timeout,
            send_flow_removed,
            delete_learned,
            limit,
            result,
            specs,
        })
    }
}

fn immediate_width(bits: u16) -> usize {
    usize::from(bits).div_ceil(16) * 2
}

impl LearnSpec {
    fn put(self, out: &mut BytesMut) -> Encoded {
        let put_subfield = |subfield: Subfield, out: &mut BytesMut| {
            subfield.put_header(out)?;
            out.put_u16(subfield.offset.into());
            Ok(())
        };
        let (kind, src, dst) = match self {
            Self::Match { src, dst } => (MATCH, src, dst),
            Self::Load { src, dst } => (LOAD, src, dst),
            Self::Output(src) => {
                out.put_u16(OUTPUT | u16::from(src.bits));
                return put_subfield(src, out);
            }
        };
        dst.check()?;
        let (name, bits) = (dst.field.name(), u16::from(dst.bits));
        match src {
            LearnSource::Field(src) => {
                require!(
                    src.bits == dst.bits,
                    "learn cannot put {} bits into {bits} bits of {name}",
                    src.bits
                );
                out.put_u16(kind | bits);
                put_subfield(src, out)?;
            }
            LearnSource::Value(value) => {
                require!(value <= low_bits(dst.bits), "{value:#x} does not fit {bits} bits of {name}");
                out.put_u16(kind | IMMEDIATE | bits);
                out.uint(value, immediate_width(bits));
            }
        }
        put_subfield(dst, out)
    }

    fn read(header: u16, body: &mut Reader) -> Decoded<Self> {
        let bits = header & BITS;
        let subfield = |body: &mut Reader| Subfield::from_wire(body.u32()?, body.u16()?, bits);
        let src = match header & IMMEDIATE {
            0 => LearnSource::Field(subfield(body)?),
            _ => LearnSource::Value(body.uint(immediate_width(bits))?),
        };
        match (header & KIND, src) {
            (MATCH, src) => Ok(Self::Match { src, dst: subfield(body)? }),
            (LOAD, src) => Ok(Self::Load { src, dst: subfield(body)? }),
            (OUTPUT, LearnSource::Field(src)) => Ok(Self::Output(src)),
            _ => Err(UNSUPPORTED),
        }
    }
}
