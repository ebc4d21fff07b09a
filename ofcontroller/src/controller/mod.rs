//! The one task that owns the compiler. It never waits for a switch, as each has a session of its own,
//! nor for a large change, which is compiled in the background.

mod background;
mod bridges;
mod duty;
pub mod operator;
mod placement;
mod status;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use deuteron_openflow::PacketIn;
use deuteron_protocol::{
    Arrival, Bridge, ControllerStatus, DatapathId, Epoch, Feed, Leases, NodeReport, StatusUpdate,
};
use deuteron_topology::{Enrolment, FloatingIp, Id, Model, Node, Port, Record, RecordRef, Router, Settings};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{broadcast, mpsc, watch};
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::compiler::{BridgeId, Compiler, Fork, Scheduler, Subject};
use crate::metrics::Metrics;
use crate::pipeline;
use crate::responder::{Context, Responder};
use crate::switch::{self, Commons, Event, News, Step, Target};
use crate::wiring::Wiring;
use background::{Background, Milestone};
pub use bridges::Generation;
use bridges::{Bridges, Switch};
use operator::{Operator, Overrides, Question, RepairLog, Waiter};
use placement::Placements;
use status::Statuses;

/// Sessions wait when this many of their events do.
const EVENT_QUEUE: usize = 1024;
/// A doctor that is further behind misses the oldest.
const ECHO_QUEUE: usize = 4096;
/// Further questions stay in their channel while this many wait for a large change.
const QUESTION_QUEUE: usize = 256;
/// How long a controller that is stopping waits for the switches to take the last commits.
const LAST_WAIT: Duration = Duration::from_secs(5);

pub struct Controller {
    feed: Feed,
    reports: Model,
    duties: Leases,
    /// The epoch under which it became each bridge's master, and the number of that claim.
    claims: HashMap<BridgeId, (Epoch, u64)>,
    standing: watch::Sender<ControllerStatus>,
    /// The [`Bridges::comings_and_goings`] that the standing reflects.
    turnover_published: u64,
    compiler: Compiler,
    scheduler: Scheduler,
    background: Option<Background>,
    /// The last compilation of which nothing is deferred any more.
    complete: Milestone,
    generation: Generation,
    bridges: Bridges,
    drift_grace: Duration,
    repairs: RepairLog,
    overrides: Overrides,
    metrics: Arc<Metrics>,
    statuses: Statuses,
    placements: Placements,
    responder: Responder,
    findings: watch::Sender<Vec<StatusUpdate>>,
    /// The findings on offer, other than the ports' statuses.
    heard: Vec<StatusUpdate>,
    questions: (mpsc::Sender<Question>, mpsc::Receiver<Question>),
    waiters: Vec<Waiter>,
    /// The doctor's probes, as each arrives at a node.
    echoes: broadcast::Sender<(Id<Node>, uuid::Uuid)>,
    /// Switches whose own port list, or whose agent's, has changed since the last step.
    rewired: BTreeSet<DatapathId>,
    /// Nodes that may have missed something: their ports' status is derived, and their addresses announced, again.
    doubted: BTreeSet<Id<Node>>,
    /// Nodes that may have become the active gateway of their routers.
    reelected: BTreeSet<Id<Node>>,
}

impl Controller {
    /// The feed must already hold the whole model.
    pub fn new(feed: Feed, settings: Settings) -> Self {
        Self {
            feed,
            reports: Model::default(),
            duties: Leases::Sole,
            claims: HashMap::new(),
            standing: watch::Sender::default(),
            turnover_published: 0,
            compiler: Compiler::new(pipeline::rules(), settings),
            scheduler: Scheduler::default(),
            background: None,
            complete: Milestone::default(),
            generation: Generation::default(),
            bridges: Bridges::default(),
            drift_grace: switch::DEFAULT_GRACE,
            repairs: RepairLog::default(),
            overrides: Overrides::default(),
            metrics: Arc::default(),
            statuses: Statuses::default(),
            placements: Placements::default(),
            responder: Responder::default(),
            findings: watch::Sender::default(),
            heard: Vec::new(),
            questions: mpsc::channel(16),
            waiters: Vec::new(),
            echoes: broadcast::Sender::new(ECHO_QUEUE),
            rewired: BTreeSet::new(),
            doubted: BTreeSet::new(),
            reelected: BTreeSet::new(),
        }
    }

    /// How long someone else's change to a switch is left in place.
    pub fn set_drift_grace(&mut self, grace: Duration) {
        self.drift_grace = grace;
    }

    pub fn findings(&self) -> watch::Receiver<Vec<StatusUpdate>> {
        self.findings.subscribe()
    }

    pub fn standing(&self) -> watch::Receiver<ControllerStatus> {
        self.standing.subscribe()
    }

    pub fn operator(&self) -> Operator {
        Operator::new(self.questions.0.clone())
    }

    /// Serves the switches that arrive, until the feed ends.
    pub async fn run(
        mut self,
        arrivals: mpsc::Receiver<Arrival<impl AsyncRead + AsyncWrite + Send + 'static>>,
    ) {
        let (event_sender, mut events) = mpsc::channel(EVENT_QUEUE);
        let packets = switch::Packets::default();
        let commons = Commons {
            feed: self.feed.clone(),
            events: event_sender,
            packets: packets.clone(),
            drift_grace: self.drift_grace,
            metrics: self.metrics.clone(),
            turnstile: Default::default(),
        };
        let acceptor = tokio::spawn(switch::accept(arrivals, commons));
        // Otherwise it would wait on this thread for the first compilation, and the switches would time out.
        tokio::task::yield_now().await;
        let (mut news, mut punted, mut question) = (Vec::new(), Vec::new(), None::<Question>);
        let (mut fork, mut unanswered) = (None, VecDeque::<(Generation, Question)>::new());
        loop {
            news.drain(..).for_each(|event| self.hear(event));
            let now = Instant::now();
            let touched = self.program(fork.take(), now);
            let deadline = self.respond(touched, mem::take(&mut punted), now);
            let deadline = deadline.into_iter().chain(self.publish_standing(now)).min();
            let deadline = deadline.into_iter().chain(self.scheduler.next_fork(now)).min();
            match question.take() {
                Some(question) if question.needs_all_writes => {
                    unanswered.push_back((self.generation, question))
                }
                Some(question) => (question.answer)(&mut self),
                None => {}
            }
            while let Some((_, question)) = unanswered.pop_front_if(|it| it.0 <= self.complete.generation) {
                (question.answer)(&mut self);
            }
            let deadline = deadline.into_iter().chain(self.answer_waiters(now)).min();
            tokio::select! {
                fed = self.feed.model.changed() => if fed.is_err() { break },
                fed = self.feed.reports.changed() => if fed.is_err() { break },
                Ok(()) = self.feed.duties.changed() => {}
                _ = events.recv_many(&mut news, EVENT_QUEUE) => {}
                () = packets.take(&mut punted) => {}
                asked = self.questions.1.recv(), if unanswered.len() < QUESTION_QUEUE => question = asked,
                returned = background::returned(&mut self.background) => fork = Some(returned),
                () = sleep_until(deadline.unwrap_or(now)), if deadline.is_some() => {}
            }
        }
        self.finish(&mut events).await;
        acceptor.abort();
    }

    /// A write that was acknowledged should not have to wait for the next server.
    async fn finish(&mut self, events: &mut mpsc::Receiver<Event>) {
        let deadline = Instant::now() + LAST_WAIT;
        loop {
            self.scheduler.hurry();
            self.program(None, Instant::now());
            let behind =
                self.bridges.identified().filter(|(_, switch)| !switch.holds(Generation::MAX)).count();
            if behind == 0 {
                return;
            }
            match timeout_at(deadline, events.recv()).await {
                Ok(Some(event)) if Instant::now() < deadline => self.hear(event),
                _ => {
                    return tracing::warn!("{behind} bridges will get the last changes from the next server");
                }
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
                // A peer that dies or returns may move gateways.
                if let Some((node, Bridge::Tunnel)) = switch.bridge {
                    self.reelected.insert(node);
                }
                switch.ports = ports;
                self.rewired.insert(datapath);
            }
            (News::Confirmed { generation, shortfall }, Some(switch)) => {
                (switch.confirmed, switch.owing_since) = (Some(generation), Instant::now());
                if switch.shortfall != shortfall {
                    switch.shortfall = shortfall;
                    self.doubted.extend(switch.bridge.as_ref().map(|&(node, _)| node));
                }
            }
            (News::Drifted, Some(switch)) => switch.has_drifted = true,
            (News::Repaired(edits), Some(switch)) => {
                switch.has_drifted = false;
                self.note_repair(datapath, &edits);
            }
            (News::Outranked(epoch), Some(switch)) => {
                switch.confirmed = None;
                let node = switch.bridge.as_ref().map(|&(node, _)| (node, epoch));
                self.standing.send_modify(|standing| standing.outranked.extend(node));
            }
            (News::Claimed(epoch), Some(switch)) => {
                if let Some(bridge) = switch.bridge.clone() {
                    self.note_claim(bridge, epoch);
                }
            }
            (News::Closed, Some(_)) => self.bridges.disconnect(datapath),
            (_, None) => {}
        }
    }

    /// Takes in all that has changed, and returns the records that it touches.
    fn program(&mut self, fork: Option<Box<Fork>>, now: Instant) -> Vec<RecordRef> {
        let (compiled_before, complete_before) = (self.compiler.model().clone(), self.complete.model.clone());
        let merged = fork.and_then(|fork| self.take_back(fork, now));
        let before = if merged.is_some() { complete_before } else { compiled_before };
        let (has_merged, had_deferred) = (merged.is_some(), !self.scheduler.is_complete());
        let mut compiled = merged.unwrap_or_default();
        // In this order, so that the model is at least as new as when a node was taken over.
        let mut identified = self.take_duties();
        if !identified.is_empty() {
            // Another server may have installed what is deferred here.
            self.scheduler.hurry();
        }
        self.take_feed();
        for datapath in mem::take(&mut self.rewired) {
            identified.extend(self.rewire(datapath));
        }
        compiled.absorb(self.scheduler.step(&mut self.compiler, now));
        let newest = self.scheduler.newest().revision();
        let complete = if self.scheduler.is_complete() { newest } else { self.complete.model.revision() };
        let has_large_change = has_merged || had_deferred && self.scheduler.is_complete();
        self.generation = self.generation.next(newest, complete, has_large_change);
        self.start_background(now);
        self.bridges.compiled.send_replace(self.compiler.model().clone());
        let step = self.step_from(before);
        // A record that never had flows changes no program, and may yet stop some traffic.
        let refaulted =
            compiled.refaulted.iter().flat_map(|&subject| status::nodes_with(&self.compiler, subject));
        let refaulted = Vec::from_iter(refaulted.map(|node| (node, Bridge::Integration)));
        for bridge in compiled.changed.union(&identified).chain(&refaulted) {
            self.want(bridge, &step);
        }

        self.doubted.extend(identified.into_iter().map(|(node, _)| node));
        self.doubted.extend(refaulted.into_iter().map(|(node, _)| node));
        // A finding that was already on its way may have been stored after it ceased to hold.
        for &record in &compiled.restated {
            record.id().into_iter().for_each(|port| self.statuses.doubt(port, self.generation, now));
            record.id().into_iter().for_each(|node| self.statuses.doubt_node(node));
        }
        let model = self.compiler.model();
        let own_fragments =
            compiled.recomputed.into_iter().filter(|subject| matches!(subject, Subject::Record(_)));
        let mut touched: Vec<_> = own_fragments.map(Subject::record).collect();
        for &node in &self.doubted {
            for port in model.referrer_refs(Port::KIND, node.into()) {
                touched.push(port);
                touched.extend(model.referrer_refs(FloatingIp::KIND, port.into()));
            }
        }
        for node in mem::take(&mut self.reelected).union(&mem::take(&mut self.doubted)) {
            touched.extend(model.referrer_refs(Router::KIND, (*node).into()));
        }
        touched
    }

    fn step_from(&self, before: Model) -> Arc<Step> {
        Arc::new(Step { before, after: self.compiler.model().clone(), reports: self.reports.clone() })
    }

    fn want(&mut self, bridge: &BridgeId, cause: &Arc<Step>) {
        let (program, overrides) = (self.compiler.program(bridge), self.overrides.on(bridge));
        let mandate = self.mandate(bridge);
        let (generation, uncompiled) = (self.generation, status::uncompiled_on(&self.compiler, bridge));
        let compiled = self.bridges.compiled.subscribe();
        let target =
            Target { generation, mandate, program, overrides, bridge: bridge.clone(), uncompiled, compiled };
        self.bridges.want(bridge, target, cause);
    }

    /// Does all that is not programming, and returns when more will be due.
    fn respond(
        &mut self,
        touched: Vec<RecordRef>,
        punted: Vec<(DatapathId, PacketIn)>,
        now: Instant,
    ) -> Option<Instant> {
        self.statuses.stir(self.bridges.take_stirred());
        let br_int = |node| self.bridges.get(&(node, Bridge::Integration));
        let is_connected = &|node| br_int(node).is_some();
        let mut context = Context {
            compiler: &self.compiler,
            duties: &self.duties,
            is_connected,
            now,
            outgoing: Vec::new(),
        };
        for record in touched {
            self.responder.notice(&context, record);
            self.placements.notice(record, now);
            if let Some(port) = record.id() {
                self.statuses.doubt(port, self.generation, now);
            }
        }
        for (datapath, packet) in punted {
            match self.bridges.switch(datapath).and_then(|switch| switch.bridge.as_ref()) {
                Some(&(node, Bridge::Integration)) => {
                    self.metrics.count_packet_in(&packet);
                    self.responder.answer(&mut context, node, &packet);
                }
                Some(&(node, Bridge::Tunnel)) => {
                    pipeline::probes::token(&packet.packet)
                        .and_then(|token| self.echoes.send((node, token)).ok());
                }
                _ => {}
            }
        }
        let responder_due = self.responder.poll(&mut context);
        let mut by_node = HashMap::<_, Vec<_>>::new();
        for (node, message) in context.outgoing {
            by_node.entry(node).or_default().push(message);
        }
        for (switch, messages) in
            by_node.into_iter().filter_map(|(node, messages)| Some((br_int(node)?, messages)))
        {
            switch.session.send(&messages);
        }

        let has_judged = self.statuses.judge(&self.compiler, &self.bridges, &self.duties, now);
        let placements_due = self.placements.poll(self.compiler.model(), &self.reports, &self.bridges, now);
        let heard: Vec<_> = self.responder.findings().chain(self.placements.findings()).collect();
        if has_judged || heard != self.heard {
            self.findings.send_replace(self.statuses.findings().chain(&heard).cloned().collect());
            self.heard = heard;
        }
        self.statuses.next_deadline().into_iter().chain(responder_due).chain(placements_due).min()
    }

    fn take_feed(&mut self) {
        let reports = self.feed.reports.borrow_and_update().clone();
        let model = self.feed.model.borrow_and_update().clone();
        let known = self.scheduler.newest();
        let nodes = model.changes_since(known).filter_map(|change| change.record.id::<Node>());
        let of_changed_nodes = nodes.filter_map(|node| reports.get(NodeReport::id_of(node)));
        let changed = reports.changes_since(&self.reports).flat_map(|change| [change.before, change.after]);
        for report in changed.filter_map(|report| report?.downcast::<NodeReport>()).chain(of_changed_nodes) {
            self.rewired.extend(report.bridges.iter().map(|bridge| bridge.datapath_id));
        }
        if model.changes_since(known).any(|change| change.record.kind == Enrolment::KIND) {
            self.bridges.vet_all(&model, &reports);
        }
        self.reports = reports;
        self.scheduler.set_model(model);
    }

    /// Returns the bridge that this switch has just turned out to be.
    fn rewire(&mut self, datapath: DatapathId) -> Option<BridgeId> {
        self.bridges.vet(datapath, self.scheduler.newest(), &self.reports);
        let ports = &self.bridges.switch(datapath)?.ports;
        let known = self.reports.referrers::<NodeReport>(datapath).find_map(|report| {
            let node = self.scheduler.newest().get(report.node())?;
            let bridge = report.bridges.iter().find(|bridge| bridge.datapath_id == datapath)?;
            Some((
                (node.id, bridge.role.clone()),
                Wiring::agreed(bridge, ports).throttled(&bridge.role, &report.throttles),
            ))
        });
        let bridge = known.map(|(bridge, wiring)| {
            self.scheduler.set_wiring(&self.compiler, bridge.clone(), wiring);
            bridge
        });
        self.bridges.identify(datapath, bridge.clone()).then_some(bridge)?
    }
}
