//! Actions that pick one of several links or ports.

use bytes::{BufMut, BytesMut};
use strum::{Display, FromRepr, IntoStaticStr, VariantArray};

use crate::error::require;
use crate::wire::{Decoded, Encoded, Reader, Writer, checked_length};
use crate::{Field, Subfield, port};

/// What of a packet is hashed.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, FromRepr, IntoStaticStr, VariantArray,
)]
#[repr(u16)]
#[strum(serialize_all = "snake_case")]
pub enum HashFields {
    EthSrc = 0,
    SymmetricL4 = 1,
    #[strum(serialize = "symmetric_l3l4")]
    SymmetricL3L4 = 2,
    #[strum(serialize = "symmetric_l3l4+udp")]
    SymmetricL3L4Udp = 3,
    NwSrc = 4,
    NwDst = 5,
    SymmetricL3 = 6,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, FromRepr, IntoStaticStr, VariantArray,
)]
#[repr(u16)]
#[strum(serialize_all = "snake_case")]
pub enum MultipathAlgorithm {
    ModuloN = 0,
    HashThreshold = 1,
    Hrw = 2,
    IterHash = 3,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, FromRepr, IntoStaticStr, VariantArray,
)]
#[repr(u16)]
#[strum(serialize_all = "snake_case")]
pub enum BundleAlgorithm {
    ActiveBackup = 0,
    Hrw = 1,
}

/// Stores a number below `links` in `dst`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Multipath {
    pub fields: HashFields,
    pub basis: u16,
    pub algorithm: MultipathAlgorithm,
    /// From 1 to 65,536.
    pub links: u32,
    pub arg: u32,
    pub dst: Subfield,
}

impl Multipath {
    pub(super) fn put(&self, out: &mut BytesMut) -> Encoded {
        require!((1..=65_536).contains(&self.links), "multipath takes 1 to 65,536 links, not {}", self.links);
        for number in [self.fields as u16, self.basis, 0, self.algorithm as u16, (self.links - 1) as u16] {
            out.put_u16(number);
        }
        out.put_u32(self.arg);
        out.zeros(2);
        self.dst.put_range(out)?;
        self.dst.put_header(out)
    }

    pub(super) fn read(mut body: Reader) -> Decoded<Self> {
        Ok(Self {
            fields: HashFields::from_repr(body.u16()?).ok_or("it has an unknown HashFields")?,
            basis: body.u16()?,
            algorithm: MultipathAlgorithm::from_repr(body.skip(2)?.u16()?)
                .ok_or("it has an unknown MultipathAlgorithm")?,
            links: u32::from(body.u16()?) + 1,
            arg: body.u32()?,
            dst: Subfield::read(body.skip(2)?)?,
        })
    }
}

/// Stores the number of a live member in `dst`, or 0xffff if none is live.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BundleLoad {
    pub fields: HashFields,
    pub basis: u16,
    pub algorithm: BundleAlgorithm,
    /// At least 16 bits.
    pub dst: Subfield,
    pub members: Vec<u32>,
}

impl BundleLoad {
    pub(super) fn put(&self, out: &mut BytesMut) -> Encoded {
        for number in [self.algorithm as u16, self.fields as u16, self.basis] {
            out.put_u16(number);
        }
        Subfield::whole(Field::InPort).put_header(out)?;
        out.put_u16(checked_length(self.members.len())?);
        self.dst.put_range(out)?;
        self.dst.put_header(out)?;
        out.zeros(4);
        for &member in &self.members {
            out.put_u16(port::narrow(member)?);
        }
        Ok(())
    }

    pub(super) fn read(mut body: Reader) -> Decoded<Self> {
        let algorithm = BundleAlgorithm::from_repr(body.u16()?).ok_or("it has an unknown BundleAlgorithm")?;
        let (fields, basis) =
            (HashFields::from_repr(body.u16()?).ok_or("it has an unknown HashFields")?, body.u16()?);
        let count = body.skip(4)?.u16()?;
        let dst = Subfield::read(&mut body)?;
        body.skip(4)?;
        let members = (0..count).map(|_| body.u16().map(port::widen)).collect::<Decoded<_>>()?;
        Ok(Self { fields, basis, algorithm, dst, members })
    }
}
