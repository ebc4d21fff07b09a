//! The error message, and names for its codes.

use std::fmt;

use bytes::{BufMut, Bytes, BytesMut};

use crate::wire::{Decoded, NICIRA, ONF, Reader};

const EXPERIMENTER: u16 = 0xffff;

/// The peer refused the message that had this one's xid.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{code}")]
pub struct SwitchError {
    pub code: ErrorCode,
    /// The start of the refused message, or text if a hello failed.
    pub data: Bytes,
}

/// Displays as the name that Open vSwitch logs, such as `OFPBMC_BAD_PREREQ`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ErrorCode {
    Standard { kind: u16, code: u16 },
    Experimenter { vendor: u32, code: u16 },
}

/// By type: the prefix of its names, then each name in order of code.
const STANDARD: &[(&str, &str)] = &[
    ("OFPHFC", "INCOMPATIBLE EPERM"),
    (
        "OFPBRC",
        "BAD_VERSION BAD_TYPE BAD_STAT BAD_VENDOR BAD_SUBTYPE EPERM BAD_LEN BUFFER_EMPTY \
         BUFFER_UNKNOWN BAD_TABLE_ID IS_SECONDARY BAD_PORT BAD_PACKET MULTIPART_BUFFER_OVERFLOW",
    ),
    (
        "OFPBAC",
        "BAD_TYPE BAD_LEN BAD_VENDOR BAD_VENDOR_TYPE BAD_OUT_PORT BAD_ARGUMENT EPERM TOO_MANY BAD_QUEUE \
         BAD_OUT_GROUP MATCH_INCONSISTENT UNSUPPORTED_ORDER BAD_TAG BAD_SET_TYPE BAD_SET_LEN \
         BAD_SET_ARGUMENT",
    ),
    (
        "OFPBIC",
        "UNKNOWN_INST UNSUP_INST BAD_TABLE_ID UNSUP_METADATA UNSUP_METADATA_MASK BAD_EXPERIMENTER \
         BAD_EXP_TYPE BAD_LEN EPERM",
    ),
    (
        "OFPBMC",
        "BAD_TYPE BAD_LEN BAD_TAG BAD_DL_ADDR_MASK BAD_NW_ADDR_MASK BAD_WILDCARDS BAD_FIELD BAD_VALUE \
         BAD_MASK BAD_PREREQ DUP_FIELD EPERM",
    ),
    ("OFPFMFC", "UNKNOWN TABLE_FULL BAD_TABLE_ID OVERLAP EPERM BAD_TIMEOUT BAD_COMMAND BAD_FLAGS"),
    (
        "OFPGMFC",
        "GROUP_EXISTS INVALID_GROUP WEIGHT_UNSUPPORTED OUT_OF_GROUPS OUT_OF_BUCKETS CHAINING_UNSUPPORTED \
         WATCH_UNSUPPORTED LOOP UNKNOWN_GROUP CHAINED_GROUP BAD_TYPE BAD_COMMAND BAD_BUCKET BAD_WATCH EPERM",
    ),
    ("OFPPMFC", "BAD_PORT BAD_HW_ADDR BAD_CONFIG BAD_ADVERTISE EPERM"),
    ("OFPTMFC", "BAD_TABLE BAD_CONFIG EPERM"),
    ("OFPQOFC", "BAD_PORT BAD_QUEUE EPERM"),
    ("OFPSCFC", "BAD_FLAGS BAD_LEN EPERM"),
    ("OFPRRFC", "STALE UNSUP BAD_ROLE"),
    (
        "OFPMMFC",
        "UNKNOWN METER_EXISTS INVALID_METER UNKNOWN_METER BAD_COMMAND BAD_FLAGS BAD_RATE BAD_BURST \
         BAD_BAND BAD_BAND_VALUE OUT_OF_METERS OUT_OF_BANDS",
    ),
];

/// Runs of codes: the vendor, the first code, the prefix, then each name in order.
const EXPERIMENTAL: &[(u32, u16, &str, &str)] = &[
    (
        ONF,
        2300,
        "OFPBFC",
        "UNKNOWN EPERM BAD_ID BUNDLE_EXIST BUNDLE_CLOSED OUT_OF_BUNDLES BAD_TYPE BAD_FLAGS MSG_BAD_LEN \
         MSG_BAD_XID MSG_UNSUP MSG_CONFLICT MSG_TOO_MANY MSG_FAILED TIMEOUT BUNDLE_IN_PROGRESS",
    ),
    (ONF, 2600, "OFPBIC", "DUP_INST"),
    (ONF, 4250, "OFPBAC", "BAD_SET_MASK"),
    (NICIRA, 2, "NXBRC", "NXM_INVALID NXM_BAD_TYPE MUST_BE_ZERO BAD_REASON"),
    (NICIRA, 11, "NXBAC", "MUST_BE_ZERO"),
    (NICIRA, 12, "NXFMFC", "HARDWARE BAD_TABLE_ID"),
    (NICIRA, 15, "NXBAC", "BAD_CONJUNCTION"),
    (NICIRA, 34, "NXR", "NOT_SUPPORTED STALE"),
    (NICIRA, 42, "NXBAC", "CT_DATAPATH_SUPPORT"),
    (NICIRA, 43, "NXBMC", "CT_DATAPATH_SUPPORT"),
];

impl ErrorCode {
    /// The two sides share no version.
    pub const HELLO_INCOMPATIBLE: Self = Self::Standard { kind: 0, code: 0 };
    /// A slave tried to write.
    pub const IS_SLAVE: Self = Self::Standard { kind: 1, code: 10 };
    /// The table has reached its limit, and would still let one of its flows be overwritten.
    pub const TABLE_FULL: Self = Self::Standard { kind: 5, code: 1 };
    /// A role request's generation id is older than one that the switch has seen.
    pub const ROLE_STALE: Self = Self::Standard { kind: 11, code: 0 };
    /// A bundle was idle for too long, and the switch has thrown it away.
    pub const BUNDLE_TIMEOUT: Self = Self::Experimenter { vendor: ONF, code: 2314 };

    /// Whether a bundle failed as such, and not for what one of its messages says.
    pub fn is_about_bundle(self) -> bool {
        self.name().is_some_and(|(prefix, _)| prefix == "OFPBFC")
    }

    fn name(self) -> Option<(&'static str, &'static str)> {
        let nth =
            |prefix, names: &'static str, index: u16| Some((prefix, names.split(' ').nth(index.into())?));
        match self {
            Self::Standard { kind, code } => {
                STANDARD.get(usize::from(kind)).and_then(|&(prefix, names)| nth(prefix, names, code))
            }
            Self::Experimenter { vendor, code } => EXPERIMENTAL
                .iter()
                .filter(|run| run.0 == vendor)
                .find_map(|&(_, first, prefix, names)| nth(prefix, names, code.checked_sub(first)?)),
        }
    }
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.name(), self) {
            (Some((prefix, name)), _) => write!(f, "{prefix}_{name}"),
            (None, Self::Standard { kind, code }) => write!(f, "error type {kind}, code {code}"),
            (None, Self::Experimenter { vendor, code }) => {
                write!(f, "error {code} of experimenter {vendor:#x}")
            }
        }
    }
}

impl SwitchError {
    pub(super) fn put(&self, out: &mut BytesMut) {
        match self.code {
            ErrorCode::Standard { kind, code } => {
                out.put_u16(kind);
                out.put_u16(code);
            }
            ErrorCode::Experimenter { vendor, code } => {
                out.put_u16(EXPERIMENTER);
                out.put_u16(code);
                out.put_u32(vendor);
            }
        }
        out.put_slice(&self.data);
    }

    pub(super) fn read(mut body: Reader) -> Decoded<Self> {
        let code = match (body.u16()?, body.u16()?) {
            (EXPERIMENTER, code) => ErrorCode::Experimenter { vendor: body.u32()?, code },
            (kind, code) => ErrorCode::Standard { kind, code },
        };
        Ok(Self { code, data: body.rest() })
    }
}
