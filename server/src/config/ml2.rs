//! The settings of the ML2 plugin.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use deuteron_topology::{RESERVED_TUNNEL_IDS, TunnelType};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ml2Config {
    pub type_drivers: Vec<NetworkType>,
    pub extension_drivers: BTreeSet<ExtensionDriver>,
    /// Tried in order for a network that names no type.
    pub project_network_types: Vec<NetworkType>,
    /// Tried instead for an external network.
    pub external_network_type: Option<NetworkType>,
    /// The physical networks that may carry a flat network; `None` allows any.
    pub flat_networks: Option<Vec<String>>,
    /// The physical networks that may carry VLANs, and the ids to give out on each.
    pub vlan_ranges: BTreeMap<String, Vec<RangeInclusive<u32>>>,
    pub tunnel_ranges: BTreeMap<TunnelType, Vec<RangeInclusive<u32>>>,
    pub global_physnet_mtu: u16,
    pub physical_network_mtus: BTreeMap<String, u16>,
    /// A lower MTU on the path between tunnel ends.
    pub path_mtu: Option<u16>,
    pub overlay_is_ipv6: bool,
    /// The bytes that Geneve adds, besides the outer IP header.
    pub geneve_header_size: u16,
}

impl Ml2Config {
    /// The largest packet that fits a tunnel with this many bytes of headers besides the outer IP header.
    pub fn tunnel_mtu(&self, headers: u16) -> u16 {
        let path_mtu = self.global_physnet_mtu.min(self.path_mtu.unwrap_or(u16::MAX));
        path_mtu.saturating_sub(headers).saturating_sub(if self.overlay_is_ipv6 { 40 } else { 20 })
    }

    pub const VLAN_IDS: RangeInclusive<u32> = 1..=4094;

    pub fn tunnel_ids(kind: TunnelType) -> RangeInclusive<u32> {
        match kind {
            TunnelType::Vxlan | TunnelType::Geneve => 1..=0xff_ffff,
            TunnelType::Gre => 1..=u32::MAX,
        }
    }
}

impl Default for Ml2Config {
    fn default() -> Self {
        let unreserved = 1..=RESERVED_TUNNEL_IDS.start() - 1;
        Self {
            type_drivers: NetworkType::ALL.into(),
            extension_drivers: [
                ExtensionDriver::PortSecurity,
                ExtensionDriver::Dns,
                ExtensionDriver::PortTags,
            ]
            .into(),
            project_network_types: vec![NetworkType::Tunnel(TunnelType::Vxlan)],
            external_network_type: None,
            flat_networks: None,
            vlan_ranges: [("physnet1".to_owned(), vec![Self::VLAN_IDS])].into(),
            tunnel_ranges: TunnelType::ALL.map(|kind| (kind, vec![unreserved.clone()])).into(),
            global_physnet_mtu: 1500,
            physical_network_mtus: BTreeMap::new(),
            path_mtu: None,
            overlay_is_ipv6: false,
            geneve_header_size: 30,
        }
    }
}

/// An extension of networks and ports that the operator can leave out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ExtensionDriver {
    PortSecurity,
    Dns,
    PortTags,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum NetworkType {
    Local,
    Flat,
    Vlan,
    #[strum(transparent)]
    Tunnel(TunnelType),
}

impl NetworkType {
    pub const ALL: [Self; 6] = [
        Self::Local,
        Self::Flat,
        Self::Vlan,
        Self::Tunnel(TunnelType::Vxlan),
        Self::Tunnel(TunnelType::Geneve),
        Self::Tunnel(TunnelType::Gre),
    ];

    pub fn name(self) -> &'static str {
        self.into()
    }
}
