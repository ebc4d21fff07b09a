//! How a sender finds the MAC of its next hop.

use deuteron_openflow::Field;
use deuteron_protocol::Attachment;
use deuteron_topology::{Mac, Port};

use super::diagnosis::Stop;
use super::hosts::Host;
use super::journey::Journey;
use super::scene::{OUTSIDE_MAC, STRANGER_MAC};
use super::walk::{Fate, Packet};

impl<'a> Journey<'a> {
    /// ARP or neighbour discovery, through the flows like any other packet.
    pub fn resolve(&mut self, host: &Host<'a>, meant: Option<&'a Port>) -> Result<Mac, Stop> {
        let (scene, network, target) = (self.scene, host.network, host.next_hop);
        if !scene.is_service(target) && scene.is_stranger(network, target) {
            return Ok(STRANGER_MAC);
        }
        let (asker, answerer) = ((host.mac, host.address), scene.answerer(network, target));
        let parties = [host.port, scene.holder(network.id, target), answerer.map(|(port, _)| port)];
        self.walk.audience = parties.into_iter().flatten().flat_map(|port| scene.nodes_of(port)).collect();
        self.walk.events.clear();
        self.transmit(host, Packet::question(asker, target));
        self.walk.finish();

        let asked = self.walk.ends().filter(|(_, event, _)| event.packet.answered_mac().is_none());
        let asked: Vec<_> =
            asked.map(|(at, event, fate)| (at, event.node, event.packet.clone(), fate.clone())).collect();
        for (at, node, question, fate) in asked {
            let answer = |mac| Packet::answer((mac, target), asker, target);
            match (fate, answerer) {
                (Fate::Guest(port), Some((owner, mac))) if port == owner.id => {
                    self.walk.plug_in(node, &Attachment::Guest(port), answer(mac), Some(at));
                }
                (Fate::Wire(wire), None)
                    if scene.may_be_outside(network, target) && !scene.lacks_router(network, target) =>
                {
                    self.walk.put_on_wire(wire, &answer(OUTSIDE_MAC), Some(at));
                }
                (Fate::Service, _) => {
                    let own =
                        (question.mac(Field::EthDst), question.headers().map_or(target, |it| it.destination));
                    self.walk.plug_in(
                        node,
                        &Attachment::Service,
                        Packet::answer(own, asker, target),
                        Some(at),
                    );
                }
                _ => {}
            }
        }
        self.walk.finish();

        let is_asker = |fate: &Fate| match host.port {
            Some(port) => matches!(fate, Fate::Guest(id) if *id == port.id),
            None => matches!(fate, Fate::Wire(_)),
        };
        let mut heard = self.walk.ends().filter(|(_, _, fate)| is_asker(fate));
        let answer = heard.find_map(|(last, event, _)| Some((last, event.packet.answered_mac()?)));
        self.story.suspect(&self.walk.events);
        let (last, outcome) = answer.map(|(last, mac)| (last, Ok(mac))).unwrap_or_else(|| {
            let (last, stop) = scene.diagnose(&self.walk, host.port, Some((network, target)), meant);
            (last, Err(stop))
        });
        self.story.resolution(&self.walk.path(last), host, outcome.as_ref().ok().copied());
        outcome
    }
}
