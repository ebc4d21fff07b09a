//! How a sender finds the MAC of its next hop.

use deuteron_openflow::Field;
use deuteron_protocol::Attachment;
use deuteron_topology::{Mac, Port};

use super::context::{HIDDEN_MAC, OUTSIDE_MAC};
use super::diagnosis::Failure;
use super::hosts::Host;
use super::interpreter::Disposition;
use super::packet::Packet;
use super::tracer::Tracer;

impl<'a> Tracer<'a> {
    /// ARP or neighbour discovery, through the flows like any other packet.
    pub fn resolve(&mut self, host: &Host<'a>, expected: Option<&'a Port>) -> Result<Mac, Failure> {
        let (context, network, target) = (self.context, host.network, host.next_hop);
        if !context.is_service(target) && context.is_hidden_hop(network, target) {
            return Ok(HIDDEN_MAC);
        }
        let (requester, arp_responder) = ((host.mac, host.address), context.arp_responder(network, target));
        let involved =
            [host.port, context.port_with_address(network.id, target), arp_responder.map(|(port, _)| port)];
        self.interpreter.flood_targets =
            involved.into_iter().flatten().flat_map(|port| context.nodes_of(port)).collect();
        self.interpreter.events.clear();
        self.transmit(host, Packet::neighbour_request(requester, target));
        self.interpreter.finish();

        let asked = self.interpreter.ends().filter(|(_, event, _)| event.packet.answered_mac().is_none());
        let asked: Vec<_> = asked
            .map(|(at, event, disposition)| (at, event.node, event.packet.clone(), disposition.clone()))
            .collect();
        for (at, node, request, disposition) in asked {
            let answer = |mac| Packet::neighbour_reply((mac, target), requester, target);
            match (disposition, arp_responder) {
                (Disposition::Guest(port), Some((owner, mac))) if port == owner.id => {
                    self.interpreter.inject(node, &Attachment::Guest(port), answer(mac), Some(at));
                }
                (Disposition::ProviderNetwork(provider_network), None)
                    if context.may_be_outside(network, target) && !context.lacks_router(network, target) =>
                {
                    self.interpreter.inject_on_provider_network(
                        provider_network,
                        &answer(OUTSIDE_MAC),
                        Some(at),
                    );
                }
                (Disposition::Service, _) => {
                    let own =
                        (request.mac(Field::EthDst), request.headers().map_or(target, |it| it.destination));
                    self.interpreter.inject(
                        node,
                        &Attachment::Service,
                        Packet::neighbour_reply(own, requester, target),
                        Some(at),
                    );
                }
                _ => {}
            }
        }
        self.interpreter.finish();

        let is_requester = |disposition: &Disposition| match host.port {
            Some(port) => matches!(disposition, Disposition::Guest(id) if *id == port.id),
            None => matches!(disposition, Disposition::ProviderNetwork(_)),
        };
        let mut received = self.interpreter.ends().filter(|(_, _, disposition)| is_requester(disposition));
        let answer = received.find_map(|(last, event, _)| Some((last, event.packet.answered_mac()?)));
        self.recorder.note_drift(&self.interpreter.events);
        let (last, outcome) = answer.map(|(last, mac)| (last, Ok(mac))).unwrap_or_else(|| {
            let (last, failure) =
                context.diagnose(&self.interpreter, host.port, Some((network, target)), expected);
            (last, Err(failure))
        });
        self.recorder.add_resolution(&self.interpreter.path(last), host, outcome.as_ref().ok().copied());
        outcome
    }
}
