//! The flow monitor: the switch reports each change to its tables. Open vSwitch offers it on
//! OpenFlow 1.3 since version 3.0, as an extension of the ONF.

use bytes::{BufMut, BytesMut};
use strum::{Display, FromRepr, IntoStaticStr, VariantArray};

use crate::wire::{Decoded, Encoded, Reader, Writer};
use crate::{EncodedFlow, Flow, Match, port};

/// Additions, deletions and changes, with their actions. The connection's own are abbreviated.
const FLAGS: u16 = 0b1_1110;
const ABBREVIATED: u16 = 3;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, FromRepr, IntoStaticStr, VariantArray,
)]
#[repr(u16)]
#[strum(serialize_all = "UPPERCASE")]
pub enum FlowChange {
    Added = 0,
    Deleted = 1,
    Modified = 2,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FlowUpdate {
    /// What the message with this xid, of this very connection, did.
    Own { xid: u32 },
    /// The flow's flags are not reported.
    Other(FlowChange, EncodedFlow),
}

/// One monitor for each table, numbered as the table is.
pub(super) fn put_request(tables: &[u8], out: &mut BytesMut) -> Encoded {
    tables.iter().try_for_each(|&table| {
        out.put_u32(table.into());
        out.put_u16(FLAGS);
        out.put_u16(0);
        out.put_u32(port::ANY);
        out.put_slice(&[table, 0, 0, 0]);
        Match::new().put(out)
    })
}

pub(super) fn read_request(mut body: Reader) -> Decoded<Vec<u8>> {
    body.list(|body| {
        let (flags, output, table) = (body.skip(4)?.u16()?, body.skip(2)?.u32()?, body.u8()?);
        let is_plain = flags == FLAGS && output == port::ANY && Match::read(body.skip(3)?)? == Match::new();
        is_plain.then_some(table).ok_or("it monitors only part of a table")
    })
}

impl FlowUpdate {
    /// Writes what follows the length.
    pub(super) fn put(&self, out: &mut BytesMut) -> Encoded {
        match self {
            Self::Own { xid } => {
                out.put_u16(ABBREVIATED);
                out.put_u32(*xid);
            }
            Self::Other(change, flow) => {
                for number in [*change as u16, 0, flow.priority(), flow.idle_timeout(), flow.hard_timeout()] {
                    out.put_u16(number);
                }
                // The match states its own length.
                out.zeros(2);
                out.put_slice(&[flow.table(), 0]);
                out.put_u64(flow.cookie());
                out.put_slice(flow.tail());
            }
        }
        Ok(())
    }

    pub(super) fn read(mut body: Reader) -> Decoded<Self> {
        let change = match body.u16()? {
            ABBREVIATED => return Ok(Self::Own { xid: body.u32()? }),
            code => FlowChange::from_repr(code).ok_or("it has an unknown FlowChange")?,
        };
        let flow = Flow {
            priority: body.skip(2)?.u16()?,
            idle_timeout: body.u16()?,
            hard_timeout: body.u16()?,
            table: body.skip(2)?.u8()?,
            cookie: body.skip(1)?.u64()?,
            ..Flow::default()
        };
        Ok(Self::Other(change, EncodedFlow::read(flow, body)?))
    }
}
