//! Flows encoded once, then compared and sent as bytes.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

use bytes::{BufMut, Bytes, BytesMut};
use triomphe::ThinArc;

use crate::error::require;
use crate::table::check_table;
use crate::wire::{Decoded, Reader};
use crate::{EncodeError, Flow, Match};

/// The bytes of a flow mod before its match.
pub(crate) const FLOW_MOD_OVERHEAD: usize = 48;
/// The bytes of a bundle-add before the message in it.
pub(crate) const BUNDLE_ADD_OVERHEAD: usize = 24;

// The layout: cookie, idle timeout, hard timeout, flags, table, priority, match, instructions.
// The key is thus one slice, and so is the tail of a flow mod.
const IDLE_TIMEOUT: usize = 8;
const HARD_TIMEOUT: usize = 10;
const FLAGS: usize = 12;
const TABLE: usize = 14;
const PRIORITY: usize = 15;
const MATCH: usize = 17;

/// A [`Flow`] as canonical bytes. Clones share them. Flows sort by their keys first.
/// It is one word, since a large cloud's tables hold millions.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct EncodedFlow(ThinArc<(), u8>);

impl Ord for EncodedFlow {
    fn cmp(&self, other: &Self) -> Ordering {
        if std::ptr::eq(self.bytes(), other.bytes()) {
            return Ordering::Equal;
        }
        self.key_bytes().cmp(other.key_bytes()).then_with(|| self.bytes().cmp(other.bytes()))
    }
}

impl PartialOrd for EncodedFlow {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// What makes a flow unique in a switch: table, priority and match. Keys sort in that order.
#[derive(Clone, Debug)]
pub struct FlowKey(EncodedFlow);

impl FlowKey {
    pub fn table(&self) -> u8 {
        self.0.table()
    }

    pub fn priority(&self) -> u16 {
        self.0.priority()
    }
}

impl PartialEq for FlowKey {
    fn eq(&self, other: &Self) -> bool {
        self.0.key_bytes() == other.0.key_bytes()
    }
}

impl Eq for FlowKey {}

impl Ord for FlowKey {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.key_bytes().cmp(other.0.key_bytes())
    }
}

impl PartialOrd for FlowKey {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for FlowKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.key_bytes().hash(state);
    }
}

impl Flow {
    /// The longest flow mod that still fits in a bundle.
    pub const MAX_LENGTH: usize = u16::MAX as usize - BUNDLE_ADD_OVERHEAD;

    /// Fails if the flow is longer than [`Flow::MAX_LENGTH`], or its match or an action is invalid
    /// in itself. Whether the actions suit the match is for the switch to say.
    pub fn encode(&self) -> Result<EncodedFlow, EncodeError> {
        check_table(self.table)?;
        require!(self.cookie != u64::MAX, "the cookie with every bit set is reserved");
        self.matches.check()?;
        let mut out = self.encode_head()?;
        self.put_instructions(&mut out)?;
        match FLOW_MOD_OVERHEAD + out.len() - MATCH {
            ..=Self::MAX_LENGTH => Ok(EncodedFlow::of(&out)),
            length => Err(EncodeError::TooLong { length, limit: Self::MAX_LENGTH }),
        }
    }

    fn encode_head(&self) -> Result<BytesMut, EncodeError> {
        let mut out = BytesMut::with_capacity(256);
        out.put_u64(self.cookie);
        for number in [self.idle_timeout, self.hard_timeout, self.flags] {
            out.put_u16(number);
        }
        out.put_u8(self.table);
        out.put_u16(self.priority);
        self.matches.put(&mut out)?;
        Ok(out)
    }
}

impl EncodedFlow {
    fn of(bytes: &[u8]) -> Self {
        Self(ThinArc::from_header_and_slice((), bytes))
    }

    fn bytes(&self) -> &[u8] {
        &self.0.slice
    }

    /// Completes `flow` with a received match and instructions, which need not be valid: a stray
    /// flow must still have a key, so that it can be deleted.
    pub(crate) fn read(mut flow: Flow, mut reader: Reader) -> Decoded<Self> {
        flow.matches = Match::read(&mut reader)?;
        flow.read_instructions(reader)?;
        let mut out = flow.encode_head().map_err(|_| "its match is too long")?;
        let head = out.len();
        if flow.put_instructions(&mut out).is_err() {
            out.truncate(head);
            out.put_slice(reader.0);
        }
        Ok(Self::of(&out))
    }

    pub fn decode(&self) -> Flow {
        let mut flow = Flow {
            cookie: self.cookie(),
            idle_timeout: self.idle_timeout(),
            hard_timeout: self.hard_timeout(),
            flags: self.flags(),
            ..Flow::new(self.table(), self.priority(), Match::new())
        };
        flow.matches = Match::read(&mut Reader(self.match_bytes())).expect("the match was written here");
        // Only a hand-made unknown instruction that poses as a known one can fail to be read.
        let instructions = &self.bytes()[self.match_end()..];
        if flow.read_instructions(Reader(instructions)).is_err() {
            let unknown_instructions = vec![Bytes::copy_from_slice(instructions)];
            return Flow { meter: None, actions: Vec::new(), goto: None, unknown_instructions, ..flow };
        }
        flow
    }

    pub fn key(&self) -> FlowKey {
        FlowKey(self.clone())
    }

    pub fn cookie(&self) -> u64 {
        self.bytes()[..IDLE_TIMEOUT].iter().fold(0, |cookie, &byte| cookie << 8 | u64::from(byte))
    }

    pub fn table(&self) -> u8 {
        self.bytes()[TABLE]
    }

    pub fn priority(&self) -> u16 {
        self.u16_at(PRIORITY)
    }

    pub(crate) fn idle_timeout(&self) -> u16 {
        self.u16_at(IDLE_TIMEOUT)
    }

    pub(crate) fn hard_timeout(&self) -> u16 {
        self.u16_at(HARD_TIMEOUT)
    }

    pub(crate) fn flags(&self) -> u16 {
        self.u16_at(FLAGS)
    }

    /// The match and the instructions.
    pub(crate) fn tail(&self) -> &[u8] {
        &self.bytes()[MATCH..]
    }

    fn key_bytes(&self) -> &[u8] {
        &self.bytes()[TABLE..self.match_end()]
    }

    pub(crate) fn match_bytes(&self) -> &[u8] {
        &self.bytes()[MATCH..self.match_end()]
    }

    fn match_end(&self) -> usize {
        MATCH + usize::from(self.u16_at(MATCH + 2)).next_multiple_of(8)
    }

    fn u16_at(&self, offset: usize) -> u16 {
        u16::from_be_bytes([self.bytes()[offset], self.bytes()[offset + 1]])
    }
}

impl fmt::Debug for EncodedFlow {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "EncodedFlow({self})")
    }
}
