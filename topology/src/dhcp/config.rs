//! All that is needed to answer one port's DHCP and router solicitations. A server computes it, and the node
//! keeps it on its disk, so a new field needs a default.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{
    ExtraOption, Family, Id, Ipv6Mode, Mac, Model, Network, Port, Route, Subnet, address_number, service,
};

/// No more routes than this fit in one option.
const MAX_SIBLINGS: usize = 51;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DhcpSettings {
    /// `u32::MAX` is a lease without end.
    pub lease_seconds: u32,
    /// When DHCPv4 clients renew and rebind. Zero leaves that to follow from the lease.
    pub renewal_seconds: u32,
    pub rebinding_seconds: u32,
    /// DHCPv4 broadcasts to every client that has no address yet.
    pub broadcast_reply: bool,
    /// With no final dot.
    pub domain: String,
    /// Where guests find their own node's services, on every network.
    pub service_address: Ipv4Addr,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortConfig {
    pub id: Id<Port>,
    pub mac: Mac,
    /// The first label of its name in DNS, or empty.
    pub host_name: String,
    pub extra_options: Vec<ExtraOption>,
    /// In the order of its fixed IPs, each with the port's addresses there.
    pub subnets: Vec<(Arc<SubnetConfig>, Vec<IpAddr>)>,
}

/// It is shared by the subnet's ports.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SubnetConfig {
    pub id: Id<Subnet>,
    pub settings: Arc<DhcpSettings>,
    pub cidr: IpNet,
    pub mtu: u16,
    pub enable_dhcp: bool,
    /// The network has DHCP ports, and all of them are down.
    pub is_dhcp_down: bool,
    pub ra_mode: Option<Ipv6Mode>,
    pub address_mode: Option<Ipv6Mode>,
    pub resolvers: Vec<IpAddr>,
    /// Whether the subnet itself names them.
    pub has_own_resolvers: bool,
    pub default_router: Option<IpAddr>,
    pub routes: Vec<Route>,
    /// Who may answer DHCPv4, best first: the subnet's DHCP ports, then the services' address.
    pub servers: Vec<(Mac, Ipv4Addr)>,
    /// The network's other IPv4 subnets.
    pub siblings: Vec<IpNet>,
    /// The MAC of the working router interface that holds the gateway address.
    pub router: Option<Mac>,
}

impl Default for DhcpSettings {
    fn default() -> Self {
        Self {
            lease_seconds: 86_400,
            renewal_seconds: 0,
            rebinding_seconds: 0,
            broadcast_reply: false,
            domain: "openstacklocal".into(),
            service_address: Ipv4Addr::new(169, 254, 169, 254),
        }
    }
}

impl DhcpSettings {
    /// The address at which guests find their node's services.
    pub fn own_address(&self, family: Family) -> IpAddr {
        family.pick(self.service_address.into(), service::link_local(self.service_address).into())
    }
}

impl PortConfig {
    /// `None` for a port that is told nothing.
    pub fn of(port: &Port, subnet: impl Fn(Id<Subnet>) -> Option<Arc<SubnetConfig>>) -> Option<Self> {
        let mut subnets = Vec::<(Arc<SubnetConfig>, Vec<IpAddr>)>::new();
        for fixed in port.fixed_ips.iter().filter(|_| port.admin_state_up) {
            match subnets.iter_mut().find(|(known, _)| known.id == fixed.subnet_id) {
                Some((_, addresses)) => addresses.push(fixed.ip_address),
                None => subnets.extend(subnet(fixed.subnet_id).map(|it| (it, vec![fixed.ip_address]))),
            }
        }
        subnets.shrink_to_fit();
        (!subnets.is_empty()).then(|| Self {
            id: port.id,
            mac: port.mac,
            host_name: port.dns_name.split('.').next().unwrap_or_default().into(),
            extra_options: port.extra_dhcp_opts.clone(),
            subnets,
        })
    }

    /// The port's addresses that DHCP serves.
    pub fn served_addresses(&self) -> impl Iterator<Item = (IpAddr, &SubnetConfig)> {
        let served = self.subnets.iter().filter(|(subnet, _)| subnet.enable_dhcp && !subnet.is_dhcp_down);
        served.flat_map(|(subnet, addresses)| addresses.iter().map(move |&address| (address, &**subnet)))
    }
}

impl SubnetConfig {
    /// `None` for a subnet whose guests are told nothing.
    pub fn of(model: &Model, subnet: &Subnet, settings: &Arc<DhcpSettings>) -> Option<Self> {
        let family = Family::from(subnet.cidr);
        let is_served = subnet.enable_dhcp || family == Family::V6;
        let network = model.get(subnet.network).filter(|network| network.admin_state_up && is_served)?;
        let dhcp_ports = Vec::from_iter(model.referrers::<Port>(Network::dhcp_ports(network.id)));
        let servers = dhcp_ports.iter().filter(|port| port.admin_state_up).flat_map(|port| {
            port.fixed_ips.iter().filter_map(|fixed| match fixed.ip_address {
                IpAddr::V4(address) if fixed.subnet_id == subnet.id => Some((port.mac, address)),
                _ => None,
            })
        });
        let siblings = model.referrers::<Subnet>(network.id).filter(|other| other.id != subnet.id);
        let siblings = siblings.map(|other| other.cidr).filter(|cidr| cidr.addr().is_ipv4());
        Some(Self {
            id: subnet.id,
            settings: settings.clone(),
            cidr: subnet.cidr,
            mtu: network.mtu,
            enable_dhcp: subnet.enable_dhcp,
            is_dhcp_down: dhcp_ports.iter().map(|port| port.admin_state_up).max() == Some(false),
            ra_mode: subnet.ipv6_ra_mode,
            address_mode: subnet.ipv6_address_mode,
            resolvers: subnet.resolvers(settings.own_address(family)),
            has_own_resolvers: !subnet.dns_nameservers.is_empty(),
            default_router: subnet.default_router(),
            routes: subnet.specific_routes().copied().collect(),
            servers: servers.chain([(service::MAC, settings.service_address)]).collect(),
            siblings: siblings.take(family.pick(MAX_SIBLINGS, 0)).collect(),
            router: (family == Family::V6).then(|| router_of(model, subnet)).flatten(),
        })
    }

    /// How guests get their IPv6 addresses.
    pub fn ipv6_mode(&self) -> Option<Ipv6Mode> {
        self.address_mode.or(self.ra_mode)
    }
}

fn router_of(model: &Model, subnet: &Subnet) -> Option<Mac> {
    let holder = model.holder(Subnet::addresses(subnet.id).claim(address_number(subnet.gateway_ip?)))?;
    let port: &Port = model.get(holder.id()?)?;
    (port.admin_state_up && model.get(port.interface_of()?)?.admin_state_up).then_some(port.mac)
}
