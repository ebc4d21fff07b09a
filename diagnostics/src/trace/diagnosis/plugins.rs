//! Packets that a balancer or a forwarded floating IP does not serve, and the plugins' ports that take no part.

use deuteron_openflow::Field;
use deuteron_topology::features::load_balancer::{Listener, LoadBalancer, Member};
use deuteron_topology::{Appliance, FloatingIp, Id, IpProtocol, Network, Port};
use ipnet::IpNet;

use crate::trace::scene::Scene;
use crate::trace::story::words;
use crate::trace::walk::{Headers, Transport, Walk};
use crate::trace::{Cause, Loss};
use deuteron_ofcontroller::pipeline::register::{NETWORK, REASON, RULE, SUBJECT};
use deuteron_ofcontroller::pipeline::{Drop, Table};

impl Scene {
    /// A drop that one of the plugins' flows asked for.
    pub(super) fn dropped_by_plugin(&self, walk: &Walk, index: usize) -> Option<Loss> {
        let packet = &walk.events.get(index).filter(|event| event.table() == Some(Table::Drop))?.packet;
        let reason = Drop::ALL.iter().find(|&&reason| reason as u128 == packet.bits(REASON))?;
        let addressed = || {
            let network = self.keyed::<Network>(packet.bits(NETWORK))?;
            self.balancer_of(self.with_mac(network.id, packet.mac(Field::EthDst))?)
        };
        match reason {
            Drop::Firewall => self.firewalled(&walk.path(index)),
            Drop::NoMember => self.no_member(self.tagged(packet.bits(RULE))?),
            Drop::NoListener => match (addressed(), packet.headers()?) {
                (Some(balancer), headers) => {
                    Some(self.no_listener(balancer, headers).unwrap_or_else(|| self.unserved(balancer)))
                }
                (None, headers) => Some(self.not_forwarded(self.tagged(packet.bits(SUBJECT))?, headers)),
            },
            Drop::NoRoute => {
                let balancer = addressed()?;
                let (name, member) = (self.name(balancer.id), packet.headers()?.destination);
                let text = format!("no router joins {name} to its member at {member}");
                Some(self.loss(Cause::NoRouter, balancer.id, text).advise("Put both subnets on one router."))
            }
            _ => None,
        }
    }

    /// The flows hand HAProxy all that they do not balance, whether or not it listens for that.
    pub fn turned_away(&self, port: &Port, headers: Headers) -> Option<Loss> {
        let balancer: &LoadBalancer = self.model.get(Id::new(self.appliance_of(port)?.owner))?;
        match headers.transport {
            _ if headers.destination != balancer.address => None,
            Transport::Icmp { .. } => None,
            Transport::Tcp { .. } => self.no_listener(balancer, headers),
            _ => self.no_listener(balancer, headers).or_else(|| Some(self.unserved(balancer))),
        }
    }

    /// `None` if a listener takes the packet.
    fn no_listener(&self, balancer: &LoadBalancer, headers: Headers) -> Option<Loss> {
        let name = self.name(balancer.id);
        if !balancer.admin_state_up {
            let loss = self.loss(Cause::NoListener, balancer.id, format!("{name} is disabled"));
            return Some(loss.advise("Enable it.").run(self.setting("loadbalancer", "--enable", balancer)));
        }
        let Some(listener) = self.listener_for(balancer, headers) else {
            let text = format!("{name} has no listener for {}", words::traffic(headers));
            let loss = self.loss(Cause::NoListener, balancer.id, text);
            let Some((protocol, port)) = protocol_and_port(headers) else {
                return Some(loss.advise("It serves only TCP and UDP. Trace a listener's port."));
            };
            let options = format!("--protocol {protocol} --protocol-port {port}");
            let create = format!("openstack loadbalancer listener create {options} {}", self.word(balancer));
            return Some(
                loss.advise("Add a listener, and give it a pool.")
                    .run(self.sees(balancer.id).then_some(create)),
            );
        };
        let lost = |why: &str| self.about_listener(Cause::NoListener, listener, why);
        let set = |options: &str| self.setting("loadbalancer listener", options, listener);
        if !listener.admin_state_up {
            return Some(lost("is disabled").advise("Enable it.").run(set("--enable")));
        }
        let (allowed, source) = (listener.allowed_cidrs.as_ref()?, headers.source);
        (!allowed.iter().any(|prefix| prefix.contains(&source))).then(|| {
            let wider = allowed.iter().copied().chain([IpNet::from(source)]);
            let options: Vec<_> = wider.map(|prefix| format!("--allowed-cidr {prefix}")).collect();
            lost(&format!("takes no connection from {source}"))
                .advise("Add the address to its allowed_cidrs.")
                .run(set(&options.join(" ")))
        })
    }

    fn unserved(&self, balancer: &LoadBalancer) -> Loss {
        let text = format!("{} does not serve a client that reaches it this way", self.name(balancer.id));
        self.loss(Cause::NoListener, balancer.id, text).advise(
            "Send from a guest on its network or behind one of its routers, or through a floating IP on it.",
        )
    }

    fn about_listener(&self, cause: Cause, listener: &Listener, what: &str) -> Loss {
        let text = format!("{} of {} {what}", self.name(listener.id), self.name(listener.balancer));
        let mut loss = self.loss(cause, listener.id, text);
        loss.records.extend(self.mention(listener.balancer.into()));
        loss
    }

    fn no_member(&self, listener: &Listener) -> Option<Loss> {
        let Some(pool) = listener.default_pool else {
            let loss = self.about_listener(Cause::NoMember, listener, "has no pool");
            return Some(loss.advise(
                "Give it one with `openstack loadbalancer pool create --listener`, and add members.",
            ));
        };
        let (pool, name) = (self.model.get(pool)?, self.name(pool));
        let lost = |why: String| {
            let mut loss =
                self.about_listener(Cause::NoMember, listener, &format!("has no member to take it: {why}"));
            loss.records.extend(self.mention(pool.id.into()));
            loss
        };
        if !pool.admin_state_up {
            let enable = self.setting("loadbalancer pool", "--enable", pool);
            return Some(lost(format!("{name} is disabled")).advise("Enable the pool.").run(enable));
        }
        let mut counts = [("disabled", 0), ("unhealthy", 0), ("of weight 0", 0)];
        for member in self.model.referrers::<Member>(pool.id) {
            counts[if !member.admin_state_up {
                0
            } else if !member.is_in_service() {
                1
            } else {
                2
            }]
            .1 += 1;
        }
        let counts = counts.iter().filter(|(_, count)| *count > 0);
        let counts: Vec<_> = counts.map(|(state, count)| format!("{count} {state}")).collect();
        if counts.is_empty() {
            let advice = "Add one with `openstack loadbalancer member create`.";
            return Some(lost(format!("{name} is empty")).advise(advice));
        }
        let list =
            self.sees(pool.id).then(|| format!("openstack loadbalancer member list {}", self.word(pool)));
        let advice = "A member must be enabled, pass its health check, and have a weight above 0.";
        Some(lost(format!("{name} has only {}", counts.join(" and "))).advise(advice).run(list))
    }

    fn not_forwarded(&self, floating: &FloatingIp, headers: Headers) -> Loss {
        let text =
            format!("{} has no port forwarding for {}", self.name(floating.id), words::traffic(headers));
        let advice = match protocol_and_port(headers) {
            Some(_) => "Add one with `openstack floating ip port forwarding create`.",
            None => "It forwards only TCP and UDP. Trace a forwarded port.",
        };
        let list = format!("openstack floating ip port forwarding list {}", floating.address);
        self.loss(Cause::NoListener, floating.id, text)
            .advise(advice)
            .run(self.sees(floating.id).then_some(list))
    }

    /// What keeps a subport or an appliance's port from being plugged.
    pub(super) fn service_ailment(&self, port: &Port) -> Option<Loss> {
        if self.is_plugged(port) {
            return None;
        }
        if let Some(parent_port) = port.parent_port {
            return self.ailment(self.model.get(parent_port.port).filter(|parent| !self.is_plugged(parent))?);
        }
        let (Appliance { program, .. }, name) = (self.appliance_of(port)?, self.name(port.id));
        let advice =
            format!("The cloud's operator must keep a gateway node running that has {}.", program.name);
        Some(self.loss(Cause::NoAppliance, port.id, format!("no node runs {name}")).advise(advice))
    }

    /// Why nobody answers a host on the wire that asks for a balancer's address.
    pub(super) fn silent_balancer(&self, port: &Port) -> Option<Loss> {
        let balancer = self.balancer_of(port)?;
        self.appliance_port(balancer.id)
            .map_or_else(|| Some(self.unserved(balancer)), |port| self.ailment(port))
    }
}

fn protocol_and_port(headers: Headers) -> Option<(IpProtocol, u16)> {
    match headers.transport {
        Transport::Tcp { to, .. } => Some((IpProtocol::Tcp, to)),
        Transport::Udp { to, .. } => Some((IpProtocol::Udp, to)),
        _ => None,
    }
}
