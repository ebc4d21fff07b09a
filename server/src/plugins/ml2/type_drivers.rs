//! One driver for each type of network: which segments exist, and how large a packet they carry.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use deuteron_topology::{Model, RESERVED_TUNNEL_IDS, Segment, Space, TunnelType};

use crate::resource::{Result, next_free};
use crate::{ApiError, Ml2Config, NetworkType};

type Ranges = Vec<RangeInclusive<u32>>;

pub(super) trait TypeDriver: Send + Sync {
    /// Picks a free segment with whichever of the two was asked for. `None` means that the ranges are full.
    fn reserve(&self, model: &Model, physnet: Option<&str>, id: Option<i64>) -> Result<Option<Segment>>;

    fn max_mtu(&self, physnet: Option<&str>) -> u16;
}

pub(super) fn new(kind: NetworkType, config: &Ml2Config) -> Box<dyn TypeDriver> {
    let mtus = PhysnetMtus { global: config.global_physnet_mtu, lower: config.physical_network_mtus.clone() };
    match kind {
        NetworkType::Local => Box::new(Local { mtu: config.global_physnet_mtu }),
        NetworkType::Flat => Box::new(Flat { physnets: config.flat_networks.clone(), mtus }),
        NetworkType::Vlan => Box::new(Vlan { ranges: config.vlan_ranges.clone(), mtus }),
        NetworkType::Tunnel(kind) => Box::new(Tunnel::new(kind, config)),
    }
}

struct PhysnetMtus {
    global: u16,
    lower: BTreeMap<String, u16>,
}

impl PhysnetMtus {
    fn of(&self, physnet: Option<&str>) -> u16 {
        physnet.and_then(|physnet| self.lower.get(physnet)).map_or(self.global, |&mtu| mtu.min(self.global))
    }
}

struct Local {
    mtu: u16,
}

impl TypeDriver for Local {
    fn reserve(&self, _: &Model, physnet: Option<&str>, id: Option<i64>) -> Result<Option<Segment>> {
        if physnet.is_some() || id.is_some() {
            return Err(ApiError::invalid("A local network has no physical network and no segmentation id."));
        }
        Ok(Some(Segment::Local))
    }

    fn max_mtu(&self, _: Option<&str>) -> u16 {
        self.mtu
    }
}

struct Flat {
    physnets: Option<Vec<String>>,
    mtus: PhysnetMtus,
}

impl TypeDriver for Flat {
    fn reserve(&self, model: &Model, physnet: Option<&str>, id: Option<i64>) -> Result<Option<Segment>> {
        let (Some(physnet), None) = (physnet, id) else {
            return Err(ApiError::invalid(
                "A flat network needs a physical network, and has no segmentation id.",
            ));
        };
        if self.physnets.as_ref().is_some_and(|allowed| !allowed.iter().any(|name| name == physnet)) {
            return Err(ApiError::invalid(format_args!("'{physnet}' is not in the server's flat_networks.")));
        }
        if_free(model, Segment::Flat { physnet: physnet.into() }, "FlatNetworkInUse")
    }

    fn max_mtu(&self, physnet: Option<&str>) -> u16 {
        self.mtus.of(physnet)
    }
}

struct Vlan {
    ranges: BTreeMap<String, Ranges>,
    mtus: PhysnetMtus,
}

impl TypeDriver for Vlan {
    fn reserve(&self, model: &Model, physnet: Option<&str>, id: Option<i64>) -> Result<Option<Segment>> {
        let segment = |physnet: &str, id: u32| Segment::Vlan { physnet: physnet.into(), id: id as u16 };
        match (physnet, id) {
            (Some(physnet), _) if !self.ranges.contains_key(physnet) => Err(ApiError::invalid(format_args!(
                "'{physnet}' is not in the server's network_vlan_ranges."
            ))),
            (Some(physnet), Some(id)) => {
                if_free(model, segment(physnet, id_within(id, Ml2Config::VLAN_IDS)?), "VlanIdInUse")
            }
            (None, Some(_)) => Err(ApiError::invalid("A VLAN id needs provider:physical_network.")),
            (_, None) => {
                let mut allowed =
                    self.ranges.iter().filter(|(name, _)| physnet.is_none_or(|asked| asked == *name));
                Ok(allowed.find_map(|(name, ranges)| {
                    free_id(model, Segment::vlan_ids(name), ranges).map(|id| segment(name, id))
                }))
            }
        }
    }

    fn max_mtu(&self, physnet: Option<&str>) -> u16 {
        self.mtus.of(physnet)
    }
}

struct Tunnel {
    kind: TunnelType,
    ranges: Ranges,
    mtu: u16,
}

impl Tunnel {
    fn new(kind: TunnelType, config: &Ml2Config) -> Self {
        let other_headers = match kind {
            TunnelType::Geneve => config.geneve_header_size,
            TunnelType::Vxlan | TunnelType::Gre => kind.overhead(),
        };
        let (first_reserved, last_reserved) = RESERVED_TUNNEL_IDS.into_inner();
        let around_reserved = |range: &RangeInclusive<u32>| {
            let (first, last) = range.clone().into_inner();
            [first..=last.min(first_reserved - 1), first.max(last_reserved + 1)..=last]
        };
        let ranges = config.tunnel_ranges.get(&kind).into_iter().flatten().flat_map(around_reserved);
        Self { kind, ranges: ranges.collect(), mtu: config.tunnel_mtu(other_headers) }
    }
}

impl TypeDriver for Tunnel {
    fn reserve(&self, model: &Model, physnet: Option<&str>, id: Option<i64>) -> Result<Option<Segment>> {
        let kind = self.kind;
        if physnet.is_some() {
            return Err(ApiError::invalid(format_args!(
                "A {} network has no physical network.",
                kind.name()
            )));
        }
        let Some(id) = id else {
            return Ok(free_id(model, kind.ids(), &self.ranges).map(|id| Segment::Tunnel { kind, id }));
        };
        let id = id_within(id, Ml2Config::tunnel_ids(kind))?;
        if RESERVED_TUNNEL_IDS.contains(&id) {
            let (first, last) = RESERVED_TUNNEL_IDS.into_inner();
            return Err(ApiError::invalid(format_args!(
                "Tunnel ids {first} to {last} are kept for routers."
            )));
        }
        if_free(model, Segment::Tunnel { kind, id }, "TunnelIdInUse")
    }

    fn max_mtu(&self, _: Option<&str>) -> u16 {
        self.mtu
    }
}

fn id_within(id: i64, range: RangeInclusive<u32>) -> Result<u32> {
    u32::try_from(id).ok().filter(|id| range.contains(id)).ok_or_else(|| {
        ApiError::invalid(format_args!(
            "The segmentation id must be from {} to {}.",
            range.start(),
            range.end()
        ))
    })
}

fn if_free(model: &Model, segment: Segment, error_type: &str) -> Result<Option<Segment>> {
    match segment.claim().and_then(|claim| model.holder(claim)) {
        Some(_) => Err(ApiError::conflict(error_type, format_args!("Another network is {segment}."))),
        None => Ok(Some(segment)),
    }
}

fn free_id(model: &Model, space: Space, ranges: &Ranges) -> Option<u32> {
    ranges.iter().filter(|range| !range.is_empty()).find_map(|range| {
        let range = u128::from(*range.start())..=u128::from(*range.end());
        next_free(model, space, range)?.try_into().ok()
    })
}
