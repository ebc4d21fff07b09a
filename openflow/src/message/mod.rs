//! Messages and their framing. Each can be both written and read, so a test can play the switch.

mod codec;
mod conntrack;
mod modify;
mod monitor;
mod multipart;
mod packet;
mod ports;
mod session;
mod switch_error;
mod usage;

use bytes::{BufMut, Bytes, BytesMut};

pub use conntrack::{CtFlush, CtTuple, IcmpTuple};
pub use modify::{BundleOp, FlowFilter, FlowMod, FlowRemoved, GroupMod, MeterMod};
pub use monitor::{FlowChange, FlowUpdate};
pub use multipart::{Description, FlowStats, MultipartReply, MultipartRequest, TableStats};
pub use packet::{PacketIn, PacketInFormat, PacketOut};
pub use ports::{PortDesc, PortReason, PortStats};
pub use session::{Features, Hello, Role};
pub use switch_error::{ErrorCode, SwitchError};
pub use usage::Usage;

use crate::wire::Reader;
use crate::{EncodeError, FramingError};

/// OpenFlow 1.3, as a header spells it.
pub const VERSION: u8 = 4;
const HEADER_LENGTH: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    Hello(Hello),
    Error(SwitchError),
    EchoRequest(Bytes),
    EchoReply(Bytes),
    FeaturesRequest,
    FeaturesReply(Features),
    /// A service connection gets no packet-in or port status until `miss_send_len` is above zero.
    SetConfig {
        flags: u16,
        miss_send_len: u16,
    },
    FlowMod(FlowMod),
    GroupMod(GroupMod),
    MeterMod(MeterMod),
    MultipartRequest(MultipartRequest),
    /// With `more`, another part follows under the same xid.
    MultipartReply {
        more: bool,
        body: MultipartReply,
    },
    BarrierRequest,
    BarrierReply,
    /// Bundles are always atomic and ordered.
    BundleControl {
        id: u32,
        op: BundleOp,
    },
    /// Holds a flow mod, group mod or packet-out. One that the switch refuses here does not fail the
    /// commit, so send a barrier and look for errors first.
    BundleAdd {
        id: u32,
        message: Box<Message>,
    },
    RoleRequest {
        role: Role,
        generation_id: u64,
    },
    RoleReply {
        role: Role,
        generation_id: u64,
    },
    /// The switch changed this connection's role, as when another became master.
    RoleStatus {
        role: Role,
        reason: u8,
        generation_id: u64,
    },
    SetPacketInFormat(PacketInFormat),
    PacketIn(PacketIn),
    /// Continues the pipeline that a controller action paused.
    Resume(PacketIn),
    PacketOut(PacketOut),
    PortStatus {
        reason: PortReason,
        port: PortDesc,
    },
    FlowRemoved(FlowRemoved),
    CtFlushZone(u16),
    CtFlush(CtFlush),
    /// A well-framed message that is not known here, or is malformed. The connection can go on.
    Unknown {
        kind: u8,
        body: Bytes,
        problem: &'static str,
    },
}

impl Message {
    /// Appends the message. After an error, `out` is as it was.
    pub fn encode(&self, xid: u32, out: &mut BytesMut) -> Result<(), EncodeError> {
        let start = out.len();
        codec::put(self, xid, out).inspect_err(|_| out.truncate(start))
    }

    /// Takes one message and its xid from the front of `input`, or returns `None` until all of it is
    /// there. A message is at most 65,535 bytes.
    pub fn decode(input: &mut BytesMut) -> Result<Option<(u32, Message)>, FramingError> {
        let Some(&[version, kind, high, low, xid @ ..]) = input.first_chunk::<HEADER_LENGTH>() else {
            return Ok(None);
        };
        // Only a hello, and the error that refuses one, come before the version is agreed.
        let negotiating = matches!(kind, kind::HELLO | kind::ERROR) && (1..0x20).contains(&version);
        if version != VERSION && !negotiating {
            return Err(FramingError::Version(version));
        }
        let length = u16::from_be_bytes([high, low]);
        if usize::from(length) < HEADER_LENGTH {
            return Err(FramingError::Length(length));
        }
        if input.len() < length.into() {
            return Ok(None);
        }
        let frame = input.split_to(length.into());
        let mut body = Reader(&frame[HEADER_LENGTH..]);
        let message = codec::read(version, kind, body).unwrap_or_else(|problem| Message::Unknown {
            kind,
            body: body.rest(),
            problem,
        });
        Ok(Some((u32::from_be_bytes(xid), message)))
    }
}

fn put_header(kind: u8, length: u16, xid: u32, out: &mut BytesMut) {
    out.put_slice(&[VERSION, kind]);
    out.put_u16(length);
    out.put_u32(xid);
}

mod kind {
    pub const HELLO: u8 = 0;
    pub const ERROR: u8 = 1;
    pub const ECHO_REQUEST: u8 = 2;
    pub const ECHO_REPLY: u8 = 3;
    pub const EXPERIMENTER: u8 = 4;
    pub const FEATURES_REQUEST: u8 = 5;
    pub const FEATURES_REPLY: u8 = 6;
    pub const SET_CONFIG: u8 = 9;
    pub const PACKET_IN: u8 = 10;
    pub const FLOW_REMOVED: u8 = 11;
    pub const PORT_STATUS: u8 = 12;
    pub const PACKET_OUT: u8 = 13;
    pub const FLOW_MOD: u8 = 14;
    pub const GROUP_MOD: u8 = 15;
    pub const MULTIPART_REQUEST: u8 = 18;
    pub const MULTIPART_REPLY: u8 = 19;
    pub const BARRIER_REQUEST: u8 = 20;
    pub const BARRIER_REPLY: u8 = 21;
    pub const ROLE_REQUEST: u8 = 24;
    pub const ROLE_REPLY: u8 = 25;
    pub const METER_MOD: u8 = 29;
}

/// Experimenter messages, by vendor and subtype.
mod extension {
    use crate::wire::{NICIRA, ONF};

    pub const SET_PACKET_IN_FORMAT: (u32, u32) = (NICIRA, 16);
    pub const RESUME: (u32, u32) = (NICIRA, 28);
    pub const CT_FLUSH_ZONE: (u32, u32) = (NICIRA, 29);
    pub const PACKET_IN2: (u32, u32) = (NICIRA, 30);
    pub const CT_FLUSH: (u32, u32) = (NICIRA, 32);
    pub const ROLE_STATUS: (u32, u32) = (ONF, 1911);
    pub const BUNDLE_CONTROL: (u32, u32) = (ONF, 2300);
    pub const BUNDLE_ADD: (u32, u32) = (ONF, 2301);
}
