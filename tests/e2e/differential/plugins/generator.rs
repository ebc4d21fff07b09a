//! Random changes to the plugins' records, and packets for their addresses.

use super::super::generator::*;
use super::*;

const FIREWALLS: usize = 3;
const POLICIES: usize = 3;
pub const QOS_POLICIES: usize = 2;
const LOGS: usize = 3;
/// Each of a router's forwardings stays within a span of its own, so none overlap.
const SPAN: u16 = 4;
const SPANS: usize = ((SERVICE_PORTS.end - SERVICE_PORTS.start) / SPAN) as usize;
/// These networks are overlays in every cloud.
const BALANCERS: [(usize, Family); 3] = [(0, Family::V4), (2, Family::V4), (2, Family::V6)];

impl Plugins {
    /// Firewalls that guard nothing, and balancers that no floating IP points at.
    pub fn bare() -> Self {
        let balancer = |(network, family)| Balancer {
            network,
            family,
            member: network * PORTS_PER_NETWORK,
            floating: None,
        };
        Self {
            firewalls: vec![Firewall { enabled: true, ingress: None, egress: None }; FIREWALLS],
            policies: vec![vec![]; POLICIES],
            guarded: BTreeMap::new(),
            forwardings: vec![None; ROUTERS * SPANS],
            balancers: BALANCERS.map(balancer).into(),
            governed: BTreeMap::new(),
            logs: vec![None; LOGS],
        }
    }
}

impl Cloud {
    pub fn drop_what_has_no_way_out(&mut self) {
        let ways_out: Vec<_> = (0..NETWORKS).map(|network| self.way_out(network)).collect();
        for forwarding in &mut self.plugins.forwardings {
            forwarding.take_if(|it| ways_out[self.ports[it.port].network] != Some(it.router));
        }
        for Balancer { network, floating, .. } in &mut self.plugins.balancers {
            floating.take_if(|router| ways_out[*network] != Some(*router));
        }
    }
}

fn assign(places: &mut BTreeMap<Place, usize>, place: Place, record: Option<usize>) {
    places.remove(&place);
    places.extend(record.map(|record| (place, record)));
}

impl Generator {
    pub fn change_plugin(&mut self, cloud: &mut Cloud) {
        let (port, network) = (self.below(PORTS), self.below(NETWORKS));
        match self.below(100) {
            0..18 => self.change_firewall_policy(cloud),
            18..28 => {
                let [ingress, egress] = [(); 2].map(|()| self.maybe(92, POLICIES));
                cloud.plugins.firewalls[self.below(FIREWALLS)] =
                    Firewall { enabled: self.chance(92), ingress, egress };
            }
            28..38 => assign(&mut cloud.plugins.guarded, Place::Port(port), self.maybe(35, FIREWALLS)),
            38..46 => {
                let firewall = cloud.networks[network].router.and(self.maybe(60, FIREWALLS));
                assign(&mut cloud.plugins.guarded, Place::Network(network), firewall);
            }
            46..72 => self.change_forwarding(cloud, port),
            72..84 => self.change_balancer(cloud),
            84..94 => {
                let floating = Place::FloatingIp(self.below(FLOATING_IPS));
                let place = self.one_of(&[Place::Port(port), Place::Network(network), floating]);
                assign(&mut cloud.plugins.governed, place, self.maybe(70, QOS_POLICIES));
            }
            _ => {
                let of_firewall = self.chance(50);
                let group = self.maybe(70, if of_firewall { FIREWALLS } else { GROUPS });
                let log = Log { of_firewall, group, event: self.one_of(&["ALL", "ACCEPT", "DROP"]) };
                cloud.plugins.logs[self.below(LOGS)] = self.chance(80).then_some(log);
            }
        }
    }

    fn maybe(&mut self, percent: usize, limit: usize) -> Option<usize> {
        self.chance(percent).then(|| self.below(limit))
    }

    /// Most policies end by allowing the rest, or few packets would get far enough to test anything else.
    fn change_firewall_policy(&mut self, cloud: &mut Cloud) {
        let (policy, rule) = (self.below(POLICIES), self.firewall_rule(cloud));
        let rules = &mut cloud.plugins.policies[policy];
        let rest = FAMILIES.map(FirewallRule::allow_all);
        rules.retain(|rule| !rest.contains(rule));
        self.add_or_remove(rules, rule, 5);
        let turn = self.below(rules.len().max(1));
        rules.rotate_left(turn);
        let rest: Vec<_> = rest.into_iter().filter(|rule| !rules.contains(rule) && self.chance(85)).collect();
        rules.extend(rest);
    }

    fn firewall_rule(&mut self, cloud: &Cloud) -> FirewallRule {
        let family = self.one_of(&[Family::V4, Family::V4, Family::V6]);
        let protocol = self.chance(80).then(|| self.one_of(&[6, 6, 17, 17, family.pick(1, 58)]));
        let has_ports = matches!(protocol, Some(6 | 17));
        let [source, destination] = [(); 2].map(|()| self.chance(30).then(|| self.prefix(cloud, family)));
        let [one, other] = [(); 2].map(|()| SERVICE_PORTS.start + self.below(SERVICE_PORTS.len()) as u16);
        let service = Ports(one.min(other), one.max(other));
        let senders = self.one_of(&[service, Ports(FIRST_CLIENT_PORT, u16::MAX)]);
        FirewallRule {
            enabled: self.chance(85),
            allows: self.chance(45),
            family,
            protocol,
            source,
            destination,
            source_ports: (has_ports && self.chance(25)).then_some(senders),
            destination_ports: (has_ports && self.chance(70)).then_some(service),
        }
    }

    fn change_forwarding(&mut self, cloud: &mut Cloud, port: usize) {
        let way_out = cloud.way_out(cloud.ports[port].network);
        let Some(router) = way_out.filter(|_| !cloud.floating_ips.contains(&Some(port))) else { return };
        let span = self.below(SPANS);
        let start = SERVICE_PORTS.start + SPAN * span as u16;
        let [one, other, single] = [(); 3].map(|()| start + self.below(SPAN.into()) as u16);
        let external = Ports(one.min(other), one.max(other));
        let internal =
            self.one_of(&[external, Ports(single, single), Ports(external.0 + 1001, external.1 + 1001)]);
        let forwarding = Forwarding { router, protocol: self.one_of(&[6, 17]), external, port, internal };
        cloud.plugins.forwardings[router * SPANS + span] = self.chance(90).then_some(forwarding);
    }

    fn change_balancer(&mut self, cloud: &mut Cloud) {
        let index = self.below(BALANCERS.len());
        let (network, family) = BALANCERS[index];
        let member = network * PORTS_PER_NETWORK + self.below(PORTS_PER_NETWORK);
        let floating = cloud.way_out(network).filter(|_| family == Family::V4 && self.chance(85));
        cloud.plugins.balancers[index] = Balancer { network, family, member, floating };
    }

    /// By chance alone, a member would seldom call its own balancer.
    pub fn client_for(&mut self, cloud: &Cloud, destination: IpAddr) -> usize {
        let balancer = cloud.balancer_numbers().find(|&it| cloud.vip(it) == destination && self.chance(25));
        balancer.map_or_else(|| self.below(PORTS), |it| cloud.plugins.balancers[it].member)
    }

    /// Picks the address of a balancer or of forwardings, and mostly a port that is served there.
    pub fn aim_at_a_service(&mut self, cloud: &Cloud, family: Family, transport: &mut Transport) -> IpAddr {
        if family == Family::V4 && self.chance(50) {
            let forwardings: Vec<_> = cloud.plugins.forwardings.iter().flatten().collect();
            if forwardings.is_empty() || self.chance(25) {
                return forwarding_address(self.below(ROUTERS));
            }
            let &Forwarding { router, external: Ports(first, last), .. } = self.one_of(&forwardings);
            *transport = transport.towards(first + self.below((first..=last).len()) as u16);
            return forwarding_address(router);
        }
        let of_family: Vec<_> = (0..BALANCERS.len()).filter(|&it| BALANCERS[it].1 == family).collect();
        let balancer = self.one_of(&of_family);
        *transport = transport.towards(LISTENER_PORT);
        if family == Family::V4 && self.chance(35) {
            balancer_floating_address(balancer)
        } else {
            cloud.vip(balancer)
        }
    }
}

impl FirewallRule {
    fn allow_all(family: Family) -> Self {
        let (protocol, source, destination, source_ports, destination_ports) = Default::default();
        Self {
            enabled: true,
            allows: true,
            family,
            protocol,
            source,
            destination,
            source_ports,
            destination_ports,
        }
    }
}
