//! Port mirroring, as Tap-as-a-Service has it. A tap flow copies a port's frames to the port of a tap service,
//! and a tap mirror copies them into a GRE or ERSPAN tunnel.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::{
    Claim, Direction, Feature, Id, Key, Kind, Meta, Model, Network, Port, Record, RecordRef, Space,
    standard_record,
};

pub(super) struct PortMirroring;

impl Feature for PortMirroring {
    fn kinds(&self) -> &[Kind] {
        &[TapService::KIND, TapFlow::KIND, TapMirror::KIND]
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TapService {
    pub id: Id<TapService>,
    pub meta: Meta,
    pub port: Id<Port>,
    /// Copies cross between nodes under this key, as if they were on a network of their own.
    pub network_key: Key,
}

impl Record for TapService {
    standard_record!(45, "tap_service");

    fn references(&self) -> Vec<RecordRef> {
        vec![self.port.into()]
    }

    fn claims(&self) -> Vec<Claim> {
        vec![Space::keys(Network::KIND).claim(self.network_key)]
    }
}

/// As the mirrored port sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub enum TapDirection {
    In,
    Out,
    Both,
}

impl TapDirection {
    pub fn covers(self, direction: Direction) -> bool {
        self != if direction == Direction::Ingress { Self::Out } else { Self::In }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TapFlow {
    pub id: Id<TapFlow>,
    pub meta: Meta,
    pub key: Key,
    pub service: Id<TapService>,
    pub port: Id<Port>,
    pub direction: TapDirection,
}

/// The MTUs of a tap flow's two networks, where the tap service's port cannot receive the source's largest frames.
pub struct MtuMismatch {
    pub source: u16,
    pub service: u16,
}

impl TapFlow {
    pub fn mtu_mismatch(&self, model: &Model) -> Option<MtuMismatch> {
        let mtu = |port: Id<Port>| Some(model.get(model.get(port)?.network)?.mtu);
        let (source, service) = (mtu(self.port)?, mtu(model.get(self.service)?.port)?);
        (service < source).then_some(MtuMismatch { source, service })
    }
}

impl Record for TapFlow {
    standard_record!(46, "tap_flow", keyed);
    const CAN_FAIL_ON_NODES: bool = true;

    fn references(&self) -> Vec<RecordRef> {
        vec![self.service.into(), self.port.into()]
    }

    fn summary(&self) -> String {
        self.direction.to_string()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
pub enum MirrorType {
    #[strum(to_string = "GRE")]
    Gre,
    /// ERSPAN type II.
    #[strum(to_string = "ERSPAN")]
    Erspanv1,
}

impl MirrorType {
    /// The tunnel id is GRE's key, or ERSPAN's session id.
    pub fn max_tunnel_id(self) -> u32 {
        match self {
            Self::Gre => u32::MAX,
            Self::Erspanv1 => 1023,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TapMirror {
    pub id: Id<TapMirror>,
    pub meta: Meta,
    pub key: Key,
    pub port: Id<Port>,
    /// It has `Both` alone, or one or two of the others.
    pub tunnel_ids: BTreeMap<TapDirection, u32>,
    pub remote_ip: IpAddr,
    pub mirror_type: MirrorType,
}

impl TapMirror {
    pub fn tunnel_id(&self, direction: Direction) -> Option<u32> {
        self.tunnel_ids.iter().find(|(of, _)| of.covers(direction)).map(|(_, &id)| id)
    }

    /// The tunnel ids that one project's mirrors use.
    pub fn tunnel_ids_of(project_id: &str) -> Space {
        Space::within(Id::<()>::derived("project", project_id), "tunnel id")
    }
}

impl Record for TapMirror {
    standard_record!(47, "tap_mirror", keyed);

    fn references(&self) -> Vec<RecordRef> {
        vec![self.port.into()]
    }

    fn claims(&self) -> Vec<Claim> {
        let space = Self::tunnel_ids_of(&self.meta.project_id);
        let mut claims = Vec::from_iter(self.tunnel_ids.values().map(|&id| space.claim(id)));
        claims.dedup();
        claims
    }

    fn summary(&self) -> String {
        format!("{} to {}", self.mirror_type, self.remote_ip)
    }
}
