//! Groups of action buckets.

use bytes::{BufMut, BytesMut};
use strum::{Display, FromRepr, IntoStaticStr, VariantArray};

use crate::Action;
use crate::action::{put_actions, read_actions};
use crate::error::require;
use crate::wire::{Decoded, Encoded, Reader, Writer};

/// "No port" and "no group".
pub(crate) const ANY: u32 = u32::MAX;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, FromRepr, IntoStaticStr, VariantArray,
)]
#[repr(u8)]
#[strum(serialize_all = "snake_case")]
pub enum GroupKind {
    All = 0,
    Select = 1,
    Indirect = 2,
    #[strum(serialize = "ff")]
    FastFailover = 3,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Group {
    pub id: u32,
    pub kind: GroupKind,
    pub buckets: Vec<Bucket>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bucket {
    /// Its share in a select group, where zero is never chosen. Must be zero in other groups.
    pub weight: u16,
    pub watch_port: Option<u32>,
    pub watch_group: Option<u32>,
    pub actions: Vec<Action>,
}

impl Bucket {
    pub fn new(actions: Vec<Action>) -> Self {
        Self { actions, ..Self::default() }
    }
}

impl Group {
    /// In a delete, every group.
    pub const ALL: u32 = 0xffff_fffc;

    /// Writes what follows the command of a group mod, or the length of a description.
    pub(crate) fn put(&self, out: &mut BytesMut) -> Encoded {
        out.put_slice(&[self.kind as u8, 0]);
        out.put_u32(self.id);
        for bucket in &self.buckets {
            require!(
                bucket.weight == 0 || self.kind == GroupKind::Select,
                "only a select group's buckets have weights"
            );
            let start = out.len();
            out.zeros(2);
            out.put_u16(bucket.weight);
            out.put_u32(bucket.watch_port.unwrap_or(ANY));
            out.put_u32(bucket.watch_group.unwrap_or(ANY));
            out.zeros(4);
            put_actions(&bucket.actions, out)?;
            out.set_length(start, 0)?;
        }
        Ok(())
    }

    pub(crate) fn read(mut body: Reader) -> Decoded<Self> {
        Ok(Self {
            kind: GroupKind::from_repr(body.u8()?).ok_or("it has an unknown GroupKind")?,
            id: body.skip(1)?.u32()?,
            buckets: body.list(|body| {
                let mut bucket = body.record(0)?;
                Ok(Bucket {
                    weight: bucket.skip(2)?.u16()?,
                    watch_port: Some(bucket.u32()?).filter(|&port| port != ANY),
                    watch_group: Some(bucket.u32()?).filter(|&group| group != ANY),
                    actions: read_actions(*bucket.skip(4)?)?,
                })
            })?,
        })
    }
}
