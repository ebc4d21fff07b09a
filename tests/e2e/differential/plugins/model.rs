//! What firewalls, forwardings and balancers do to a packet.

use super::super::model::{Fate, Loss, Step, Walk};
use super::*;

impl FirewallRule {
    fn matches(&self, flow: Flow) -> bool {
        let (from, to) = flow.ports().unzip();
        let has = |ports: Option<Ports>, port: Option<u16>| {
            ports.is_none_or(|it| port.is_some_and(|port| it.contains(port)))
        };
        self.enabled
            && self.family == flow.family()
            && self.protocol.is_none_or(|protocol| protocol == flow.protocol())
            && self.source.is_none_or(|prefix| prefix.contains(&flow.source))
            && self.destination.is_none_or(|prefix| prefix.contains(&flow.destination))
            && has(self.source_ports, from)
            && has(self.destination_ports, to)
    }
}

impl Plugins {
    fn allows(&self, firewall: usize, direction: Direction, flow: Flow) -> bool {
        let Firewall { enabled, ingress, egress } = self.firewalls[firewall];
        let policy = if direction == Direction::Ingress { ingress } else { egress };
        let rule = policy.and_then(|policy| self.policies[policy].iter().find(|rule| rule.matches(flow)));
        enabled && rule.is_some_and(|rule| rule.allows)
    }
}

impl Walk<'_> {
    pub fn pass_firewalls(
        &mut self,
        port: usize,
        direction: Direction,
        way: Way,
        flow: Flow,
    ) -> Result<(), Loss> {
        let plugins = &self.cloud.plugins;
        let own = plugins.guarded.get(&Place::Port(port));
        let interface = plugins.guarded.get(&Place::Network(self.cloud.ports[port].network));
        let known = self.model.at_ports.get(&(port, flow)).copied();
        let (direction, first, first_way) = known.unwrap_or((direction, flow, way));
        // The interface sees only half of this connection.
        if interface.is_some() && first_way != way {
            return Err(Loss::Unspecified);
        }
        let interface = interface.filter(|_| way == Way::Routed);
        for (step, firewall) in [(Step::PortFirewall, own), (Step::InterfaceFirewall, interface)] {
            let Some(&firewall) = firewall else { continue };
            self.steps.push(step);
            self.steps.extend(known.map(|_| Step::FirewallTracked));
            if !first.can_open() || !plugins.allows(firewall, direction, first) {
                return Err(Loss::Firewall);
            }
        }
        Ok(())
    }

    /// Takes in what is for an address of [`Cloud::serving_router`].
    pub fn serve(&mut self, router: usize, flow: Flow) -> Fate {
        let cloud = self.cloud;
        if let Some(balancer) = cloud.balancer_floating_at(flow.destination) {
            return self.balance_on_gateway(router, balancer, flow);
        }
        let (_, to) = flow.ports().ok_or(Loss::NotForwarded)?;
        let mut forwardings = cloud.forwardings_at(flow.destination);
        let forwarding = forwardings.find(|it| it.protocol == flow.protocol() && it.external.contains(to));
        let &Forwarding { external, port, internal, .. } = forwarding.ok_or(Loss::NotForwarded)?;
        let inner = if internal.0 == internal.1 { internal.0 } else { internal.0 + (to - external.0) };
        self.steps.push(Step::Forwarded);
        self.steps.extend((inner != to).then_some(Step::ForwardedToOtherPort));
        let translated = flow.redirected(cloud.fixed_ip(port, Family::V4), inner);
        self.translate(router, Direction::Ingress, flow, translated)?;
        self.deliver((cloud.ports[port].network, translated.destination), translated)
    }

    /// Nothing is promised for what no listener takes.
    fn balance(&mut self, balancer: usize, flow: Flow) -> Result<Flow, Loss> {
        if !flow.can_open() || flow.ports().is_none_or(|(_, to)| to != LISTENER_PORT) {
            return Err(Loss::Unspecified);
        }
        self.steps.push(Step::Balanced);
        let member = self.cloud.plugins.balancers[balancer].member;
        Ok(flow.redirected(self.cloud.fixed_ip(member, flow.family()), member_port(member)))
    }

    pub fn balance_on_gateway(&mut self, router: usize, balancer: usize, flow: Flow) -> Fate {
        let balanced = self.balance(balancer, flow)?;
        self.steps.push(Step::BalancedFromOutside);
        self.translate(router, Direction::Ingress, flow, balanced)?;
        self.deliver((self.cloud.plugins.balancers[balancer].network, balanced.destination), balanced)
    }

    pub fn balance_for_guest(&mut self, client: usize, balancer: usize, flow: Flow) -> Result<Flow, Loss> {
        // The answer to a borrowed address may never come back to this port.
        if flow.source != self.cloud.fixed_ip(client, flow.family()) {
            return Err(Loss::Unspecified);
        }
        let mut balanced = self.balance(balancer, flow)?;
        if client == self.cloud.plugins.balancers[balancer].member {
            self.steps.push(Step::BalancedToItself);
            balanced.source = flow.destination;
        }
        let answers = balanced.answer().zip(flow.answer());
        self.model.at_clients.extend(answers.map(|(sent, seen)| ((client, sent), seen)));
        Ok(balanced)
    }

    pub fn balance_on_link(&mut self, sender: usize, balancer: usize, flow: Flow) -> Fate {
        // A member that called itself answers to the VIP.
        if self.model.at_clients.contains_key(&(sender, flow)) {
            return self.enter_port(sender, Way::Switched, flow);
        }
        let balanced = self.balance_for_guest(sender, balancer, flow)?;
        self.enter_port(self.cloud.plugins.balancers[balancer].member, Way::Switched, balanced)
    }

    pub fn undo_balancing(&mut self, port: usize, flow: Flow) -> Flow {
        let seen = self.model.at_clients.get(&(port, flow)).copied();
        self.steps.extend(seen.map(|_| Step::BalancingUndone));
        seen.unwrap_or(flow)
    }
}
