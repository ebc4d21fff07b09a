//! The data in which the core or a feature states what it uses. Doc comments become part of that data.

use deuteron_openflow::{Match, Subfield};

use super::hooks::{Hook, Stage};

/// Everything that one owner uses on the switches. Meters, groups, stages and hooks are br-int's.
#[derive(Clone, Default)]
pub struct Declarations {
    /// The tables of br-int.
    pub tables: &'static [Named],
    pub tunnel_tables: &'static [Named],
    pub physical_tables: &'static [Named],
    /// The register bits of br-int.
    pub bits: &'static [Bits],
    pub tunnel_bits: &'static [Bits],
    /// The bits of `pkt_mark`, which all bridges share.
    pub mark_bits: &'static [Bits],
    pub drop_reasons: &'static [Named],
    pub punt_reasons: &'static [Named],
    pub meters: Vec<IdRange>,
    pub groups: Vec<IdRange>,
    pub stages: &'static [Stage],
    pub hooks: &'static [Hook],
    /// The tables in which a packet continues after one of the owner's `ct` actions.
    pub conntrack_targets: Vec<u8>,
    /// How many recirculations the owner adds to the longest path through a node.
    pub recirculations: u8,
}

/// A table, or a reason to drop or punt a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Named {
    pub number: u8,
    pub name: &'static str,
    pub purpose: &'static str,
}

/// A flag or a field in a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bits {
    pub name: &'static str,
    pub bits: Subfield,
    pub purpose: &'static str,
    pub kind: BitsKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BitsKind {
    /// No other field may use these bits.
    Field,
    /// A name for several fields, so that one action can load or clear them all.
    Span,
    /// It borrows bits of a field while that field is not in use.
    Overlay,
}

impl Bits {
    /// The mask of the bits that both use, within `other`'s field. Wide registers overlay narrow ones.
    fn shared_with(&self, other: Subfield) -> u128 {
        let own = Match::new().masked(self.bits.field, 0u8, self.bits.mask());
        own.entry(other.field).map_or(0, |entry| entry.mask & other.mask())
    }

    pub fn overlaps(&self, other: Subfield) -> bool {
        self.shared_with(other) != 0
    }

    pub fn contains(&self, other: Subfield) -> bool {
        self.shared_with(other) == other.mask()
    }
}

/// A range of ids of meters or groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IdRange {
    pub first: u32,
    pub last: u32,
    pub purpose: &'static str,
}

impl IdRange {
    /// The ids that differ from `first` only in their low `bits`.
    pub const fn block(first: u32, bits: u32, purpose: &'static str) -> Self {
        Self { first, last: first | ((1 << bits) - 1), purpose }
    }

    pub fn contains(&self, id: u32) -> bool {
        (self.first..=self.last).contains(&id)
    }
}

/// Defines an enum of numbers, such as tables. `DECLARED` lists them for [`Declarations`].
macro_rules! numbered {
    ($(#[$doc:meta])* $name:ident { $($(#[doc = $purpose:literal])+ $variant:ident = $number:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($(#[doc = $purpose])+ $variant = $number,)+ }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];
            pub const DECLARED: &[$crate::pipeline::layout::Named] = &[$($crate::pipeline::layout::Named {
                number: $number,
                name: stringify!($variant),
                purpose: concat!($($purpose),+).trim_ascii(),
            }),+];

            pub fn from_number(number: u8) -> Option<Self> {
                match number {
                    $($number => Some(Self::$variant),)+
                    _ => None,
                }
            }
        }

        impl From<$name> for u8 {
            fn from(value: $name) -> Self {
                value as Self
            }
        }
    };
}
pub(crate) use numbered;

/// Defines register bits, and a list of them for [`Declarations`]. `as Span` or `as Overlay` gives the kind.
macro_rules! bits {
    ($list:ident: $($(#[doc = $purpose:literal])+ pub const $name:ident $(as $kind:ident)? = $bits:expr;)+) => {
        $($(#[doc = $purpose])+ pub const $name: deuteron_openflow::Subfield = $bits;)+
        pub const $list: &[$crate::pipeline::layout::Bits] = {
            use $crate::pipeline::layout::{Bits, BitsKind};
            &[$(Bits {
                name: stringify!($name),
                bits: $name,
                purpose: concat!($($purpose),+).trim_ascii(),
                kind: [$(BitsKind::$kind,)? BitsKind::Field][0],
            }),+]
        };
    };
}
pub(crate) use bits;
