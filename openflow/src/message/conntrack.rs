//! Flushing tracked connections.

use std::net::{IpAddr, Ipv6Addr};

use bytes::{BufMut, BytesMut};

use crate::error::require;
use crate::wire::{Decoded, Encoded, Reader, Writer};

const ORIGINAL: u16 = 0;
const REPLY: u16 = 1;
const ZONE: u16 = 2;

const SRC: u16 = 0;
const DST: u16 = 1;
const SRC_PORT: u16 = 2;
const DST_PORT: u16 = 3;
const ICMP_ID: u16 = 4;
const ICMP_TYPE: u16 = 5;
const ICMP_CODE: u16 = 6;

/// Flushes the connections that agree with all that is given. The default flushes every one.
/// Needs Open vSwitch 3.1.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CtFlush {
    pub zone: Option<u16>,
    /// Zero is any. Ports and ICMP fields need a protocol.
    pub ip_proto: u8,
    pub original: CtTuple,
    pub reply: CtTuple,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CtTuple {
    pub src: Option<IpAddr>,
    pub dst: Option<IpAddr>,
    pub src_port: Option<u16>,
    pub dst_port: Option<u16>,
    pub icmp: Option<IcmpTuple>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IcmpTuple {
    pub id: u16,
    pub kind: u8,
    pub code: u8,
}

fn put_u16_property(kind: u16, value: u16, out: &mut BytesMut) -> Encoded {
    out.property(kind, &(u32::from(value) << 16).to_be_bytes())
}

impl CtFlush {
    pub(super) fn put(&self, out: &mut BytesMut) -> Encoded {
        out.put_u8(self.ip_proto);
        out.zeros(7);
        for (kind, tuple) in [(ORIGINAL, &self.original), (REPLY, &self.reply)] {
            let addresses_only = CtTuple { src: tuple.src, dst: tuple.dst, ..CtTuple::default() };
            require!(
                self.ip_proto != 0 || *tuple == addresses_only,
                "to flush by port or ICMP field, give a protocol"
            );
            if *tuple != CtTuple::default() {
                out.record(kind, |out| tuple.put(out))?;
            }
        }
        self.zone.map_or(Ok(()), |zone| put_u16_property(ZONE, zone, out))
    }

    pub(super) fn read(mut body: Reader) -> Decoded<Self> {
        let mut flush = Self { ip_proto: body.u8()?, ..Self::default() };
        body.skip(7)?;
        while !body.is_empty() {
            match body.property()? {
                (ORIGINAL, value) => flush.original = CtTuple::read(value)?,
                (REPLY, value) => flush.reply = CtTuple::read(value)?,
                (ZONE, mut value) => flush.zone = Some(value.u16()?),
                _ => return Err("it flushes by an unknown property"),
            }
        }
        Ok(flush)
    }
}

impl CtTuple {
    fn put(&self, out: &mut BytesMut) -> Encoded {
        out.zeros(4);
        for (kind, address) in [(SRC, self.src), (DST, self.dst)] {
            match address {
                Some(IpAddr::V4(address)) => out.property(kind, &address.to_ipv6_mapped().octets())?,
                Some(IpAddr::V6(address)) => out.property(kind, &address.octets())?,
                None => {}
            }
        }
        let id = self.icmp.map(|icmp| icmp.id);
        for (kind, number) in [(SRC_PORT, self.src_port), (DST_PORT, self.dst_port), (ICMP_ID, id)] {
            number.map_or(Ok(()), |number| put_u16_property(kind, number, out))?;
        }
        if let Some(icmp) = self.icmp {
            out.property(ICMP_TYPE, &[icmp.kind])?;
            out.property(ICMP_CODE, &[icmp.code])?;
        }
        Ok(())
    }

    fn read(mut body: Reader) -> Decoded<Self> {
        let mut tuple = Self::default();
        body.skip(4)?;
        while !body.is_empty() {
            let (kind, mut value) = body.property()?;
            match kind {
                SRC => tuple.src = Some(Ipv6Addr::from(value.array::<16>()?).to_canonical()),
                DST => tuple.dst = Some(Ipv6Addr::from(value.array::<16>()?).to_canonical()),
                SRC_PORT => tuple.src_port = Some(value.u16()?),
                DST_PORT => tuple.dst_port = Some(value.u16()?),
                ICMP_ID => tuple.icmp.get_or_insert_default().id = value.u16()?,
                ICMP_TYPE => tuple.icmp.get_or_insert_default().kind = value.u8()?,
                ICMP_CODE => tuple.icmp.get_or_insert_default().code = value.u8()?,
                _ => return Err("it flushes by an unknown property"),
            }
        }
        Ok(tuple)
    }
}
