//! What an agent is told of its appliances, and what it reports.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::feature::{FeatureConfigs, FeatureStatuses};
use deuteron_topology::{Appliance, Id, InstanceRole, Mac, Port};

/// What its node's agent is told.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AppliancePlan {
    pub network: ApplianceNetwork,
    /// That of the one feature whose program runs there.
    #[serde(rename = "work")]
    pub config: FeatureConfigs,
    #[serde(default, skip_serializing_if = "InstanceRole::is_active")]
    pub role: InstanceRole,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApplianceNetwork {
    pub port: Id<Port>,
    pub mac: Mac,
    pub mtu: u16,
    pub addresses: Vec<IpNet>,
    pub routes: Vec<ApplianceRoute>,
    pub forwards: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub uses_low_ports: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApplianceRoute {
    pub destination: IpNet,
    pub nexthop: IpAddr,
    pub mtu: Option<u16>,
}

/// What its node's agent sees.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApplianceStatus {
    pub problem: Option<String>,
    /// Whether each record that the program checks is healthy, as far as that is known.
    pub health: BTreeMap<Uuid, bool>,
    /// That of the plan which it has been checked against.
    #[serde(default, skip_serializing_if = "InstanceRole::is_active")]
    pub role: InstanceRole,
    /// It is finishing, and still has connections.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_busy: bool,
    #[serde(flatten)]
    pub features: FeatureStatuses,
}

pub type ApplianceStatuses = BTreeMap<Id<Appliance>, ApplianceStatus>;
