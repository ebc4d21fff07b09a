//! Why no copy of a packet arrived, and what to do about it.

mod faults;
mod joining;
mod ports;
mod routes;
mod security;

use std::net::IpAddr;

use deuteron_ofcontroller::FEATURES;
use deuteron_ofcontroller::pipeline::register::{
    FROM_OUTSIDE, INGRESS_RULES, MARKED_ROUTER, NETWORK, OUTWARD, REASON, ROUTER, SLOT,
};
use deuteron_ofcontroller::pipeline::{Drop, Punt, Table};
use deuteron_openflow::Field;
use deuteron_topology::{Network, Port, RESERVED_TUNNEL_IDS, RecordRef, Router};

use super::context::{Command, Context};
use super::describe;
use super::interpreter::{Disposition, Event, EventKind, Interpreter, PacketCopy};
use super::packet::Packet;
use super::{Cause, DropReport};

pub enum Failure {
    Dropped(Box<DropReport>),
    /// Why the trace cannot tell.
    Unknown(String),
}

/// A packet in br-int's drop table.
pub struct Dropped<'a> {
    /// The number of a drop reason of the core's or of a feature's.
    pub reason: u8,
    pub packet: &'a Packet,
    /// The record in the cookie of the flow that matched last before the drop table.
    pub requested_by: Option<RecordRef>,
    /// Everything that happened to the packet, up to the drop.
    pub path: Vec<&'a Event<'a>>,
}

impl<R: Into<Box<DropReport>>> From<R> for Failure {
    fn from(report: R) -> Self {
        Self::Dropped(report.into())
    }
}

impl DropReport {
    pub fn new(cause: Cause, text: String) -> DropReport {
        DropReport {
            cause,
            is_reply: false,
            text,
            records: Vec::new(),
            advice: String::new(),
            commands: Vec::new(),
            needs: Vec::new(),
        }
    }

    pub fn advise(self, advice: impl Into<String>) -> Self {
        Self { advice: advice.into(), ..self }
    }

    /// Adds a command that mends the drop, alone or with those that follow.
    pub fn run(mut self, command: impl Into<Option<Command>>) -> Self {
        if let Some(Command { text, need }) = command.into() {
            self.commands.push(text);
            self.needs.push(need);
        }
        self
    }
}

impl Context {
    pub fn drop_report(&self, cause: Cause, record: impl Into<RecordRef>, text: String) -> DropReport {
        DropReport {
            records: self.link_to(record.into()).into_iter().collect(),
            ..DropReport::new(cause, text)
        }
    }

    /// Returns the index of the event at which the steps should end. `unresolved` is an address for which the
    /// sender's ARP or neighbour discovery got no answer.
    pub fn diagnose(
        &self,
        interpreter: &Interpreter,
        sender: Option<&Port>,
        unresolved: Option<(&Network, IpAddr)>,
        expected: Option<&Port>,
    ) -> (usize, Failure) {
        self.diagnose_among(interpreter, None, sender, unresolved, expected)
    }

    /// Why a feature's copy did not reach the port that it was `expected` for.
    pub fn diagnose_copy(&self, copy: &PacketCopy, expected: Option<&Port>) -> Failure {
        self.diagnose_among(copy.interpreter, Some(copy.start), None, None, expected).1
    }

    /// Looks only at the events of `copy`, or with `None` at those of the original packet.
    fn diagnose_among(
        &self,
        interpreter: &Interpreter,
        copy: Option<usize>,
        sender: Option<&Port>,
        unresolved: Option<(&Network, IpAddr)>,
        expected: Option<&Port>,
    ) -> (usize, Failure) {
        // Copies that go to the wrong place are dropped early, so the one that got furthest comes first.
        let mut order: Vec<_> =
            (0..interpreter.events.len()).filter(|&it| interpreter.events[it].copy == copy).collect();
        order.sort_by_key(|&index| std::cmp::Reverse(interpreter.events[index].depth));
        let furthest = order.first().copied().unwrap_or_default();
        let first = |explain: &dyn Fn(usize) -> Option<Failure>| {
            order.iter().find_map(|&it| Some((it, explain(it)?)))
        };
        let unanswered = || match unresolved {
            Some((network, address)) => self.unresolved_address(network, address, expected),
            None => self.silent_drop(&interpreter.path(furthest)),
        };
        let unknown = |index: usize| match &interpreter.events[index].kind {
            EventKind::End(Disposition::Unknown(why)) => Some(Failure::Unknown(why.clone())),
            _ => None,
        };
        let dropped = |index| self.dropped(interpreter, index, expected);
        sender
            .and_then(|port| self.port_fault(port))
            .map(|report| (furthest, report.into()))
            .or_else(|| first(&|index| Some(dropped(index)?.into())))
            .or_else(|| first(&|index| Some(self.undelivered(interpreter, index, expected)?.into())))
            .or_else(|| Some((furthest, unanswered()?.into())))
            .or_else(|| first(&unknown))
            .or_else(|| first(&|index| Some(self.declared_reason(&interpreter.events[index])?.into())))
            .unwrap_or_else(|| (furthest, self.unexplained().into()))
    }

    /// br-int gives a reason for most drops.
    fn dropped(
        &self,
        interpreter: &Interpreter,
        index: usize,
        expected: Option<&Port>,
    ) -> Option<DropReport> {
        let event = interpreter.events.get(index).filter(|event| event.table() == Some(Table::Drop))?;
        let (packet, path) = (&event.packet, interpreter.path(index));
        let reason = packet.bits(REASON) as u8;
        let requested_by = path.iter().nth_back(1).and_then(|before| self.record_of(before));
        let dropped = Dropped { reason, packet, requested_by, path };
        let of_feature = self.features.iter().find_map(|feature| feature.diagnose_drop(self, &dropped));
        of_feature.or_else(|| self.dropped_by_core(event, Drop::from_number(reason)?, expected))
    }

    /// For a feature's drop reason that no feature explains, the sentence that was declared with it.
    fn declared_reason(&self, event: &Event) -> Option<DropReport> {
        let number = event.is_in(Table::Drop).then(|| event.packet.bits(REASON) as u8)?;
        let reason = FEATURES.layout.drop_reason(number).filter(|_| Drop::from_number(number).is_none())?;
        let text = format!("br-int drops it for the reason {}", reason.name);
        Some(DropReport { text, advice: reason.purpose.trim().into(), ..self.unexplained() })
    }

    fn dropped_by_core(&self, event: &Event, reason: Drop, expected: Option<&Port>) -> Option<DropReport> {
        let packet = &event.packet;
        let (port, router) =
            (self.port_in_slot(event.node, packet.bits(SLOT)), self.by_key::<Router>(packet.bits(ROUTER)));
        let (headers, is_from_outside) = (packet.headers(), packet.has(FROM_OUTSIDE));
        Some(match reason {
            Drop::ForgedAddress if is_from_outside => {
                let (router, source) = (router?, headers?.source);
                let text = format!(
                    "{} takes nothing from outside with the inside address {source}",
                    self.name(router.id)
                );
                self.drop_report(Cause::ForgedSource, router.id, text)
                    .advise("Send from an address that is on none of its subnets.")
            }
            Drop::ForgedAddress | Drop::ForgedMac => self.spoofed(port, packet),
            Drop::ForgedService => self.rogue_dhcp(port.filter(|_| !is_from_outside)),
            Drop::Invalid => {
                let text = format!("connection tracking has seen nothing that {} could answer", headers?);
                DropReport::new(Cause::InvalidConnection, text)
                    .advise("A request and its reply must pass the same port or gateway.")
            }
            Drop::NoRule => {
                let (port, to) = (port.filter(|port| self.can_inspect(port))?, headers?.destination);
                let has_address = |port: &Port| port.addresses().any(|own| own == to);
                match expected
                    .filter(|expected| expected.id != port.id && has_address(expected) && has_address(port))
                {
                    Some(expected) => self.misdelivered(expected, port, to),
                    None => self.no_rule(port, packet, packet.has(INGRESS_RULES))?,
                }
            }
            Drop::NoSuchService => self.no_service(event)?,
            Drop::Unroutable => {
                let owner = self.by_key::<Network>(packet.bits(NETWORK));
                let owner =
                    owner.and_then(|network| self.port_with_mac(network.id, packet.mac(Field::EthDst)));
                let text = format!("no router forwards {}", headers?);
                let advice = "Link-local and multicast addresses work only within one network.";
                owner
                    .and_then(|port| self.port_fault(port))
                    .unwrap_or(DropReport::new(Cause::Unroutable, text).advise(advice))
            }
            Drop::Underlay => {
                let to = headers?.destination;
                DropReport::new(
                    Cause::Unroutable,
                    format!("the cloud passes no tunnel packet or UDP fragment to {to}"),
                )
                .advise("That address is among the cloud's own. End the tunnel at another.")
            }
            Drop::NoRoute => self.no_route(router, headers?.destination, expected, false),
            Drop::OtherScope => {
                self.other_scope(router?, headers?, is_from_outside, packet.has(OUTWARD), expected)
            }
            _ => return None,
        })
    }

    fn no_service(&self, event: &Event) -> Option<DropReport> {
        let headers = event.packet.headers()?;
        let (to, traffic) = (headers.destination, describe::traffic(headers));
        Some(match self.by_key::<Router>(event.packet.bits(ROUTER)) {
            Some(router) => {
                let text = format!(
                    "{to} is the own address of {}, which does not serve {traffic}",
                    self.name(router.id)
                );
                let advice = "A router answers only ping. From outside, guests are reached by floating IPs.";
                self.drop_report(Cause::NoSuchService, router.id, text).advise(advice)
            }
            None if self.is_service(to) => {
                DropReport::new(Cause::NoSuchService, format!("{to} does not serve {traffic}"))
                    .advise("It serves metadata on TCP port 80, and DNS on port 53.")
            }
            None => DropReport::new(
                Cause::NoSuchService,
                format!("the DHCP server at {to} does not serve {traffic}"),
            )
            .advise("It answers DHCP and ping."),
        })
    }

    /// Explains a copy that the flows forwarded, and that could not be delivered.
    fn undelivered(
        &self,
        interpreter: &Interpreter,
        index: usize,
        expected: Option<&Port>,
    ) -> Option<DropReport> {
        let event = &interpreter.events[index];
        let (EventKind::End(disposition), packet) = (&event.kind, &event.packet) else { return None };
        let router = || self.last_router(&interpreter.path(index));
        let is_for_gateway =
            packet.get(Field::TunId) >= u128::from(*RESERVED_TUNNEL_IDS.start()) | MARKED_ROUTER.mask();
        match *disposition {
            Disposition::Controller if packet.bits(REASON) == Punt::PortUnreachable as u128 => {
                self.no_service(event)
            }
            Disposition::Controller if packet.bits(REASON) != Punt::TimeExceeded as u128 => None,
            Disposition::Controller | Disposition::Loop => Some(self.looping(router(), packet.headers())),
            Disposition::Unanswered => {
                self.unresolved_address(self.by_key(packet.bits(NETWORK))?, packet.lookup_address(), expected)
            }
            // A flood also goes to ports that have no part in the trace.
            Disposition::LinkDown(port) => {
                let is_party = |port: &&Port| {
                    event.depth == 0 || port.macs().any(|mac| mac == packet.mac(Field::EthDst))
                };
                let is_expected =
                    |port: &&Port| expected.is_some_and(|expected| self.is_destination(expected, port));
                Some(self.link_down(self.model.get(port).filter(|port| is_party(port) || is_expected(port))?))
            }
            Disposition::DeadTunnel(_) if is_for_gateway => Some(self.no_live_gateway(event.node, router()?)),
            Disposition::DeadTunnel(peer) => Some(self.dead_tunnel(event.node, peer)),
            Disposition::NoUplink(switch) => Some(self.no_uplink(switch)),
            _ => None,
        }
    }

    /// The copy went no further, and no flow said why.
    fn silent_drop(&self, path: &[&Event]) -> Option<DropReport> {
        let last = path.last()?;
        if last.packet.has(MARKED_ROUTER) && !matches!(last.kind, EventKind::End(_)) && last.table().is_none()
        {
            return Some(self.no_live_gateway(last.node, self.last_router(path)?));
        }
        let switched = path.iter().rfind(|event| event.table() == Some(Table::L2Lookup))?;
        let network = self.by_key::<Network>(switched.packet.bits(NETWORK))?;
        let owner = self.port_with_mac(network.id, switched.packet.mac(Field::EthDst))?;
        self.port_fault(owner).or_else(|| self.not_carried(network, switched.node, owner))
    }

    fn last_router(&self, path: &[&Event]) -> Option<&Router> {
        path.iter()
            .rev()
            .filter(|event| event.table().is_some())
            .find_map(|it| self.by_key(it.packet.bits(ROUTER)))
    }
}
