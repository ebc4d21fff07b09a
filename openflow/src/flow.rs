//! One entry of a flow table.

use bytes::{BufMut, Bytes, BytesMut};

use crate::action::{put_actions, read_actions};
use crate::error::require;
use crate::table::{DEFAULT_PRIORITY, check_table};
use crate::wire::{Decoded, Encoded, Reader, Writer};
use crate::{Action, Match};

const GOTO_TABLE: u16 = 1;
const APPLY_ACTIONS: u16 = 4;
const METER: u16 = 6;

/// A packet that matches passes `meter`, has `actions` applied, then goes to the table `goto`.
/// With none of them it is dropped.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Flow {
    pub table: u8,
    pub priority: u16,
    pub cookie: u64,
    pub matches: Match,
    pub meter: Option<u32>,
    pub actions: Vec<Action>,
    /// Must be a later table.
    pub goto: Option<u8>,
    /// Seconds. Zero is never.
    pub idle_timeout: u16,
    pub hard_timeout: u16,
    /// Such as [`Flow::SEND_FLOW_REMOVED`].
    pub flags: u16,
    /// Whole received instructions of other kinds. They are sent back unchanged.
    pub unknown_instructions: Vec<Bytes>,
}

impl Flow {
    /// What flow text means when it states no priority.
    pub const DEFAULT_PRIORITY: u16 = DEFAULT_PRIORITY;
    pub const SEND_FLOW_REMOVED: u16 = 1;

    /// A flow that drops what it matches.
    pub fn new(table: u8, priority: u16, matches: Match) -> Self {
        Self { table, priority, matches, ..Self::default() }
    }

    pub(crate) fn put_instructions(&self, out: &mut BytesMut) -> Encoded {
        if let Some(id) = self.meter {
            require!(id != 0, "meter ids start at 1");
            out.property(METER, &id.to_be_bytes())?;
        }
        if !self.actions.is_empty() {
            out.record(APPLY_ACTIONS, |out| {
                out.zeros(4);
                put_actions(&self.actions, out)
            })?;
        }
        for instruction in &self.unknown_instructions {
            let whole = Reader(instruction).record(2).is_ok_and(|record| record.0.len() == instruction.len());
            require!(
                whole && instruction.len() % 8 == 0,
                "an unknown instruction must state its length, a multiple of 8"
            );
            out.put_slice(instruction);
        }
        if let Some(table) = self.goto {
            check_table(table)?;
            require!(
                table > self.table,
                "table {} cannot go to table {table}; go to a later one, or resubmit",
                self.table
            );
            out.property(GOTO_TABLE, &[table, 0, 0, 0])?;
        }
        Ok(())
    }

    pub(crate) fn read_instructions(&mut self, mut reader: Reader) -> Decoded<()> {
        while !reader.is_empty() {
            let record = reader.record(2)?;
            match { record }.property()? {
                (METER, mut body) => self.meter = Some(body.u32()?),
                (APPLY_ACTIONS, mut body) => self.actions.extend(read_actions(*body.skip(4)?)?),
                (GOTO_TABLE, mut body) => self.goto = Some(body.u8()?),
                _ => self.unknown_instructions.push(Bytes::copy_from_slice(record.0)),
            }
        }
        Ok(())
    }
}
