//! The counters of groups and meters.

use std::time::Duration;

use bytes::{BufMut, BytesMut};

use crate::wire::{Decoded, Encoded, Reader, Writer, put_duration, read_duration};

/// How much one group or meter is used.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub id: u32,
    /// How many flows name it.
    pub flows: u32,
    pub packets: u64,
    pub bytes: u64,
    pub duration: Duration,
    /// The packets and bytes that each bucket took, or that each band dropped.
    pub parts: Vec<(u64, u64)>,
}

impl Usage {
    /// Writes what follows the length.
    pub(super) fn put_group(&self, out: &mut BytesMut) -> Encoded {
        out.zeros(2);
        out.put_u32(self.id);
        out.put_u32(self.flows);
        out.zeros(4);
        self.put_counters(out);
        Ok(())
    }

    pub(super) fn read_group(mut body: Reader) -> Decoded<Self> {
        let (id, flows) = (body.skip(2)?.u32()?, body.u32()?);
        Self::read_counters(id, flows, *body.skip(4)?)
    }

    pub(super) fn put_meter(&self, out: &mut BytesMut) -> Encoded {
        let start = out.len();
        out.put_u32(self.id);
        out.zeros(8);
        out.put_u32(self.flows);
        self.put_counters(out);
        out.set_length(start, 4)
    }

    pub(super) fn read_meter(body: &mut Reader) -> Decoded<Self> {
        let mut body = body.record(4)?;
        let (id, flows) = (body.u32()?, body.skip(8)?.u32()?);
        Self::read_counters(id, flows, body)
    }

    fn put_counters(&self, out: &mut BytesMut) {
        out.put_u64(self.packets);
        out.put_u64(self.bytes);
        put_duration(self.duration, out);
        for &(packets, bytes) in &self.parts {
            out.put_u64(packets);
            out.put_u64(bytes);
        }
    }

    fn read_counters(id: u32, flows: u32, mut body: Reader) -> Decoded<Self> {
        Ok(Self {
            id,
            flows,
            packets: body.u64()?,
            bytes: body.u64()?,
            duration: read_duration(&mut body)?,
            parts: body.list(|body| Ok((body.u64()?, body.u64()?)))?,
        })
    }
}
