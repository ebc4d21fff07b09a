//! Load balancers, as Octavia's API has them. Every part links to its balancer.

mod l7;
mod pool;

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{
    Claim, Dependency, Feature, Flows, Id, IpProtocol, Key, Kind, Link, Meta, Network, Port, Program, Record,
    RecordRef, Scope, Space, Subnet, standard_record,
};
pub use l7::{Comparison, L7Action, L7Policy, L7Rule, L7Subject};
pub use pool::{Algorithm, HealthCheck, HealthMonitor, Member, Persistence, PersistenceKind, Pool};

pub const HAPROXY: Program = Program { id: "haproxy", name: "HAProxy", owner: LoadBalancer::KIND };

pub(super) struct LoadBalancers;

impl Feature for LoadBalancers {
    fn kinds(&self) -> &[Kind] {
        &[
            LoadBalancer::KIND,
            Listener::KIND,
            Pool::KIND,
            Member::KIND,
            HealthMonitor::KIND,
            L7Policy::KIND,
            L7Rule::KIND,
        ]
    }

    fn programs(&self) -> &[Program] {
        &[HAPROXY]
    }
}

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
    const DISPLAY_NAME: Option<&str> = Some("load balancer");
    const CAN_FAIL_ON_NODES: bool = true;

    fn flows(&self) -> Flows {
        Flows::extra(2 * Network::MAX_SUBNETS)
    }

    fn references(&self) -> Vec<RecordRef> {
        vec![self.port.into(), self.subnet.into()]
    }

    fn move_address(&mut self, port: RecordRef, from: IpAddr, to: IpAddr) {
        if port.is(self.port) && self.address == from {
            self.address = to;
        }
    }

    fn links(&self) -> Vec<Link> {
        vec![self.network.into(), Self::at(self.address)]
    }

    /// Whatever shares a router with the network holds it too.
    fn dependencies(&self) -> Vec<Dependency> {
        let this = Scope::of(self.id);
        vec![
            Dependency { holder: Scope::of(self.network), needed: this },
            Dependency { holder: this, needed: Scope::common::<Self>() },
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
    pub proxying: ProxyOptions,
}

/// What only a listener in HAProxy can do. Times are in milliseconds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProxyOptions {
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

impl Default for ProxyOptions {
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
    const COUNTED_FLOWS: Option<&str> = Some("the allowed_cidrs of listeners");

    fn flows(&self) -> Flows {
        Flows::new(0, self.allowed_cidrs.as_ref().map_or(0, Vec::len), 0)
    }

    fn references(&self) -> Vec<RecordRef> {
        self.default_pool.map(RecordRef::from).into_iter().chain([self.balancer.into()]).collect()
    }

    fn drop_reference(&mut self, missing: RecordRef) {
        self.default_pool.take_if(|id| missing.is(*id));
    }

    fn claims(&self) -> Vec<Claim> {
        let is_udp = self.protocol == BalancedProtocol::Udp;
        vec![
            Space::within(self.balancer, "protocol_port")
                .claim(u32::from(is_udp) << 16 | u32::from(self.port)),
        ]
    }

    /// Only a pool that is needed has flows.
    fn dependencies(&self) -> Vec<Dependency> {
        let pool = self.default_pool.filter(|_| self.is_in_flows()).map(Scope::of);
        pool.map(|needed| Dependency { holder: Scope::of(self.balancer), needed }).into_iter().collect()
    }

    fn summary(&self) -> String {
        format!("{:?} {}", self.protocol, self.port).to_uppercase()
    }
}
