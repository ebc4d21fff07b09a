//! Rate limits.

use bytes::{BufMut, BytesMut};
use strum::{Display, FromRepr, IntoStaticStr, VariantArray};

use crate::wire::{Decoded, Encoded, Reader, Writer};

const BURST: u16 = 4;
const STATS: u16 = 8;
const DROP: u16 = 1;

/// Kilobits or packets, per second for a rate.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, FromRepr, IntoStaticStr, VariantArray,
)]
#[repr(u16)]
#[strum(serialize_all = "snake_case")]
pub enum MeterUnit {
    Kbps = 1,
    Pktps = 2,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Meter {
    /// From 1.
    pub id: u32,
    pub unit: MeterUnit,
    /// Whether the bands' burst sizes apply. If not, the switch picks them.
    pub burst: bool,
    pub stats: bool,
    pub bands: Vec<Band>,
}

/// Drops what exceeds `rate`. Open vSwitch has no other kind of band.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Band {
    pub rate: u32,
    pub burst_size: u32,
}

impl Meter {
    /// In a delete, every meter.
    pub const ALL: u32 = 0xffff_ffff;

    /// A meter with one band, and with statistics.
    pub fn new(id: u32, unit: MeterUnit, rate: u32, burst_size: Option<u32>) -> Self {
        let bands = vec![Band { rate, burst_size: burst_size.unwrap_or(0) }];
        Self { id, unit, burst: burst_size.is_some(), stats: true, bands }
    }

    /// Writes what follows the command of a meter mod, or the length of a configuration.
    pub(crate) fn put(&self, out: &mut BytesMut) -> Encoded {
        out.put_u16(self.unit as u16 + u16::from(self.burst) * BURST + u16::from(self.stats) * STATS);
        out.put_u32(self.id);
        self.bands.iter().try_for_each(|band| {
            out.record(DROP, |out| {
                out.put_u32(band.rate);
                out.put_u32(band.burst_size);
                Ok(())
            })
        })
    }

    pub(crate) fn read(mut body: Reader) -> Decoded<Self> {
        let flags = body.u16()?;
        Ok(Self {
            id: body.u32()?,
            // With neither unit given, the switch counts kilobits.
            unit: MeterUnit::from_repr((flags & !(BURST | STATS)).max(1))
                .ok_or("it has an unknown MeterUnit")?,
            burst: flags & BURST != 0,
            stats: flags & STATS != 0,
            bands: body.list(|body| match body.property()? {
                (DROP, mut band) => {
                    // A switch reports the size that it picked, which is no part of what was asked.
                    let (rate, size) = (band.u32()?, band.u32()?);
                    Ok(Band { rate, burst_size: if flags & BURST == 0 { 0 } else { size } })
                }
                _ => Err("a meter band does something other than drop"),
            })?,
        })
    }
}
