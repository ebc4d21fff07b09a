//! The service plugins' share of a [`Cloud`].

pub mod deployment;
mod generator;
mod model;

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;

use super::cloud::*;

/// Of every balancer, for both TCP and UDP.
pub const LISTENER_PORT: u16 = 1020;

#[derive(Clone, Debug)]
pub struct Plugins {
    pub firewalls: Vec<Firewall>,
    pub policies: Vec<Vec<FirewallRule>>,
    /// The firewall of each port, and of the router's interfaces on each network.
    pub guarded: BTreeMap<Place, usize>,
    pub forwardings: Vec<Option<Forwarding>>,
    pub balancers: Vec<Balancer>,
    /// QoS policies. The model reads neither these nor the logs: they must change nobody's reach.
    pub governed: BTreeMap<Place, usize>,
    pub logs: Vec<Option<Log>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Port(usize),
    Network(usize),
    FloatingIp(usize),
}

/// Whether a guest's frame goes to, or comes from, a router's interface.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Switched,
    Routed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Firewall {
    pub enabled: bool,
    pub ingress: Option<usize>,
    pub egress: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FirewallRule {
    pub enabled: bool,
    pub allows: bool,
    pub family: Family,
    pub protocol: Option<u8>,
    pub source: Option<IpNet>,
    pub destination: Option<IpNet>,
    pub source_ports: Option<Ports>,
    pub destination_ports: Option<Ports>,
}

/// The first and the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ports(pub u16, pub u16);

impl Ports {
    pub fn contains(self, port: u16) -> bool {
        (self.0..=self.1).contains(&port)
    }
}

/// On its router's [`forwarding_address`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Forwarding {
    pub router: usize,
    pub protocol: u8,
    pub external: Ports,
    pub port: usize,
    pub internal: Ports,
}

/// Every port of its network is a member.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Balancer {
    pub network: usize,
    pub family: Family,
    /// The one member that is enabled.
    pub member: usize,
    /// The router that serves its [`balancer_floating_address`], while that is associated.
    pub floating: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Log {
    pub of_firewall: bool,
    /// None is all of the project's.
    pub group: Option<usize>,
    pub event: &'static str,
}

pub fn forwarding_address(router: usize) -> IpAddr {
    Family::V4.external(120 + router)
}

pub fn balancer_floating_address(balancer: usize) -> IpAddr {
    Family::V4.external(130 + balancer)
}

/// Some members listen on the listener's own port.
pub fn member_port(member: usize) -> u16 {
    LISTENER_PORT + 3 * (member % PORTS_PER_NETWORK) as u16
}

impl Cloud {
    pub fn vip(&self, balancer: usize) -> IpAddr {
        let Balancer { network, family, .. } = self.plugins.balancers[balancer];
        family.tenant(self.networks[network].block, 31 + balancer)
    }

    fn balancer_numbers(&self) -> std::ops::Range<usize> {
        0..self.plugins.balancers.len()
    }

    pub fn balancer_at(&self, network: usize, address: IpAddr) -> Option<usize> {
        self.balancer_numbers()
            .find(|&it| self.plugins.balancers[it].network == network && self.vip(it) == address)
    }

    fn balancer_floating_at(&self, address: IpAddr) -> Option<usize> {
        self.balancer_numbers().find(|&it| balancer_floating_address(it) == address)
    }

    fn forwardings_at(&self, address: IpAddr) -> impl Iterator<Item = &Forwarding> {
        self.plugins.forwardings.iter().flatten().filter(move |it| forwarding_address(it.router) == address)
    }

    /// The router on whose gateway an address is forwarded or balanced.
    pub fn serving_router(&self, address: IpAddr) -> Option<usize> {
        let forwarding = self.forwardings_at(address).next().map(|it| it.router);
        forwarding.or_else(|| self.plugins.balancers[self.balancer_floating_at(address)?].floating)
    }

    /// The router whose gateway's MAC answers for an address.
    pub fn gateway_for(&self, address: IpAddr) -> Option<usize> {
        self.gateway_at(address).or_else(|| self.serving_router(address))
    }

    pub fn is_a_service(&self, address: IpAddr) -> bool {
        self.serving_router(address).is_some() || self.balancer_numbers().any(|it| self.vip(it) == address)
    }
}
