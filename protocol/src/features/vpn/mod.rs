//! What an agent is told of a router's VPN.

use std::net::IpAddr;
use std::num::NonZeroU32;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use deuteron_topology::Id;
use deuteron_topology::features::vpn::{IkeVersion, SiteConnection, Suite, VpnPeer};

use crate::feature::{Config, Feature};

pub struct Vpn;

impl Feature for Vpn {
    fn name(&self) -> &'static str {
        "vpn"
    }

    fn config_key(&self) -> &'static str {
        "tunnels"
    }

    fn is_in_version_1(&self) -> bool {
        true
    }
}

/// An appliance's configuration.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tunnels(pub Vec<Tunnel>);

impl Config for Tunnels {
    const FEATURE: &'static dyn Feature = &Vpn;
}

/// One enabled connection, as strongSwan must know it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tunnel {
    pub connection: Id<SiteConnection>,
    /// The router's, on its external network.
    pub address: IpAddr,
    pub prefixes: Vec<IpNet>,
    pub peer: VpnPeer,
    pub version: IkeVersion,
    pub ike: Suite,
    pub esp: Suite,
    /// When it changes, the tunnel is set up again. Another instance may have taken it, and a peer does not say so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restart: Option<NonZeroU32>,
}
