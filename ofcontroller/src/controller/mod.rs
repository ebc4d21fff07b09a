//! The one task that owns the compiler. It never waits for a switch: each has a session of its own.

mod bridges;
pub mod operator;
mod status;

use std::collections::{BTreeSet, HashSet};
use std::mem;

use deuteron_openflow::PacketIn;
use deuteron_topology::{
    Bridge, DatapathId, Feed, Finding, Id, Model, Need, Node, NodeReport, Port, Scope, Settings,
};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use crate::compiler::{BridgeId, Compiler};
use crate::switch::{self, Event, News};
use crate::wiring::Wiring;
use crate::{pipeline, responder};
pub use bridges::Generation;
use bridges::{Bridges, Switch};
use operator::{Operator, Question};
use status::Statuses;

/// Sessions wait when this many of their events do.
const EVENT_QUEUE: usize = 1024;
/// Further packet-ins are dropped.
const PACKET_QUEUE: usize = 4096;

pub struct Controller {
    feed: Feed,
    reports: Model,
    compiler: Compiler,
    generation: Generation,
    bridges: Bridges,
    statuses: Statuses,
    findings: watch::Sender<Vec<Finding>>,
    questions: (mpsc::Sender<Question>, mpsc::Receiver<Question>),
    /// Switches whose own port list, or whose agent's, has changed since the last step.
    rewired: BTreeSet<DatapathId>,
    /// Nodes all of whose ports need their status derived again.
    doubted: BTreeSet<Id<Node>>,
}

impl Controller {
    /// The feed must already hold the whole model.
    pub fn new(feed: Feed, settings: Settings) -> Self {
        Self {
            feed,
            reports: Model::default(),
            compiler: Compiler::new(pipeline::rules(), settings),
            generation: 0,
            bridges: Bridges::default(),
            statuses: Statuses::default(),
            findings: watch::Sender::default(),
            questions: mpsc::channel(16),
            rewired: BTreeSet::new(),
            doubted: BTreeSet::new(),
        }
    }

    pub fn findings(&self) -> watch::Receiver<Vec<Finding>> {
        self.findings.subscribe()
    }

    pub fn operator(&self) -> Operator {
        Operator::new(self.questions.0.clone())
    }

    /// Serves the switches that connect to `listener`, until the feed ends.
    pub async fn run(mut self, listener: TcpListener) {
        let (event_sender, mut events) = mpsc::channel(EVENT_QUEUE);
        let (packet_sender, mut packets) = mpsc::channel(PACKET_QUEUE);
        let acceptor = tokio::spawn(switch::accept(listener, event_sender, packet_sender));
        let (mut news, mut question) = (Vec::new(), None::<Question>);
        loop {
            news.drain(..).for_each(|event| self.hear(event));
            let deadline = self.step(Instant::now());
            // Asked only after a step, so that the answer reflects every write acknowledged before.
            if let Some(question) = question.take() {
                question(&self);
            }
            let is_fed = loop {
                tokio::select! {
                    fed = self.feed.model.changed() => break fed.is_ok(),
                    fed = self.feed.reports.changed() => break fed.is_ok(),
                    _ = events.recv_many(&mut news, EVENT_QUEUE) => break true,
                    () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => break true,
                    asked = self.questions.1.recv() => {
                        question = asked;
                        break true;
                    }
                    Some((datapath, packet)) = packets.recv() => {
                        self.answer(datapath, &packet);
                    }
                }
            };
            if !is_fed {
                return acceptor.abort();
            }
        }
    }

    fn hear(&mut self, Event { datapath, serial, news }: Event) {
        match (news, self.bridges.of_session(datapath, serial)) {
            (News::Connected(session, ports), _) => {
                self.bridges.connect(datapath, Switch::new(session, ports));
                self.rewired.insert(datapath);
            }
            (News::Ports(ports), Some(switch)) => {
                switch.ports = ports;
                self.rewired.insert(datapath);
            }
            (News::Confirmed { generation, refused }, Some(switch)) => {
                switch.confirmed = Some(generation);
                if switch.refused != refused {
                    switch.refused = refused;
                    self.doubted.extend(switch.bridge.as_ref().map(|&(node, _)| node));
                }
            }
            (News::Closed, Some(_)) => self.bridges.disconnect(datapath),
            (_, None) => {}
        }
    }

    /// Takes in all that has changed, and returns when to do so again at the latest.
    fn step(&mut self, now: Instant) -> Option<Instant> {
        self.take_feed();
        let mut identified = HashSet::new();
        for datapath in mem::take(&mut self.rewired) {
            identified.extend(self.rewire(datapath));
        }
        let compiled = self.compiler.compile();
        self.generation += 1;
        for bridge in compiled.changed.union(&identified) {
            self.bridges.want(bridge, self.generation, self.compiler.program(bridge));
        }

        self.doubted.extend(identified.into_iter().filter(|id| id.1 == Bridge::Integration).map(|id| id.0));
        let (model, graph) = (self.compiler.model(), self.compiler.graph());
        let local_ports = |node: Id<Node>| {
            let needs = graph.held_by(node).map(move |needed| Need { holder: Scope::of(node), needed });
            needs.flat_map(|need| graph.causes(need))
        };
        let records = compiled.recomputed.iter().map(|subject| subject.record());
        for record in records.chain(mem::take(&mut self.doubted).into_iter().flat_map(local_ports)) {
            if let Some(port) = record.id::<Port>().and_then(|id| model.get(id)) {
                self.statuses.doubt(port.id, self.generation, now);
            }
        }
        let findings = self.statuses.findings(&self.compiler, &self.bridges, now);
        self.findings.send_if_modified(|offered| mem::replace(offered, findings) != *offered);
        self.statuses.next_deadline(now)
    }

    fn take_feed(&mut self) {
        let reports = self.feed.reports.borrow_and_update().clone();
        let model = self.feed.model.borrow_and_update().clone();
        let nodes =
            model.changes_since(self.compiler.model()).filter_map(|change| change.record.id::<Node>());
        let of_changed_nodes = nodes.filter_map(|node| reports.get(NodeReport::id_of(node)));
        let changed = reports.changes_since(&self.reports).flat_map(|change| [change.before, change.after]);
        for report in changed.filter_map(|report| report?.downcast::<NodeReport>()).chain(of_changed_nodes) {
            self.rewired.extend(report.bridges.iter().map(|bridge| bridge.datapath_id));
        }
        self.reports = reports;
        self.compiler.set_model(model);
    }

    /// Returns the bridge that this switch has just turned out to be.
    fn rewire(&mut self, datapath: DatapathId) -> Option<BridgeId> {
        let ports = &self.bridges.switch(datapath)?.ports;
        let known = self.reports.referrers::<NodeReport>(datapath).find_map(|report| {
            let node = self.compiler.model().get(report.node())?;
            let bridge = report.bridges.iter().find(|bridge| bridge.datapath_id == datapath)?;
            Some(((node.id, bridge.role.clone()), Wiring::agreed(bridge, ports)))
        });
        let bridge = known.map(|(bridge, wiring)| {
            self.compiler.set_wiring(bridge.clone(), wiring);
            bridge
        });
        self.bridges.identify(datapath, bridge.clone()).then_some(bridge)?
    }

    fn answer(&self, datapath: DatapathId, packet: &PacketIn) -> Option<()> {
        let switch = self.bridges.switch(datapath)?;
        let &(node, _) = switch.bridge.as_ref()?;
        switch.session.send(&responder::answer(&self.compiler, node, packet)?);
        Some(())
    }
}
