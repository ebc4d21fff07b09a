//! Who receives a packet, worked out from what the API and the manual promise. It knows no flows or nodes.

use std::collections::HashMap;
use std::net::IpAddr;

use super::cloud::*;
use super::plugins::Way;

/// Something that happened to a packet on its way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Switched,
    Routed,
    ExtraRoute,
    Snat,
    SnatUndone,
    LeftUntranslated,
    EnteredUntranslated,
    FromFloatingIp,
    ToFloatingIp,
    /// Went out to the external network, and came back in.
    Hairpin,
    OpenPort,
    AddressPair,
    Stateful,
    Stateless,
    Tracked,
    PortRule,
    IcmpRule,
    PrefixRule,
    GroupRule,
    AddressGroupRule,
    Subport,
    PortFirewall,
    InterfaceFirewall,
    /// An answer, judged by a firewall as part of its connection.
    FirewallTracked,
    Forwarded,
    ForwardedToOtherPort,
    Balanced,
    BalancedAcrossRouter,
    BalancedFromOutside,
    BalancedToItself,
    BalancingUndone,
    /// An answer left by a gateway as from a forwarding or a balancer.
    ServiceUndone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loss {
    Forged,
    NoRule(Direction),
    Invalid,
    RouterDown,
    NoRoute,
    HiddenBySnat,
    NoSuchHost,
    Firewall,
    NotForwarded,
    /// Nothing says what happens, so the packet is not sent.
    Unspecified,
}

#[derive(Clone, Debug)]
pub struct Verdict {
    pub fate: Fate,
    pub steps: Vec<Step>,
    /// The last router that it left by.
    pub exit: Option<usize>,
    /// The next hops that a router has to learn, each with its network unless that is the external one.
    pub neighbours: Vec<(Option<usize>, IpAddr)>,
}

/// The connections that ports and gateways have seen, each under the flow that answers it.
#[derive(Default)]
pub struct Model {
    pub at_ports: HashMap<(usize, Flow), (Direction, Flow, Way)>,
    /// For a balancer's client, what a member's answer is turned into.
    pub at_clients: HashMap<(usize, Flow), Flow>,
    /// For a router and a way through its gateway, what the answer is turned back into.
    at_gateways: HashMap<(usize, Direction, Flow), Flow>,
}

impl Model {
    pub fn send(&mut self, cloud: &Cloud, packet: Packet) -> Verdict {
        let mut walk = Walk { cloud, model: self, steps: vec![], exit: None, neighbours: vec![] };
        let fate = walk.start(packet).and_then(|(hosts, flow)| {
            // A port would see both ends of one connection.
            let is_loop = hosts.contains(&packet.sender()) && flow == packet.flow;
            if is_loop { Err(Loss::Unspecified) } else { Ok((hosts, flow)) }
        });
        Verdict { fate, steps: walk.steps, exit: walk.exit, neighbours: walk.neighbours }
    }
}

/// The receivers, in order, and what they see.
pub type Fate = Result<(Vec<Host>, Flow), Loss>;

pub struct Walk<'a> {
    pub cloud: &'a Cloud,
    pub model: &'a mut Model,
    pub steps: Vec<Step>,
    exit: Option<usize>,
    neighbours: Vec<(Option<usize>, IpAddr)>,
}

impl Walk<'_> {
    fn start(&mut self, Packet { link, flow }: Packet) -> Fate {
        match link {
            Link::GuestToGuest(from, to) => {
                self.leave_port(from, Way::Switched, flow)?;
                self.steps.push(Step::Switched);
                self.switch(from.port, to, flow)
            }
            Link::GuestToRouter(from) => {
                self.leave_port(from, Way::Routed, flow)?;
                self.route_from_inside(from.port, flow)
            }
            Link::GuestToBalancer(from, balancer) => {
                self.leave_port(from, Way::Switched, flow)?;
                self.balance_on_link(from.port, balancer, flow)
            }
            Link::OutsideToGateway(router) => self.enter_gateway(router, flow),
            Link::OutsideToFloatingIp(_) => self.cross_external_network(flow),
        }
    }

    fn leave_port(&mut self, from: Station, way: Way, flow: Flow) -> Result<(), Loss> {
        let port = &self.cloud.ports[from.port];
        let is_fixed = !from.is_virtual && flow.source == self.cloud.fixed_ip(from.port, flow.family());
        if port.secured && !is_fixed {
            if !port.pairs.iter().any(|pair| pair.station == from && pair.prefix.contains(&flow.source)) {
                return Err(Loss::Forged);
            }
            self.steps.push(Step::AddressPair);
        }
        self.filter(from.port, Direction::Egress, way, flow)
    }

    pub fn enter_port(&mut self, port: usize, way: Way, flow: Flow) -> Fate {
        let flow = self.undo_balancing(port, flow);
        self.filter(port, Direction::Ingress, way, flow).map(|()| (vec![Host::Port(port)], flow))
    }

    fn switch(&mut self, sender: usize, to: Station, flow: Flow) -> Fate {
        let ports = &self.cloud.ports;
        if !to.is_virtual || ports[to.port].pairs.iter().any(|pair| pair.station == to) {
            return self.enter_port(to.port, Way::Switched, flow);
        }
        // The switches of a VLAN may have learned where the MAC is.
        if self.cloud.networks[ports[sender].network].kind == "vlan" {
            return Err(Loss::Unspecified);
        }
        let others = self.cloud.ports_on(ports[sender].network).filter(|&port| port != sender);
        let takes = |&port: &usize| {
            !ports[port].secured && self.filter(port, Direction::Ingress, Way::Switched, flow).is_ok()
        };
        let open: Vec<_> = others.filter(takes).map(Host::Port).collect();
        if open.is_empty() { Err(Loss::NoSuchHost) } else { Ok((open, flow)) }
    }

    fn filter(&mut self, port: usize, direction: Direction, way: Way, flow: Flow) -> Result<(), Loss> {
        self.steps.extend(vlan_of(port).map(|_| Step::Subport));
        self.pass_firewalls(port, direction, way, flow)?;
        self.pass_groups(port, direction, flow)?;
        if !self.model.at_ports.contains_key(&(port, flow)) {
            self.model.at_ports.extend(flow.answer().map(|answer| ((port, answer), (direction, flow, way))));
        }
        Ok(())
    }

    fn pass_groups(&mut self, port: usize, direction: Direction, flow: Flow) -> Result<(), Loss> {
        let (cloud, groups) = (self.cloud, &self.cloud.ports[port].groups);
        if !cloud.ports[port].secured {
            self.steps.push(Step::OpenPort);
            return Ok(());
        }
        let Some(&first) = groups.first() else { return Err(Loss::NoRule(direction)) };
        if !cloud.groups[first].stateful {
            self.steps.push(Step::Stateless);
            return self.find_rule(groups, direction, flow);
        }
        self.steps.push(Step::Stateful);
        if let Some(&(first_direction, first_flow, _)) = self.model.at_ports.get(&(port, flow)) {
            self.steps.push(Step::Tracked);
            return self.find_rule(groups, first_direction, first_flow);
        }
        if !flow.can_open() {
            return Err(Loss::Invalid);
        }
        self.find_rule(groups, direction, flow)
    }

    /// Notes the kind of the rule that allows the packet, or else of those that came close.
    fn find_rule(&mut self, groups: &[usize], direction: Direction, flow: Flow) -> Result<(), Loss> {
        let cloud = self.cloud;
        let remote = if direction == Direction::Ingress { flow.source } else { flow.destination };
        let mut near_misses = Vec::new();
        for rule in groups.iter().flat_map(|&group| &cloud.groups[group].rules) {
            if (rule.direction, rule.family) != (direction, flow.family())
                || rule.protocol.is_some_and(|protocol| protocol != flow.protocol())
            {
                continue;
            }
            let tests = [test_transport(rule, flow.transport), test_remote(cloud, rule.remote, remote)];
            let failed: Vec<_> = tests.iter().flatten().filter(|test| !test.1).map(|test| test.0).collect();
            if failed.is_empty() {
                self.steps.extend(tests.iter().flatten().map(|test| test.0));
                return Ok(());
            }
            near_misses.extend(failed);
        }
        self.steps.extend(near_misses);
        Err(Loss::NoRule(direction))
    }

    fn route_from_inside(&mut self, sender: usize, flow: Flow) -> Fate {
        let router = self.cloud.router_of(sender).ok_or(Loss::NoRoute)?;
        if !self.cloud.routers[router].enabled {
            return Err(Loss::RouterDown);
        }
        let Some(next_hop) = self.next_hop(router, flow.destination) else {
            return self.leave_gateway(router, sender, flow);
        };
        self.steps.push(Step::Routed);
        if let Some(balancer) = self.cloud.balancer_at(next_hop.0, next_hop.1) {
            self.steps.push(Step::BalancedAcrossRouter);
            let balanced = self.balance_for_guest(sender, balancer, flow)?;
            return self.deliver((next_hop.0, balanced.destination), balanced);
        }
        self.deliver(next_hop, flow)
    }

    /// The network and address of the next hop, unless that is outside.
    fn next_hop(&mut self, router: usize, destination: IpAddr) -> Option<(usize, IpAddr)> {
        let (cloud, family) = (self.cloud, Family::of(destination));
        if let Some(network) = self.attached_network(router, destination) {
            return Some((network, destination));
        }
        let routes = cloud.routers[router].routes.iter().filter(|route| route.0.contains(&destination));
        let &(_, port) = routes.max_by_key(|route| route.0.prefix_len())?;
        self.steps.push(Step::ExtraRoute);
        Some((cloud.ports[port].network, cloud.fixed_ip(port, family)))
    }

    fn attached_network(&self, router: usize, address: IpAddr) -> Option<usize> {
        (0..self.cloud.networks.len()).find(|&network| {
            self.cloud.networks[network].router == Some(router)
                && self.cloud.subnet(network, Family::of(address)).contains(&address)
        })
    }

    pub fn deliver(&mut self, (network, address): (usize, IpAddr), flow: Flow) -> Fate {
        // Only the twin of a balancer's network lacks a holder, and the router keeps the packet for a while.
        let holder = self.cloud.holder(network, address).ok_or(Loss::Unspecified)?.port;
        let port = &self.cloud.ports[holder];
        let is_spare = address != self.cloud.fixed_ip(holder, flow.family());
        // The router may still remember an address whose pair is gone.
        if is_spare && !port.pairs.iter().any(|pair| pair.prefix == address.into()) {
            return Err(Loss::Unspecified);
        }
        if is_spare || !port.secured {
            self.neighbours.push((Some(network), address));
        }
        self.enter_port(holder, Way::Routed, flow)
    }

    /// The floating IP of a fixed address behind a router, and its port.
    fn floating_ip_of(&self, router: usize, address: IpAddr) -> Option<(IpAddr, usize)> {
        self.cloud.floating_ips.iter().enumerate().find_map(|(index, &port)| {
            let port = port.filter(|&port| self.cloud.router_of(port) == Some(router))?;
            (self.cloud.fixed_ip(port, Family::V4) == address).then(|| (floating_address(index), port))
        })
    }

    /// Source ports are never used twice, so SNAT has no cause to change them.
    fn leave_gateway(&mut self, router: usize, sender: usize, flow: Flow) -> Fate {
        let gateway = self.cloud.routers[router].gateway.ok_or(Loss::NoRoute)?;
        let target = self.cloud.floating_ip_at(flow.destination).and_then(|it| self.cloud.floating_ips[it]);
        let is_to_own = target.is_some_and(|port| self.cloud.router_of(port) == Some(router))
            || self.cloud.serving_router(flow.destination) == Some(router);
        let known = self.model.at_gateways.get(&(router, Direction::Egress, flow)).copied();
        let served = known.filter(|known| self.cloud.is_a_service(known.source));
        let (step, source) = match (known, self.floating_ip_of(router, flow.source)) {
            (Some(known), _) if served.is_some() => (Step::ServiceUndone, known.source),
            (Some(known), _) if known.source == flow.source => (Step::LeftUntranslated, flow.source),
            (_, Some((_, port))) if port != sender => return Err(Loss::Unspecified),
            (_, Some((floating, _))) => (Step::FromFloatingIp, floating),
            _ if (gateway.snat || is_to_own) && flow.family() == Family::V4 => {
                (Step::Snat, gateway_address(router, Family::V4))
            }
            _ => (Step::LeftUntranslated, flow.source),
        };
        let translated = served.unwrap_or(Flow { source, ..flow });
        if step != Step::LeftUntranslated {
            self.translate(router, Direction::Egress, flow, translated)?;
        }
        self.steps.push(step);
        self.exit = Some(router);
        if !subnet_of(flow.family().external(0)).contains(&flow.destination) {
            self.neighbours.push((None, flow.family().external(1)));
            return Ok((vec![Host::Outside], translated));
        }
        self.steps.push(Step::Hairpin);
        self.neighbours.push((None, flow.destination));
        // The router holds a packet that nobody claims, and the next change may bring someone who does.
        self.cross_external_network(translated).map_err(|loss| match loss {
            Loss::NoSuchHost | Loss::RouterDown => Loss::Unspecified,
            other => other,
        })
    }

    /// NAT promises nothing for an answer to a packet that it has not seen.
    pub fn translate(
        &mut self,
        router: usize,
        way: Direction,
        before: Flow,
        after: Flow,
    ) -> Result<(), Loss> {
        let way_back = if way == Direction::Egress { Direction::Ingress } else { Direction::Egress };
        if !self.model.at_gateways.contains_key(&(router, way, before)) {
            before.answer().ok_or(Loss::Unspecified)?;
            self.remember(router, way_back, before, after);
        }
        Ok(())
    }

    fn remember(&mut self, router: usize, way_back: Direction, before: Flow, after: Flow) {
        let answers = after.answer().zip(before.answer());
        self.model.at_gateways.extend(answers.map(|(seen, undone)| ((router, way_back, seen), undone)));
    }

    fn cross_external_network(&mut self, flow: Flow) -> Fate {
        let cloud = self.cloud;
        if let Some(router) = cloud.gateway_for(flow.destination) {
            return self.enter_gateway(router, flow);
        }
        let port = cloud.floating_ip_at(flow.destination).and_then(|index| cloud.floating_ips[index]);
        let port = port.ok_or(Loss::NoSuchHost)?;
        let router = cloud.router_of(port).filter(|&router| cloud.routers[router].enabled);
        let router = router.ok_or(Loss::RouterDown)?;
        self.refuse_inside_source(router, flow)?;
        self.steps.push(Step::ToFloatingIp);
        let destination = cloud.fixed_ip(port, Family::V4);
        let translated = Flow { destination, ..flow };
        self.translate(router, Direction::Ingress, flow, translated)?;
        self.deliver((cloud.ports[port].network, destination), translated)
    }

    fn refuse_inside_source(&self, router: usize, flow: Flow) -> Result<(), Loss> {
        self.attached_network(router, flow.source).map_or(Ok(()), |_| Err(Loss::Forged))
    }

    fn enter_gateway(&mut self, router: usize, mut flow: Flow) -> Fate {
        let gateway = self.cloud.routers[router].gateway.ok_or(Loss::NoSuchHost)?;
        if !self.cloud.routers[router].enabled {
            return Err(Loss::RouterDown);
        }
        self.refuse_inside_source(router, flow)?;
        if let Some(&undone) = self.model.at_gateways.get(&(router, Direction::Ingress, flow)) {
            self.steps.push(Step::SnatUndone);
            flow = undone;
        } else if self.cloud.serving_router(flow.destination).is_some() {
            return self.serve(router, flow);
        } else if gateway.snat && flow.family() == Family::V4 {
            return Err(Loss::HiddenBySnat);
        } else {
            self.steps.push(Step::EnteredUntranslated);
            let network = self.attached_network(router, flow.destination);
            if let Some(balancer) = network.and_then(|it| self.cloud.balancer_at(it, flow.destination)) {
                return self.balance_on_gateway(router, balancer, flow);
            }
            self.remember(router, Direction::Egress, flow, flow);
        }
        let next_hop = self.next_hop(router, flow.destination).ok_or(Loss::NoRoute)?;
        self.deliver(next_hop, flow)
    }
}

/// The kind of a rule's condition, if it has one, and whether the packet meets it.
fn test_transport(rule: &Rule, transport: Transport) -> Option<(Step, bool)> {
    let min = rule.min?;
    match transport {
        Transport::Tcp { to, .. } | Transport::Udp { to, .. } => {
            Some((Step::PortRule, (min..=rule.max?).contains(&to)))
        }
        Transport::Icmp { kind, .. } => {
            Some((Step::IcmpRule, min == u16::from(kind) && rule.max.is_none_or(|code| code == 0)))
        }
        Transport::Experimental => None,
    }
}

fn test_remote(cloud: &Cloud, remote: Remote, address: IpAddr) -> Option<(Step, bool)> {
    let has_address = |port: usize| {
        let mut pairs = cloud.ports[port].pairs.iter().filter(|pair| pair.prefix.prefix_len() > 0);
        cloud.fixed_ip(port, Family::of(address)) == address
            || pairs.any(|pair| pair.prefix.contains(&address))
    };
    match remote {
        Remote::Anyone => None,
        Remote::Prefix(prefix) => Some((Step::PrefixRule, prefix.contains(&address))),
        Remote::Group(group) => {
            let mut members =
                (0..cloud.ports.len()).filter(|&port| cloud.ports[port].groups.contains(&group));
            Some((Step::GroupRule, members.any(has_address)))
        }
        Remote::AddressGroup(group) => {
            let mut prefixes = cloud.address_groups[group].iter();
            Some((Step::AddressGroupRule, prefixes.any(|prefix| prefix.contains(&address))))
        }
    }
}
