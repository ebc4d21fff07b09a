//! Ports that cannot send or receive, and addresses that cannot be resolved.

use std::net::IpAddr;

use deuteron_protocol::{Attachment, Bridge};
use deuteron_topology::{Appliance, Network, Port, PortRole, Record};

use crate::trace::context::Context;
use crate::trace::packet::Headers;
use crate::trace::{Cause, DropReport};

impl Context {
    fn disabled<T: Record>(&self, cause: Cause, record: &T) -> DropReport {
        self.drop_report(cause, record.id(), format!("{} is disabled", self.name(record.id())))
            .advise("Enable it.")
            .run(self.enable_command(T::KIND.name, record))
    }

    /// What keeps the port, or the router or floating IP that it stands for, from sending and receiving.
    pub fn port_fault(&self, port: &Port) -> Option<DropReport> {
        let network = self.model.get(port.network)?;
        if !network.admin_state_up {
            return Some(self.disabled(Cause::NetworkDisabled, network));
        }
        if let Some(floating) = self.floating_of(port) {
            let Some(router) = floating.router() else {
                let (name, advice) =
                    (self.name(floating.id), "Associate it with the port that should answer.");
                return Some(
                    self.drop_report(
                        Cause::FloatingIpUnassociated,
                        floating.id,
                        format!("{name} has no port"),
                    )
                    .advise(advice),
                );
            };
            let guests = || {
                let (target, guest) = (floating.target?, self.model.get(floating.target?.port)?);
                let is_shared =
                    self.arp_responder(self.model.get(guest.network)?, target.address.into()).is_some();
                if is_shared { None } else { self.port_fault(guest) }
            };
            let gateway = self.model.get(router)?.gateway.as_ref()?;
            return self.port_fault(self.model.get(gateway.port)?).or_else(guests);
        }
        // Flows answer for a virtual port, whatever its own state.
        if self.virtual_port_owner(port).is_some() {
            return None;
        }
        let router = self.router_of(port);
        if let Some(router) = router.filter(|router| !router.admin_state_up) {
            return Some(self.disabled(Cause::RouterDisabled, router));
        }
        if !port.admin_state_up {
            let mut report = self.disabled(Cause::PortDisabled, port);
            report.records.extend(router.and_then(|router| self.link_to(router.id.into())));
            return Some(report);
        }
        if let Some(report) = self.unplugged_service(port) {
            return Some(report);
        }
        let name = self.name(port.id);
        match port.role() {
            PortRole::RouterGateway => {
                router.filter(|it| it.gateway_nodes().is_empty()).map(|it| self.no_gateway_node(it))
            }
            role if role.is_distributed() => None,
            _ if port.node().is_none() && port.binding.host.is_empty() => Some(
                self.drop_report(Cause::PortUnbound, port.id, format!("{name} is attached to no guest"))
                    .advise("Attach it to a server."),
            ),
            _ if port.node().is_none() => Some(
                self.drop_report(
                    Cause::PortUnbound,
                    port.id,
                    format!("{name} could not be bound to its guest's host"),
                )
                .advise(match self.access.is_operator() {
                    true => "The host needs a running, enabled agent that carries the port's network.",
                    false => "Ask the cloud's operator to run this trace.",
                }),
            ),
            _ if self.is_unplugged(port) => Some(
                self.drop_report(
                    Cause::PortUnplugged,
                    port.id,
                    format!("{name} is bound, but no interface is plugged for it"),
                )
                .advise("Start its guest."),
            ),
            _ => None,
        }
    }

    /// What keeps a child port or an appliance's port from being plugged.
    fn unplugged_service(&self, port: &Port) -> Option<DropReport> {
        if self.is_plugged(port) {
            return None;
        }
        if let Some(parent_port) = port.parent_port {
            return self
                .port_fault(self.model.get(parent_port.port).filter(|parent| !self.is_plugged(parent))?);
        }
        let (Appliance { program, .. }, name) = (self.appliance_of(port)?, self.name(port.id));
        let advice =
            format!("The cloud's operator must keep a gateway node running that has {}.", program.name);
        Some(self.drop_report(Cause::NoAppliance, port.id, format!("no node runs {name}")).advise(advice))
    }

    pub(super) fn link_down(&self, port: &Port) -> DropReport {
        let br_int = port.node().and_then(|node| self.switch((node, Bridge::Integration)).ok());
        if br_int
            .and_then(|it| it.port_to(&Attachment::Guest(port.interface())))
            .is_some_and(|(_, it)| it.is_blocked)
        {
            let text = format!("the switch has been set to block the interface of {}", self.name(port.id));
            return self.drop_report(Cause::PortUnplugged, port.id, text).advise(
                match self.access.is_operator() {
                    true => {
                        "Undo the no-forward or no-receive that `ovs-ofctl mod-port` has set on its node."
                    }
                    false => "Ask the cloud's operator.",
                },
            );
        }
        self.drop_report(Cause::PortUnplugged, port.id, format!("the interface of {} is down", self.name(port.id)))
            .advise(match self.is_suspended(port) {
                true => "Its guest sent too many ethertypes, so the agent has set it down for a minute. Stop the program that sends them.",
                false => "Start its guest, and set the interface up.",
            })
    }

    /// Why nobody answers ARP or neighbour discovery for `address`.
    pub(super) fn unresolved_address(
        &self,
        network: &Network,
        address: IpAddr,
        expected: Option<&Port>,
    ) -> Option<DropReport> {
        let arp_responder = self.arp_responder(network, address).map(|(port, _)| port);
        if let Some(port) = arp_responder.or(self.port_with_address(network.id, address)) {
            return self
                .port_fault(port)
                .or_else(|| self.features.iter().find_map(|it| it.diagnose_unresolved(self, port)));
        }
        if self.is_service(address) {
            return None;
        }
        let subnet = self.subnet_with(network.id, address);
        if let Some(subnet) = subnet.filter(|_| self.lacks_router(network, address)) {
            return Some(self.no_router(subnet, address, expected));
        }
        if self.may_be_outside(network, address) {
            return None;
        }
        let text = format!("no port on {} has the address {address}", self.name(network.id));
        let advice = "Check the address against the network's ports.";
        Some(self.drop_report(Cause::NoSuchHost, network.id, text).advise(advice))
    }

    pub fn misdelivered(&self, expected: &Port, other: &Port, address: IpAddr) -> DropReport {
        let (name, expected) = (self.name(other.id), self.name(self.owner_of(expected)));
        self.drop_report(
            Cause::Misdelivered,
            other.id,
            format!("it reaches {name}, which has {address} just as {expected} does"),
        )
        .advise("Networks with the same addresses can reach each other only by floating IPs.")
    }

    pub fn unexpected_reply(&self, reply: Headers, expected: Headers) -> DropReport {
        DropReport::new(
            Cause::Misdelivered,
            format!("the sender waits for {expected}, and so ignores {reply}"),
        )
        .advise("The reply must come back by the router that translated the request.")
    }
}
