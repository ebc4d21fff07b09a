//! Changes to flows, groups and meters, and the bundles that make them atomic.

use std::time::Duration;

use bytes::{BufMut, BytesMut};
use strum::FromRepr;

use super::{extension, kind, put_header};
use crate::encoded::{BUNDLE_ADD_OVERHEAD, FLOW_MOD_OVERHEAD};
use crate::group::ANY;
use crate::wire::{Decoded, Encoded, Reader, Writer, checked_length, put_duration, read_duration};
use crate::{EncodeError, EncodedFlow, Flow, Group, GroupKind, Match, Meter};

/// Atomic and ordered.
pub const BUNDLE_FLAGS: u16 = 3;
const ALL_TABLES: u8 = 0xff;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, FromRepr)]
#[repr(u16)]
pub enum BundleOp {
    Open = 0,
    OpenReply = 1,
    Close = 2,
    CloseReply = 3,
    Commit = 4,
    CommitReply = 5,
    Discard = 6,
    DiscardReply = 7,
}

pub fn put_bundle_add_header(id: u32, length: u16, xid: u32, out: &mut BytesMut) {
    put_header(kind::EXPERIMENTER, length, xid, out);
    let (vendor, subtype) = extension::BUNDLE_ADD;
    for number in [vendor, subtype, id, BUNDLE_FLAGS.into()] {
        out.put_u32(number);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, FromRepr)]
#[repr(u8)]
enum FlowCommand {
    Add = 0,
    Delete = 3,
    DeleteStrict = 4,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FlowMod {
    /// Replaces any flow with the same key.
    Add(EncodedFlow),
    /// Deletes the flow with this one's key. Nothing else of it counts.
    DeleteStrict(EncodedFlow),
    Delete(FlowFilter),
}

/// Selects flows whose match is at least as narrow as `matches`, and whose cookie agrees under
/// `cookie_mask`. The default selects all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FlowFilter {
    pub table: Option<u8>,
    pub cookie: u64,
    pub cookie_mask: u64,
    pub matches: Match,
}

impl EncodedFlow {
    /// Appends a flow mod that adds this flow, or replaces the one with its key. With `bundle`, the
    /// flow mod is added to that open bundle.
    ///
    /// It cannot fail for a flow from [`Flow::encode`]; one from a dump may be too long to send.
    pub fn put_add(&self, xid: u32, bundle: Option<u32>, out: &mut BytesMut) -> Result<(), EncodeError> {
        self.put(FlowCommand::Add, self.tail(), xid, bundle, out)
    }

    /// As [`EncodedFlow::put_add`], but deletes the flow with this key, whatever its cookie.
    pub fn put_delete(&self, xid: u32, bundle: Option<u32>, out: &mut BytesMut) -> Result<(), EncodeError> {
        self.put(FlowCommand::DeleteStrict, self.match_bytes(), xid, bundle, out)
    }

    fn put(
        &self,
        command: FlowCommand,
        tail: &[u8],
        xid: u32,
        bundle: Option<u32>,
        out: &mut BytesMut,
    ) -> Encoded {
        let length = checked_length(FLOW_MOD_OVERHEAD + tail.len())?;
        if let Some(id) = bundle {
            put_bundle_add_header(id, checked_length(BUNDLE_ADD_OVERHEAD + usize::from(length))?, xid, out);
        }
        put_flow_mod_header(command, self, length, xid, out);
        out.put_slice(tail);
        Ok(())
    }
}

fn put_flow_mod_header(command: FlowCommand, flow: &EncodedFlow, length: u16, xid: u32, out: &mut BytesMut) {
    put_header(kind::FLOW_MOD, length, xid, out);
    out.put_u64(flow.cookie());
    out.zeros(8);
    out.put_slice(&[flow.table(), command as u8]);
    for number in [flow.idle_timeout(), flow.hard_timeout(), flow.priority()] {
        out.put_u16(number);
    }
    put_no_buffer_or_output(out);
    out.put_u16(flow.flags());
    out.zeros(2);
}

fn put_no_buffer_or_output(out: &mut BytesMut) {
    out.put_bytes(0xff, 12);
}

fn read_any_output(body: &mut Reader) -> Decoded<()> {
    match (body.u32()?, body.u32()?) {
        (ANY, ANY) => Ok(()),
        _ => Err("it selects flows by their output"),
    }
}

impl FlowMod {
    pub(super) fn put_message(&self, xid: u32, out: &mut BytesMut) -> Encoded {
        match self {
            Self::Add(flow) => flow.put_add(xid, None, out),
            Self::DeleteStrict(flow) => flow.put_delete(xid, None, out),
            Self::Delete(filter) => {
                filter.matches.check()?;
                put_header(kind::FLOW_MOD, 0, xid, out);
                out.put_u64(filter.cookie);
                out.put_u64(filter.cookie_mask);
                out.put_slice(&[filter.table.unwrap_or(ALL_TABLES), FlowCommand::Delete as u8]);
                out.zeros(6);
                put_no_buffer_or_output(out);
                out.zeros(4);
                filter.matches.put(out)
            }
        }
    }

    pub(super) fn read(mut body: Reader) -> Decoded<Self> {
        let (cookie, cookie_mask, table) = (body.u64()?, body.u64()?, body.u8()?);
        let command = FlowCommand::from_repr(body.u8()?).ok_or("it has an unknown FlowCommand")?;
        let (idle_timeout, hard_timeout, priority) = (body.u16()?, body.u16()?, body.u16()?);
        if command == FlowCommand::Add {
            body.skip(12)?;
        } else {
            read_any_output(body.skip(4)?)?;
        }
        let flow = Flow {
            table,
            priority,
            cookie,
            idle_timeout,
            hard_timeout,
            flags: body.u16()?,
            ..Flow::default()
        };
        body.skip(2)?;
        Ok(match command {
            FlowCommand::Add => Self::Add(EncodedFlow::read(flow, body)?),
            FlowCommand::DeleteStrict if cookie_mask != 0 => return Err("it deletes strictly by cookie"),
            FlowCommand::DeleteStrict => Self::DeleteStrict(EncodedFlow::read(flow, body)?),
            FlowCommand::Delete => {
                let table = Some(table).filter(|&table| table != ALL_TABLES);
                Self::Delete(FlowFilter { table, cookie, cookie_mask, matches: Match::read(&mut body)? })
            }
        })
    }
}

impl FlowFilter {
    pub(super) fn put_request(&self, out: &mut BytesMut) -> Encoded {
        self.matches.check()?;
        out.put_slice(&[self.table.unwrap_or(ALL_TABLES), 0, 0, 0]);
        for number in [ANY, ANY, 0] {
            out.put_u32(number);
        }
        out.put_u64(self.cookie);
        out.put_u64(self.cookie_mask);
        self.matches.put(out)
    }

    pub(super) fn read_request(mut body: Reader) -> Decoded<Self> {
        let table = Some(body.u8()?).filter(|&table| table != ALL_TABLES);
        read_any_output(body.skip(3)?)?;
        Ok(Self {
            table,
            cookie: body.skip(4)?.u64()?,
            cookie_mask: body.u64()?,
            matches: Match::read(&mut body)?,
        })
    }
}

/// A flow with [`Flow::SEND_FLOW_REMOVED`] is gone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FlowRemoved {
    pub cookie: u64,
    pub priority: u16,
    /// 0 for the idle timeout, 1 for the hard timeout, 2 for a delete, 3 for its group's deletion.
    pub reason: u8,
    pub table: u8,
    pub duration: Duration,
    pub idle_timeout: u16,
    pub hard_timeout: u16,
    pub packets: u64,
    pub bytes: u64,
    pub matches: Match,
}

impl FlowRemoved {
    pub(super) fn put(&self, out: &mut BytesMut) -> Encoded {
        out.put_u64(self.cookie);
        out.put_u16(self.priority);
        out.put_slice(&[self.reason, self.table]);
        put_duration(self.duration, out);
        out.put_u16(self.idle_timeout);
        out.put_u16(self.hard_timeout);
        out.put_u64(self.packets);
        out.put_u64(self.bytes);
        self.matches.put(out)
    }

    pub(super) fn read(mut body: Reader) -> Decoded<Self> {
        Ok(Self {
            cookie: body.u64()?,
            priority: body.u16()?,
            reason: body.u8()?,
            table: body.u8()?,
            duration: read_duration(&mut body)?,
            idle_timeout: body.u16()?,
            hard_timeout: body.u16()?,
            packets: body.u64()?,
            bytes: body.u64()?,
            matches: Match::read(&mut body)?,
        })
    }
}

const ADD: u16 = 0;
const MODIFY: u16 = 1;
const DELETE: u16 = 2;
const ADD_OR_MODIFY: u16 = 0x8000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GroupMod {
    Add(Group),
    Modify(Group),
    /// An extension of Open vSwitch.
    AddOrModify(Group),
    /// Also deletes the flows that use the group.
    Delete(u32),
}

impl GroupMod {
    pub(super) fn put(&self, out: &mut BytesMut) -> Encoded {
        let (command, group) = match self {
            Self::Add(group) => (ADD, group),
            Self::Modify(group) => (MODIFY, group),
            Self::AddOrModify(group) => (ADD_OR_MODIFY, group),
            Self::Delete(id) => (DELETE, &Group { id: *id, kind: GroupKind::All, buckets: Vec::new() }),
        };
        out.put_u16(command);
        group.put(out)
    }

    pub(super) fn read(mut body: Reader) -> Decoded<Self> {
        match body.u16()? {
            ADD => Group::read(body).map(Self::Add),
            MODIFY => Group::read(body).map(Self::Modify),
            ADD_OR_MODIFY => Group::read(body).map(Self::AddOrModify),
            DELETE => body.skip(2)?.u32().map(Self::Delete),
            _ => Err("its group command is unknown"),
        }
    }
}

/// Cannot go in a bundle.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MeterMod {
    Add(Meter),
    Modify(Meter),
    /// Also deletes the flows that use the meter.
    Delete(u32),
}

impl MeterMod {
    pub(super) fn put(&self, out: &mut BytesMut) -> Encoded {
        let (command, meter) = match self {
            Self::Add(meter) => (ADD, meter),
            Self::Modify(meter) => (MODIFY, meter),
            Self::Delete(id) => {
                out.put_u16(DELETE);
                out.uint((*id).into(), 6);
                return Ok(());
            }
        };
        out.put_u16(command);
        meter.put(out)
    }

    pub(super) fn read(mut body: Reader) -> Decoded<Self> {
        match body.u16()? {
            ADD => Meter::read(body).map(Self::Add),
            MODIFY => Meter::read(body).map(Self::Modify),
            DELETE => body.skip(2)?.u32().map(Self::Delete),
            _ => Err("its meter command is unknown"),
        }
    }
}
