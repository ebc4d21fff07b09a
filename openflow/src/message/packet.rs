//! Packets to and from the controller.

use bytes::{BufMut, Bytes, BytesMut};
use strum::FromRepr;

use crate::action::{put_actions, read_actions};
use crate::error::require;
use crate::wire::{Decoded, Encoded, Reader, Writer, checked_length};
use crate::{Action, Field, Match};

const NO_BUFFER: u32 = u32::MAX;

// The properties of the second Nicira format.
const PACKET: u16 = 0;
const FULL_LENGTH: u16 = 1;
const TABLE: u16 = 3;
const COOKIE: u16 = 4;
const REASON: u16 = 5;
const METADATA: u16 = 6;
const USERDATA: u16 = 7;
const CONTINUATION: u16 = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, FromRepr)]
#[repr(u32)]
pub enum PacketInFormat {
    #[default]
    Standard = 0,
    /// `NXT_PACKET_IN2`, the only one with user data.
    Nxt2 = 2,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PacketIn {
    pub format: PacketInFormat,
    pub packet: Bytes,
    /// More than the length of `packet` if that was cut short.
    pub total_length: u32,
    /// 0 for a table miss, 1 for an action, 2 for an expired TTL.
    pub reason: u8,
    pub table: u8,
    /// Of the flow that sent it; `u64::MAX` if none did.
    pub cookie: u64,
    /// The input port, and the registers and other pipeline fields that are not zero.
    pub metadata: Match,
    pub userdata: Bytes,
    /// The paused pipeline's state. Empty unless the action asked to pause.
    pub continuation: Bytes,
}

impl PacketIn {
    pub fn in_port(&self) -> Option<u32> {
        self.metadata.get(Field::InPort).map(|port| port as u32)
    }

    pub(super) fn put_standard(&self, out: &mut BytesMut) -> Encoded {
        require!(
            self.userdata.is_empty() && self.continuation.is_empty(),
            "user data and continuations need the Nxt2 format"
        );
        out.put_u32(NO_BUFFER);
        out.put_u16(checked_length(self.total_length as usize)?);
        out.put_slice(&[self.reason, self.table]);
        out.put_u64(self.cookie);
        self.metadata.put(out)?;
        out.zeros(2);
        out.put_slice(&self.packet);
        Ok(())
    }

    pub(super) fn read_standard(mut body: Reader) -> Decoded<Self> {
        Ok(Self {
            total_length: body.skip(4)?.u16()?.into(),
            reason: body.u8()?,
            table: body.u8()?,
            cookie: body.u64()?,
            metadata: Match::read(&mut body)?,
            packet: body.skip(2)?.rest(),
            ..Self::default()
        })
    }

    pub(super) fn put_properties(&self, out: &mut BytesMut) -> Encoded {
        out.property(PACKET, &self.packet)?;
        if self.total_length as usize != self.packet.len() {
            out.property(FULL_LENGTH, &self.total_length.to_be_bytes())?;
        }
        out.property(TABLE, &[self.table])?;
        if self.cookie != u64::MAX {
            // Four bytes of padding come first.
            out.property(COOKIE, &u128::from(self.cookie).to_be_bytes()[4..])?;
        }
        out.property(REASON, &[self.reason])?;
        out.property(METADATA, &self.metadata.to_entries())?;
        for (kind, value) in [(USERDATA, &self.userdata), (CONTINUATION, &self.continuation)] {
            if !value.is_empty() {
                out.property(kind, value)?;
            }
        }
        Ok(())
    }

    pub(super) fn read_properties(mut body: Reader) -> Decoded<Self> {
        let mut read = Self { format: PacketInFormat::Nxt2, cookie: u64::MAX, ..Self::default() };
        while !body.is_empty() {
            let (kind, mut value) = body.property()?;
            match kind {
                PACKET => read.packet = value.rest(),
                FULL_LENGTH => read.total_length = value.u32()?,
                TABLE => read.table = value.u8()?,
                COOKIE => read.cookie = value.skip(4)?.u64()?,
                REASON => read.reason = value.u8()?,
                METADATA => read.metadata = Match::from_entries(value)?,
                USERDATA => read.userdata = value.rest(),
                CONTINUATION => read.continuation = value.rest(),
                // Newer switches may say more; the packet is still of use.
                _ => {}
            }
        }
        read.total_length = read.total_length.max(read.packet.len() as u32);
        Ok(read)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PacketOut {
    /// Usually [`port::CONTROLLER`](crate::port::CONTROLLER).
    pub in_port: u32,
    pub actions: Vec<Action>,
    pub packet: Bytes,
}

impl PacketOut {
    pub(super) fn put(&self, out: &mut BytesMut) -> Encoded {
        let mut actions = BytesMut::new();
        put_actions(&self.actions, &mut actions)?;
        out.put_u32(NO_BUFFER);
        out.put_u32(self.in_port);
        out.put_u16(checked_length(actions.len())?);
        out.zeros(6);
        out.put_slice(&actions);
        out.put_slice(&self.packet);
        Ok(())
    }

    pub(super) fn read(mut body: Reader) -> Decoded<Self> {
        let (in_port, length) = (body.skip(4)?.u32()?, body.u16()?);
        Ok(Self {
            in_port,
            actions: read_actions(Reader(body.skip(6)?.take(length.into())?))?,
            packet: body.rest(),
        })
    }
}
