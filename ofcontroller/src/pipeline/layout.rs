//! The tables, registers and other numbers that the pipeline's modules share.

use deuteron_openflow::Action;
use deuteron_topology::Mac;

/// The MAC of every node's own services. It never leaves a node.
pub const SERVICE_MAC: Mac = Mac([0xfa, 0x16, 0x3f, 0, 0, 0]);

/// Declares an enum of numbers on the switch, with the list of its values.
macro_rules! numbered {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $number:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($(#[$variant_doc])* $variant = $number,)+ }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];
        }

        impl From<$name> for u8 {
            fn from(value: $name) -> Self {
                value as Self
            }
        }
    };
}

numbered! {
    /// The tables of br-int.
    Table {
        Classify = 0,
        Ownership = 6,
        Services = 10,
        Resolve = 11,
        Resolved = 12,
        Switch = 30,
        Transport = 31,
        Flood = 32,
        FloodUnknown = 33,
        Neighbour = 50,
        Output = 70,
        Punt = 80,
        Drop = 81,
    }
}

numbered! {
    /// The tables of br-tun.
    TunnelTable {
        Classify = 0,
        Decapsulate = 1,
        Deliver = 2,
        Locate = 10,
        Encapsulate = 11,
    }
}

numbered! {
    /// The tables of a physical bridge.
    PhysicalTable {
        Classify = 0,
        Tag = 1,
    }
}

numbered! {
    /// Why a packet goes to the controller.
    Punt {
        Dhcp4 = 1,
    }
}

numbered! {
    /// Why br-int drops a packet. Each reason has a flow of its own, which counts them.
    Drop {
        UnknownInterface = 1,
        Tagged = 2,
    }
}

/// Runs a table, then carries on.
pub fn run(table: impl Into<u8>) -> Action {
    Action::Resubmit(table.into())
}

impl Punt {
    pub fn actions(self) -> [Action; 2] {
        [Action::load(register::REASON, self as u8), run(Table::Punt)]
    }
}

impl Drop {
    pub fn actions(self) -> [Action; 2] {
        [Action::load(register::REASON, self as u8), run(Table::Drop)]
    }
}

pub mod register {
    use deuteron_openflow::Field::{Metadata, PktMark, Reg0, Reg1, Reg2, Reg7, Xreg2, Xxreg2};
    use deuteron_openflow::Subfield;

    /// The key of the network that the packet is on.
    pub const NETWORK: Subfield = Subfield::new(Metadata, 0, 20);

    /// The packet came by tunnel or wire, and must not go back there.
    pub const REMOTE: Subfield = Subfield::bit(Reg0, 0);
    /// The sending port has an address to lease.
    pub const LEASES_IPV4: Subfield = Subfield::bit(Reg0, 1);
    /// The address under study is in [`ADDRESS6`], not in [`ADDRESS4`].
    pub const IS_IPV6: Subfield = Subfield::bit(Reg0, 2);
    /// The port in [`SLOT`] may use the address under study.
    pub const OWNED: Subfield = Subfield::bit(Reg0, 3);
    /// The address under study can only be at [`MAC`].
    pub const CERTAIN: Subfield = Subfield::bit(Reg0, 4);

    /// The slot of the local port that is sending, and later of the one that is receiving.
    pub const SLOT: Subfield = Subfield::new(Reg1, 0, 16);
    /// The slot of the local port that sent the packet, or zero.
    pub const SENDER: Subfield = Subfield::new(Reg1, 16, 16);
    /// A [`Punt`](super::Punt) or a [`Drop`](super::Drop).
    pub const REASON: Subfield = Subfield::new(Reg2, 16, 8);
    pub const MAC: Subfield = Subfield::new(Xreg2, 0, 48);
    pub const ADDRESS4: Subfield = Subfield::whole(Reg7);
    pub const ADDRESS6: Subfield = Subfield::whole(Xxreg2);

    /// On br-tun: the type of tunnel, from 1.
    pub const TUNNEL_TYPE: Subfield = Subfield::new(Reg0, 0, 2);
    /// Between bridges: the network's key. Patch ports clear registers but not the mark.
    pub const MARKED_KEY: Subfield = Subfield::new(PktMark, 0, 20);
}
