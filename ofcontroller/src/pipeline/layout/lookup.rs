//! Finds what a number on a switch stands for, whoever declared it.

use deuteron_protocol::Bridge;

use super::declarations::{Bits, BitsKind, Declarations, Named};

/// The declarations of the core and of all features.
pub struct Layout {
    /// Each with its owner's name. The core comes first.
    pub owners: Vec<(&'static str, Declarations)>,
}

impl Layout {
    /// One sort of declaration from all owners, each with its owner's name.
    pub fn declared<'a, T: 'a>(
        &'a self,
        list: impl Fn(&'a Declarations) -> &'a [T],
    ) -> impl Iterator<Item = (&'static str, &'a T)> {
        self.owners.iter().flat_map(move |(owner, all)| list(all).iter().map(|item| (*owner, item)))
    }

    pub fn tables(&self, bridge: &Bridge) -> impl Iterator<Item = &Named> + use<'_> {
        let list: fn(&Declarations) -> &[Named] = match bridge {
            Bridge::Integration => |all| all.tables,
            Bridge::Tunnel => |all| all.tunnel_tables,
            Bridge::Physical(_) => |all| all.physical_tables,
        };
        self.declared(list).map(|(_, table)| table)
    }

    pub fn table(&self, bridge: &Bridge, number: u8) -> Option<&Named> {
        self.tables(bridge).find(|table| table.number == number)
    }

    /// The bridge's register bits, and then those of the mark. Overlays are left out.
    pub fn bits(&self, bridge: &Bridge) -> impl Iterator<Item = &Bits> + use<'_> {
        let list: fn(&Declarations) -> &[Bits] = match bridge {
            Bridge::Integration => |all| all.bits,
            Bridge::Tunnel => |all| all.tunnel_bits,
            Bridge::Physical(_) => |_| &[],
        };
        let all = self.declared(list).chain(self.declared(|all| all.mark_bits));
        all.map(|(_, bits)| bits).filter(|bits| bits.kind != BitsKind::Overlay)
    }

    pub fn drop_reasons(&self) -> impl Iterator<Item = &Named> {
        self.declared(|all| all.drop_reasons).map(|(_, reason)| reason)
    }

    pub fn drop_reason(&self, number: u8) -> Option<&Named> {
        self.drop_reasons().find(|reason| reason.number == number)
    }

    pub fn punt_reasons(&self) -> impl Iterator<Item = &Named> {
        self.declared(|all| all.punt_reasons).map(|(_, reason)| reason)
    }

    pub fn punt_reason(&self, number: u8) -> Option<&Named> {
        self.punt_reasons().find(|reason| reason.number == number)
    }

    /// Every table in which a packet continues after a `ct` action.
    pub fn conntrack_targets(&self) -> impl Iterator<Item = u8> {
        self.declared(|all| &all.conntrack_targets).map(|(_, &table)| table)
    }
}
