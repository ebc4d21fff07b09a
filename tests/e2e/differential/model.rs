//! Who receives a packet, worked out from what the API and the manual promise. It knows no flows or nodes.

use std::collections::HashMap;
use std::net::IpAddr;

use super::cloud::*;
use super::feature::Client;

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
    /// An answer reached its client as from the service that the client called.
    DnatUndone,
    /// An answer left by a gateway as from the service that was called.
    GatewayDnatUndone,
    Feature(&'static str),
}

/// Whether a guest's frame goes to, or comes from, a router's interface.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hop {
    Switched,
    Routed,
}

/// The first check that a packet fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DropReason {
    Spoofed,
    NoRule(Direction),
    Invalid,
    RouterDown,
    NoRoute,
    HiddenBySnat,
    /// No port takes frames for its destination, which may be that of a floating IP with no port.
    UnknownMac,
    /// By the name of its cause in `trace`.
    Feature(&'static str),
    /// Nothing says what happens, so the packet is not sent.
    Unspecified,
}

#[derive(Clone, Debug)]
pub struct Verdict {
    pub delivery: Delivery,
    pub steps: Vec<Step>,
    /// The last router that it left by.
    pub exit: Option<usize>,
    /// The next hops that a router has to learn, each with its network unless that is the external one.
    pub neighbours: Vec<(Option<usize>, IpAddr)>,
}

/// The connections that ports and gateways have seen, each under the flow that answers it.
#[derive(Default)]
pub struct Model {
    pub at_ports: HashMap<(usize, Flow), (Direction, Flow, Hop)>,
    /// For the client of a service, what the server's answer is turned into.
    pub dnat_at_ports: HashMap<(usize, Flow), Flow>,
    /// For a router and a way through its gateway, what the answer is turned back into.
    at_gateways: HashMap<(usize, Direction, Flow), Flow>,
}

impl Model {
    pub fn send(&mut self, cloud: &Cloud, packet: Packet) -> Verdict {
        let mut walk = Walk { cloud, model: self, steps: vec![], exit: None, neighbours: vec![] };
        let delivery = walk.start(packet).and_then(|(hosts, flow)| {
            // A port would see both ends of one connection.
            let is_loop = hosts.contains(&packet.sender()) && flow == packet.flow;
            if is_loop { Err(DropReason::Unspecified) } else { Ok((hosts, flow)) }
        });
        Verdict { delivery, steps: walk.steps, exit: walk.exit, neighbours: walk.neighbours }
    }
}

/// The receivers, in order, and what they see.
pub type Delivery = Result<(Vec<Host>, Flow), DropReason>;

pub struct Walk<'a> {
    pub cloud: &'a Cloud,
    pub model: &'a mut Model,
    pub steps: Vec<Step>,
    exit: Option<usize>,
    neighbours: Vec<(Option<usize>, IpAddr)>,
}

impl Walk<'_> {
    fn start(&mut self, Packet { link, flow }: Packet) -> Delivery {
        match link {
            Link::GuestToGuest(from, to) => {
                self.leave_port(from, Hop::Switched, flow)?;
                self.steps.push(Step::Switched);
                self.switch(from.port, to, flow)
            }
            Link::GuestToRouter(from) => {
                self.leave_port(from, Hop::Routed, flow)?;
                self.route_from_inside(from.port, flow)
            }
            Link::GuestToService(from, _) => {
                self.leave_port(from, Hop::Switched, flow)?;
                let (feature, _) =
                    self.cloud.service_at(self.cloud.ports[from.port].network, flow.destination).unwrap();
                feature.serve(self, Client::Port(from.port, Hop::Switched), flow)
            }
            Link::OutsideToGateway(router) => self.enter_gateway(router, flow),
            Link::OutsideToFloatingIp(_) => self.cross_external_network(flow),
        }
    }

    fn leave_port(&mut self, from: Station, hop: Hop, flow: Flow) -> Result<(), DropReason> {
        let port = &self.cloud.ports[from.port];
        let is_fixed = !from.is_virtual && flow.source == self.cloud.fixed_ip(from.port, flow.family());
        if port.secured && !is_fixed {
            if !port.pairs.iter().any(|pair| pair.station == from && pair.prefix.contains(&flow.source)) {
                return Err(DropReason::Spoofed);
            }
            self.steps.push(Step::AddressPair);
        }
        self.filter(from.port, Direction::Egress, hop, flow)
    }

    pub fn enter_port(&mut self, port: usize, hop: Hop, flow: Flow) -> Delivery {
        let undone = self.model.dnat_at_ports.get(&(port, flow)).copied();
        self.steps.extend(undone.map(|_| Step::DnatUndone));
        let flow = undone.unwrap_or(flow);
        self.filter(port, Direction::Ingress, hop, flow).map(|()| (vec![Host::Port(port)], flow))
    }

    fn switch(&mut self, sender: usize, to: Station, flow: Flow) -> Delivery {
        let ports = &self.cloud.ports;
        if !to.is_virtual || ports[to.port].pairs.iter().any(|pair| pair.station == to) {
            return self.enter_port(to.port, Hop::Switched, flow);
        }
        // The switches of a VLAN may have learned where the MAC is.
        if self.cloud.networks[ports[sender].network].kind == "vlan" {
            return Err(DropReason::Unspecified);
        }
        let others = self.cloud.ports_on(ports[sender].network).filter(|&port| port != sender);
        let (mut receivers, mut reason) = (Vec::new(), DropReason::UnknownMac);
        for port in others.filter(|&port| !ports[port].secured) {
            match self.filter(port, Direction::Ingress, Hop::Switched, flow) {
                Ok(()) => receivers.push(Host::Port(port)),
                Err(DropReason::Unspecified) => return Err(DropReason::Unspecified),
                Err(filtered) => reason = filtered,
            }
        }
        if receivers.is_empty() { Err(reason) } else { Ok((receivers, flow)) }
    }

    fn filter(&mut self, port: usize, direction: Direction, hop: Hop, flow: Flow) -> Result<(), DropReason> {
        self.pass_groups(port, direction, flow)?;
        self.cloud
            .features
            .iter()
            .try_for_each(|feature| feature.filter(self, port, direction, hop, flow))?;
        if !self.model.at_ports.contains_key(&(port, flow)) {
            self.model.at_ports.extend(flow.answer().map(|answer| ((port, answer), (direction, flow, hop))));
        }
        Ok(())
    }

    fn pass_groups(&mut self, port: usize, direction: Direction, flow: Flow) -> Result<(), DropReason> {
        let (cloud, groups) = (self.cloud, &self.cloud.ports[port].groups);
        if !cloud.ports[port].secured {
            self.steps.push(Step::OpenPort);
            return Ok(());
        }
        let Some(&first) = groups.first() else { return Err(DropReason::NoRule(direction)) };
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
            return Err(DropReason::Invalid);
        }
        self.find_rule(groups, direction, flow)
    }

    /// Notes the kind of the rule that allows the packet, or else of those that came close.
    fn find_rule(&mut self, groups: &[usize], direction: Direction, flow: Flow) -> Result<(), DropReason> {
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
        Err(DropReason::NoRule(direction))
    }

    fn route_from_inside(&mut self, sender: usize, flow: Flow) -> Delivery {
        let router = self.cloud.router_of(sender).ok_or(DropReason::NoRoute)?;
        if !self.cloud.routers[router].enabled {
            return Err(DropReason::RouterDown);
        }
        let Some(next_hop) = self.next_hop(router, flow.destination) else {
            return self.leave_gateway(router, sender, flow);
        };
        self.steps.push(Step::Routed);
        if let Some((feature, _)) = self.cloud.service_at(next_hop.0, next_hop.1) {
            return feature.serve(self, Client::Port(sender, Hop::Routed), flow);
        }
        self.deliver(next_hop, flow)
    }

    /// The network and address of the next hop, unless that is outside.
    fn next_hop(&mut self, router: usize, destination: IpAddr) -> Option<(usize, IpAddr)> {
        let (cloud, family) = (self.cloud, Family::of(destination));
        if let Some(network) = cloud.attached_network(router, destination) {
            return Some((network, destination));
        }
        let routes = cloud.routers[router].routes.iter().filter(|route| route.0.contains(&destination));
        let &(_, port) = routes.max_by_key(|route| route.0.prefix_len())?;
        self.steps.push(Step::ExtraRoute);
        Some((cloud.ports[port].network, cloud.fixed_ip(port, family)))
    }

    pub fn deliver(&mut self, (network, address): (usize, IpAddr), flow: Flow) -> Delivery {
        // Only the twin of a service's network lacks a holder, and the router keeps the packet for a while.
        let holder = self.cloud.holder(network, address).ok_or(DropReason::Unspecified)?.port;
        let port = &self.cloud.ports[holder];
        let is_spare = address != self.cloud.fixed_ip(holder, flow.family());
        // The router may still remember an address whose pair is gone.
        if is_spare && !port.pairs.iter().any(|pair| pair.prefix == address.into()) {
            return Err(DropReason::Unspecified);
        }
        if is_spare || !port.secured {
            self.neighbours.push((Some(network), address));
        }
        self.enter_port(holder, Hop::Routed, flow)
    }

    /// The floating IP of a fixed address behind a router, and its port.
    fn floating_ip_of(&self, router: usize, address: IpAddr) -> Option<(IpAddr, usize)> {
        self.cloud.floating_ips.iter().enumerate().find_map(|(index, &port)| {
            let port = port.filter(|&port| self.cloud.router_of(port) == Some(router))?;
            (self.cloud.fixed_ip(port, Family::V4) == address).then(|| (floating_address(index), port))
        })
    }

    /// Source ports are never used twice, so SNAT has no cause to change them.
    fn leave_gateway(&mut self, router: usize, sender: usize, flow: Flow) -> Delivery {
        let gateway = self.cloud.routers[router].gateway.ok_or(DropReason::NoRoute)?;
        let target = self.cloud.floating_ip_at(flow.destination).and_then(|it| self.cloud.floating_ips[it]);
        let is_to_own = target.is_some_and(|port| self.cloud.router_of(port) == Some(router))
            || self.cloud.public_service_at(flow.destination).is_some_and(|it| it.1 == router);
        let known = self.model.at_gateways.get(&(router, Direction::Egress, flow)).copied();
        let served = known.filter(|known| self.cloud.is_a_service(known.source));
        let (step, source) = match (known, self.floating_ip_of(router, flow.source)) {
            (Some(known), _) if served.is_some() => (Step::GatewayDnatUndone, known.source),
            (Some(known), _) if known.source == flow.source => (Step::LeftUntranslated, flow.source),
            (_, Some((_, port))) if port != sender => return Err(DropReason::Unspecified),
            // The request came from inside, by a way that its answer does not take. Whether the floating IP
            // then translates the answer depends on the nodes.
            (None, Some(_)) if !gateway.snat && self.model.at_ports.contains_key(&(sender, flow)) => {
                return Err(DropReason::Unspecified);
            }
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
        self.cross_external_network(translated).map_err(|reason| match reason {
            DropReason::UnknownMac | DropReason::RouterDown => DropReason::Unspecified,
            other => other,
        })
    }

    /// NAT promises nothing for an answer to a packet that it has not seen.
    fn translate(
        &mut self,
        router: usize,
        way: Direction,
        before: Flow,
        after: Flow,
    ) -> Result<(), DropReason> {
        let way_back = if way == Direction::Egress { Direction::Ingress } else { Direction::Egress };
        if !self.model.at_gateways.contains_key(&(router, way, before)) {
            before.answer().ok_or(DropReason::Unspecified)?;
            self.remember(router, way_back, before, after);
        }
        Ok(())
    }

    fn remember(&mut self, router: usize, way_back: Direction, before: Flow, after: Flow) {
        let answers = after.answer().zip(before.answer());
        self.model.at_gateways.extend(answers.map(|(seen, undone)| ((router, way_back, seen), undone)));
    }

    fn cross_external_network(&mut self, flow: Flow) -> Delivery {
        let cloud = self.cloud;
        if let Some(router) = cloud.gateway_for(flow.destination) {
            return self.enter_gateway(router, flow);
        }
        let port = cloud.floating_ip_at(flow.destination).and_then(|index| cloud.floating_ips[index]);
        let port = port.ok_or(DropReason::UnknownMac)?;
        let router = cloud.router_of(port).filter(|&router| cloud.routers[router].enabled);
        let router = router.ok_or(DropReason::RouterDown)?;
        self.steps.push(Step::ToFloatingIp);
        let destination = cloud.fixed_ip(port, Family::V4);
        let translated = Flow { destination, ..flow };
        self.translate_inbound(router, flow, translated)?;
        self.deliver((cloud.ports[port].network, destination), translated)
    }

    /// A router translates what comes from outside before it checks the source.
    pub fn translate_inbound(&mut self, router: usize, before: Flow, after: Flow) -> Result<(), DropReason> {
        self.translate(router, Direction::Ingress, before, after)?;
        self.refuse_inside_source(router, before)
    }

    fn refuse_inside_source(&self, router: usize, flow: Flow) -> Result<(), DropReason> {
        self.cloud.attached_network(router, flow.source).map_or(Ok(()), |_| Err(DropReason::Spoofed))
    }

    fn enter_gateway(&mut self, router: usize, flow: Flow) -> Delivery {
        let cloud = self.cloud;
        let gateway = cloud.routers[router].gateway.ok_or(DropReason::Unspecified)?;
        if !cloud.routers[router].enabled {
            return Err(DropReason::RouterDown);
        }
        let undone = self.model.at_gateways.get(&(router, Direction::Ingress, flow)).copied();
        if let (None, Some((feature, _))) = (undone, cloud.public_service_at(flow.destination)) {
            return feature.serve(self, Client::Gateway(router), flow);
        }
        self.refuse_inside_source(router, flow)?;
        self.steps.push(if undone.is_some() { Step::SnatUndone } else { Step::EnteredUntranslated });
        let next_hop =
            self.next_hop(router, undone.unwrap_or(flow).destination).ok_or(DropReason::NoRoute)?;
        if let Some(undone) = undone {
            return self.deliver(next_hop, undone);
        }
        if gateway.snat && flow.family() == Family::V4 {
            return Err(DropReason::HiddenBySnat);
        }
        if let Some((feature, _)) = cloud.service_at(next_hop.0, next_hop.1) {
            return feature.serve(self, Client::Gateway(router), flow);
        }
        self.remember(router, Direction::Egress, flow, flow);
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
