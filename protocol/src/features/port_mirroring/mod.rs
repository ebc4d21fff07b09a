//! The tunnel ports that a node needs for its tap flows and tap mirrors.

use std::collections::BTreeSet;

use deuteron_topology::features::port_mirroring::{MirrorType, TapMirror};
use deuteron_topology::{Family, TunnelType};
use serde::{Deserialize, Serialize};

use crate::feature::{Config, Feature};
use crate::{Attachment, FeaturePort};

pub struct PortMirroring;

impl Feature for PortMirroring {
    fn name(&self) -> &'static str {
        "port_mirroring"
    }
}

/// A node's configuration.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MirrorPorts {
    pub to_collectors: BTreeSet<MirrorPort>,
    /// The node needs a [`tap_flow_tunnel`] for each of its tunnel types.
    pub has_tap_flows: bool,
}

impl Config for MirrorPorts {
    const FEATURE: &'static dyn Feature = &PortMirroring;
}

/// A tunnel port that lets the underlay fragment, since a provider network's frames can fill its whole MTU.
pub fn tap_flow_tunnel(kind: TunnelType) -> Attachment {
    Attachment::of_feature(PortMirroring.name(), &FeaturePort::tunnel_label(kind))
}

/// Flows set the destination and the tunnel id, so one port serves all mirrors of a type and a family.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MirrorPort {
    pub mirror_type: MirrorType,
    pub family: Family,
}

impl MirrorPort {
    pub fn of(mirror: &TapMirror) -> Self {
        Self { mirror_type: mirror.mirror_type, family: mirror.remote_ip.into() }
    }

    /// Its `type` in Open vSwitch, which is also its label.
    pub fn interface_type(self) -> &'static str {
        match self.mirror_type {
            MirrorType::Gre => self.family.pick("gre", "ip6gre"),
            MirrorType::Erspanv1 => self.family.pick("erspan", "ip6erspan"),
        }
    }

    pub fn attachment(self) -> Attachment {
        Attachment::of_feature(PortMirroring.name(), self.interface_type())
    }
}
