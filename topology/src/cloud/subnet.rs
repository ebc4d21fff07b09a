//! Subnets.

use std::net::{IpAddr, Ipv6Addr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{Id, Key, Meta, Network, Record, RecordRef, Space, SubnetPool, address_number, standard_record};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subnet {
    pub id: Id<Subnet>,
    pub meta: Meta,
    pub key: Key,
    pub network: Id<Network>,
    pub pool: Option<Id<SubnetPool>>,
    pub cidr: IpNet,
    pub gateway_ip: Option<IpAddr>,
    pub allocation_pools: Vec<AddressRange>,
    pub enable_dhcp: bool,
    pub dns_nameservers: Vec<IpAddr>,
    pub host_routes: Vec<Route>,
    pub ipv6_ra_mode: Option<Ipv6Mode>,
    pub ipv6_address_mode: Option<Ipv6Mode>,
    /// If any, the subnet is kept for ports with one of these as their `device_owner`.
    #[serde(default)]
    pub service_types: Vec<String>,
}

/// Both ends are included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AddressRange {
    pub start: IpAddr,
    pub end: IpAddr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Route {
    pub destination: IpNet,
    pub nexthop: IpAddr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ipv6Mode {
    Slaac,
    Dhcpv6Stateless,
    Dhcpv6Stateful,
}

impl Subnet {
    /// Addresses are claimed by their [`address_number`](crate::address_number).
    pub fn addresses(subnet: Id<Self>) -> Space {
        Space::within(subnet, "address")
    }

    /// `None` with no allocation pool.
    pub fn pooled_addresses(&self) -> Option<u128> {
        let size =
            |pool: &AddressRange| (address_number(pool.end) - address_number(pool.start)).saturating_add(1);
        self.allocation_pools.iter().map(size).reduce(u128::saturating_add)
    }

    /// The resolvers that guests are told of. `own` is their node's.
    pub fn resolvers(&self, own: IpAddr) -> Vec<IpAddr> {
        match self.dns_nameservers.as_slice() {
            [] => vec![own],
            // Neutron's way to ask for none.
            [only] if only.is_unspecified() => Vec::new(),
            named => named.iter().map(|&server| if means_server(server) { own } else { server }).collect(),
        }
    }

    /// The default router that DHCP names. As under Neutron, a host route for everything counts only
    /// where there is no gateway.
    pub fn default_router(&self) -> Option<IpAddr> {
        let stated = self.host_routes.iter().find(|route| route.destination.prefix_len() == 0);
        self.gateway_ip.or(stated.map(|route| route.nexthop))
    }

    /// The host routes that DHCP gives besides.
    pub fn specific_routes(&self) -> impl Iterator<Item = &Route> {
        self.host_routes.iter().filter(|route| route.destination.prefix_len() > 0)
    }

    /// Whether guests make their own addresses from their MACs.
    pub fn is_autoconfigured(&self) -> bool {
        [self.ipv6_address_mode, self.ipv6_ra_mode]
            .iter()
            .any(|mode| matches!(mode, Some(Ipv6Mode::Slaac | Ipv6Mode::Dhcpv6Stateless)))
    }
}

/// dnsmasq puts an address of its own in the place of these.
pub(crate) fn means_server(address: IpAddr) -> bool {
    let bare_prefixes = [0xfe80, 0xfd00].map(|first| Ipv6Addr::new(first, 0, 0, 0, 0, 0, 0, 0).into());
    address.is_unspecified() || bare_prefixes.contains(&address)
}

impl Record for Subnet {
    standard_record!(3, "subnet", keyed);

    fn references(&self) -> Vec<RecordRef> {
        self.pool.map(RecordRef::from).into_iter().chain([self.network.into()]).collect()
    }

    fn drop_reference(&mut self, missing: RecordRef) {
        self.pool.take_if(|id| missing.is(*id));
    }

    fn summary(&self) -> String {
        self.cidr.to_string()
    }
}
