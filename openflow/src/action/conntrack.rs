//! Connection tracking and address translation.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bytes::{BufMut, BytesMut};
use strum::{Display, FromRepr, IntoStaticStr, VariantArray};

use super::{Action, UNSUPPORTED};
use crate::Subfield;
use crate::error::require;
use crate::table::check_table;
use crate::wire::{Decoded, Encoded, Reader, Writer};

const COMMIT: u16 = 1;
const FORCE: u16 = 2;
const NO_TABLE: u8 = 0xff;

/// Sends the packet through the connection tracker.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ct {
    pub commit: bool,
    /// Replaces a connection that runs the other way. Needs `commit`.
    pub force: bool,
    pub zone: Zone,
    /// Where a copy of the packet carries on, with its connection's state.
    pub table: Option<u8>,
    pub alg: Option<Alg>,
    /// An [`Action::Nat`], and writes to `ct_mark` and `ct_label`.
    pub actions: Vec<Action>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Zone {
    Immediate(u16),
    /// Read from a range of 16 bits.
    Field(Subfield),
}

impl Default for Zone {
    fn default() -> Self {
        Self::Immediate(0)
    }
}

/// A helper that follows a protocol's related connections.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, FromRepr, IntoStaticStr, VariantArray,
)]
#[repr(u16)]
#[strum(serialize_all = "snake_case")]
pub enum Alg {
    Ftp = 21,
    Tftp = 69,
}

impl Ct {
    /// Writes all that comes before the nested actions.
    pub(super) fn put_options(&self, out: &mut BytesMut) -> Encoded {
        require!(self.commit || !self.force, "ct(force) needs commit");
        out.put_u16(u16::from(self.commit) * COMMIT + u16::from(self.force) * FORCE);
        match self.zone {
            Zone::Immediate(zone) => out.uint(zone.into(), 6),
            Zone::Field(src) => {
                require!(src.bits == 16, "a zone has 16 bits, not {}", src.bits);
                src.put_header(out)?;
                src.put_range(out)?;
            }
        }
        self.table.map_or(Ok(()), check_table)?;
        out.put_u8(self.table.unwrap_or(NO_TABLE));
        out.zeros(3);
        out.put_u16(self.alg.map_or(0, |alg| alg as u16));
        Ok(())
    }

    pub(super) fn read(
        mut body: Reader,
        read_actions: impl FnOnce(Reader) -> Decoded<Vec<Action>>,
    ) -> Decoded<Self> {
        let flags = body.u16()?;
        if flags & !(COMMIT | FORCE) != 0 {
            return Err(UNSUPPORTED);
        }
        Ok(Self {
            commit: flags & COMMIT != 0,
            force: flags & FORCE != 0,
            zone: match (body.u32()?, body.u16()?) {
                (0, zone) => Zone::Immediate(zone),
                (header, range) => Zone::Field(Subfield::from_range(header, range)?),
            },
            table: Some(body.u8()?).filter(|&table| table != NO_TABLE),
            alg: Some(body.skip(3)?.u16()?)
                .filter(|&alg| alg != 0)
                .map(|code| Alg::from_repr(code).ok_or("it has an unknown Alg"))
                .transpose()?,
            actions: read_actions(body)?,
        })
    }
}

/// Translates addresses. The default applies what the connection already has.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Nat {
    pub direction: Option<NatDirection>,
    /// The first and last address. Needs `direction`.
    pub addresses: Option<(IpAddr, IpAddr)>,
    /// The first and last port. Like the flags, it needs `addresses`.
    pub ports: Option<(u16, u16)>,
    pub persistent: bool,
    pub hash: bool,
    pub random: bool,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, FromRepr, IntoStaticStr, VariantArray,
)]
#[repr(u16)]
#[strum(serialize_all = "snake_case")]
pub enum NatDirection {
    Src = 1,
    Dst = 2,
}

const DIRECTION: u16 = 3;
const PERSISTENT: u16 = 4;
const HASH: u16 = 8;
const RANDOM: u16 = 16;

// Each says that a range's first value follows. The next bit says that its last does too.
const HAS_IPV4: u16 = 1;
const HAS_IPV6: u16 = 4;
const HAS_PORTS: u16 = 16;

impl Nat {
    pub fn src(address: IpAddr) -> Self {
        Self { direction: Some(NatDirection::Src), addresses: Some((address, address)), ..Self::default() }
    }

    pub fn dst(address: IpAddr) -> Self {
        Self { direction: Some(NatDirection::Dst), ..Self::src(address) }
    }

    pub(super) fn put(&self, out: &mut BytesMut) -> Encoded {
        let options = u16::from(self.persistent) * PERSISTENT
            + u16::from(self.hash) * HASH
            + u16::from(self.random) * RANDOM;
        require!(
            self.direction.is_some() || self.addresses.is_none(),
            "nat with an address needs src or dst"
        );
        require!(
            self.addresses.is_some() || (self.ports.is_none() && options == 0),
            "nat ports and flags need an address"
        );
        require!(!(self.hash && self.random), "nat takes hash or random, not both");

        let addresses: Option<(u16, usize, u128, u128)> = match self.addresses {
            None => None,
            Some((IpAddr::V4(first), IpAddr::V4(last))) => {
                Some((HAS_IPV4, 4, first.to_bits().into(), last.to_bits().into()))
            }
            Some((first, last)) => {
                let (IpAddr::V6(first), IpAddr::V6(last)) = (first, last) else {
                    return Err(crate::EncodeError::Invalid("a nat range mixes IPv4 and IPv6".into()));
                };
                Some((HAS_IPV6, 16, first.into(), last.into()))
            }
        };
        let ports = self.ports.map(|(first, last)| (HAS_PORTS, 2, first.into(), last.into()));

        let (mut present, mut ranges) = (0, BytesMut::new());
        for (bit, width, first, last) in addresses.into_iter().chain(ports) {
            // The switch takes zero for "absent", and would leave it out of its dump.
            require!(
                0 < first && first <= last,
                "a nat range must start above zero, and not end before it starts"
            );
            present |= bit;
            ranges.uint(first, width);
            if last != first {
                present |= bit << 1;
                ranges.uint(last, width);
            }
        }
        out.zeros(2);
        out.put_u16(self.direction.map_or(0, |direction| direction as u16) | options);
        out.put_u16(present);
        out.put_slice(&ranges);
        Ok(())
    }

    pub(super) fn read(mut body: Reader) -> Decoded<Self> {
        let (flags, present) = (body.skip(2)?.u16()?, body.u16()?);
        let mut range = |bit: u16, width| -> Decoded<_> {
            if present & bit == 0 {
                return Ok(None);
            }
            let first = body.uint(width)?;
            Ok(Some((first, if present & bit << 1 == 0 { first } else { body.uint(width)? })))
        };
        let ipv4 = |bits: u128| IpAddr::from(Ipv4Addr::from(bits as u32));
        let ipv6 = |bits: u128| IpAddr::from(Ipv6Addr::from(bits));
        Ok(Self {
            direction: Some(flags & DIRECTION)
                .filter(|&bits| bits != 0)
                .map(|code| NatDirection::from_repr(code).ok_or("it has an unknown NatDirection"))
                .transpose()?,
            addresses: match (range(HAS_IPV4, 4)?, range(HAS_IPV6, 16)?) {
                (Some(_), Some(_)) => return Err(UNSUPPORTED),
                (Some((first, last)), None) => Some((ipv4(first), ipv4(last))),
                (None, range) => range.map(|(first, last)| (ipv6(first), ipv6(last))),
            },
            ports: range(HAS_PORTS, 2)?.map(|(first, last)| (first as u16, last as u16)),
            persistent: flags & PERSISTENT != 0,
            hash: flags & HASH != 0,
            random: flags & RANDOM != 0,
        })
    }
}
