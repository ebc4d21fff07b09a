//! Random clouds. Ids come from small pools and records change one at a time, so many references
//! dangle and many records overlap: more than the API would ever allow.

pub mod enlarge;
mod feature;
mod features;
mod orderly;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use deuteron_ofcontroller::compiler::BridgeId;
use deuteron_ofcontroller::port_map::{PortMap, PortState};
use deuteron_protocol::*;

use deuteron_topology::*;
use ipnet::IpNet;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use feature::{FIRST_SUBPORT, Feature, Maker};

const NODES: u8 = 3;
const NETWORKS: u8 = 4;
const GUESTS: u8 = 8;
const ROUTERS: u8 = 2;
const GROUPS: u8 = 3;
const FLOATING_IPS: u8 = 3;
/// Routers have their gateways on the first network.
const EXTERNAL: u8 = 0;

pub struct Cloud {
    rng: StdRng,
    /// Nothing is left out or switched off by chance.
    is_orderly: bool,
    pub model: Model,
    pub port_maps: BTreeMap<BridgeId, PortMap>,
    pub reports: BTreeMap<BridgeId, BridgeReport>,
}

pub fn id<T: Record>(number: u8) -> Id<T> {
    Id::derived(T::KIND.name, &number.to_string())
}

fn key(number: u8) -> Key {
    Key(u32::from(number) + 1)
}

fn address(network: u8, family: Family, host: u8) -> IpAddr {
    let v6 = Ipv6Addr::new(0xfd00, network.into(), 0, 0, 0, 0, 0, host.into());
    family.pick(Ipv4Addr::new(10, 0, network, host).into(), v6.into())
}

fn subnet_id(network: u8, family: Family) -> Id<Subnet> {
    id(2 * network + family as u8)
}

fn tunnel_address(node: u8) -> IpAddr {
    Ipv4Addr::new(192, 0, 2, node).into()
}

fn gateway_port(router: u8) -> u8 {
    100 + router
}

fn interface_port(router: u8, inside: u8) -> u8 {
    120 + router * NETWORKS + inside
}

fn floating_port(floating: u8) -> u8 {
    110 + floating
}

pub fn bridges() -> impl Iterator<Item = BridgeId> {
    let roles = || [Bridge::Integration, Bridge::Tunnel, Bridge::Physical("wire".into())];
    (0..NODES).flat_map(move |node| roles().map(|role| (id(node), role)))
}

impl Cloud {
    pub fn new(seed: u64) -> Self {
        let (model, port_maps, reports) = Default::default();
        Self { rng: StdRng::seed_from_u64(seed), is_orderly: false, model, port_maps, reports }
    }

    pub fn reseed(&mut self, seed: u64) {
        self.rng = StdRng::seed_from_u64(seed);
    }

    /// Makes one random change, and returns the bridge that it rewired, if any.
    pub fn change(&mut self) -> Option<BridgeId> {
        let record = match self.below(24) {
            0 => Stored::new(self.node()),
            1 | 2 => Stored::new(self.network()),
            3 | 4 => Stored::new(self.subnet()),
            5..=7 => Stored::new(self.guest()),
            8..=10 => Stored::new(self.router_port()),
            11 => Stored::new(self.router()),
            12 => Stored::new(self.floating_ip()),
            13 => Stored::new(self.group()),
            14 | 15 => Stored::new(self.rule()),
            16 => Stored::new(self.address_group()),
            17 => Stored::new(self.neighbour()),
            18 => Stored::new(self.pool()),
            19 => Stored::new(self.scope()),
            20 => {
                self.remove_one();
                return None;
            }
            _ => return self.remap_ports(),
        };
        // A record whose address or slot is taken is simply not made.
        drop(self.model.put_stored(record));
        None
    }

    pub fn remove_one(&mut self) -> Option<()> {
        let records: Vec<_> = self.model.iter().map(|record| record.reference()).collect();
        let record = *records.choose(&mut self.rng)?;
        self.model.remove(record);
        self.port_maps.retain(|&(node, _), _| record != node.into());
        self.reports.retain(|&(node, _), _| record != node.into());
        Some(())
    }

    fn below(&mut self, limit: u8) -> u8 {
        self.rng.random_range(0..limit)
    }

    fn mostly(&mut self) -> bool {
        self.is_orderly || self.rng.random_bool(0.85)
    }

    fn family(&mut self) -> Family {
        Family::BOTH[usize::from(self.below(2))]
    }

    fn some<T, C: FromIterator<T>>(&mut self, most: u8, mut make: impl FnMut(&mut Self) -> T) -> C {
        (0..self.below(most + 1)).map(|_| make(self)).collect()
    }

    fn any_address(&mut self, family: Family) -> IpAddr {
        address(self.below(NETWORKS), family, 10 + self.below(GUESTS))
    }

    fn prefix(&mut self, family: Family) -> IpNet {
        let address = self.any_address(family);
        IpNet::new(address, family.pick([0, 24, 32], [0, 64, 128])[usize::from(self.below(3))]).unwrap()
    }

    fn node(&mut self) -> Node {
        let number = self.below(NODES);
        let facts = NodeFacts {
            local_ip: self.mostly().then(|| tunnel_address(number)),
            tunnel_types: TunnelType::ALL.into_iter().filter(|_| self.mostly()).collect(),
            vxlan_udp_port: NodeFacts::default_vxlan_port(),
            bridge_mappings: self.mostly().then(|| ("wire".into(), "br-ex".into())).into_iter().collect(),
            integration_bridge: "br-int".into(),
            datapath: if number.is_multiple_of(2) { Datapath::System } else { Datapath::Netdev },
            gateway: true,
            availability_zone: NodeFacts::default_zone(),
            capabilities: Capabilities {
                serves_dhcp: number > 0,
                programs: programs().collect(),
                bandwidths: [("wire".into(), 1_000_000)].into(),
                ..Capabilities::default()
            },
        };
        Node {
            id: id(number),
            meta: Meta::default(),
            key: key(number),
            admin_state_up: true,
            facts,
            is_draining: false,
            copied: Default::default(),
            is_down: false,
            dead_physnets: Default::default(),
            failed: Default::default(),
        }
    }

    fn segment(&mut self) -> Segment {
        match self.below(7) {
            0 => Segment::Local,
            1 => Segment::Flat { physnet: "wire".into() },
            2 | 3 => Segment::Vlan { physnet: "wire".into(), id: 1 + self.below(9) as u16 },
            kind => Segment::Tunnel {
                kind: TunnelType::ALL[usize::from(kind - 4)],
                id: 1 + u32::from(self.below(9)),
            },
        }
    }

    fn network(&mut self) -> Network {
        let (number, segment) = (self.below(NETWORKS), self.segment());
        let second = (!self.mostly()).then(|| self.segment()).filter(|second| *second != segment);
        Network {
            id: id(number),
            meta: Meta::default(),
            key: key(number),
            admin_state_up: self.mostly(),
            shared: false,
            external: number == EXTERNAL,
            mtu: 1450 + 50 * u16::from(self.below(2)),
            segment,
            more_segments: second.into_iter().collect(),
            zone_hints: Vec::new(),
            is_default: false,
            port_security_enabled: true,
            dns_domain: String::new(),
            attached: Default::default(),
        }
    }

    fn subnet(&mut self) -> Subnet {
        let (network, family) = (self.below(NETWORKS), self.family());
        Subnet {
            id: subnet_id(network, family),
            meta: Meta::default(),
            key: key(2 * network + family as u8),
            network: id(network),
            pool: self.mostly().then(|| id(self.below(2))),
            cidr: IpNet::new(address(network, family, 0), family.pick(24, 64)).unwrap(),
            gateway_ip: self.mostly().then(|| address(network, family, 1)),
            allocation_pools: Vec::new(),
            enable_dhcp: self.mostly(),
            dns_nameservers: Vec::new(),
            host_routes: Vec::new(),
            ipv6_ra_mode: None,
            ipv6_address_mode: None,
            service_types: Vec::new(),
        }
    }

    fn pool(&mut self) -> SubnetPool {
        SubnetPool {
            id: id(self.below(2)),
            meta: Meta::default(),
            prefixes: vec![IpNet::default()],
            min_prefixlen: 8,
            default_prefixlen: 24,
            max_prefixlen: 32,
            default_quota: None,
            is_default: false,
            shared: false,
            address_scope: self.mostly().then(|| id(self.below(2))),
        }
    }

    fn scope(&mut self) -> AddressScope {
        AddressScope {
            id: id(self.below(2)),
            meta: Meta::default(),
            family: self.family(),
            shared: self.mostly(),
        }
    }

    fn port(&mut self, number: u8, network: u8) -> Port {
        let fixed = |family| FixedIp {
            subnet_id: subnet_id(network, family),
            ip_address: address(network, family, 10 + number),
        };
        Port {
            id: id(number),
            meta: Meta::default(),
            key: key(number),
            network: id(network),
            mac: Mac([0xfa, 0x16, 0x3e, 0, 0, number]),
            fixed_ips: Family::BOTH.into_iter().filter(|_| self.mostly()).map(fixed).collect(),
            ip_allocation: IpAllocation::Immediate,
            admin_state_up: self.mostly(),
            status: PortStatus::Down,
            device_id: String::new(),
            device_owner: String::new(),
            binding: Binding::default(),
            inactive_bindings: Vec::new(),
            has_moved: false,
            ofport: None,
            parent_port: None,
            attached: Default::default(),
            extra_dhcp_opts: Vec::new(),
            security: PortSecurity::default(),
            dns_name: String::new(),
        }
    }

    pub fn guest(&mut self) -> Port {
        let (number, network) = (self.below(GUESTS), self.below(NETWORKS));
        let mut port = self.port(number, network);
        port.binding.node_binding = self.mostly().then(|| self.node_binding());
        // As in the API, a port has one binding on a node.
        let destination = Some(self.node_binding()).filter(|place| Some(place.node) != port.node());
        if self.below(2) == 0 {
            let binding = Binding { node_binding: destination, ..Binding::default() };
            port.inactive_bindings.push(InactiveBinding { has_guest: self.below(3) == 0, ..binding.into() });
        }
        port.has_moved = self.below(3) == 0;
        if self.mostly() {
            let pair = |cloud: &mut Self| {
                let (family, mac) =
                    (cloud.family(), if cloud.mostly() { port.mac } else { Mac([0, 0, 0x5e, 0, 1, 1]) });
                AddressPair { prefix: cloud.prefix(family), is_bare: false, mac }
            };
            let groups = self.some(2, |cloud| id(cloud.below(GROUPS)));
            port.security = PortSecurity { enabled: true, groups, address_pairs: self.some(2, pair) };
        }
        port
    }

    fn node_binding(&mut self) -> NodeBinding {
        NodeBinding { node: id(self.below(NODES)), slot: 1 + u16::from(self.below(40)) }
    }

    fn router_port(&mut self) -> Port {
        let (router, floating, inside) =
            (self.below(ROUTERS), self.below(FLOATING_IPS), 1 + self.below(NETWORKS - 1));
        let router_id = id::<Router>(router).to_string();
        let (number, network, owner, device_id) = match self.below(5) {
            4 => (240 - inside, inside, Port::DHCP_OWNER, "dhcp".into()),
            0 => (gateway_port(router), EXTERNAL, Router::GATEWAY_OWNER, router_id),
            1 => (
                floating_port(floating),
                EXTERNAL,
                FloatingIp::PORT_OWNER,
                id::<FloatingIp>(floating).to_string(),
            ),
            _ => (interface_port(router, inside), inside, Router::INTERFACE_OWNERS[0], router_id),
        };
        Port { device_owner: owner.into(), device_id, ..self.port(number, network) }
    }

    fn router(&mut self) -> Router {
        let number = self.below(ROUTERS);
        let route = |cloud: &mut Self| {
            let family = cloud.family();
            let destination = IpNet::new(address(9, family, 0), family.pick(24, 64)).unwrap();
            Route { destination, nexthop: cloud.any_address(family) }
        };
        let nodes: BTreeMap<_, _> =
            self.some(4, |cloud| Some(cloud.node_binding()).map(|place| (place.node, place)).unwrap());
        let gateway = Gateway {
            network: id(EXTERNAL),
            port: id(gateway_port(number)),
            enable_snat: self.mostly(),
            nodes: nodes.into_values().collect(),
        };
        Router {
            id: id(number),
            meta: Meta::default(),
            key: key(number),
            admin_state_up: self.mostly(),
            routes: self.some(4, route),
            gateway: self.mostly().then_some(gateway),
            options: Default::default(),
        }
    }

    fn floating_ip(&mut self) -> FloatingIp {
        let number = self.below(FLOATING_IPS);
        // As in the API, no two point at one address.
        let (port, network) = (number + FLOATING_IPS * self.below(2), 1 + self.below(NETWORKS - 1));
        let target = FloatingTarget {
            port: id(port),
            address: [10, 0, network, 10 + port].into(),
            router: id(self.below(ROUTERS)),
        };
        FloatingIp {
            id: id(number),
            meta: Meta::default(),
            key: key(number),
            network: id(EXTERNAL),
            own_port: id(floating_port(number)),
            attached: Default::default(),
            address: [10, 0, EXTERNAL, 10 + floating_port(number)].into(),
            target: self.mostly().then_some(target),
        }
    }

    fn neighbour(&mut self) -> Neighbour {
        let (network, host, family) = (self.below(NETWORKS), self.below(2), self.family());
        Neighbour {
            key: key(4 * network + 2 * host + family as u8),
            network: id(network),
            address: address(network, family, 10 + host),
            mac: Mac([2, 0, 0, 0, 0, self.below(3)]),
            learned_at: Default::default(),
            project_id: String::new(),
            advertised: (family == Family::V6 && host == 0)
                .then_some(Advertised { preference: Preference::Medium, lifetime_seconds: 1800 }),
        }
    }

    fn group(&mut self) -> SecurityGroup {
        let number = self.below(GROUPS);
        SecurityGroup { id: id(number), meta: Meta::default(), key: key(number), stateful: self.mostly() }
    }

    fn address_group(&mut self) -> AddressGroup {
        let (number, family) = (self.below(2), self.family());
        AddressGroup {
            id: id(number),
            meta: Meta::default(),
            key: key(number),
            addresses: self.some(3, |cloud| cloud.prefix(family)),
        }
    }

    fn rule(&mut self) -> SecurityRule {
        let (number, family) = (self.below(10), self.family());
        let protocol = [None, Some(6), Some(17), Some(132), Some(family.pick(1, 58)), Some(112)]
            [usize::from(self.below(6))];
        let has_ports = protocol.is_some_and(|number| number != 112) && self.mostly();
        SecurityRule {
            id: id(number),
            meta: Meta::default(),
            key: key(number),
            group: id(self.below(GROUPS)),
            direction: if self.mostly() { Direction::Ingress } else { Direction::Egress },
            family,
            protocol: protocol.map(|number| Protocol { name: number.to_string(), number }),
            port_range_min: has_ports.then(|| self.below(4).into()),
            port_range_max: has_ports.then(|| 4 + u16::from(self.below(6))),
            remote: match self.below(4) {
                0 => Remote::Anywhere,
                1 => Remote::Prefix(self.prefix(family)),
                2 => Remote::Group(id(self.below(GROUPS))),
                _ => Remote::AddressGroup(id(self.below(2))),
            },
            is_built_in: false,
        }
    }

    fn remap_ports(&mut self) -> Option<BridgeId> {
        let known: Vec<_> = bridges().filter(|&(node, _)| self.model.get(node).is_some()).collect();
        let bridge = known.choose(&mut self.rng)?.clone();
        self.map_ports(bridge.clone());
        Some(bridge)
    }

    fn map_ports(&mut self, bridge: BridgeId) {
        let mut attachments = vec![Attachment::Patch(Bridge::Integration)];
        match bridge.1 {
            Bridge::Integration => {
                let links = [Bridge::Tunnel, Bridge::Physical("wire".into())].map(Attachment::Patch);
                attachments = (0..GUESTS).map(|guest| Attachment::Guest(id(guest))).chain(links).collect();
                attachments.push(Attachment::Service);
                attachments
                    .extend(self.model.all::<Appliance>().flat_map(Appliance::ports).map(Attachment::Guest));
            }
            Bridge::Tunnel => {
                attachments.extend(TunnelType::ALL.map(Attachment::Tunnel));
                attachments.extend(
                    (0..NODES).map(|node| Attachment::Peer {
                        address: tunnel_address(node),
                        kind: TunnelType::Vxlan,
                    }),
                );
            }
            Bridge::Physical(_) => {}
        }
        attachments.extend(features::ALL.iter().flat_map(|it| it.switch_ports(&self.model, &bridge.1)));
        let numbered = attachments.into_iter().zip(1 + u32::from(self.below(2))..).filter(|_| self.mostly());
        let ports: Vec<_> = numbered
            .map(|(attachment, ofport)| SwitchPort { name: String::new(), ofport, attachment })
            .collect();
        let seen = ports
            .iter()
            .map(|port| (port.ofport, PortState { name: String::new(), is_live: true, is_blocked: false }))
            .collect();
        let report =
            BridgeReport { role: bridge.1.clone(), name: String::new(), datapath_id: DatapathId(0), ports };
        use deuteron_protocol::ThrottleKind::*;
        let all = [NewSent, AllSent, UnmatchedReceived, NewReceived, Floods, Fragments, OutsideFragments];
        let ports = (0..GUESTS).chain((0..ROUTERS).map(gateway_port));
        let throttled = ports.zip(all.into_iter().cycle().skip(report.ports.len() % 7));
        let throttled = throttled.skip(report.ports.len() % 3).step_by(3);
        let throttles =
            Vec::from_iter(throttled.map(|(port, metered)| Throttle { port: id(port), metered, rate: 9 }));
        self.port_maps
            .insert(bridge.clone(), PortMap::agreed(&report, &seen).throttled(&bridge.1, &throttles));
        self.reports.insert(bridge, report);
    }
}
