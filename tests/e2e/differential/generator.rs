//! Random clouds, changes and packets. The same seed gives the same ones.

use std::net::IpAddr;

use ipnet::IpNet;
use rand::distr::weighted::WeightedIndex;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::cloud::*;
use super::feature::Aim;
use super::features;

pub const NETWORKS: usize = 5;
pub const PORTS: usize = NETWORKS * PORTS_PER_NETWORK;
const STATEFUL_GROUPS: usize = 4;
pub const GROUPS: usize = 6;
const ADDRESS_GROUPS: usize = 2;
pub const ROUTERS: usize = 2;
pub const FLOATING_IPS: usize = 5;
const NESTED_BLOCKS: usize = 2;
/// Few, so that packets often fall on the edge of a rule's range.
pub const SERVICE_PORTS: std::ops::Range<u16> = 1016..1032;
pub const FIRST_CLIENT_PORT: u16 = 10_000;

#[derive(Clone)]
pub struct Generator {
    random: StdRng,
    last_client_port: u16,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self { random: StdRng::seed_from_u64(seed), last_client_port: FIRST_CLIENT_PORT }
    }

    /// An independent one, for changes alone.
    pub fn fork(&mut self) -> Self {
        Self::new(self.random.random())
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.random.random_range(0..limit)
    }

    pub fn chance(&mut self, percent: usize) -> bool {
        self.below(100) < percent
    }

    /// A number below `limit`, in so many percent of the calls.
    pub fn maybe(&mut self, percent: usize, limit: usize) -> Option<usize> {
        self.chance(percent).then(|| self.below(limit))
    }

    pub fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.random).unwrap()
    }

    /// A cloud with no routing, in which no port has a group. The last network repeats the first's addresses.
    pub fn bare_cloud(&mut self) -> Cloud {
        let kinds = ["vxlan", "vlan", "geneve", "gre"];
        let kinds = [kinds[0], kinds[1], kinds[2], self.one_of(&kinds), self.one_of(&kinds)];
        let network =
            |index: usize| Network { kind: kinds[index], block: index % (NETWORKS - 1), router: None };
        let port = |index| {
            let network = index / PORTS_PER_NETWORK;
            Port { network, node: self.node(kinds[network]), secured: true, groups: vec![], pairs: vec![] }
        };
        let group =
            |index| Group { stateful: index < STATEFUL_GROUPS, rules: FAMILIES.map(Rule::all_out).into() };
        Cloud {
            networks: (0..NETWORKS).map(network).collect(),
            ports: (0..PORTS).map(port).collect(),
            groups: (0..GROUPS).map(group).collect(),
            address_groups: vec![vec![]; ADDRESS_GROUPS],
            routers: vec![Router { enabled: true, gateway: None, routes: vec![] }; ROUTERS],
            floating_ips: vec![None; FLOATING_IPS],
            features: features::all(),
        }
    }

    fn node(&mut self, network_kind: &str) -> usize {
        self.below(if network_kind == "vlan" { COMPUTE_ONLY } else { NODES.len() })
    }

    /// Changes one thing, and takes away what depended on it.
    pub fn change(&mut self, cloud: &mut Cloud) {
        let (port, router) = (self.below(PORTS), self.below(ROUTERS));
        let weights = Vec::from_iter(cloud.features.iter().map(|it| it.weight()));
        match self.below(100 + weights.iter().sum::<usize>()) {
            0..35 => self.change_policy(cloud),
            35..50 => self.change_security(cloud, port),
            50..58 => self.change_interface(cloud),
            58..65 => self.change_gateway(cloud, router),
            65..69 => cloud.routers[router].enabled = !cloud.routers[router].enabled || self.chance(60),
            69..82 => self.change_route(cloud, port),
            82..98 => self.change_floating_ip(cloud, port),
            98..100 => cloud.ports[port].node = self.node(cloud.networks[cloud.ports[port].network].kind),
            _ => {
                let index = self.random.sample(WeightedIndex::new(weights).unwrap());
                cloud.change_feature(index, |feature, cloud| feature.change(self, cloud));
            }
        }
        (0..cloud.features.len())
            .for_each(|index| cloud.change_feature(index, |feature, cloud| feature.prune(cloud)));
    }

    /// Changes a rule or an address group, which leaves every connection on its path.
    pub fn change_policy(&mut self, cloud: &mut Cloud) {
        if self.chance(20) {
            let (group, family) = (self.below(ADDRESS_GROUPS), self.one_of(&FAMILIES));
            let prefix = self.prefix(cloud, family);
            self.add_or_remove(&mut cloud.address_groups[group], prefix, 6);
        } else {
            let (group, rule) = (self.below(GROUPS), self.rule(cloud));
            self.add_or_remove(&mut cloud.groups[group].rules, rule, 10);
        }
    }

    /// Keeps a list near its usual length.
    pub fn add_or_remove<T: PartialEq>(&mut self, list: &mut Vec<T>, item: T, usual: usize) {
        if list.len() > usual / 2 + self.below(usual) {
            list.remove(self.below(list.len()));
        } else if !list.contains(&item) {
            list.push(item);
        }
    }

    fn rule(&mut self, cloud: &Cloud) -> Rule {
        let family = self.one_of(&FAMILIES);
        let direction = if self.chance(60) { Direction::Ingress } else { Direction::Egress };
        let icmp = family.pick(1, 58);
        let protocol = self.chance(60).then(|| self.one_of(&[6, 6, 17, 17, icmp, icmp, EXPERIMENTAL]));
        let (min, max) = match protocol {
            Some(6 | 17) if self.chance(15) => (Some(FIRST_CLIENT_PORT), Some(u16::MAX)),
            Some(6 | 17) if self.chance(80) => {
                let ends = [(); 2].map(|()| self.random.random_range(SERVICE_PORTS));
                (ends.into_iter().min(), ends.into_iter().max())
            }
            Some(1 | 58) if self.chance(70) => {
                let kind = self.one_of(family.pick(&[8, 8, 0, 13, 14][..], &[128, 128, 129]));
                (Some(kind), self.one_of(&[None, Some(0), Some(1)]))
            }
            _ => (None, None),
        };
        let remote = match self.below(100) {
            0..40 => Remote::Anyone,
            40..60 => Remote::Prefix(self.prefix(cloud, family)),
            60..85 => Remote::Group(self.below(GROUPS)),
            _ => Remote::AddressGroup(self.below(ADDRESS_GROUPS)),
        };
        Rule { direction, family, protocol, min, max, remote }
    }

    pub fn prefix(&mut self, cloud: &Cloud, family: Family) -> IpNet {
        let (v4, v6) = self.one_of(&[(32, 128), (30, 126), (28, 124), (24, 64), (23, 47), (16, 32)]);
        prefix(self.address(cloud, family), v4, v6)
    }

    fn change_security(&mut self, cloud: &mut Cloud, port: usize) {
        let secured = self.chance(80);
        let kind = if self.chance(70) { 0..STATEFUL_GROUPS } else { STATEFUL_GROUPS..GROUPS };
        let groups = kind.filter(|_| secured && self.chance(60)).collect();
        let mut pairs = Vec::new();
        for family in FAMILIES.into_iter().filter(|_| secured) {
            let (spare, nested) = (cloud.spare_ip(port, family), self.nested(family));
            let choices = [
                (40, spare.into(), Station::spare(port)),
                (40, subnet_of(nested), Station::own(port)),
                (10, prefix(spare, 0, 0), Station::own(port)),
            ];
            let chosen = choices.into_iter().filter(|choice| self.chance(choice.0));
            pairs.extend(chosen.map(|(_, prefix, station)| Pair { prefix, station }));
        }
        cloud.ports[port] = Port { secured, groups, pairs, ..cloud.ports[port] };
    }

    fn change_interface(&mut self, cloud: &mut Cloud) {
        let network = self.below(NETWORKS);
        let router = self.chance(90).then(|| self.below(ROUTERS));
        let block = cloud.networks[network].block;
        if cloud.networks.iter().any(|other| other.block == block && other.router == router) {
            return;
        }
        cloud.networks[network].router = router;
        let stays = |port: &usize| cloud.ports[*port].network != network;
        cloud.routers.iter_mut().for_each(|router| router.routes.retain(|route| stays(&route.1)));
        cloud.floating_ips.iter_mut().for_each(|port| *port = port.filter(stays));
    }

    fn change_gateway(&mut self, cloud: &mut Cloud, router: usize) {
        cloud.routers[router].gateway = self.chance(88).then(|| Gateway { snat: self.chance(60) });
        if cloud.routers[router].gateway.is_none() {
            let stays = |port: &usize| cloud.router_of(*port) != Some(router);
            cloud.floating_ips = cloud.floating_ips.iter().map(|port| port.filter(stays)).collect();
        }
    }

    fn change_route(&mut self, cloud: &mut Cloud, next_hop: usize) {
        let Some(router) = cloud.router_of(next_hop) else { return };
        let (family, (v4, v6)) = (self.one_of(&FAMILIES), self.one_of(&[(16, 32), (24, 64), (25, 121)]));
        let destination = prefix(self.nested(family), v4, v6);
        let routes = &mut cloud.routers[router].routes;
        routes.retain(|route| route.0 != destination);
        self.add_or_remove(routes, (destination, next_hop), 5);
    }

    fn change_floating_ip(&mut self, cloud: &mut Cloud, port: usize) {
        let has_gateway = cloud.gateway_router(cloud.ports[port].network).is_some();
        let is_forbidden = cloud.features.iter().any(|it| it.forbids_floating_ip(port));
        if has_gateway && !is_forbidden && !cloud.floating_ips.contains(&Some(port)) {
            cloud.floating_ips[self.below(FLOATING_IPS)] = self.chance(90).then_some(port);
        }
    }

    fn nested(&mut self, family: Family) -> IpAddr {
        family.nested(self.below(NESTED_BLOCKS), self.one_of(&[5, 200]))
    }

    fn internet(&mut self, family: Family) -> IpAddr {
        family.internet(self.one_of(&[3, 4, 77]))
    }

    fn address(&mut self, cloud: &Cloud, family: Family) -> IpAddr {
        match self.below(100) {
            0..40 => cloud.fixed_ip(self.below(PORTS), family),
            40..48 => cloud.spare_ip(self.below(PORTS), family),
            48..60 => self.nested(family),
            60..82 if family == Family::V4 => floating_address(self.below(FLOATING_IPS)),
            _ => self.internet(family),
        }
    }

    /// The first packet of a new connection, unless the sender that was drawn has no way to send it.
    pub fn packet(&mut self, cloud: &Cloud) -> Option<Packet> {
        let family = if self.chance(62) { Family::V4 } else { Family::V6 };
        let transport = self.transport(family);
        let mut aims =
            Vec::from_iter(cloud.features.iter().filter_map(|it| it.aim(self, cloud, family, transport)));
        let Aim { mut destination, transport, client } = if !aims.is_empty() && self.chance(28) {
            aims.swap_remove(self.below(aims.len()))
        } else {
            Aim { destination: self.address(cloud, family), transport, client: None }
        };
        if self.chance(20) {
            let flow = Flow { source: self.internet(family), destination, transport };
            return Packet::from_outside(cloud, self.below(ROUTERS), flow);
        }
        let port = client.unwrap_or_else(|| self.below(PORTS));
        let neighbour = port - port % PORTS_PER_NETWORK + self.below(PORTS_PER_NETWORK);
        if self.chance(15) {
            destination = cloud.fixed_ip(neighbour, family);
        }
        let (station, source) = match self.below(100) {
            0..80 => (Station::own(port), cloud.fixed_ip(port, family)),
            80..88 => (Station::spare(port), cloud.spare_ip(port, family)),
            88..94 => (Station::own(port), self.nested(family)),
            94..96 => (Station::own(port), cloud.spare_ip(port, family)),
            96..98 => (Station::spare(port), cloud.fixed_ip(port, family)),
            _ => (Station::own(port), cloud.fixed_ip(neighbour, family)),
        };
        // With no ports to make it new, it goes one way between two addresses, and is never an answer.
        let inside = subnet_of(source) == subnet_of(destination) && source < destination;
        let transport = if inside && self.chance(25) { Transport::Experimental } else { transport };
        let flow = Flow { source, destination, transport };
        Packet::from_guest(cloud, station, flow).filter(|_| source != destination)
    }

    /// A packet that is not wanted gives its client's port back, as no run may use one twice.
    pub fn packet_if(&mut self, cloud: &Cloud, is_wanted: impl FnOnce(Packet) -> bool) -> Option<Packet> {
        let port = self.last_client_port;
        let packet = self.packet(cloud).filter(|&packet| is_wanted(packet));
        if packet.is_none() {
            self.last_client_port = port;
        }
        packet
    }

    fn transport(&mut self, family: Family) -> Transport {
        self.last_client_port = self.last_client_port.checked_add(1).expect("a run has too many packets");
        let (from, to) = (self.last_client_port, self.random.random_range(SERVICE_PORTS));
        match self.below(100) {
            0..33 => Transport::Tcp { from, to, ack: false },
            33..36 => Transport::Tcp { from, to, ack: true },
            36..75 => Transport::Udp { from, to },
            _ => Transport::Icmp { kind: self.one_of(family.pick(&[8, 8, 8, 13, 0][..], &[128])), id: from },
        }
    }
}
