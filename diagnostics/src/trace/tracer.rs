//! One trace: the sender finds its next hop and sends, and the receiver does the same with its reply.

use std::net::IpAddr;

use deuteron_ofcontroller::pipeline::Punt;
use deuteron_ofcontroller::pipeline::register::{NETWORK, OUTWARD, REASON, REMOTE};
use deuteron_openflow::Field;
use deuteron_protocol::Attachment;
use deuteron_topology::{Id, Network, Node, Port};

use super::context::Context;
use super::diagnosis::Failure;
use super::hosts::Host;
use super::interpreter::{Disposition, Event, Interpreter};
use super::leg::Leg;
use super::packet::{Headers, Packet, Transport};
use super::plan::Plan;
use super::recorder::{Doubt, Recorder};
use super::{Cause, DropReport, Error, Trace};

pub fn trace(context: &Context, plan: &Plan) -> Result<Trace, Error> {
    Ok(trace_with_legs(context, plan)?.0)
}

pub(super) fn trace_with_legs(context: &Context, plan: &Plan) -> Result<(Trace, Vec<Leg>), Error> {
    context.sender.set(plan.sender.map(|port| (port, plan.headers.source)));
    let mut tracer = Tracer::new(context, plan, false);
    let mut outcome = tracer.run();
    // A flow that differs is to blame only if the wanted flows would do otherwise.
    if let Some((switch, drift)) = tracer.recorder.drift {
        match (&outcome, Tracer::new(context, plan, true).run()) {
            (Err(Failure::Dropped(report)), Err(Failure::Dropped(anyway))) if report.text == anyway.text => {}
            (Err(Failure::Dropped(_)), _) => outcome = Err(context.drift_report(switch, drift).into()),
            (Ok(()), Err(Failure::Dropped(report))) if context.access.is_operator() => {
                tracer.recorder.add_caveat(format!(
                    "With the flows that are wanted it would be dropped: {}.",
                    report.text
                ));
            }
            _ => {}
        }
    }
    if let Err(Failure::Dropped(report)) = &outcome
        && !tracer.recorder.is_reply
        && let Some(port) = possible_holder(context, report, plan.headers.destination)
    {
        let (to, name) = (plan.headers.destination, context.name(port.id));
        let text = format!("no port has {to}, but an address pair lets the guest on {name} take it");
        tracer.recorder.add_doubt(Doubt::unresolved(text));
        outcome = Ok(());
    }
    match outcome {
        Ok(()) => Ok((tracer.recorder.end(None), tracer.legs)),
        Err(Failure::Dropped(report)) => Ok((tracer.recorder.end(Some(*report)), tracer.legs)),
        Err(Failure::Unknown(why)) if context.access.is_operator() => Err(Error::Unavailable(why)),
        Err(Failure::Unknown(_)) => {
            Err(Error::Unavailable("the path cannot be read now; ask the cloud's operator".into()))
        }
    }
}

/// A port whose guest may answer for an address that the trace has found at no port.
fn possible_holder<'a>(context: &'a Context, report: &DropReport, address: IpAddr) -> Option<&'a Port> {
    let is_unheard = report.cause == Cause::NoSuchHost && !context.is_service(address);
    let network: Id<Network> = Id::new(report.records.first().filter(|_| is_unheard)?.id.uuid());
    context.subnet_with(network, address)?;
    let allows = |port: &Port| port.security.address_pairs.iter().any(|pair| pair.prefix.contains(&address));
    let mut ports = context.model.referrers::<Port>(network);
    ports.find(|port| {
        allows(port) && port.admin_state_up && context.is_plugged(port) && context.can_inspect(port)
    })
}

pub struct Tracer<'a> {
    pub context: &'a Context,
    plan: &'a Plan,
    pub interpreter: Interpreter<'a>,
    pub recorder: Recorder<'a>,
    legs: Vec<Leg>,
}

struct Arrival<'a> {
    disposition: Disposition<'a>,
    node: Id<Node>,
    packet: Packet,
    headers: Headers,
}

impl Arrival<'_> {
    fn port<'s>(&self, context: &'s Context) -> Option<&'s Port> {
        if let Disposition::Guest(port) = self.disposition { context.model.get(port) } else { None }
    }
}

impl<'a> Tracer<'a> {
    fn new(context: &'a Context, plan: &'a Plan, as_wanted: bool) -> Self {
        Self {
            context,
            plan,
            interpreter: Interpreter::new(context, as_wanted),
            recorder: Recorder::new(context, plan),
            legs: Vec::new(),
        }
    }

    fn run(&mut self) -> Result<(), Failure> {
        let (context, headers) = (self.context, self.plan.headers);
        let [sender, addressee] = [self.plan.sender, self.plan.addressee].map(|id| context.model.get(id?));
        let host = match (sender, addressee) {
            (Some(port), _) => context.guest(port, headers)?,
            (None, Some(port)) if context.is_way_in_hidden(port, headers.destination) => {
                self.recorder.add_hidden_way_in(port, headers);
                return Ok(());
            }
            (None, Some(port)) => context.outside_host(port, headers)?,
            (None, None) => return Err(context.unexplained().into()),
        };
        let arrival = self.deliver(host, headers, addressee)?;
        let is_at_appliance = arrival.port(context).is_some_and(|port| context.appliance_of(port).is_some());
        if self.recorder.is_reply || is_at_appliance || matches!(arrival.disposition, Disposition::Dhcp) {
            return Ok(());
        }
        self.recorder.is_reply = true;
        let (reply, expected) = (self.reply(&arrival, sender)?, headers.reversed());
        if reply.headers != expected && !matches!(reply.disposition, Disposition::OtherProject) {
            return Err(context.unexpected_reply(reply.headers, expected).into());
        }
        Ok(())
    }

    fn reply(&mut self, request: &Arrival<'a>, sender: Option<&'a Port>) -> Result<Arrival<'a>, Failure> {
        let (context, headers) = (self.context, request.headers.reversed());
        let [last_hop, own] = [Field::EthSrc, Field::EthDst].map(|field| request.packet.mac(field));
        self.interpreter.events.clear();
        match request.disposition {
            Disposition::Guest(port) => {
                let port = context.model.get(port).ok_or_else(|| context.unexplained())?;
                let upstream = context.replying_upstream(port, last_hop, headers);
                return self.deliver(
                    upstream.map_or_else(|| context.guest(port, headers), Ok)?,
                    headers,
                    sender,
                );
            }
            Disposition::ProviderNetwork(network) => {
                return self.deliver(
                    context.replying_outside_host(network, last_hop, headers),
                    headers,
                    sender,
                );
            }
            Disposition::Service => {
                self.recorder.add_reply("the service replies".into(), request.node);
                self.interpreter.inject(
                    request.node,
                    &Attachment::Service,
                    Packet::ip(own, last_hop, headers),
                    None,
                );
            }
            _ => {
                self.recorder.add_reply(format!("{} would reply", headers.source), request.node);
                let mut packet = Packet::ip(own, last_hop, headers);
                packet.set_bits(NETWORK, request.packet.bits(NETWORK));
                packet.set_bits(REMOTE, request.packet.bits(OUTWARD));
                self.interpreter.inject_switched(request.node, packet);
            }
        }
        self.arrival(None, headers, sender)
    }

    /// Sends the packet, and checks that it has come to the expected port.
    fn deliver(
        &mut self,
        host: Host<'a>,
        headers: Headers,
        expected: Option<&'a Port>,
    ) -> Result<Arrival<'a>, Failure> {
        let (context, was_reply) = (self.context, self.recorder.is_reply);
        let mut arrival = self.send(&host, headers, expected)?;
        let Some(expected) =
            expected.filter(|port| was_reply == self.recorder.is_reply && context.can_inspect(port))
        else {
            return Ok(arrival);
        };
        let (to, exit) = (arrival.headers.destination, self.recorder.router);
        if context.features.iter().any(|feature| feature.redirects_to(context, expected, to)) {
            return Ok(arrival);
        }
        let is_outside = |arrival: &Arrival| match arrival.disposition {
            Disposition::ProviderNetwork(_) => true,
            Disposition::OtherProject => arrival.packet.has(OUTWARD),
            _ => false,
        };
        if is_outside(&arrival) && context.is_reached_from_outside(expected, to, exit) {
            let host =
                Host { needs_external_route: true, ..context.outside_host(expected, arrival.headers)? };
            arrival = self.send(&host, arrival.headers, Some(expected))?;
        }
        match arrival.port(context).filter(|port| !context.is_destination(expected, port)) {
            _ if was_reply != self.recorder.is_reply => Ok(arrival),
            Some(other) if other.addresses().any(|own| own == to) => {
                Err(context.misdelivered(expected, other, to).into())
            }
            None if is_outside(&arrival) && context.is_way_in_hidden(expected, to) => {
                self.recorder.add_hidden_way_in(expected, arrival.headers);
                Ok(arrival)
            }
            None if is_outside(&arrival) => Err(context.no_route(exit, to, Some(expected), true).into()),
            _ => Ok(arrival),
        }
    }

    fn send(
        &mut self,
        host: &Host<'a>,
        headers: Headers,
        expected: Option<&'a Port>,
    ) -> Result<Arrival<'a>, Failure> {
        self.recorder.add_send(host, headers);
        let mut features = self.context.features.iter();
        if let Some(report) = features.find_map(|it| it.diagnose_sender(self.context, host.port?, headers)) {
            return Err(report.into());
        }
        if let Some(report) =
            host.port.filter(|port| !self.context.is_plugged(port)).and_then(|it| self.context.port_fault(it))
        {
            return Err(report.into());
        }
        let next_hop = self.resolve(host, expected)?;
        self.interpreter.events.clear();
        self.transmit(host, Packet::ip(host.mac, next_hop, headers));
        self.arrival(host.port, headers, expected)
    }

    pub fn transmit(&mut self, host: &Host<'a>, packet: Packet) {
        match host.port.and_then(|port| Some((port.id, port.node()?))) {
            Some((port, node)) => self.interpreter.inject(node, &Attachment::Guest(port), packet, None),
            None => self.interpreter.inject_on_provider_network(host.network, &packet, None),
        }
    }

    /// Runs the packet that has just been injected, and records the branch that decides the outcome.
    fn arrival(
        &mut self,
        sender: Option<&'a Port>,
        sent: Headers,
        expected: Option<&'a Port>,
    ) -> Result<Arrival<'a>, Failure> {
        let context = self.context;
        self.interpreter.finish();
        let accepted = self
            .interpreter
            .ends()
            .filter(|(_, event, disposition)| is_accepted(context, event, disposition));
        let is_expected = |disposition: &Disposition| matches!(disposition, Disposition::Guest(port) if expected.is_some_and(|it| it.id == *port));
        let best = accepted.min_by_key(|(_, _, disposition)| !is_expected(disposition));
        let (last, outcome) = match best
            .and_then(|(last, event, disposition)| Some((last, event, disposition, event.packet.headers()?)))
        {
            Some((last, event, disposition, headers)) => {
                let arrival = Arrival {
                    disposition: disposition.clone(),
                    node: event.node,
                    packet: event.packet.clone(),
                    headers,
                };
                let refusal = arrival.port(context).and_then(|port| {
                    context.features.iter().find_map(|it| it.diagnose_delivery(context, port, headers))
                });
                (last, refusal.map_or(Ok(arrival), |report| Err(report.into())))
            }
            None => {
                let (last, failure) = context.diagnose(&self.interpreter, sender, None, expected);
                (last, Err(failure))
            }
        };
        // The flows themselves answer a ping of a router.
        let is_answer = |event: &&Event| {
            let is_ping = matches!(sent.transport, Transport::Icmp { .. }) && sent.is_opening();
            is_ping && event.packet.headers().is_some_and(|now| !now.is_opening())
        };
        let path = self.interpreter.path(last);
        self.legs.push(Leg::of(&path, self.recorder.is_reply));
        let (there, back) = path.split_at(path.iter().position(is_answer).unwrap_or(path.len()));
        self.recorder.note_drift(&self.interpreter.events);
        self.recorder.add_path(&self.interpreter, there, outcome.is_ok());
        if let Some(first) = back.first() {
            self.recorder.add_reply_by_flows(first.node);
            self.recorder.add_path(&self.interpreter, back, outcome.is_ok());
        }
        outcome
    }
}

/// Whether the receiver of this copy would accept it.
fn is_accepted(context: &Context, event: &Event, disposition: &Disposition) -> bool {
    let (mac, headers) = (event.packet.mac(Field::EthDst), event.packet.headers());
    match *disposition {
        Disposition::Guest(port) => context.model.get(port).is_some_and(|port| {
            port.macs().any(|own| own == mac)
                || port.addresses().any(|own| headers.is_some_and(|it| it.destination == own))
        }),
        Disposition::ProviderNetwork(network) => {
            context.port_with_mac(network.id, mac).is_none() && context.nodes_with(network, mac).is_empty()
        }
        Disposition::Service | Disposition::OtherProject => true,
        Disposition::Dhcp => event.packet.bits(REASON) == Punt::Dhcp4 as u128,
        _ => false,
    }
}
