//! Load balancers, as Octavia's API has them. Every part links to its balancer.

mod l7;
mod pool;

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{
    Claim, Id, IpProtocol, Key, Link, Meta, Need, Network, Port, Record, RecordRef, Scope, Space, Subnet,
    standard_record,
};
pub use l7::{Comparison, L7Action, L7Policy, L7Rule, L7Subject};
pub use pool::{Algorithm, HealthCheck, HealthMonitor, Member, Persistence, PersistenceKind, Pool};

/// It is [`Attached`](crate::Attached) to the port that holds its address, which is never bound.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoadBalancer {
    pub id: Id<LoadBalancer>,
    pub meta: Meta,
    pub key: Key,
    pub admin_state_up: bool,
    pub provider: String,
    pub network: Id<Network>,
    pub subnet: Id<Subnet>,
    pub address: IpAddr,
    pub port: Id<Port>,
    /// The port was made for it, and goes with it.
    pub owns_port: bool,
}

impl LoadBalancer {
    /// What those with this address link to, on whichever network.
    pub fn at(address: IpAddr) -> Link {
        Link::text("balancer", &address.to_string())
    }
}

impl Record for LoadBalancer {
    standard_record!(31, "loadbalancer", keyed);

    fn references(&self) -> Vec<RecordRef> {
        vec![self.port.into(), self.subnet.into()]
    }

    fn links(&self) -> Vec<Link> {
        vec![self.network.into(), Self::at(self.address)]
    }

    /// Whatever shares a router with the network holds it too.
    fn needs(&self) -> Vec<Need> {
        let this = Scope::of(self.id);
        vec![
            Need { holder: Scope::of(self.network), needed: this },
            Need { holder: this, needed: Scope::common::<Self>() },
        ]
    }

    fn summary(&self) -> String {
        self.address.to_string()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum BalancedProtocol {
    Tcp,
    Udp,
    Http,
    /// Passed on as it is, like any TCP.
    Https,
    /// HTTP, after a line of the PROXY protocol. Only pools have it.
    Proxy,
}

impl BalancedProtocol {
    pub fn transport(self) -> IpProtocol {
        if self == Self::Udp { IpProtocol::Udp } else { IpProtocol::Tcp }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listener {
    pub id: Id<Listener>,
    pub meta: Meta,
    pub key: Key,
    pub balancer: Id<LoadBalancer>,
    pub admin_state_up: bool,
    pub protocol: BalancedProtocol,
    pub port: u16,
    pub default_pool: Option<Id<Pool>>,
    /// `None` allows everyone.
    pub allowed_cidrs: Option<Vec<IpNet>>,
    pub proxying: Proxying,
}

/// What only a listener in HAProxy can do. Times are in milliseconds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proxying {
    /// -1 is no limit of the listener's own.
    pub connection_limit: i32,
    pub timeout_client_data: u32,
    pub timeout_member_connect: u32,
    pub timeout_member_data: u32,
    pub insert_headers: BTreeMap<ForwardedHeader, bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ForwardedHeader {
    #[serde(rename = "X-Forwarded-For")]
    For,
    #[serde(rename = "X-Forwarded-Port")]
    Port,
    #[serde(rename = "X-Forwarded-Proto")]
    Proto,
}

impl Default for Proxying {
    fn default() -> Self {
        Self {
            connection_limit: -1,
            timeout_client_data: 50_000,
            timeout_member_connect: 5_000,
            timeout_member_data: 50_000,
            insert_headers: BTreeMap::new(),
        }
    }
}

impl Listener {
    /// The others are balanced in the flows.
    pub fn is_proxied(&self) -> bool {
        self.protocol == BalancedProtocol::Http
    }

    pub fn is_in_flows(&self) -> bool {
        self.admin_state_up && !self.is_proxied()
    }
}

impl Record for Listener {
    standard_record!(32, "listener", keyed);

    fn references(&self) -> Vec<RecordRef> {
        self.default_pool.map(RecordRef::from).into_iter().chain([self.balancer.into()]).collect()
    }

    fn claims(&self) -> Vec<Claim> {
        let is_udp = self.protocol == BalancedProtocol::Udp;
        vec![
            Space::within(self.balancer, "protocol_port")
                .claim(u32::from(is_udp) << 16 | u32::from(self.port)),
        ]
    }

    /// Only a pool that is needed has flows.
    fn needs(&self) -> Vec<Need> {
        let pool = self.default_pool.filter(|_| self.is_in_flows()).map(Scope::of);
        pool.map(|needed| Need { holder: Scope::of(self.balancer), needed }).into_iter().collect()
    }

    fn summary(&self) -> String {
        format!("{:?} {}", self.protocol, self.port).to_uppercase()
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
    pub const MOST_CONNECTIONS: i32 = 8000;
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
