//! A switch's ports.

use std::time::Duration;

use bytes::{BufMut, BytesMut};
use strum::FromRepr;

use crate::wire::{Decoded, Reader, Writer, put_duration, read_duration};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, FromRepr)]
#[repr(u8)]
pub enum PortReason {
    Add = 0,
    Delete = 1,
    Modify = 2,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PortDesc {
    pub number: u32,
    pub mac: [u8; 6],
    /// Cut to 15 bytes.
    pub name: String,
    pub config: u32,
    pub state: u32,
    /// This and the next three are bitmaps of link features.
    pub current: u32,
    pub advertised: u32,
    pub supported: u32,
    pub peer: u32,
    pub current_kbps: u32,
    pub max_kbps: u32,
}

impl PortDesc {
    /// In `config`.
    pub const PORT_DOWN: u32 = 1;
    /// In `config`.
    pub const NO_RECV: u32 = 1 << 2;
    /// In `config`.
    pub const NO_FWD: u32 = 1 << 5;
    /// In `state`.
    pub const LINK_DOWN: u32 = 1;
    /// In `state`. A tunnel loses it when BFD goes down.
    pub const LIVE: u32 = 4;

    pub(super) fn put(&self, out: &mut BytesMut) {
        out.put_u32(self.number);
        out.zeros(4);
        out.put_slice(&self.mac);
        out.zeros(2);
        out.text(&self.name, 16);
        out.put_u32(self.config);
        out.put_u32(self.state);
        out.put_u32(self.current);
        out.put_u32(self.advertised);
        out.put_u32(self.supported);
        out.put_u32(self.peer);
        out.put_u32(self.current_kbps);
        out.put_u32(self.max_kbps);
    }

    pub(super) fn read(body: &mut Reader) -> Decoded<Self> {
        Ok(Self {
            number: body.u32()?,
            mac: body.skip(4)?.array()?,
            name: body.skip(2)?.text(16)?,
            config: body.u32()?,
            state: body.u32()?,
            current: body.u32()?,
            advertised: body.u32()?,
            supported: body.u32()?,
            peer: body.u32()?,
            current_kbps: body.u32()?,
            max_kbps: body.u32()?,
        })
    }
}

/// A counter that the port lacks is `u64::MAX`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PortStats {
    pub number: u32,
    pub rx_packets: u64,
    pub tx_packets: u64,
    pub rx_bytes: u64,
    pub tx_bytes: u64,
    pub rx_dropped: u64,
    pub tx_dropped: u64,
    pub rx_errors: u64,
    pub tx_errors: u64,
    pub rx_frame_errors: u64,
    pub rx_overrun_errors: u64,
    pub rx_crc_errors: u64,
    pub collisions: u64,
    pub duration: Duration,
}

impl PortStats {
    pub(super) fn put(&self, out: &mut BytesMut) {
        out.put_u32(self.number);
        out.zeros(4);
        out.put_u64(self.rx_packets);
        out.put_u64(self.tx_packets);
        out.put_u64(self.rx_bytes);
        out.put_u64(self.tx_bytes);
        out.put_u64(self.rx_dropped);
        out.put_u64(self.tx_dropped);
        out.put_u64(self.rx_errors);
        out.put_u64(self.tx_errors);
        out.put_u64(self.rx_frame_errors);
        out.put_u64(self.rx_overrun_errors);
        out.put_u64(self.rx_crc_errors);
        out.put_u64(self.collisions);
        put_duration(self.duration, out);
    }

    pub(super) fn read(body: &mut Reader) -> Decoded<Self> {
        Ok(Self {
            number: body.u32()?,
            rx_packets: body.skip(4)?.u64()?,
            tx_packets: body.u64()?,
            rx_bytes: body.u64()?,
            tx_bytes: body.u64()?,
            rx_dropped: body.u64()?,
            tx_dropped: body.u64()?,
            rx_errors: body.u64()?,
            tx_errors: body.u64()?,
            rx_frame_errors: body.u64()?,
            rx_overrun_errors: body.u64()?,
            rx_crc_errors: body.u64()?,
            collisions: body.u64()?,
            duration: read_duration(body)?,
        })
    }
}
