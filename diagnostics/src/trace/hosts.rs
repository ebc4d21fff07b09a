//! What the hosts at each end are taken to do: where they sit, and which next hop they choose.

use std::net::IpAddr;

use deuteron_topology::{Family, Mac, Network, Port, PortRole, Router, Subnet, service};

use super::context::{Context, OUTSIDE_MAC};
use super::packet::Headers;
use super::{Cause, DropReport};

/// A sender, about to send.
pub struct Host<'a> {
    /// `None` for a host on the provider network.
    pub port: Option<&'a Port>,
    pub network: &'a Network,
    pub mac: Mac,
    /// The address that it asks for the next hop's MAC from.
    pub address: IpAddr,
    pub next_hop: IpAddr,
    /// It relies on a route of the physical network, which no record shows.
    pub needs_external_route: bool,
}

impl Context {
    pub fn is_service(&self, address: IpAddr) -> bool {
        let own = self.settings.dhcp.service_address;
        address == own || address == service::link_local(own)
    }

    /// A guest with the routes that DHCP or a router advertisement gives it.
    pub fn guest<'a>(&'a self, port: &'a Port, headers: Headers) -> Result<Host<'a>, Box<DropReport>> {
        let network = self.model.get(port.network).ok_or_else(|| self.unexplained())?;
        let is_usable = |address: &IpAddr| Family::from(*address) == headers.family();
        let own = port.addresses().filter(is_usable).min_by_key(|&own| own != headers.source);
        let is_link_local = matches!(headers.source, IpAddr::V6(source) if source.is_unicast_link_local());
        let pairs = port.security.address_pairs.iter().filter(|pair| pair.prefix.contains(&headers.source));
        let mac =
            pairs.map(|pair| pair.mac).next().filter(|_| own != Some(headers.source)).unwrap_or(port.mac);
        let address = own.filter(|_| !is_link_local && mac == port.mac).unwrap_or(headers.source);

        let to = headers.destination;
        let mut subnets: Vec<_> = self.subnets_of(port).filter(|it| is_usable(&it.cidr.addr())).collect();
        subnets.sort_by_key(|subnet| !subnet.cidr.contains(&address));
        let has_routes_to_siblings = to.is_ipv4() && subnets.iter().any(|subnet| subnet.enable_dhcp);
        let sibling = self.subnet_with(network.id, to).filter(|_| has_routes_to_siblings);
        let on_link = subnets.iter().copied().chain(sibling).map(|subnet| (subnet.cidr, to));
        // DHCP gives no second default route.
        let stated = subnets.iter().flat_map(|subnet| {
            let has_default = to.is_ipv4() && subnet.enable_dhcp && subnet.gateway_ip.is_some();
            subnet.host_routes.iter().filter(move |route| !has_default || route.destination.prefix_len() > 0)
        });
        let stated = stated.map(|route| {
            (route.destination, if route.nexthop.is_unspecified() { to } else { route.nexthop })
        });
        let routes = stated.chain(on_link).filter(|(prefix, _)| prefix.contains(&to));
        let next_hop = (is_link_local || self.is_service(to))
            .then_some(to)
            .or(routes.max_by_key(|(prefix, _)| prefix.prefix_len()).map(|(_, hop)| hop))
            .or(subnets.iter().find_map(|subnet| subnet.gateway_ip))
            .or(self.upstream(network.id).map(|upstream| upstream.address).filter(is_usable))
            .ok_or_else(|| self.without_gateway(port, subnets.first().copied(), to))?;
        Ok(Host { port: Some(port), network, mac, address, next_hop, needs_external_route: false })
    }

    /// The host on a provider network, or the router there, that hands the cloud a packet for `addressee`.
    pub fn outside_host<'a>(
        &'a self,
        addressee: &'a Port,
        headers: Headers,
    ) -> Result<Host<'a>, Box<DropReport>> {
        let network = self.model.get(addressee.network).ok_or_else(|| self.unexplained())?;
        let subnet = self.subnet_with(network.id, headers.destination);
        let router = subnet.and_then(|subnet| self.router_on(subnet)).filter(|it| self.can_read(it.id));
        let is_neighbour = self.subnet_with(network.id, headers.source).is_some();
        if network.is_provider() && (is_neighbour || network.external || router.is_none()) {
            return Ok(self.provider_host(network, headers.source, headers.destination));
        }
        let Some(router) = router else {
            return Err(self.unreachable_from_outside(addressee, subnet, headers.source).into());
        };
        let interfaces = self.model.referrers::<Port>(router.id).filter(|it| it.interface_of().is_some());
        for interface in interfaces {
            let beside = self.subnets_of(interface).find(|subnet| subnet.cidr.contains(&headers.source));
            let own = beside.and_then(|it| interface.addresses().find(|own| it.cidr.contains(own)));
            if let Some((network, own)) =
                self.model.get(interface.network).filter(|it| it.is_provider()).zip(own)
            {
                return Ok(self.provider_host(network, headers.source, own));
            }
        }
        let (network, gateway) = self.gateway_address(router, headers.family()).ok_or_else(|| {
            self.without_external_gateway(
                router,
                headers.source,
                format!("nothing from {} can reach it", headers.source),
            )
        })?;
        Ok(Host { needs_external_route: true, ..self.provider_host(network, headers.source, gateway) })
    }

    /// The host on a provider network that answers a frame from `last_hop`.
    pub fn replying_outside_host<'a>(
        &'a self,
        network: &'a Network,
        last_hop: Mac,
        reply: Headers,
    ) -> Host<'a> {
        if self.subnet_with(network.id, reply.destination).is_some() {
            return self.provider_host(network, reply.source, reply.destination);
        }
        let gateway = self.subnet_with(network.id, reply.source).and_then(|subnet| subnet.gateway_ip);
        let gateway = gateway.filter(|&gateway| self.port_with_address(network.id, gateway).is_some());
        let way_back =
            self.port_with_mac(network.id, last_hop).and_then(|port| address_of(port, reply.family()));
        let next_hop = gateway.or(way_back);
        let host = self.provider_host(network, reply.source, next_hop.unwrap_or(reply.destination));
        Host { needs_external_route: gateway.is_none(), ..host }
    }

    /// A guest that advertises itself as a router, and hands back the answer from beyond it.
    pub fn replying_upstream<'a>(
        &'a self,
        port: &'a Port,
        last_hop: Mac,
        reply: Headers,
    ) -> Option<Host<'a>> {
        let upstream = self.upstream(port.network).filter(|it| port.macs().any(|mac| mac == it.mac))?;
        let way_back = self.port_with_mac(port.network, last_hop).filter(|_| reply.source.is_ipv6());
        let next_hop = address_of(way_back.filter(|it| self.router_of(it).is_some())?, Family::V6)?;
        let (network, mac, address) = (self.model.get(port.network)?, upstream.mac, upstream.address);
        Some(Host { port: Some(port), network, mac, address, next_hop, needs_external_route: true })
    }

    fn provider_host<'a>(&'a self, network: &'a Network, source: IpAddr, next_hop: IpAddr) -> Host<'a> {
        let upstream = self.subnet_with(network.id, next_hop).and_then(|subnet| subnet.gateway_ip);
        let advertised = self.upstream(network.id).map(|upstream| upstream.address);
        let configured = self.settings.ipv6_gateway.map(IpAddr::V6).filter(|_| network.external);
        let upstream = upstream.or(configured.or(advertised).filter(|_| next_hop.is_ipv6()));
        let address = upstream.filter(|_| self.subnet_with(network.id, source).is_none()).unwrap_or(source);
        let learned = self.learned_mac(network.id, address).filter(|_| !self.is_hidden_hop(network, address));
        let mac = learned.filter(|&mac| self.nodes_with(network, mac).is_empty()).unwrap_or(OUTSIDE_MAC);
        Host { port: None, network, mac, address, next_hop, needs_external_route: false }
    }

    pub fn gateway_address(&self, router: &Router, family: Family) -> Option<(&Network, IpAddr)> {
        let port = self.model.get(router.gateway.as_ref()?.port)?;
        self.model.get(port.network).zip(address_of(port, family))
    }

    /// Whether the physical network may have a route to the port's address, for a packet that left by `exit`.
    pub fn is_reached_from_outside(&self, port: &Port, address: IpAddr, exit: Option<&Router>) -> bool {
        match self.subnet_with(port.network, address).and_then(|subnet| self.router_on(subnet)) {
            Some(router) => {
                let is_open = router.gateway.as_ref().is_some_and(|it| address.is_ipv6() || !it.enable_snat);
                is_open && self.can_read(router.id) && exit.is_none_or(|exit| exit.id != router.id)
            }
            None => self.model.get(port.network).is_some_and(Network::is_provider),
        }
    }

    fn without_gateway(&self, port: &Port, subnet: Option<&Subnet>, to: IpAddr) -> DropReport {
        let lack = subnet.map_or("it has no subnet of that IP version".into(), |subnet| {
            format!("{} has no gateway address", self.name(subnet.id))
        });
        self.drop_report(
            Cause::NoRouter,
            port.id,
            format!("{} has no route to {to}: {lack}", self.name(port.id)),
        )
        .advise("Give the subnet a gateway address, and add it to a router.")
    }
}

/// A router's gateway can do with its link-local address.
fn address_of(port: &Port, family: Family) -> Option<IpAddr> {
    let link_local = (port.role() == PortRole::RouterGateway).then(|| port.mac.link_local().into());
    port.addresses().chain(link_local).find(|&address| Family::from(address) == family)
}
