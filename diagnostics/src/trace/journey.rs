//! One trace: the sender finds its next hop and sends, and the receiver does the same with its reply.

use deuteron_openflow::Field;
use deuteron_protocol::Attachment;
use deuteron_topology::{Id, Node, Port};

use super::diagnosis::Stop;
use super::hosts::Host;
use super::plan::Plan;
use super::scene::Scene;
use super::story::Story;
use super::walk::{Event, Fate, Headers, Packet, Transport, Walk};
use super::{Error, Trace};
use deuteron_ofcontroller::pipeline::Punt;
use deuteron_ofcontroller::pipeline::register::{NETWORK, OUTWARD, REASON, REMOTE};

pub fn trace(scene: &Scene, plan: &Plan) -> Result<Trace, Error> {
    let mut journey = Journey::new(scene, plan, false);
    let mut outcome = journey.run();
    // A flow that differs is to blame only if the wanted flows would do otherwise.
    if let Some((switch, deviation)) = journey.story.deviation {
        match (&outcome, Journey::new(scene, plan, true).run()) {
            (Err(Stop::Lost(loss)), Err(Stop::Lost(anyway))) if loss.text == anyway.text => {}
            (Err(Stop::Lost(_)), _) => outcome = Err(scene.tampered(switch, deviation).into()),
            (Ok(()), Err(Stop::Lost(loss))) if scene.sight.is_operator() => {
                journey
                    .story
                    .caveat(format!("With the flows that are wanted it would be dropped: {}.", loss.text));
            }
            _ => {}
        }
    }
    match outcome {
        Ok(()) => Ok(journey.story.end(None)),
        Err(Stop::Lost(loss)) => Ok(journey.story.end(Some(loss))),
        Err(Stop::Unknown(why)) if scene.sight.is_operator() => Err(Error::Unavailable(why)),
        Err(Stop::Unknown(_)) => {
            Err(Error::Unavailable("the path cannot be read now; ask the cloud's operator".into()))
        }
    }
}

pub struct Journey<'a> {
    pub scene: &'a Scene,
    plan: &'a Plan,
    pub walk: Walk<'a>,
    pub story: Story<'a>,
}

struct Arrival<'a> {
    fate: Fate<'a>,
    node: Id<Node>,
    packet: Packet,
    headers: Headers,
}

impl Arrival<'_> {
    fn port<'s>(&self, scene: &'s Scene) -> Option<&'s Port> {
        if let Fate::Guest(port) = self.fate { scene.model.get(port) } else { None }
    }
}

impl<'a> Journey<'a> {
    fn new(scene: &'a Scene, plan: &'a Plan, as_wanted: bool) -> Self {
        Self { scene, plan, walk: Walk::new(scene, as_wanted), story: Story::new(scene, plan) }
    }

    fn run(&mut self) -> Result<(), Stop> {
        let (scene, headers) = (self.scene, self.plan.headers);
        let [sender, addressee] = [self.plan.sender, self.plan.addressee].map(|id| scene.model.get(id?));
        let host = match (sender, addressee) {
            (Some(port), _) => scene.guest(port, headers)?,
            (None, Some(port)) => scene.outsider(port, headers)?,
            (None, None) => return Err(scene.unexplained().into()),
        };
        let arrival = self.deliver(host, headers, addressee)?;
        let is_at_appliance = arrival.port(scene).is_some_and(|port| scene.appliance_of(port).is_some());
        if self.story.is_reply || is_at_appliance || matches!(arrival.fate, Fate::Controller) {
            return Ok(());
        }
        self.story.is_reply = true;
        let (reply, expected) = (self.reply(&arrival, sender)?, headers.reversed());
        if reply.headers != expected && !matches!(reply.fate, Fate::Stranger) {
            return Err(scene.unrecognised(reply.headers, expected).into());
        }
        Ok(())
    }

    fn reply(&mut self, request: &Arrival<'a>, sender: Option<&'a Port>) -> Result<Arrival<'a>, Stop> {
        let (scene, headers) = (self.scene, request.headers.reversed());
        let [last_hop, own] = [Field::EthSrc, Field::EthDst].map(|field| request.packet.mac(field));
        self.walk.events.clear();
        match request.fate {
            Fate::Guest(port) => {
                let port = scene.model.get(port).ok_or_else(|| scene.unexplained())?;
                let upstream = scene.answering_upstream(port, last_hop, headers);
                return self.deliver(
                    upstream.map_or_else(|| scene.guest(port, headers), Ok)?,
                    headers,
                    sender,
                );
            }
            Fate::Wire(network) => {
                return self.deliver(scene.answering_outsider(network, last_hop, headers), headers, sender);
            }
            Fate::Service => {
                self.story.answer("the service replies".into(), request.node);
                self.walk.plug_in(
                    request.node,
                    &Attachment::Service,
                    Packet::ip(own, last_hop, headers),
                    None,
                );
            }
            _ => {
                self.story.answer(format!("{} is taken to reply", headers.source), request.node);
                let mut packet = Packet::ip(own, last_hop, headers);
                packet.set_bits(NETWORK, request.packet.bits(NETWORK));
                packet.set_bits(REMOTE, request.packet.bits(OUTWARD));
                self.walk.switch_on(request.node, packet);
            }
        }
        self.arrival(None, headers, sender)
    }

    /// Carries the packet, and checks that it has come to the port that was meant.
    fn deliver(
        &mut self,
        host: Host<'a>,
        headers: Headers,
        meant: Option<&'a Port>,
    ) -> Result<Arrival<'a>, Stop> {
        let (scene, was_reply) = (self.scene, self.story.is_reply);
        let mut arrival = self.carry(&host, headers, meant)?;
        let Some(meant) = meant.filter(|port| was_reply == self.story.is_reply && scene.knows(port)) else {
            return Ok(arrival);
        };
        let (to, exit) = (arrival.headers.destination, self.story.router);
        if scene.steers_to(meant, to) {
            return Ok(arrival);
        }
        let is_outside = |arrival: &Arrival| match arrival.fate {
            Fate::Wire(_) => true,
            Fate::Stranger => arrival.packet.has(OUTWARD),
            _ => false,
        };
        if is_outside(&arrival) && scene.is_reached_from_outside(meant, to, exit) {
            let host = Host { is_routed_by_hand: true, ..scene.outsider(meant, arrival.headers)? };
            arrival = self.carry(&host, arrival.headers, Some(meant))?;
        }
        match arrival.port(scene).filter(|port| !scene.stands_for(meant, port)) {
            _ if was_reply != self.story.is_reply => Ok(arrival),
            Some(other) if other.addresses().any(|own| own == to) => {
                Err(scene.mistaken(meant, other, to).into())
            }
            None if is_outside(&arrival) => Err(scene.no_route(exit, to, Some(meant), true).into()),
            _ => Ok(arrival),
        }
    }

    fn carry(
        &mut self,
        host: &Host<'a>,
        headers: Headers,
        meant: Option<&'a Port>,
    ) -> Result<Arrival<'a>, Stop> {
        self.story.send(host, headers);
        if let Some(loss) =
            host.port.filter(|port| !self.scene.is_plugged(port)).and_then(|it| self.scene.ailment(it))
        {
            return Err(loss.into());
        }
        let next_hop = self.resolve(host, meant)?;
        self.walk.events.clear();
        self.transmit(host, Packet::ip(host.mac, next_hop, headers));
        self.arrival(host.port, headers, meant)
    }

    pub fn transmit(&mut self, host: &Host<'a>, packet: Packet) {
        match host.port.and_then(|port| Some((port.id, port.node()?))) {
            Some((port, node)) => self.walk.plug_in(node, &Attachment::Guest(port), packet, None),
            None => self.walk.put_on_wire(host.network, &packet, None),
        }
    }

    /// Follows the packet that has just been put in, and tells of the copy that matters.
    fn arrival(
        &mut self,
        sender: Option<&'a Port>,
        sent: Headers,
        meant: Option<&'a Port>,
    ) -> Result<Arrival<'a>, Stop> {
        let scene = self.scene;
        self.walk.finish();
        let taken = self.walk.ends().filter(|(_, event, fate)| is_taken(scene, event, fate));
        let is_meant =
            |fate: &Fate| matches!(fate, Fate::Guest(port) if meant.is_some_and(|it| it.id == *port));
        let best = taken.min_by_key(|(_, _, fate)| !is_meant(fate));
        let (last, outcome) = match best
            .and_then(|(last, event, fate)| Some((last, event, fate, event.packet.headers()?)))
        {
            Some((last, event, fate, headers)) => {
                let arrival =
                    Arrival { fate: fate.clone(), node: event.node, packet: event.packet.clone(), headers };
                let refusal = arrival.port(scene).and_then(|port| scene.turned_away(port, headers));
                (last, refusal.map_or(Ok(arrival), |loss| Err(loss.into())))
            }
            None => {
                let (last, stop) = scene.diagnose(&self.walk, sender, None, meant);
                (last, Err(stop))
            }
        };
        // The flows themselves answer a ping of a router.
        let is_answer = |event: &&Event| {
            let is_ping = matches!(sent.transport, Transport::Icmp { .. }) && sent.is_opening();
            is_ping && event.packet.headers().is_some_and(|now| !now.is_opening())
        };
        let path = self.walk.path(last);
        let (there, back) = path.split_at(path.iter().position(is_answer).unwrap_or(path.len()));
        self.story.suspect(&self.walk.events);
        self.story.tell(there, outcome.is_ok());
        if let Some(first) = back.first() {
            self.story.answered_by_flows(first.node);
            self.story.tell(back, outcome.is_ok());
        }
        outcome
    }
}

/// Whether whoever gets this copy would act on it.
fn is_taken(scene: &Scene, event: &Event, fate: &Fate) -> bool {
    let (mac, headers) = (event.packet.mac(Field::EthDst), event.packet.headers());
    match *fate {
        Fate::Guest(port) => scene.model.get(port).is_some_and(|port| {
            port.macs().any(|own| own == mac)
                || port.addresses().any(|own| headers.is_some_and(|it| it.destination == own))
        }),
        Fate::Wire(network) => {
            scene.with_mac(network.id, mac).is_none() && scene.nodes_with(network, mac).is_empty()
        }
        Fate::Service | Fate::Stranger => true,
        Fate::Controller => event.packet.bits(REASON) == Punt::Dhcp4 as u128,
        _ => false,
    }
}
