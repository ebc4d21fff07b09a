//! What an agent is told of a load balancer, and the statistics that it reports.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use deuteron_topology::features::load_balancer::{HealthMonitor, L7Policy, L7Rule, Listener, Member, Pool};

use crate::feature::{Config, Feature, Status};

pub struct LoadBalancer;

impl Feature for LoadBalancer {
    fn name(&self) -> &'static str {
        "load_balancer"
    }

    fn config_key(&self) -> &'static str {
        "proxy"
    }

    fn status_key(&self) -> &'static str {
        "traffic"
    }

    fn is_in_version_1(&self) -> bool {
        true
    }
}

/// All that a balancer's HAProxy must know: only what is enabled, and no names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proxy {
    pub address: IpAddr,
    pub listeners: Vec<Listener>,
    pub pools: Vec<Pool>,
    pub members: Vec<Member>,
    pub monitors: Vec<HealthMonitor>,
    /// In order.
    pub policies: Vec<L7Policy>,
    pub rules: Vec<L7Rule>,
}

impl Proxy {
    /// For all listeners together.
    pub const MAX_CONNECTIONS: i32 = 8000;
}

impl Config for Proxy {
    const FEATURE: &'static dyn Feature = &LoadBalancer;
}

/// By the listener's id.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListenerStatistics(pub BTreeMap<Uuid, Counters>);

impl Status for ListenerStatistics {
    const FEATURE: &'static dyn Feature = &LoadBalancer;
}

/// A listener's traffic, named as in the API.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub active_connections: u64,
    pub total_connections: u64,
    pub request_errors: u64,
}

impl std::ops::Add for Counters {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            bytes_in: self.bytes_in.saturating_add(other.bytes_in),
            bytes_out: self.bytes_out.saturating_add(other.bytes_out),
            active_connections: self.active_connections.saturating_add(other.active_connections),
            total_connections: self.total_connections.saturating_add(other.total_connections),
            request_errors: self.request_errors.saturating_add(other.request_errors),
        }
    }
}

impl std::iter::Sum for Counters {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), std::ops::Add::add)
    }
}
