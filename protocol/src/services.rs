//! The long lists that an agent needs: its ports, gateways, DNS zones and appliances. Only changes are sent.
//!
//! Agents keep all but the appliances on their disks, and every later release must read that.

use std::net::IpAddr;
use std::sync::Arc;

use deuteron_topology::dhcp::PortConfig;
use deuteron_topology::dns::{Host, HostId, ZoneId};
use deuteron_topology::service::Identity;
use deuteron_topology::{Appliance, ConnectionCopy, Id, Mac, Port, TunnelType};
use serde::{Deserialize, Serialize};

use crate::appliance::AppliancePlan;

/// `None` removes an entry.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServiceUpdate {
    /// Whether this is the full state, so that every entry that is not listed is gone.
    #[serde(rename = "is_whole")]
    pub is_full: bool,
    /// The cloud's domain, if it has changed. No domain here has a final dot.
    pub dns_domain: Option<String>,
    /// The ports that are bound to the node, by slot.
    #[serde(rename = "callers")]
    pub local_ports: Vec<(u16, Option<LocalPort>)>,
    /// The routers that have a gateway on the node, by slot.
    #[serde(default)]
    pub gateways: Vec<(u16, Option<HostedGateway>)>,
    /// The zones that local ports see, each with its own domain, which may be empty.
    pub zones: Vec<(ZoneId, Option<String>)>,
    #[serde(default)]
    pub appliances: Vec<(Id<Appliance>, Option<AppliancePlan>)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LocalPort {
    /// The port that its interface names. That is the parent port, if it has one.
    pub port: Id<Port>,
    pub device_id: String,
    pub project_id: Arc<str>,
    pub addresses: Vec<IpAddr>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mac: Option<Mac>,
    /// The first of these that has a name answers for it.
    pub zones: Arc<[ZoneId]>,
    /// Only if its groups are stateless. Otherwise the conntrack zone shows which cached flows are for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub destination: Option<Box<Destination>>,
    /// What the flows must say of its slot, before the port is answered.
    #[serde(default)]
    pub identity: Identity,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dhcp: Option<Box<PortConfig>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostedGateway {
    /// The router's port on its external network.
    pub port: Id<Port>,
    pub project_id: String,
    pub destination: Option<Destination>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copy_due: Option<ConnectionCopy>,
}

/// What a datapath sees of the frames that a tunnel or a provider network brings to a port.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Destination {
    pub segments: Vec<SegmentId>,
    pub macs: Vec<Mac>,
}

/// It lacks the physical network, which a cached flow does not show. Only an admin can make two segments that
/// differ in that alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SegmentId {
    Flat,
    Vlan(u16),
    Tunnel(TunnelType, u32),
}

/// A large network's names reach many nodes and change often, so only what differs is sent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ZoneUpdate {
    pub zone: ZoneId,
    /// Whether this is the full zone, so that every host that is not listed is gone.
    #[serde(rename = "is_whole")]
    pub is_full: bool,
    /// `None` removes a host.
    pub hosts: Vec<(HostId, Option<Host>)>,
}
