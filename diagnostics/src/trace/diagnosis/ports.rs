//! Ports that take no part, and addresses that nobody answers for.

use std::net::IpAddr;

use deuteron_topology::{Network, Port, PortRole, Record};

use super::plain;
use crate::trace::scene::Scene;
use crate::trace::walk::Headers;
use crate::trace::{Cause, Loss};

impl Scene {
    /// `openstack NOUN set OPTIONS RECORD`, if the viewer may know the record.
    pub(super) fn setting<T: Record>(&self, noun: &str, options: &str, record: &T) -> Option<String> {
        self.sees(record.id()).then(|| format!("openstack {noun} set {options} {}", self.word(record)))
    }

    fn disabled<T: Record>(&self, cause: Cause, record: &T) -> Loss {
        self.loss(cause, record.id(), format!("{} is disabled", self.name(record.id())))
            .advise("Enable it.")
            .run(self.setting(T::KIND.name, "--enable", record))
    }

    /// What keeps the port, or the router or floating IP that it stands for, from sending and receiving.
    pub fn ailment(&self, port: &Port) -> Option<Loss> {
        let network = self.model.get(port.network)?;
        if !network.admin_state_up {
            return Some(self.disabled(Cause::NetworkDisabled, network));
        }
        if let Some(floating) = self.floating_of(port) {
            let Some(router) = floating.router() else {
                let (name, address) = (self.name(floating.id), floating.address);
                let advice = format!("Give it one: `openstack floating ip set --port PORT {address}`.");
                return Some(
                    self.loss(Cause::FloatingIpUnassociated, floating.id, format!("{name} has no port"))
                        .advise(advice),
                );
            };
            let guests = || {
                let (target, guest) = (floating.target?, self.model.get(floating.target?.port)?);
                let is_shared =
                    self.answerer(self.model.get(guest.network)?, target.address.into()).is_some();
                if is_shared { None } else { self.ailment(guest) }
            };
            let gateway = self.model.get(router)?.gateway.as_ref()?;
            return self.ailment(self.model.get(gateway.port)?).or_else(guests);
        }
        // Flows stand in for it, whatever its own state.
        if self.balancer_of(port).is_some() {
            return None;
        }
        let router = self.router_of(port);
        if let Some(router) = router.filter(|router| !router.admin_state_up) {
            return Some(self.disabled(Cause::RouterDisabled, router));
        }
        if !port.admin_state_up {
            return Some(self.disabled(Cause::PortDisabled, port));
        }
        if let Some(loss) = self.service_ailment(port) {
            return Some(loss);
        }
        let name = self.name(port.id);
        match port.role() {
            PortRole::RouterGateway => {
                router.filter(|it| it.gateway_nodes().is_empty()).map(|it| self.no_live_gateway(it))
            }
            role if role.is_distributed() => None,
            _ if port.node().is_none() && port.binding.host.is_empty() => Some(
                self.loss(Cause::PortUnbound, port.id, format!("{name} is attached to no guest"))
                    .advise(format!("Attach it: `openstack server add port SERVER {}`.", self.word(port))),
            ),
            _ if port.node().is_none() => Some(
                self.loss(
                    Cause::PortUnbound,
                    port.id,
                    format!("{name} could not be bound to its guest's host"),
                )
                .advise("The host needs a running, enabled agent that carries the port's network."),
            ),
            _ if self.is_unplugged(port) => Some(
                self.loss(
                    Cause::PortUnplugged,
                    port.id,
                    format!("{name} is bound, but no interface is plugged for it"),
                )
                .advise("Start its guest."),
            ),
            _ => None,
        }
    }

    pub(super) fn link_down(&self, port: &Port) -> Loss {
        self.loss(Cause::PortUnplugged, port.id, format!("the interface of {} is down", self.name(port.id)))
            .advise(match self.is_suspended(port) {
                true => "Its guest sent too many ethertypes, so the agent has set it down for a minute. Stop the program that sends them.",
                false => "Start its guest, and set the interface up.",
            })
    }

    /// Why nobody answers ARP or neighbour discovery for `address`.
    pub(super) fn silence(&self, network: &Network, address: IpAddr, meant: Option<&Port>) -> Option<Loss> {
        let answerer = self.answerer(network, address).map(|(port, _)| port);
        if let Some(port) = answerer.or(self.holder(network.id, address)) {
            return self.ailment(port).or_else(|| self.silent_balancer(port));
        }
        if self.is_service(address) {
            return None;
        }
        let subnet = self.subnet_with(network.id, address);
        if let Some(subnet) = subnet.filter(|_| self.lacks_router(network, address)) {
            return Some(self.no_router(subnet, address, meant));
        }
        if self.may_be_outside(network, address) {
            return None;
        }
        let text = format!("no port on {} has the address {address}", self.name(network.id));
        let loss = self
            .loss(Cause::NoSuchHost, network.id, text)
            .advise("Check the address against the network's ports.");
        Some(loss.run(
            self.sees(network.id).then(|| format!("openstack port list --network {}", self.word(network))),
        ))
    }

    pub fn mistaken(&self, meant: &Port, other: &Port, address: IpAddr) -> Loss {
        let (name, meant) = (self.name(other.id), self.name(self.party(meant)));
        self.loss(
            Cause::Misdelivered,
            other.id,
            format!("it reaches {name}, which has {address} just as {meant} does"),
        )
        .advise("Networks with the same addresses can reach each other only by floating IPs.")
    }

    pub fn unrecognised(&self, reply: Headers, expected: Headers) -> Loss {
        plain(Cause::Misdelivered, format!("the sender waits for {expected}, and so ignores {reply}"))
            .advise("The reply must come back by the router that translated the request.")
    }
}
