//! Why no copy of a packet arrived, and what to do about it.

mod faults;
mod firewalls;
mod plugins;
mod ports;
mod routes;
mod rules;

use std::net::IpAddr;

use deuteron_openflow::Field;
use deuteron_topology::{Network, Port, RESERVED_TUNNEL_IDS, RecordRef, Router};

use super::scene::Scene;
use super::story::words;
use super::walk::{Event, Fate, Walk, What};
use super::{Cause, Loss};
use deuteron_ofcontroller::pipeline::register::{
    FROM_OUTSIDE, INGRESS_RULES, MARKED_ROUTER, NETWORK, OUTWARD, REASON, ROUTER, SLOT,
};
use deuteron_ofcontroller::pipeline::{Drop, Punt, Table};

pub enum Stop {
    Lost(Loss),
    /// Why the trace cannot tell.
    Unknown(String),
}

impl From<Loss> for Stop {
    fn from(loss: Loss) -> Self {
        Self::Lost(loss)
    }
}

impl Loss {
    pub(super) fn advise(self, advice: impl Into<String>) -> Self {
        Self { advice: advice.into(), ..self }
    }

    fn run(mut self, command: impl Into<Option<String>>) -> Self {
        self.commands.extend(command.into());
        self
    }
}

impl Scene {
    pub fn loss(&self, cause: Cause, culprit: impl Into<RecordRef>, text: String) -> Loss {
        Loss { records: self.mention(culprit.into()).into_iter().collect(), ..plain(cause, text) }
    }

    /// Returns the event that the story should end with. `sought` is what a sender asked for in vain.
    pub fn diagnose(
        &self,
        walk: &Walk,
        sender: Option<&Port>,
        sought: Option<(&Network, IpAddr)>,
        meant: Option<&Port>,
    ) -> (usize, Stop) {
        // Copies that go to the wrong place are dropped early, so the one that got furthest comes first.
        let mut order: Vec<_> = (0..walk.events.len()).collect();
        order.sort_by_key(|&index| std::cmp::Reverse(walk.events[index].depth));
        let furthest = order.first().copied().unwrap_or_default();
        let first =
            |explain: &dyn Fn(usize) -> Option<Stop>| order.iter().find_map(|&it| Some((it, explain(it)?)));
        let unanswered = || match sought {
            Some((network, address)) => self.silence(network, address, meant),
            None => self.vanishing(&walk.path(furthest)),
        };
        let unknown = |index: usize| match &walk.events[index].what {
            What::End(Fate::Unknown(why)) => Some(Stop::Unknown(why.clone())),
            _ => None,
        };
        let dropped =
            |index| self.dropped_by_plugin(walk, index).or_else(|| self.dropped(&walk.events[index], meant));
        sender
            .and_then(|port| self.ailment(port))
            .map(|loss| (furthest, loss.into()))
            .or_else(|| first(&|index| Some(dropped(index)?.into())))
            .or_else(|| first(&|index| Some(self.stranded(walk, index, meant)?.into())))
            .or_else(|| Some((furthest, unanswered()?.into())))
            .or_else(|| first(&unknown))
            .unwrap_or_else(|| (furthest, self.unexplained().into()))
    }

    /// br-int gives a reason for most drops.
    fn dropped(&self, event: &Event, meant: Option<&Port>) -> Option<Loss> {
        let packet = &event.packet;
        event.table().filter(|&table| table == Table::Drop)?;
        let (port, router) =
            (self.in_slot(event.node, packet.bits(SLOT)), self.keyed::<Router>(packet.bits(ROUTER)));
        let (headers, is_from_outside) = (packet.headers(), packet.has(FROM_OUTSIDE));
        let reason = Drop::ALL.iter().find(|&&reason| reason as u128 == packet.bits(REASON))?;
        Some(match reason {
            Drop::ForgedAddress if is_from_outside => {
                let (router, source) = (router?, headers?.source);
                let text = format!(
                    "{} takes nothing from outside with the inside address {source}",
                    self.name(router.id)
                );
                self.loss(Cause::ForgedSource, router.id, text)
                    .advise("Send from an address that is on none of its subnets.")
            }
            Drop::ForgedAddress | Drop::ForgedMac => self.forged(port, packet),
            Drop::ForgedService => self.posing_as_dhcp(port.filter(|_| !is_from_outside)),
            Drop::Invalid => {
                let text = format!("connection tracking has seen nothing that {} could answer", headers?);
                plain(Cause::InvalidConnection, text)
                    .advise("A request and its reply must pass the same port or gateway.")
            }
            Drop::NoRule => {
                let (port, to) = (port.filter(|port| self.knows(port))?, headers?.destination);
                let has_address = |port: &Port| port.addresses().any(|own| own == to);
                match meant.filter(|meant| meant.id != port.id && has_address(meant) && has_address(port)) {
                    Some(meant) => self.mistaken(meant, port, to),
                    None => self.no_rule(port, packet, packet.has(INGRESS_RULES))?,
                }
            }
            Drop::NoSuchService => self.no_service(event)?,
            Drop::Unroutable => {
                let owner = self.keyed::<Network>(packet.bits(NETWORK));
                let owner = owner.and_then(|network| self.with_mac(network.id, packet.mac(Field::EthDst)));
                let text = format!("no router forwards {}", headers?);
                let advice = "Link-local and multicast addresses work only within one network.";
                owner
                    .and_then(|port| self.ailment(port))
                    .unwrap_or(plain(Cause::Unroutable, text).advise(advice))
            }
            Drop::Underlay => {
                let to = headers?.destination;
                plain(Cause::Unroutable, format!("the cloud passes no tunnel packet or UDP fragment to {to}"))
                    .advise("That address is among the cloud's own. End the tunnel at another.")
            }
            Drop::NoRoute => self.no_route(router, headers?.destination, meant, false),
            Drop::OtherScope => {
                self.other_scope(router?, headers?, is_from_outside, packet.has(OUTWARD), meant)
            }
            _ => return None,
        })
    }

    fn no_service(&self, event: &Event) -> Option<Loss> {
        let headers = event.packet.headers()?;
        let (to, traffic) = (headers.destination, words::traffic(headers));
        Some(match self.keyed::<Router>(event.packet.bits(ROUTER)) {
            Some(router) => {
                let text = format!(
                    "{to} is the own address of {}, which does not serve {traffic}",
                    self.name(router.id)
                );
                let advice = "A router answers only ping. From outside, guests are reached by floating IPs.";
                self.loss(Cause::NoSuchService, router.id, text).advise(advice)
            }
            None if self.is_service(to) => {
                plain(Cause::NoSuchService, format!("{to} does not serve {traffic}"))
                    .advise("It serves metadata on TCP port 80, and DNS on port 53.")
            }
            None => plain(Cause::NoSuchService, format!("the DHCP server at {to} does not serve {traffic}"))
                .advise("It answers DHCP and ping."),
        })
    }

    /// A copy that the flows passed on, and that got nowhere.
    fn stranded(&self, walk: &Walk, index: usize, meant: Option<&Port>) -> Option<Loss> {
        let event = &walk.events[index];
        let (What::End(fate), packet) = (&event.what, &event.packet) else { return None };
        let router = || self.last_router(&walk.path(index));
        let is_for_gateway =
            packet.get(Field::TunId) >= u128::from(*RESERVED_TUNNEL_IDS.start()) | MARKED_ROUTER.mask();
        match *fate {
            Fate::Controller if packet.bits(REASON) == Punt::PortUnreachable as u128 => {
                self.no_service(event)
            }
            Fate::Controller if packet.bits(REASON) != Punt::TimeExceeded as u128 => None,
            Fate::Controller | Fate::Loop => Some(self.looping(router())),
            Fate::Unanswered => self.silence(self.keyed(packet.bits(NETWORK))?, packet.studied(), meant),
            // A flood also goes to ports that have no part in the trace.
            Fate::LinkDown(port) => {
                let is_party = |port: &&Port| {
                    event.depth == 0 || port.macs().any(|mac| mac == packet.mac(Field::EthDst))
                };
                let is_meant = |port: &&Port| meant.is_some_and(|meant| self.stands_for(meant, port));
                Some(self.link_down(self.model.get(port).filter(|port| is_party(port) || is_meant(port))?))
            }
            Fate::DeadTunnel(_) if is_for_gateway => Some(self.no_live_gateway(router()?)),
            Fate::DeadTunnel(peer) => Some(self.dead_tunnel(event.node, peer)),
            Fate::NoUplink(switch) => Some(self.no_uplink(switch)),
            _ => None,
        }
    }

    /// The copy went no further, and no flow said why.
    fn vanishing(&self, path: &[&Event]) -> Option<Loss> {
        let last = path.last()?;
        if last.packet.has(MARKED_ROUTER) && !matches!(last.what, What::End(_)) && last.table().is_none() {
            return Some(self.no_live_gateway(self.last_router(path)?));
        }
        let switched = path.iter().rfind(|event| event.table() == Some(Table::Switch))?;
        let network = self.keyed::<Network>(switched.packet.bits(NETWORK))?;
        let owner = self.with_mac(network.id, switched.packet.mac(Field::EthDst))?;
        self.ailment(owner).or_else(|| self.not_carried(network, switched.node, owner))
    }

    fn last_router(&self, path: &[&Event]) -> Option<&Router> {
        path.iter()
            .rev()
            .filter(|event| event.table().is_some())
            .find_map(|it| self.keyed(it.packet.bits(ROUTER)))
    }
}

fn plain(cause: Cause, text: String) -> Loss {
    Loss { cause, is_reply: false, text, records: Vec::new(), advice: String::new(), commands: Vec::new() }
}
