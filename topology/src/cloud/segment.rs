//! What carries a network between nodes: a tunnel, or a physical network.

use std::fmt;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::{Claim, Id, Space};

/// Tunnel ids that no network may use: routed traffic travels under them, where its network cannot carry it.
pub const RESERVED_TUNNEL_IDS: RangeInclusive<u32> = 0xe0_0000..=0xff_ffff;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Segment {
    /// Never leaves a node.
    Local,
    Flat {
        physnet: String,
    },
    Vlan {
        physnet: String,
        id: u16,
    },
    Tunnel {
        kind: TunnelType,
        id: u32,
    },
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum TunnelType {
    Vxlan,
    Geneve,
    Gre,
}

impl TunnelType {
    pub const ALL: [Self; 3] = [Self::Vxlan, Self::Geneve, Self::Gre];

    /// The name in both Neutron and Open vSwitch.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// The bytes between the outer IP header and a guest's IP packet. We send no Geneve option.
    pub fn overhead(self) -> u16 {
        match self {
            Self::Vxlan | Self::Geneve => 30,
            Self::Gre => 22,
        }
    }

    pub fn ids(self) -> Space {
        Space::global(self.name())
    }
}

impl Segment {
    /// The VLAN ids of a physical network. Its flat network holds 0.
    pub fn vlan_ids(physnet: &str) -> Space {
        Space::within(Id::<()>::derived("physnet", physnet), "vlan")
    }

    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Flat { .. } => "flat",
            Self::Vlan { .. } => "vlan",
            Self::Tunnel { kind, .. } => kind.name(),
        }
    }

    pub fn physnet(&self) -> Option<&str> {
        match self {
            Self::Flat { physnet } | Self::Vlan { physnet, .. } => Some(physnet),
            Self::Local | Self::Tunnel { .. } => None,
        }
    }

    pub fn id(&self) -> Option<u32> {
        match *self {
            Self::Vlan { id, .. } => Some(id.into()),
            Self::Tunnel { id, .. } => Some(id),
            Self::Local | Self::Flat { .. } => None,
        }
    }

    pub fn claim(&self) -> Option<Claim> {
        match self {
            Self::Local => None,
            Self::Flat { physnet } => Some(Self::vlan_ids(physnet).claim(0u16)),
            Self::Vlan { physnet, id } => Some(Self::vlan_ids(physnet).claim(*id)),
            Self::Tunnel { kind, id } => Some(kind.ids().claim(*id)),
        }
    }
}

impl fmt::Display for Segment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.type_name())?;
        self.id().map_or(Ok(()), |id| write!(f, " {id}"))?;
        self.physnet().map_or(Ok(()), |physnet| write!(f, " on {physnet}"))
    }
}
