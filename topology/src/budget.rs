//! The most flows that a record can put on one node, and how many of those count against its project.
//!
//! Both follow from the record alone. So they hold wherever its ports are bound, and no other
//! project can raise them. A test in the controller holds them to what is really compiled.

use std::net::IpAddr;

use crate::balancer::{Listener, LoadBalancer, Member, Pool};
use crate::firewall::FirewallPolicy;
use crate::log::Log;
use crate::vpn::SiteConnection;
use crate::{
    AddressGroup, Kind, Port, PortForwarding, PortRange, Record, Role, Router, SecurityRule, Stored,
};

/// What a record of any kind may cause for being there.
const ANY_RECORD: usize = 32;
/// A network's owner can give it this many subnets, whoever uses it.
const SUBNETS: usize = 256;
/// A port gets an address from each such subnet without asking.
const SLAAC_SUBNETS: usize = 16;
/// For addresses and pairs: what an ordinary port needs, so that Nova can always make one.
const ORDINARY_PORT: usize = 64;
/// With the dearest port ranges. A shared rule's owner may give it those at any time.
const FIREWALL_RULE: usize = 66;

/// The kinds whose flows count, each with what a tenant can remove to make room.
pub const COUNTED: [(Kind, &str); 6] = [
    (Port::KIND, "the addresses and pairs of ports, counted for each of a port's security groups"),
    (AddressGroup::KIND, "the addresses in address groups"),
    (FirewallPolicy::KIND, "the rules in firewall policies"),
    (PortForwarding::KIND, "the port ranges of port forwardings"),
    (Router::KIND, "the routes of routers"),
    (Listener::KIND, "the allowed_cidrs of listeners"),
];

/// A project's flows for each of [`COUNTED`].
pub type Usage = [usize; COUNTED.len()];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flows {
    /// The quota on records of its kind bounds these.
    pub free: usize,
    pub counted: usize,
    /// Those of both sorts that are for what the record lists, such as addresses or ports.
    pub listed: usize,
}

impl Flows {
    pub fn of(record: &Stored) -> Self {
        let (free, listed, allowance) = if let Some(port) = record.downcast() {
            of_port(port)
        } else if let Some(group) = record.downcast::<AddressGroup>() {
            (0, group.addresses.len(), 0)
        } else if let Some(rule) = record.downcast::<SecurityRule>() {
            let range = rule.port_range_min.zip(rule.port_range_max);
            (0, range.map_or(0, |(first, last)| PortRange { first, last }.masks().count()), usize::MAX)
        } else if let Some(policy) = record.downcast::<FirewallPolicy>() {
            // The default policies are made for a project that only looks.
            (0, FIREWALL_RULE * policy.rules.len(), 4 * FIREWALL_RULE)
        } else if let Some(it) = record.downcast::<PortForwarding>() {
            let shifted = if it.is_shifted() { it.external.count() } else { 0 };
            (0, shifted + it.external.masks().count() + it.internal.masks().count(), 2)
        } else if let Some(router) = record.downcast::<Router>() {
            (router.gateway.as_ref().map_or(0, |_| SUBNETS), 2 * router.routes.len(), 0)
        } else if let Some(listener) = record.downcast::<Listener>() {
            (0, listener.allowed_cidrs.as_ref().map_or(0, Vec::len), 0)
        } else if let Some(connection) = record.downcast::<SiteConnection>() {
            (12 * connection.peer.prefixes.len(), 0, 0)
        } else {
            (of_kind(record.reference().kind), 0, 0)
        };
        Self {
            free: ANY_RECORD + free + listed.min(allowance),
            counted: listed.saturating_sub(allowance),
            listed,
        }
    }

    pub fn all(self) -> usize {
        self.free + self.counted
    }
}

fn of_kind(kind: Kind) -> usize {
    // A pool has up to 256 buckets, and a log five flows for each of a port's 32 groups.
    let kinds = [(LoadBalancer::KIND, 2 * SUBNETS), (Pool::KIND, 256), (Member::KIND, 8), (Log::KIND, 160)];
    kinds.into_iter().find(|it| it.0 == kind).map_or(0, |it| it.1)
}

/// Its free flows, those for what it lists, and how many of the latter are free too.
fn of_port(port: &Port) -> (usize, usize, usize) {
    let groups = port.security.groups.len();
    let is_routers = matches!(port.role(), Role::RouterInterface | Role::RouterGateway);
    let for_address = groups + if is_routers { 12 } else { 4 };
    let is_slaac = |address: &IpAddr| matches!(*address, IpAddr::V6(it) if port.mac.slaac_address(it) == it);
    let slaac = port.addresses().filter(is_slaac).count().min(SLAAC_SUBNETS);
    let pairs = port.security.address_pairs.len() * (groups + 10);
    // On an external network, an open port is kept from posing as the gateway of each subnet.
    let open = if port.security.enabled || port.role().is_distributed() { 0 } else { 2 * SUBNETS };
    let free = ANY_RECORD + slaac * for_address + open;
    (free, (port.fixed_ips.len() - slaac) * for_address + pairs, ORDINARY_PORT)
}
