//! Tells what happened to a packet in the tenant's terms.

mod events;
mod plugins;
pub mod words;

use deuteron_topology::{FloatingIp, Id, Mac, Node, Record, RecordRef, Router};

use super::hosts::Host;
use super::plan::Plan;
use super::scene::Scene;
use super::walk::{Deviation, Event, Headers, Switch, What};
use super::{Cause, Lookup, Loss, Step, StepKind, Trace};
use crate::explain::{self, Explanation, Glossary};
use deuteron_ofcontroller::pipeline::closed::is_closed;

/// Enough to show a loop going round twice.
const STEPS_OF_A_LOOP: usize = 10;

pub struct Story<'a> {
    scene: &'a Scene,
    plan: &'a Plan,
    pub is_reply: bool,
    /// The last that routed the packet.
    pub router: Option<&'a Router>,
    /// The likeliest culprit among the flows that differ from the wanted ones.
    pub deviation: Option<(&'a Switch, Deviation<'a>)>,
    node: Option<Id<Node>>,
    steps: [Vec<Step>; 2],
    /// Since the last step.
    lookups: Vec<Lookup>,
    caveats: Vec<String>,
}

impl<'a> Story<'a> {
    pub fn new(scene: &'a Scene, plan: &'a Plan) -> Self {
        let (router, deviation, node, steps, lookups, caveats) = Default::default();
        Self { scene, plan, is_reply: false, router, deviation, node, steps, lookups, caveats }
    }

    pub fn caveat(&mut self, text: String) {
        if !self.caveats.contains(&text) {
            self.caveats.push(text);
        }
    }

    pub fn send(&mut self, host: &Host, headers: Headers) {
        let (scene, network) = (self.scene, self.scene.name(host.network.id));
        let who = host.port.map_or("a host outside".into(), |port| scene.name(port.id));
        let verb = if self.is_reply { "replies" } else { "sends" };
        (self.node, self.router) = (host.port.and_then(|port| port.node()), None);
        let records: Vec<_> =
            host.port.map(|port| port.id.into()).into_iter().chain([host.network.id.into()]).collect();
        let tag = host.port.map(|port| words::tag(scene, port)).unwrap_or_default();
        self.say(StepKind::Send, format!("{who} {verb} {headers} on {network}{tag}"), &records);
        if host.is_routed_by_hand {
            let via = if host.next_hop == headers.destination { network } else { host.next_hop.to_string() };
            self.caveat(format!("The physical network must route {} to {via}.", headers.destination));
        }
    }

    /// A reply that begins inside a switch.
    pub fn answer(&mut self, text: String, node: Id<Node>) {
        (self.node, self.router) = (Some(node), None);
        self.say(StepKind::Send, text, &[]);
    }

    pub fn answered_by_flows(&mut self, node: Id<Node>) {
        let addressee = self.plan.addressee.and_then(|port| self.scene.model.get(port));
        let party: Vec<_> = addressee.map(|port| self.scene.party(port)).into_iter().collect();
        let who = party.first().map_or_else(|| self.plan.to.text.clone(), |&party| self.scene.name(party));
        self.node = Some(node);
        self.say(StepKind::Deliver, format!("{who} receives it"), &party);
        self.is_reply = true;
        self.say(StepKind::Send, format!("{who} replies"), &party);
    }

    /// `answer` is the MAC that the host was told, if any.
    pub fn resolution(&mut self, path: &[&Event<'a>], host: &Host, answer: Option<Mac>) {
        let (scene, hop, node) = (self.scene, host.next_hop, self.node);
        path.iter().for_each(|event| self.look(event));
        self.node = node;
        let how = if hop.is_ipv4() { "ARP" } else { "neighbour discovery" };
        let Some(mac) = answer else {
            return self.say(StepKind::Resolve, format!("{how} for {hop} gets no answer"), &[]);
        };
        let owner = scene.with_mac(host.network.id, mac).or(scene.answerer(host.network, hop).map(|it| it.0));
        let party: Vec<_> = owner.map(|port| scene.party(port)).into_iter().collect();
        let text = match party.first() {
            Some(&party) if party.kind == FloatingIp::KIND => format!("{how} finds {}", scene.name(party)),
            Some(&party) => format!("{how} finds {hop} at {}", scene.name(party)),
            None if scene.is_service(hop) => format!("{how} finds {hop} at the node's own services"),
            None => format!("{how} asks the wire for {hop}"),
        };
        self.say(StepKind::Resolve, text, &party);
    }

    /// A flow may do its harm to a copy that the story does not follow.
    pub fn suspect(&mut self, events: &[Event<'a>]) {
        self.deviation = self.deviation.or_else(|| events.iter().find_map(Event::deviation));
    }

    pub fn end(mut self, mut loss: Option<Loss>) -> Trace {
        if let Some(loss) = &mut loss {
            *loss = Loss { is_reply: self.is_reply, ..self.scene.for_viewer(loss.clone()) };
            if loss.cause == Cause::RoutingLoop {
                self.steps[usize::from(self.is_reply)].truncate(STEPS_OF_A_LOOP);
            }
            self.say(StepKind::Drop, loss.text.clone(), &[]);
            if let Some(step) = self.steps[usize::from(self.is_reply)].last_mut() {
                step.records = loss.records.clone();
            }
        }
        let ([request, reply], Plan { from, to, traffic, .. }) = (self.steps, self.plan);
        let (from, to, traffic) = (from.clone(), to.clone(), traffic.clone());
        Trace {
            from,
            to,
            traffic,
            delivered: loss.is_none(),
            request,
            reply,
            drop: loss,
            caveats: self.caveats,
        }
    }

    fn say(&mut self, kind: StepKind, text: String, records: &[RecordRef]) {
        let (scene, is_operator) = (self.scene, self.scene.sight.is_operator());
        if !is_operator
            && matches!(kind, StepKind::Gateway | StepKind::Tunnel | StepKind::Wire | StepKind::Foreign)
        {
            return;
        }
        self.steps[usize::from(self.is_reply)].push(Step {
            kind,
            text,
            records: records.iter().filter_map(|&record| scene.mention(record)).collect(),
            node: self.node.filter(|_| is_operator).and_then(|node| scene.mention(node.into())),
            flows: std::mem::take(&mut self.lookups),
        });
    }

    /// Notes the event's flow, and tells of it if it differs from what is wanted.
    fn look(&mut self, event: &Event<'a>) {
        self.node = Some(event.node);
        let What::Lookup { switch, table, flow, deviation } = event.what else { return };
        if self.plan.wants_flows {
            let report = &switch.report;
            let glossary =
                Glossary::new(self.scene.model.clone(), switch.node, report.role.clone(), &report.ports);
            let miss = || format!("table {}, no flow matches", glossary.table(table));
            self.lookups.push(Lookup {
                node: self.scene.host(switch.node).into(),
                bridge: report.name.clone(),
                table,
                flow: flow.map(ToString::to_string),
                explained: flow.map_or_else(miss, |flow| briefly(&glossary.explain(flow))),
            });
        }
        if let Some(deviation) = deviation {
            self.deviation = Some((switch, deviation));
            let text = words::deviation(self.scene, switch, deviation);
            // The controller itself closes a flow, and the loss says why.
            let is_own = matches!(deviation, Deviation::Foreign(flow) if is_closed(flow));
            if !is_own && !self.steps[usize::from(self.is_reply)].iter().any(|step| step.text == text) {
                self.say(StepKind::Foreign, text, &[]);
            }
        }
    }
}

/// Without the id and addresses of the flow's record, which would repeat at every lookup.
fn briefly(explanation: &Explanation) -> String {
    match &explanation.cause {
        explain::Cause::Record(label) => {
            explanation.to_string().replacen(&label.in_full(), &label.to_string(), 1)
        }
        _ => explanation.to_string(),
    }
}
