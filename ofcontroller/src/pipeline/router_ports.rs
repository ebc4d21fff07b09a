//! A router's enabled ports, with their networks and subnets.

use std::net::IpAddr;

use deuteron_topology::{AddressScope, Family, Gateway, Id, Neighbour, Network, Port, Router, Subnet};

use crate::compiler::View;

pub struct RouterPort<'a> {
    pub port: &'a Port,
    pub network: &'a Network,
    /// The router's addresses there.
    pub addresses: Vec<(IpAddr, &'a Subnet)>,
    /// The subnets that it reaches directly: for a gateway, all of the network's.
    pub subnets: Vec<&'a Subnet>,
    pub is_gateway: bool,
    /// Whether it takes part in IPv6. A gateway needs no more than its link-local address for that.
    pub has_ipv6: bool,
    /// The address scope of each family.
    scopes: [Option<Id<AddressScope>>; 2],
}

pub struct RouterPorts<'a> {
    /// In the order of their ports' ids.
    pub all: Vec<RouterPort<'a>>,
    gateway: Option<&'a Gateway>,
}

impl<'a> RouterPort<'a> {
    fn of(view: &View<'a>, port: &'a Port, is_gateway: bool) -> Option<Self> {
        let network =
            view.get(port.network).filter(|network| network.admin_state_up && port.admin_state_up)?;
        let addresses: Vec<_> = port
            .fixed_ips
            .iter()
            .filter_map(|fixed| Some((fixed.ip_address, view.get(fixed.subnet_id)?)))
            .collect();
        let subnets: Vec<&Subnet> = if is_gateway {
            view.referrers(network.id)
        } else {
            addresses.iter().map(|&(_, subnet)| subnet).collect()
        };
        let scope = |family| {
            view.get(subnets.iter().find(|subnet| Family::from(subnet.cidr) == family)?.pool?)?.address_scope
        };
        let scopes = Family::BOTH.map(scope);
        let has_ipv6 = port.addresses().any(|address| address.is_ipv6());
        Some(Self { port, network, addresses, subnets, is_gateway, has_ipv6, scopes })
    }

    pub fn address(&self, family: Family) -> Option<IpAddr> {
        self.port.addresses().find(|&address| Family::from(address) == family)
    }

    /// All that the router answers for there, its link-local address included.
    pub fn own_addresses(&self) -> impl Iterator<Item = IpAddr> {
        let link_local = self.has_ipv6.then(|| self.port.mac.link_local().into());
        self.port.addresses().chain(link_local)
    }

    pub fn scope(&self, family: Family) -> Option<Id<AddressScope>> {
        self.scopes[family as usize]
    }
}

impl<'a> RouterPorts<'a> {
    /// A router that is down has none.
    pub fn of(view: &View<'a>, router: &'a Router) -> Self {
        let gateway = router.gateway.as_ref();
        let ports = view.referrers::<Port>(router.id).into_iter().filter(|_| router.admin_state_up);
        let router_port = |port: &'a Port| {
            let is_gateway = gateway.is_some_and(|gateway| gateway.port == port.id);
            RouterPort::of(view, port, is_gateway)
                .filter(|_| is_gateway || port.interface_of() == Some(router.id))
        };
        let mut all: Vec<_> = ports.filter_map(router_port).collect();
        let has_ipv6 = all.iter().any(|router_port| router_port.has_ipv6);
        all.iter_mut()
            .filter(|router_port| router_port.is_gateway)
            .for_each(|router_port| router_port.has_ipv6 = has_ipv6);
        Self { all, gateway }
    }

    /// The external port alone, for a rule whose cost must not grow with the router's interfaces.
    pub fn external_only(view: &View<'a>, router: &'a Router) -> Self {
        let gateway = router.gateway.as_ref();
        let port = gateway.filter(|_| router.admin_state_up).and_then(|gateway| view.get(gateway.port));
        Self { all: port.and_then(|port| RouterPort::of(view, port, true)).into_iter().collect(), gateway }
    }

    pub fn interfaces(&self) -> impl Iterator<Item = &RouterPort<'a>> {
        self.all.iter().filter(|router_port| !router_port.is_gateway)
    }

    pub fn external(&self) -> Option<&RouterPort<'a>> {
        self.all.iter().find(|router_port| router_port.is_gateway)
    }

    /// The interface on `network`.
    pub fn on(&self, network: Id<Network>) -> Option<&RouterPort<'a>> {
        self.interfaces().find(|router_port| router_port.network.id == network)
    }

    /// Whether another of the router's ports has a larger MTU.
    pub fn has_smaller_mtu(&self, router_port: &RouterPort) -> bool {
        self.all.iter().any(|other| other.network.mtu > router_port.network.mtu)
    }

    /// The port on whose network `address` is a neighbour.
    pub fn towards(&self, address: IpAddr) -> Option<&RouterPort<'a>> {
        self.all
            .iter()
            .find(|router_port| router_port.subnets.iter().any(|subnet| subnet.cidr.contains(&address)))
    }

    /// Where the gateway sends what has no better route.
    pub fn default_hop(&self, view: &View, family: Family) -> Option<IpAddr> {
        self.stated_hop(view, family).or_else(|| {
            let outside = self.ra_listener(view).filter(|_| family == Family::V6)?;
            let routers = view.referrers(Neighbour::routers_on(outside.network.id));
            Neighbour::best_router(routers).map(|router| router.address)
        })
    }

    fn stated_hop(&self, view: &View, family: Family) -> Option<IpAddr> {
        let outside = self.external()?;
        let configured = view.settings.ipv6_gateway.filter(|_| outside.has_ipv6).map(IpAddr::V6);
        let gateways = outside.addresses.iter().filter_map(|(_, subnet)| subnet.gateway_ip);
        gateways.chain(configured).find(|&address| Family::from(address) == family)
    }

    /// The external port, if it takes its IPv6 default route from upstream routers' advertisements.
    pub fn ra_listener(&self, view: &View) -> Option<&RouterPort<'a>> {
        self.external()
            .filter(|router_port| router_port.has_ipv6 && self.stated_hop(view, Family::V6).is_none())
    }

    pub fn uses_snat(&self) -> bool {
        self.gateway.is_some_and(|gateway| gateway.enable_snat)
    }

    /// Whether the fixed addresses behind `router_port` can be reached from the external network without NAT.
    pub fn is_exposed(&self, router_port: &RouterPort, family: Family) -> bool {
        self.external().is_some_and(|outside| {
            self.scope_number(outside, family) == self.scope_number(router_port, family)
        })
    }

    /// Ports with the same number may exchange packets without NAT. Having no address scope counts as a scope too,
    /// except that SNAT sets apart an external network that has none.
    pub fn scope_number(&self, router_port: &RouterPort, family: Family) -> u16 {
        let scope = router_port.scope(family);
        let first_alike = self.all.iter().position(|other| other.scope(family) == scope).unwrap_or_default();
        match scope {
            None if router_port.is_gateway && family == Family::V4 && self.uses_snat() => 2,
            None => 1,
            Some(_) => u16::try_from(first_alike + 3).unwrap_or(u16::MAX),
        }
    }
}
