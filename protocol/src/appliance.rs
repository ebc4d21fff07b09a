//! What an agent is told of its appliances, and what it reports.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::features::load_balancer::{Counters, Proxy};
use crate::features::vpn::Tunnel;
use deuteron_topology::{Appliance, Id, Mac, Port};

/// What its node's agent is told.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AppliancePlan {
    pub network: ApplianceNetwork,
    pub work: Work,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApplianceNetwork {
    pub port: Id<Port>,
    pub mac: Mac,
    pub mtu: u16,
    pub addresses: Vec<IpNet>,
    pub routes: Vec<ApplianceRoute>,
    pub forwards: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApplianceRoute {
    pub destination: IpNet,
    pub nexthop: IpAddr,
    pub mtu: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Proxy(Proxy),
    Tunnels(Vec<Tunnel>),
}

/// What its node's agent sees.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApplianceStatus {
    pub problem: Option<String>,
    /// Whether each member or connection works, as far as that is known.
    pub health: BTreeMap<Uuid, bool>,
    /// By listener.
    pub traffic: BTreeMap<Uuid, Counters>,
}

pub type ApplianceStatuses = BTreeMap<Id<Appliance>, ApplianceStatus>;
