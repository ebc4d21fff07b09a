//! Actions that pick one of several links or ports.

use bytes::{BufMut, BytesMut};

use crate::error::require;
use crate::wire::{Decoded, Encoded, Reader, Writer, checked_length, coded};
use crate::{Field, Subfield, port};

coded! {
    /// What of a packet is hashed.
    HashFields: u16 {
        EthSrc = 0 "eth_src",
        SymmetricL4 = 1 "symmetric_l4",
        SymmetricL3L4 = 2 "symmetric_l3l4",
        SymmetricL3L4Udp = 3 "symmetric_l3l4+udp",
        NwSrc = 4 "nw_src",
        NwDst = 5 "nw_dst",
        SymmetricL3 = 6 "symmetric_l3",
    }
}

coded! {
    MultipathAlgorithm: u16 {
        ModuloN = 0 "modulo_n",
        HashThreshold = 1 "hash_threshold",
        Hrw = 2 "hrw",
        IterHash = 3 "iter_hash",
    }
}

coded! {
    BundleAlgorithm: u16 { ActiveBackup = 0 "active_backup", Hrw = 1 "hrw" }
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
            fields: HashFields::from_code(body.u16()?)?,
            basis: body.u16()?,
            algorithm: MultipathAlgorithm::from_code(body.skip(2)?.u16()?)?,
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
        let algorithm = BundleAlgorithm::from_code(body.u16()?)?;
        let (fields, basis) = (HashFields::from_code(body.u16()?)?, body.u16()?);
        let count = body.skip(4)?.u16()?;
        let dst = Subfield::read(&mut body)?;
        body.skip(4)?;
        let members = (0..count).map(|_| body.u16().map(port::widen)).collect::<Decoded<_>>()?;
        Ok(Self { fields, basis, algorithm, dst, members })
    }
}
