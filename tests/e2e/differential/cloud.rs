//! A cloud and its packets, in the tenant's terms. Records name each other by index.

use std::any::Any;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use deuteron_tests::Mac;
use ipnet::IpNet;

use super::feature::Feature;

/// The last has tunnels alone.
pub const NODES: [&str; 3] = ["node1", "node2", "node3"];
pub const COMPUTE_ONLY: usize = 2;
pub const PORTS_PER_NETWORK: usize = 3;
pub const FAMILIES: [Family; 2] = [Family::V4, Family::V6];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }

    pub fn pick<T>(self, v4: T, v6: T) -> T {
        if self == Self::V4 { v4 } else { v6 }
    }

    fn address(self, v4: [u8; 3], v6: [u16; 3], host: usize) -> IpAddr {
        let v4 = Ipv4Addr::new(v4[0], v4[1], v4[2], host as u8);
        self.pick(v4.into(), Ipv6Addr::new(v6[0], v6[1], v6[2], 0, 0, 0, 0, host as u16).into())
    }

    pub fn tenant(self, block: usize, host: usize) -> IpAddr {
        self.address([10, 0, block as u8], [0xfd10, 0, block as u16], host)
    }

    /// On no subnet: only extra routes and address pairs know these.
    pub fn nested(self, block: usize, host: usize) -> IpAddr {
        self.address([172, 16, block as u8], [0xfd16, 0, block as u16], host)
    }

    pub fn external(self, host: usize) -> IpAddr {
        self.address([203, 0, 113], [0x2001, 0xdb8, 0xffff], host)
    }

    /// Beyond the external network's gateway.
    pub fn internet(self, host: usize) -> IpAddr {
        self.address([198, 18, 0], [0x2001, 0xdb8, 0xaaaa], host)
    }
}

pub fn prefix(address: IpAddr, v4_length: u8, v6_length: u8) -> IpNet {
    IpNet::new(address, Family::of(address).pick(v4_length, v6_length)).unwrap().trunc()
}

pub fn subnet_of(address: IpAddr) -> IpNet {
    prefix(address, 24, 64)
}

pub fn gateway_address(router: usize, family: Family) -> IpAddr {
    family.external(10 + router)
}

pub fn floating_address(index: usize) -> IpAddr {
    Family::V4.external(100 + index)
}

#[derive(Clone, Debug)]
pub struct Cloud {
    pub networks: Vec<Network>,
    pub ports: Vec<Port>,
    pub groups: Vec<Group>,
    pub address_groups: Vec<Vec<IpNet>>,
    pub routers: Vec<Router>,
    /// The port of each floating IP.
    pub floating_ips: Vec<Option<usize>>,
    pub features: Vec<Box<dyn Feature>>,
}

/// A record that a feature can attach something to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Port(usize),
    Network(usize),
    FloatingIp(usize),
}

/// The first and the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PortRange(pub u16, pub u16);

impl PortRange {
    pub fn contains(self, port: u16) -> bool {
        (self.0..=self.1).contains(&port)
    }

    /// As the API takes it.
    pub fn text(self) -> String {
        if self.0 == self.1 { self.0.to_string() } else { format!("{}:{}", self.0, self.1) }
    }
}

pub fn protocol_name(number: u8) -> &'static str {
    match number {
        6 => "tcp",
        17 => "udp",
        _ => "icmp",
    }
}

/// Has one subnet of each family.
#[derive(Clone, Debug)]
pub struct Network {
    pub kind: &'static str,
    /// Networks with the same block have the same addresses.
    pub block: usize,
    pub router: Option<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Port {
    pub network: usize,
    pub node: usize,
    pub secured: bool,
    pub groups: Vec<usize>,
    pub pairs: Vec<Pair>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pair {
    pub prefix: IpNet,
    pub station: Station,
}

/// One of the two MACs that the guest on a port uses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Station {
    pub port: usize,
    pub is_virtual: bool,
}

impl Station {
    pub fn own(port: usize) -> Self {
        Self { port, is_virtual: false }
    }

    /// The one that goes with the guest's spare addresses.
    pub fn spare(port: usize) -> Self {
        Self { port, is_virtual: port % 2 == 1 }
    }
}

#[derive(Clone, Debug)]
pub struct Group {
    pub stateful: bool,
    pub rules: Vec<Rule>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Direction {
    Ingress,
    Egress,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rule {
    pub direction: Direction,
    pub family: Family,
    pub protocol: Option<u8>,
    /// A range of destination ports, or an ICMP type and code.
    pub min: Option<u16>,
    pub max: Option<u16>,
    pub remote: Remote,
}

impl Rule {
    /// What a new group has.
    pub fn all_out(family: Family) -> Self {
        let (direction, remote) = (Direction::Egress, Remote::Anyone);
        Self { direction, family, protocol: None, min: None, max: None, remote }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Remote {
    Anyone,
    Prefix(IpNet),
    Group(usize),
    AddressGroup(usize),
}

#[derive(Clone, Debug)]
pub struct Router {
    pub enabled: bool,
    pub gateway: Option<Gateway>,
    /// Destinations, and the ports whose fixed IPs are their next hops.
    pub routes: Vec<(IpNet, usize)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gateway {
    pub snat: bool,
}

impl Cloud {
    pub fn fixed_ip(&self, port: usize, family: Family) -> IpAddr {
        family.tenant(self.networks[self.ports[port].network].block, 11 + port % PORTS_PER_NETWORK)
    }

    /// A further address on the subnet, which the guest uses whether or not a pair allows it.
    pub fn spare_ip(&self, port: usize, family: Family) -> IpAddr {
        family.tenant(self.networks[self.ports[port].network].block, 21 + port % PORTS_PER_NETWORK)
    }

    pub fn subnet(&self, network: usize, family: Family) -> IpNet {
        subnet_of(family.tenant(self.networks[network].block, 0))
    }

    pub fn ports_on(&self, network: usize) -> impl Iterator<Item = usize> {
        (0..self.ports.len()).filter(move |&port| self.ports[port].network == network)
    }

    /// Who answers ARP or neighbour discovery for an address.
    pub fn holder(&self, network: usize, address: IpAddr) -> Option<Station> {
        self.ports_on(network).find_map(|port| {
            let fixed = (self.fixed_ip(port, Family::of(address)) == address).then(|| Station::own(port));
            fixed.or((self.spare_ip(port, Family::of(address)) == address).then(|| Station::spare(port)))
        })
    }

    pub fn router_of(&self, port: usize) -> Option<usize> {
        self.networks[self.ports[port].network].router
    }

    pub fn gateway_router(&self, network: usize) -> Option<usize> {
        self.networks[network].router.filter(|&router| self.routers[router].gateway.is_some())
    }

    pub fn floating_ip_at(&self, address: IpAddr) -> Option<usize> {
        (0..self.floating_ips.len()).find(|&index| floating_address(index) == address)
    }

    pub fn attached_network(&self, router: usize, address: IpAddr) -> Option<usize> {
        (0..self.networks.len()).find(|&network| {
            self.networks[network].router == Some(router)
                && self.subnet(network, Family::of(address)).contains(&address)
        })
    }

    /// The router whose gateway's MAC answers for an address.
    pub fn gateway_for(&self, address: IpAddr) -> Option<usize> {
        let own =
            (0..self.routers.len()).find(|&router| gateway_address(router, Family::of(address)) == address);
        own.or_else(|| Some(self.public_service_at(address)?.1))
    }

    pub fn feature<T: Feature>(&self) -> &T {
        self.features.iter().find_map(|it| (&**it as &dyn Any).downcast_ref()).unwrap()
    }

    /// Lets one feature change while it reads the rest of the cloud.
    pub fn change_feature(&mut self, index: usize, change: impl FnOnce(&mut dyn Feature, &Self)) {
        let mut feature = self.features.remove(index);
        change(&mut *feature, self);
        self.features.insert(index, feature);
    }

    /// The feature that serves an address of a tenant's network, and its MAC there.
    pub fn service_at(&self, network: usize, address: IpAddr) -> Option<(&dyn Feature, Mac)> {
        self.features.iter().find_map(|it| Some((&**it, it.service_mac(self, network, address)?)))
    }

    /// The feature that serves an address of the external network, and on which router.
    pub fn public_service_at(&self, address: IpAddr) -> Option<(&dyn Feature, usize)> {
        self.features.iter().find_map(|it| Some((&**it, it.serving_router(address)?)))
    }

    pub fn is_a_service(&self, address: IpAddr) -> bool {
        self.public_service_at(address).is_some()
            || (0..self.networks.len()).any(|network| self.service_at(network, address).is_some())
    }

    /// Every record, a line each.
    pub fn describe(&self) -> String {
        fn lines<T: std::fmt::Debug>(kind: &str, records: &[T]) -> String {
            records
                .iter()
                .enumerate()
                .map(|(index, record)| format!("{kind} {index}: {record:?}\n"))
                .collect()
        }
        let mut text = lines("network", &self.networks) + &lines("port", &self.ports);
        for (index, group) in self.groups.iter().enumerate() {
            text += &lines(&format!("group {index} (stateful: {}), rule", group.stateful), &group.rules);
        }
        text + &lines("address group", &self.address_groups)
            + &lines("router", &self.routers)
            + &lines("port of floating IP", &self.floating_ips)
            + &lines("feature", &self.features)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Host {
    Port(usize),
    Outside,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Flow {
    pub source: IpAddr,
    pub destination: IpAddr,
    pub transport: Transport,
}

/// A protocol without ports.
pub const EXPERIMENTAL: u8 = 253;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Transport {
    /// A SYN, or with `ack` its answer.
    Tcp {
        from: u16,
        to: u16,
        ack: bool,
    },
    Udp {
        from: u16,
        to: u16,
    },
    /// A query or its answer. The code is 0.
    Icmp {
        kind: u8,
        id: u16,
    },
    Experimental,
}

impl Transport {
    pub fn towards(mut self, port: u16) -> Self {
        if let Self::Tcp { to, .. } | Self::Udp { to, .. } = &mut self {
            *to = port;
        }
        self
    }
}

/// ICMP echo, ICMP timestamp and ICMPv6 echo, with their answers.
pub const ICMP_QUERIES: [(u8, u8); 3] = [(8, 0), (13, 14), (128, 129)];

impl Flow {
    pub fn family(self) -> Family {
        Family::of(self.source)
    }

    pub fn protocol(self) -> u8 {
        match self.transport {
            Transport::Tcp { .. } => 6,
            Transport::Udp { .. } => 17,
            Transport::Icmp { .. } => self.family().pick(1, 58),
            Transport::Experimental => EXPERIMENTAL,
        }
    }

    /// Whether conntrack takes it for the first packet of a connection.
    pub fn can_open(self) -> bool {
        self.answer().is_some() || self.transport == Transport::Experimental
    }

    /// The source and destination ports.
    pub fn ports(self) -> Option<(u16, u16)> {
        match self.transport {
            Transport::Tcp { from, to, .. } | Transport::Udp { from, to } => Some((from, to)),
            Transport::Icmp { .. } | Transport::Experimental => None,
        }
    }

    pub fn redirected(self, destination: IpAddr, port: u16) -> Self {
        Self { destination, transport: self.transport.towards(port), ..self }
    }

    /// What the receiver sends back, if anything.
    pub fn answer(self) -> Option<Self> {
        let transport = match self.transport {
            Transport::Tcp { from, to, ack: false } => Transport::Tcp { from: to, to: from, ack: true },
            Transport::Udp { from, to } => Transport::Udp { from: to, to: from },
            Transport::Icmp { kind, id } => {
                Transport::Icmp { kind: ICMP_QUERIES.iter().find(|query| query.0 == kind)?.1, id }
            }
            Transport::Tcp { .. } | Transport::Experimental => return None,
        };
        Some(Self { source: self.destination, destination: self.source, transport })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Packet {
    pub link: Link,
    pub flow: Flow,
}

/// Who sends a frame, and to whose MAC.
#[derive(Clone, Copy, Debug)]
pub enum Link {
    GuestToGuest(Station, Station),
    GuestToRouter(Station),
    /// To a feature's service on the guest's own network.
    GuestToService(Station, Mac),
    OutsideToGateway(usize),
    OutsideToFloatingIp(usize),
}

impl Packet {
    pub fn sender(self) -> Host {
        match self.link {
            Link::GuestToGuest(from, _) | Link::GuestToRouter(from) | Link::GuestToService(from, _) => {
                Host::Port(from.port)
            }
            Link::OutsideToGateway(_) | Link::OutsideToFloatingIp(_) => Host::Outside,
        }
    }

    /// As a guest with a default route would send it, if it has a next hop.
    pub fn from_guest(cloud: &Cloud, from: Station, flow: Flow) -> Option<Self> {
        let network = cloud.ports[from.port].network;
        let link = if let Some((_, mac)) = cloud.service_at(network, flow.destination) {
            Link::GuestToService(from, mac)
        } else if cloud.subnet(network, flow.family()).contains(&flow.destination) {
            Link::GuestToGuest(
                from,
                cloud.holder(network, flow.destination).filter(|to| to.port != from.port)?,
            )
        } else {
            cloud.networks[network].router.map(|_| Link::GuestToRouter(from))?
        };
        Some(Self { link, flow })
    }

    /// As the upstream router would send it, with a default route to `router`.
    pub fn from_outside(cloud: &Cloud, router: usize, flow: Flow) -> Option<Self> {
        if let Some(index) = cloud.floating_ip_at(flow.destination) {
            return Some(Self { link: Link::OutsideToFloatingIp(index), flow });
        }
        let is_on_link = subnet_of(flow.family().external(0)).contains(&flow.destination);
        let router = if is_on_link { cloud.gateway_for(flow.destination)? } else { router };
        cloud.routers[router].gateway.map(|_| Self { link: Link::OutsideToGateway(router), flow })
    }
}
