//! Pools, their members, and how those are checked.

use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::{BalancedProtocol, LoadBalancer};
use crate::{Claim, Flows, Id, Link, Meta, Record, RecordRef, Space, Subnet, standard_record};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pool {
    pub id: Id<Pool>,
    pub meta: Meta,
    pub balancer: Id<LoadBalancer>,
    pub admin_state_up: bool,
    pub protocol: BalancedProtocol,
    pub algorithm: Algorithm,
    pub persistence: Option<Persistence>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Algorithm {
    RoundRobin,
    LeastConnections,
    SourceIp,
    SourceIpPort,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Persistence {
    #[serde(rename = "type")]
    pub kind: PersistenceKind,
    pub cookie_name: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum PersistenceKind {
    SourceIp,
    HttpCookie,
    AppCookie,
}

impl Pool {
    /// Whether a client's address alone picks its member.
    pub fn hashes_source_ip(&self) -> bool {
        self.algorithm == Algorithm::SourceIp
            || self.persistence.as_ref().is_some_and(|it| it.kind == PersistenceKind::SourceIp)
    }
}

impl Record for Pool {
    standard_record!(33, "pool");

    /// One for each bucket.
    fn flows(&self) -> Flows {
        Flows::extra(256)
    }

    fn references(&self) -> Vec<RecordRef> {
        vec![self.balancer.into()]
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub id: Id<Member>,
    pub meta: Meta,
    pub balancer: Id<LoadBalancer>,
    pub pool: Id<Pool>,
    pub admin_state_up: bool,
    pub address: IpAddr,
    pub port: u16,
    pub subnet: Option<Id<Subnet>>,
    /// With zero it keeps its connections, and gets no new ones.
    pub weight: u16,
    /// It gets new connections only while no other member can.
    pub backup: bool,
    pub monitor_address: Option<IpAddr>,
    pub monitor_port: Option<u16>,
    /// `None` until a monitor has found out.
    pub is_healthy: Option<bool>,
}

impl Member {
    pub fn is_in_service(&self) -> bool {
        self.admin_state_up && self.is_healthy != Some(false)
    }

    pub fn checked_at(&self) -> SocketAddr {
        (self.monitor_address.unwrap_or(self.address), self.monitor_port.unwrap_or(self.port)).into()
    }
}

impl Record for Member {
    standard_record!(34, "member");

    fn flows(&self) -> Flows {
        Flows::extra(8)
    }

    fn references(&self) -> Vec<RecordRef> {
        vec![self.pool.into()]
    }

    fn links(&self) -> Vec<Link> {
        vec![self.balancer.into()]
    }

    fn summary(&self) -> String {
        SocketAddr::new(self.address, self.port).to_string()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HealthMonitor {
    pub id: Id<HealthMonitor>,
    pub meta: Meta,
    pub balancer: Id<LoadBalancer>,
    pub pool: Id<Pool>,
    pub admin_state_up: bool,
    pub check: HealthCheck,
    /// In seconds, as is the timeout.
    pub delay: u32,
    pub timeout: u32,
    /// The passes in a row that bring a member back.
    pub max_retries: u8,
    pub max_retries_down: u8,
    /// Only a check by HTTP or HTTPS has these.
    pub http_method: Option<String>,
    pub url_path: Option<String>,
    pub expected_codes: Option<String>,
    pub is_http_1_1: Option<bool>,
    pub domain_name: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING-KEBAB-CASE")]
pub enum HealthCheck {
    Tcp,
    Http,
    Https,
    TlsHello,
    UdpConnect,
}

impl Record for HealthMonitor {
    standard_record!(35, "healthmonitor");
    const DISPLAY_NAME: Option<&str> = Some("health monitor");

    fn references(&self) -> Vec<RecordRef> {
        vec![self.pool.into()]
    }

    fn links(&self) -> Vec<Link> {
        vec![self.balancer.into()]
    }

    fn claims(&self) -> Vec<Claim> {
        vec![Space::within(self.pool, "pool's one health monitor").claim(0u8)]
    }
}
