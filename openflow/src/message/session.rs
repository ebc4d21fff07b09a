//! Opening a connection, and its role.

use bytes::{BufMut, BytesMut};
use strum::FromRepr;

use super::VERSION;
use crate::error::require;
use crate::wire::{Decoded, Encoded, Reader, Writer};

const VERSION_BITMAP: u16 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello {
    /// Bit N is set if the sender speaks wire version N.
    pub versions: u32,
}

impl Hello {
    pub const OPENFLOW_13: Self = Self { versions: 1 << VERSION };

    pub fn speaks_openflow_13(self) -> bool {
        self.versions & 1 << VERSION != 0
    }

    pub(super) fn highest(self) -> u8 {
        self.versions.checked_ilog2().unwrap_or(0) as u8
    }

    pub(super) fn put(self, out: &mut BytesMut) -> Encoded {
        require!(self.highest() > 0, "a hello must offer a version");
        out.property(VERSION_BITMAP, &self.versions.to_be_bytes())
    }

    pub(super) fn read(version: u8, mut body: Reader) -> Decoded<Self> {
        // Older versions allow any bytes here, so what cannot be read is ignored.
        while let Ok((kind, mut element)) = body.property() {
            if kind == VERSION_BITMAP {
                return Ok(Self { versions: element.u32()? });
            }
        }
        // With no bitmap, the sender speaks every version up to its own.
        Ok(Self { versions: !u32::MAX.unbounded_shl(u32::from(version) + 1) & !1 })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Features {
    pub datapath_id: u64,
    pub buffers: u32,
    pub tables: u8,
    pub auxiliary_id: u8,
    pub capabilities: u32,
}

impl Features {
    pub(super) fn put(&self, out: &mut BytesMut) {
        out.put_u64(self.datapath_id);
        out.put_u32(self.buffers);
        out.put_slice(&[self.tables, self.auxiliary_id, 0, 0]);
        out.put_u32(self.capabilities);
        out.zeros(4);
    }

    pub(super) fn read(mut body: Reader) -> Decoded<Self> {
        Ok(Self {
            datapath_id: body.u64()?,
            buffers: body.u32()?,
            tables: body.u8()?,
            auxiliary_id: body.u8()?,
            capabilities: body.skip(2)?.u32()?,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, FromRepr)]
#[repr(u32)]
pub enum Role {
    /// Asks for the current role and generation id.
    NoChange = 0,
    /// May write. A connection starts so.
    Equal = 1,
    /// May write, and demotes the last master.
    Master = 2,
    /// May only read.
    Slave = 3,
}

impl Role {
    pub(super) fn put(self, reason: u8, generation_id: u64, out: &mut BytesMut) {
        out.put_u32(self as u32);
        out.put_slice(&[reason, 0, 0, 0]);
        out.put_u64(generation_id);
    }
}
