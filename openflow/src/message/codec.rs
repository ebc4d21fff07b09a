//! Pairs each message with its type on the wire.

use bytes::{BufMut, BytesMut};

use super::modify::{BUNDLE_FLAGS, put_bundle_add_header};
use super::*;
use crate::error::require;
use crate::wire::{Decoded, Encoded, Writer};

pub fn put(message: &Message, xid: u32, out: &mut BytesMut) -> Encoded {
    let start = out.len();
    let mut frame = Frame { xid, out };
    match message {
        Message::Hello(hello) => {
            hello.put(frame.begin(kind::HELLO))?;
            out[start] = hello.highest();
        }
        Message::Error(error) => error.put(frame.begin(kind::ERROR)),
        Message::EchoRequest(data) => frame.begin(kind::ECHO_REQUEST).put_slice(data),
        Message::EchoReply(data) => frame.begin(kind::ECHO_REPLY).put_slice(data),
        Message::FeaturesRequest => put_header(kind::FEATURES_REQUEST, 0, xid, out),
        Message::FeaturesReply(features) => features.put(frame.begin(kind::FEATURES_REPLY)),
        Message::SetConfig { flags, miss_send_len } => {
            frame.begin(kind::SET_CONFIG).put_u16(*flags);
            out.put_u16(*miss_send_len);
        }
        Message::FlowMod(change) => change.put_message(xid, out)?,
        Message::GroupMod(change) => change.put(frame.begin(kind::GROUP_MOD))?,
        Message::MeterMod(change) => change.put(frame.begin(kind::METER_MOD))?,
        Message::MultipartRequest(request) => request.put(frame.begin(kind::MULTIPART_REQUEST))?,
        Message::MultipartReply { more, body } => body.put(*more, frame.begin(kind::MULTIPART_REPLY))?,
        Message::BarrierRequest => put_header(kind::BARRIER_REQUEST, 0, xid, out),
        Message::BarrierReply => put_header(kind::BARRIER_REPLY, 0, xid, out),
        Message::BundleControl { id, op } => {
            frame.extend(extension::BUNDLE_CONTROL).put_u32(*id);
            out.put_u16(*op as u16);
            out.put_u16(BUNDLE_FLAGS);
        }
        Message::BundleAdd { id, message } => {
            require!(
                matches!(**message, Message::FlowMod(_) | Message::GroupMod(_) | Message::PacketOut(_)),
                "a bundle holds only flow mods, group mods and packet-outs; send this message by itself"
            );
            put_bundle_add_header(*id, 0, xid, out);
            put(message, xid, out)?;
        }
        Message::RoleRequest { role, generation_id } => {
            role.put(0, *generation_id, frame.begin(kind::ROLE_REQUEST))
        }
        Message::RoleReply { role, generation_id } => {
            role.put(0, *generation_id, frame.begin(kind::ROLE_REPLY))
        }
        Message::RoleStatus { role, reason, generation_id } => {
            role.put(*reason, *generation_id, frame.extend(extension::ROLE_STATUS))
        }
        Message::SetPacketInFormat(format) => {
            frame.extend(extension::SET_PACKET_IN_FORMAT).put_u32(*format as u32)
        }
        Message::PacketIn(packet) => match packet.format {
            PacketInFormat::Standard => packet.put_standard(frame.begin(kind::PACKET_IN))?,
            PacketInFormat::Nxt2 => packet.put_properties(frame.extend(extension::PACKET_IN2))?,
        },
        Message::Resume(packet) => packet.put_properties(frame.extend(extension::RESUME))?,
        Message::PacketOut(packet) => packet.put(frame.begin(kind::PACKET_OUT))?,
        Message::PortStatus { reason, port } => {
            frame.begin(kind::PORT_STATUS).put_u8(*reason as u8);
            out.zeros(7);
            port.put(out);
        }
        Message::FlowRemoved(removed) => removed.put(frame.begin(kind::FLOW_REMOVED))?,
        Message::CtFlushZone(zone) => frame.extend(extension::CT_FLUSH_ZONE).put_u64((*zone).into()),
        Message::CtFlush(flush) => flush.put(frame.extend(extension::CT_FLUSH))?,
        Message::Unknown { kind, body, .. } => frame.begin(*kind).put_slice(body),
    }
    out.set_length(start, 2)
}

/// Writes a header whose length is set afterwards.
struct Frame<'a> {
    xid: u32,
    out: &'a mut BytesMut,
}

impl Frame<'_> {
    fn begin(&mut self, kind: u8) -> &mut BytesMut {
        put_header(kind, 0, self.xid, self.out);
        self.out
    }

    fn extend(&mut self, (vendor, subtype): (u32, u32)) -> &mut BytesMut {
        self.begin(kind::EXPERIMENTER).put_u32(vendor);
        self.out.put_u32(subtype);
        self.out
    }
}

pub fn read(version: u8, kind: u8, mut body: Reader) -> Decoded<Message> {
    Ok(match kind {
        kind::HELLO => Message::Hello(Hello::read(version, body)?),
        kind::ERROR => Message::Error(SwitchError::read(body)?),
        kind::ECHO_REQUEST => Message::EchoRequest(body.rest()),
        kind::ECHO_REPLY => Message::EchoReply(body.rest()),
        kind::EXPERIMENTER => read_extension(body)?,
        kind::FEATURES_REQUEST => Message::FeaturesRequest,
        kind::FEATURES_REPLY => Message::FeaturesReply(Features::read(body)?),
        kind::SET_CONFIG => Message::SetConfig { flags: body.u16()?, miss_send_len: body.u16()? },
        kind::PACKET_IN => Message::PacketIn(PacketIn::read_standard(body)?),
        kind::FLOW_REMOVED => Message::FlowRemoved(FlowRemoved::read(body)?),
        kind::PORT_STATUS => Message::PortStatus {
            reason: PortReason::from_repr(body.u8()?).ok_or("it has an unknown PortReason")?,
            port: PortDesc::read(body.skip(7)?)?,
        },
        kind::PACKET_OUT => Message::PacketOut(PacketOut::read(body)?),
        kind::FLOW_MOD => Message::FlowMod(FlowMod::read(body)?),
        kind::GROUP_MOD => Message::GroupMod(GroupMod::read(body)?),
        kind::METER_MOD => Message::MeterMod(MeterMod::read(body)?),
        kind::MULTIPART_REQUEST => Message::MultipartRequest(MultipartRequest::read(body)?),
        kind::MULTIPART_REPLY => {
            let (more, body) = MultipartReply::read(body)?;
            Message::MultipartReply { more, body }
        }
        kind::BARRIER_REQUEST => Message::BarrierRequest,
        kind::BARRIER_REPLY => Message::BarrierReply,
        kind::ROLE_REQUEST => Message::RoleRequest {
            role: Role::from_repr(body.u32()?).ok_or("it has an unknown Role")?,
            generation_id: body.skip(4)?.u64()?,
        },
        kind::ROLE_REPLY => Message::RoleReply {
            role: Role::from_repr(body.u32()?).ok_or("it has an unknown Role")?,
            generation_id: body.skip(4)?.u64()?,
        },
        _ => return Err("its type is unknown"),
    })
}

fn read_extension(mut body: Reader) -> Decoded<Message> {
    Ok(match (body.u32()?, body.u32()?) {
        extension::SET_PACKET_IN_FORMAT => Message::SetPacketInFormat(
            PacketInFormat::from_repr(body.u32()?).ok_or("it has an unknown PacketInFormat")?,
        ),
        extension::PACKET_IN2 => Message::PacketIn(PacketIn::read_properties(body)?),
        extension::RESUME => Message::Resume(PacketIn::read_properties(body)?),
        extension::CT_FLUSH_ZONE => Message::CtFlushZone(body.skip(6)?.u16()?),
        extension::CT_FLUSH => Message::CtFlush(CtFlush::read(body)?),
        extension::ROLE_STATUS => Message::RoleStatus {
            role: Role::from_repr(body.u32()?).ok_or("it has an unknown Role")?,
            reason: body.u8()?,
            generation_id: body.skip(3)?.u64()?,
        },
        extension::BUNDLE_CONTROL => Message::BundleControl {
            id: body.u32()?,
            op: BundleOp::from_repr(body.u16()?).ok_or("it has an unknown BundleOp")?,
        },
        extension::BUNDLE_ADD => {
            let id = body.u32()?;
            let mut inner = body.skip(4)?.record(2)?;
            match inner.array::<HEADER_LENGTH>()? {
                [VERSION, kind @ (kind::FLOW_MOD | kind::GROUP_MOD | kind::PACKET_OUT), ..] => {
                    Message::BundleAdd { id, message: Box::new(read(VERSION, kind, inner)?) }
                }
                _ => return Err("it adds a message that a bundle cannot hold"),
            }
        }
        _ => return Err("its experimenter type is unknown"),
    })
}
