//! What a flow, a bucket or a packet-out does to a packet.

mod conntrack;
mod decode;
mod encode;
mod hashing;
mod learn;

use bytes::Bytes;

pub use conntrack::{Alg, Ct, Nat, NatDirection, Zone};
pub(crate) use decode::read_actions;
pub(crate) use encode::put_actions;
pub use hashing::{BundleAlgorithm, BundleLoad, HashFields, Multipath, MultipathAlgorithm};
pub use learn::{Learn, LearnSource, LearnSpec};

use crate::wire::Malformed;
use crate::{Field, Subfield, VLAN_PRESENT};

const UNSUPPORTED: Malformed = "an action uses an unsupported option";

/// How deep `clone` and `ct` are followed. Input cannot exhaust the stack, as deeper ones stay unread.
pub(crate) const MAX_NESTING: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Action {
    /// To a port number, or one of those in [`port`](crate::port).
    Output(u32),
    /// To the port whose 16-bit number the subfield holds.
    OutputReg(Subfield),
    /// Sends the first `max_len` bytes of the frame.
    OutputTruncated {
        port: u32,
        max_len: u32,
    },
    Group(u32),
    /// Build it with [`Action::set`] or [`Action::load`].
    SetField {
        field: Field,
        value: u128,
        mask: u128,
    },
    /// The two ranges must be equally wide.
    Move {
        src: Subfield,
        dst: Subfield,
    },
    StackPush(Subfield),
    StackPop(Subfield),
    /// Pushes a tag with this Ethernet type, usually 0x8100.
    PushVlan(u16),
    PopVlan,
    DecTtl,
    /// Runs a table, then carries on.
    Resubmit(u8),
    /// As `Resubmit`, but the lookup sees the connection's original addresses and ports.
    ResubmitCt(u8),
    /// Runs actions on a copy of the packet.
    Clone(Vec<Action>),
    Ct(Ct),
    /// Valid only among the actions of a [`Ct`].
    Nat(Nat),
    CtClear,
    Controller(Controller),
    /// Sets the one bit `dst` if the frame, Ethernet header included, is longer than `length`.
    CheckPktLarger {
        length: u16,
        dst: Subfield,
    },
    Multipath(Multipath),
    BundleLoad(BundleLoad),
    Learn(Learn),
    /// `clause` counts from 1 to `clauses`, as in flow text.
    Conjunction {
        id: u32,
        clause: u8,
        clauses: u8,
    },
    SetQueue(u32),
    /// Build it with [`Action::note`].
    Note(Vec<u8>),
    Exit,
    /// A whole received action that no other variant can hold. It is sent back unchanged.
    Unknown(Bytes),
}

/// Sends the packet to the controller.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Controller {
    /// How much of the packet to send. Open vSwitch buffers nothing, and so sends all of it anyway.
    pub max_len: u16,
    /// Comes back in a packet-in of the format [`Nxt2`](crate::PacketInFormat::Nxt2).
    pub userdata: Vec<u8>,
    pub meter_id: Option<u32>,
    /// Holds the pipeline until [`Message::Resume`](crate::Message::Resume).
    pub pause: bool,
}

impl Default for Controller {
    fn default() -> Self {
        Self { max_len: u16::MAX, userdata: Vec::new(), meter_id: None, pause: false }
    }
}

impl Action {
    /// Sets a whole field. A value that is too wide is an error when the action is encoded.
    pub fn set(field: Field, value: impl Into<u128>) -> Self {
        Self::SetField { field, value: value.into(), mask: field.full_mask() }
    }

    /// Sets a range of a field. A value that is too wide is an error when the action is encoded.
    pub fn load(subfield: Subfield, value: impl Into<u128>) -> Self {
        let (value, mask) = subfield.place(value.into()).unwrap_or((u128::MAX, 0));
        Self::SetField { field: subfield.field, value, mask: mask & subfield.field.full_mask() }
    }

    /// Sets the id of the packet's VLAN tag, which must have been matched or pushed.
    pub fn set_vlan(id: u16) -> Self {
        match id {
            ..VLAN_PRESENT => Self::set(Field::VlanVid, VLAN_PRESENT | id),
            _ => Self::load(Field::VlanVid.into(), id),
        }
    }

    /// A [`Action::Move`] between fields or subfields.
    pub fn copy(src: impl Into<Subfield>, dst: impl Into<Subfield>) -> Self {
        Self::Move { src: src.into(), dst: dst.into() }
    }

    /// A note, padded with zeros as the switch will report it.
    pub fn note(data: impl Into<Vec<u8>>) -> Self {
        let mut data = data.into();
        data.resize((data.len() + 2).next_multiple_of(8) - 2, 0);
        Self::Note(data)
    }
}

/// Standard action types.
mod standard {
    pub const OUTPUT: u16 = 0;
    pub const PUSH_VLAN: u16 = 17;
    pub const POP_VLAN: u16 = 18;
    pub const SET_QUEUE: u16 = 21;
    pub const GROUP: u16 = 22;
    pub const DEC_TTL: u16 = 24;
    pub const SET_FIELD: u16 = 25;
    pub const EXPERIMENTER: u16 = 0xffff;
}

/// Subtypes of the Nicira experimenter action.
mod nicira {
    pub const MOVE: u16 = 6;
    pub const LOAD: u16 = 7;
    pub const NOTE: u16 = 8;
    pub const MULTIPATH: u16 = 10;
    pub const BUNDLE_LOAD: u16 = 13;
    pub const RESUBMIT: u16 = 14;
    pub const OUTPUT_REG: u16 = 15;
    pub const LEARN: u16 = 16;
    pub const EXIT: u16 = 17;
    pub const STACK_PUSH: u16 = 27;
    pub const STACK_POP: u16 = 28;
    pub const LOAD2: u16 = 33;
    pub const CONJUNCTION: u16 = 34;
    pub const CT: u16 = 35;
    pub const NAT: u16 = 36;
    pub const CONTROLLER2: u16 = 37;
    pub const OUTPUT_TRUNC: u16 = 39;
    pub const CLONE: u16 = 42;
    pub const CT_CLEAR: u16 = 43;
    pub const RESUBMIT_CT: u16 = 44;
    pub const LEARN2: u16 = 45;
    pub const CHECK_PKT_LARGER: u16 = 49;
}

/// Properties of the controller action.
mod controller_property {
    pub const MAX_LEN: u16 = 0;
    pub const USERDATA: u16 = 3;
    pub const PAUSE: u16 = 4;
    pub const METER_ID: u16 = 5;
}
