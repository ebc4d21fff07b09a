//! What an agent is told of a router's VPN.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use deuteron_topology::Id;
use deuteron_topology::features::vpn::{IkeVersion, SiteConnection, Suite, VpnPeer};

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
}
