//! Turns the interpreter's events into the steps of a trace, in the tenant's terms.

mod appliances;
mod doubts;
mod events;
mod verdict;

use deuteron_ofcontroller::pipeline::fail_closed::is_closed;
use deuteron_topology::{FloatingIp, Id, Mac, Node, Port, Record, RecordRef, Router};

use super::context::Context;
use super::describe;
use super::hosts::Host;
use super::interpreter::{Event, EventKind};
use super::packet::Headers;
use super::plan::Plan;
use super::switch::{Drift, Switch};
use super::{Cause, DropReport, Lookup, RecordLink, Step, StepKind, Trace};
use crate::explain::{self, Explainer, Explanation};
pub use appliances::ApplianceAction;
pub use verdict::Doubt;
use verdict::Verdict;

/// Enough to show two rounds of a loop.
const STEPS_OF_A_LOOP: usize = 10;

pub struct Recorder<'a> {
    pub context: &'a Context,
    plan: &'a Plan,
    pub is_reply: bool,
    /// The router that last routed the packet.
    pub router: Option<&'a Router>,
    /// The likeliest cause of a drop among the flows that differ from the wanted ones.
    pub drift: Option<(&'a Switch, Drift<'a>)>,
    node: Option<Id<Node>>,
    steps: [Vec<Step>; 2],
    /// Since the last step.
    lookups: Vec<Lookup>,
    caveats: Vec<String>,
    verdict: Verdict,
    reached: Vec<RecordLink>,
    /// Nothing is known to have the request's address, so the steps of a reply matter only if it is dropped.
    is_receiver_unknown: bool,
}

impl<'a> Recorder<'a> {
    pub fn new(context: &'a Context, plan: &'a Plan) -> Self {
        let (router, drift, node, steps, lookups, caveats) = Default::default();
        let (is_reply, verdict, reached, is_receiver_unknown) = Default::default();
        Self {
            context,
            plan,
            is_reply,
            router,
            drift,
            node,
            steps,
            lookups,
            caveats,
            verdict,
            reached,
            is_receiver_unknown,
        }
    }

    /// The trace will claim no delivery.
    pub fn add_doubt(&mut self, doubt: Doubt) {
        self.verdict.doubt(doubt);
    }

    /// Notes where the request ends. `doubt` says why that is not known to be its receiver.
    fn end_request(&mut self, records: &[RecordRef], doubt: Option<Doubt>) {
        if self.is_reply {
            return;
        }
        self.is_receiver_unknown &= doubt.is_some();
        self.reached = records.iter().filter_map(|&record| self.context.link_to(record)).collect();
        self.verdict.is_reply_supposed = doubt.is_some();
        doubt.into_iter().for_each(|doubt| self.add_doubt(doubt));
    }

    pub fn add_caveat(&mut self, text: String) {
        if !self.caveats.contains(&text) {
            self.caveats.push(text);
        }
    }

    pub fn add_send(&mut self, host: &Host, headers: Headers) {
        let (context, network) = (self.context, self.context.name(host.network.id));
        let who = host.port.map_or("a host outside".into(), |port| context.name(port.id));
        let verb = match (self.is_reply, self.verdict.is_reply_supposed) {
            (false, _) => "sends",
            (true, false) => "replies",
            (true, true) => "would reply",
        };
        (self.node, self.router) = (host.port.and_then(|port| port.node()), None);
        let records: Vec<_> =
            host.port.map(|port| port.id.into()).into_iter().chain([host.network.id.into()]).collect();
        let tag = host.port.map(|port| describe::tag(context, port)).unwrap_or_default();
        self.add_step(StepKind::Send, format!("{who} {verb} {headers} on {network}{tag}"), &records);
        if host.needs_external_route {
            let via = if host.next_hop == headers.destination { network } else { host.next_hop.to_string() };
            let to = headers.destination;
            self.add_caveat(format!("The physical network must route {to} to {via}."));
            let what = if self.is_reply { "reply" } else { "packet" };
            self.add_doubt(Doubt::handed_over(format!(
                "the {what} arrives only if the physical network routes {to} to {via}"
            )));
        }
    }

    /// The packet is outside, and only another project's router could bring it to `port`.
    pub fn add_hidden_way_in(&mut self, port: &Port, headers: Headers) {
        let name = self.context.name(port.network);
        let text = format!("{headers} is outside, and no router of your project leads from there to {name}");
        self.add_step(StepKind::Leave, text, &[port.network.into()]);
        self.is_receiver_unknown |= !self.is_reply;
        let what = if self.is_reply { "reply" } else { "packet" };
        self.add_doubt(Doubt::unresolved(format!(
            "only another project's router could take the {what} from outside to {name}"
        )));
    }

    /// A reply that begins inside a switch.
    pub fn add_reply(&mut self, text: String, node: Id<Node>) {
        (self.node, self.router) = (Some(node), None);
        self.add_step(StepKind::Send, text, &[]);
    }

    pub fn add_reply_by_flows(&mut self, node: Id<Node>) {
        let addressee = self.plan.addressee.and_then(|port| self.context.model.get(port));
        let record: Vec<_> = addressee.map(|port| self.context.owner_of(port)).into_iter().collect();
        let who =
            record.first().map_or_else(|| self.plan.to.text.clone(), |&record| self.context.name(record));
        self.node = Some(node);
        self.add_step(StepKind::Deliver, format!("{who} receives it"), &record);
        self.end_request(&record, None);
        self.is_reply = true;
        self.add_step(StepKind::Send, format!("{who} replies"), &record);
    }

    /// `answer` is the MAC that the host learned, if any.
    pub fn add_resolution(&mut self, path: &[&Event<'a>], host: &Host, answer: Option<Mac>) {
        let (context, hop, node) = (self.context, host.next_hop, self.node);
        path.iter().for_each(|event| self.add_lookup(event));
        self.node = node;
        let how = if hop.is_ipv4() { "ARP" } else { "neighbour discovery" };
        let Some(mac) = answer else {
            return self.add_step(StepKind::Resolve, format!("{how} for {hop} gets no answer"), &[]);
        };
        let owner = context
            .port_with_mac(host.network.id, mac)
            .or(context.arp_responder(host.network, hop).map(|it| it.0));
        let record: Vec<_> = owner.map(|port| context.owner_of(port)).into_iter().collect();
        let text = match record.first() {
            Some(&record) if record.kind == FloatingIp::KIND => {
                format!("{how} finds {}", context.name(record))
            }
            Some(&record) => format!("{how} finds {hop} at {}", context.name(record)),
            None if context.is_service(hop) => format!("{how} finds {hop} at the node's own services"),
            None => format!("{how} asks the provider network for {hop}"),
        };
        self.add_step(StepKind::Resolve, text, &record);
    }

    /// Notes drift anywhere among the events, since it may affect a branch that the steps do not follow.
    pub fn note_drift(&mut self, events: &[Event<'a>]) {
        self.drift = self.drift.or_else(|| events.iter().find_map(Event::drift));
    }

    pub fn end(mut self, mut report: Option<DropReport>) -> Trace {
        if let Some(report) = &mut report {
            *report = DropReport { is_reply: self.is_reply, ..self.context.for_viewer(report.clone()) };
            if report.cause == Cause::RoutingLoop {
                self.steps[usize::from(self.is_reply)].truncate(STEPS_OF_A_LOOP);
            }
            self.add_step(StepKind::Drop, report.text.clone(), &[]);
            if let Some(step) = self.steps[usize::from(self.is_reply)].last_mut() {
                step.records = report.records.clone();
            }
        }
        let (outcome, summary) = self.verdict.conclude(report.as_ref(), !self.steps[1].is_empty());
        match &report {
            Some(report) if !report.is_reply => self.reached.clear(),
            None if self.is_receiver_unknown => self.steps[1].clear(),
            _ => {}
        }
        let ([request, reply], Plan { from, to, traffic, .. }) = (self.steps, self.plan);
        let (from, to, traffic) = (from.clone(), to.clone(), traffic.clone());
        Trace {
            from,
            to,
            traffic,
            outcome,
            summary,
            delivered: report.is_none() && self.verdict.has_passed(),
            reached: self.reached,
            request,
            reply,
            drop: report,
            caveats: self.caveats,
        }
    }

    /// Adds a step. The main one of `records` comes first, and those that the viewer may not read are left out.
    pub fn add_step(&mut self, kind: StepKind, text: String, records: &[RecordRef]) {
        let (context, is_operator) = (self.context, self.context.access.is_operator());
        if !is_operator
            && matches!(
                kind,
                StepKind::Gateway | StepKind::Tunnel | StepKind::ProviderNetwork | StepKind::Drift
            )
        {
            return;
        }
        self.steps[usize::from(self.is_reply)].push(Step {
            kind,
            text,
            records: records.iter().filter_map(|&record| context.link_to(record)).collect(),
            node: self.node.filter(|_| is_operator).and_then(|node| context.link_to(node.into())),
            flows: std::mem::take(&mut self.lookups),
        });
    }

    /// Records the event's flow, and adds a step if it differs from the wanted one.
    fn add_lookup(&mut self, event: &Event<'a>) {
        self.node = Some(event.node);
        let EventKind::Lookup { switch, table, flow, drift } = event.kind else { return };
        if self.plan.wants_flows {
            let report = &switch.report;
            let explainer = Explainer::new(
                self.context.features,
                self.context.model.clone(),
                switch.node,
                report.role.clone(),
                &report.ports,
            );
            let miss = || format!("table {}, no flow matches", explainer.table(table));
            self.lookups.push(Lookup {
                node: self.context.host(switch.node).into(),
                bridge: report.name.clone(),
                table,
                flow: flow.map(ToString::to_string),
                explained: flow.map_or_else(miss, |flow| briefly(&explainer.explain(flow))),
            });
        }
        if let Some(drift) = drift {
            self.drift = Some((switch, drift));
            let text = describe::drift(self.context, switch, drift);
            // A fail-closed flow is the controller's own, and the drop report explains it.
            let is_own = matches!(drift, Drift::Foreign(flow) if is_closed(flow));
            if !is_own && !self.steps[usize::from(self.is_reply)].iter().any(|step| step.text == text) {
                self.add_step(StepKind::Drift, text, &[]);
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
