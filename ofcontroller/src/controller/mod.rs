//! The one task that owns the compiler. It never waits for a switch, as each has a session of its own,
//! nor for a large change, which is compiled in the background.

mod appliances;
mod background;
mod bfd;
mod bridge_order;
mod bridges;
mod events;
mod failover;
mod faults;
mod leases;
pub mod operator;
mod programming;
mod responses;
mod since;
mod status;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use deuteron_protocol::{ControllerStatus, DatapathId, Epoch, Feed, Leases, StatusUpdate, SwitchConnection};
use deuteron_topology::{Id, Model, Node, Settings};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{broadcast, mpsc, watch};
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::compiler::{Compiler, Scheduler};
use crate::feature::FeatureSet;
use crate::metrics::Metrics;
use crate::port_map::BridgeId;
use crate::responder::Responder;
use crate::switch;
use crate::switch::{Event, Generation, SessionContext};
use appliances::ApplianceScheduler;
use background::{Background, Milestone};
use bfd::BfdSessions;
use bridge_order::BridgeOrder;
use bridges::Bridges;
use failover::Failover;
use operator::{Operator, Overrides, Question, RepairLog, Waiter};
use status::Statuses;

/// Sessions wait when this many of their events do.
const EVENT_QUEUE: usize = 1024;
/// A doctor that falls further behind misses the oldest probes.
const PROBE_QUEUE: usize = 4096;
/// Further questions stay in their channel while this many wait for a large change.
const QUESTION_QUEUE: usize = 256;
/// How long a controller that is stopping waits for the switches to take the last commits.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Controller {
    feed: Feed,
    reports: Model,
    leases: Leases,
    /// The epoch under which it became each bridge's master, and the number of that claim.
    claims: HashMap<BridgeId, (Epoch, u64)>,
    status: watch::Sender<ControllerStatus>,
    /// The [`Bridges::membership_version`] that the status reflects.
    published_membership: u64,
    features: &'static FeatureSet,
    compiler: Compiler,
    scheduler: Scheduler,
    background: Option<Background>,
    /// The last compilation of which nothing is deferred any more.
    complete: Milestone,
    generation: Generation,
    bridges: Bridges,
    bridge_order: BridgeOrder,
    drift_grace: Duration,
    repairs: RepairLog,
    overrides: Overrides,
    metrics: Arc<Metrics>,
    statuses: Statuses,
    bfd: BfdSessions,
    appliances: ApplianceScheduler,
    failover: Failover,
    responder: Responder,
    updates: watch::Sender<Vec<StatusUpdate>>,
    /// The updates on offer, other than those of `statuses`.
    other_updates: Vec<StatusUpdate>,
    questions: (mpsc::Sender<Question>, mpsc::Receiver<Question>),
    waiters: Vec<Waiter>,
    /// The doctor's probes, as each arrives at a node.
    live_traces: operator::LiveTraces,
    probe_arrivals: broadcast::Sender<(Id<Node>, uuid::Uuid)>,
    /// Switches whose own port list, or whose agent's, has changed since the last step.
    changed_ports: BTreeSet<DatapathId>,
    /// Nodes that may have missed something: their ports' status is derived, and their addresses announced, again.
    nodes_to_check: BTreeSet<Id<Node>>,
    /// Nodes that may have become the active gateway of their routers.
    gateways_to_check: BTreeSet<Id<Node>>,
}

impl Controller {
    /// The feed must already hold the whole model.
    pub fn new(feed: Feed, settings: Settings, features: &'static FeatureSet) -> Self {
        Self {
            feed,
            reports: Model::default(),
            leases: Leases::Sole,
            claims: HashMap::new(),
            status: watch::Sender::default(),
            published_membership: 0,
            features,
            compiler: Compiler::new(features.rules(), settings),
            scheduler: Scheduler::default(),
            background: None,
            complete: Milestone::default(),
            generation: Generation::default(),
            bridges: Bridges::default(),
            bridge_order: BridgeOrder::default(),
            drift_grace: switch::DEFAULT_GRACE,
            repairs: RepairLog::default(),
            overrides: Overrides::default(),
            metrics: Arc::new(Metrics::new(&features.layout)),
            statuses: Statuses::default(),
            bfd: BfdSessions::default(),
            appliances: ApplianceScheduler::default(),
            failover: Failover::default(),
            responder: Responder::new(features.packet_in_handlers()),
            updates: watch::Sender::default(),
            other_updates: Vec::new(),
            questions: mpsc::channel(16),
            waiters: Vec::new(),
            live_traces: Default::default(),
            probe_arrivals: broadcast::Sender::new(PROBE_QUEUE),
            changed_ports: BTreeSet::new(),
            nodes_to_check: BTreeSet::new(),
            gateways_to_check: BTreeSet::new(),
        }
    }

    /// How long someone else's change to a switch is left in place.
    pub fn set_drift_grace(&mut self, grace: Duration) {
        self.drift_grace = grace;
    }

    pub fn status_updates(&self) -> watch::Receiver<Vec<StatusUpdate>> {
        self.updates.subscribe()
    }

    pub fn status(&self) -> watch::Receiver<ControllerStatus> {
        self.status.subscribe()
    }

    pub fn operator(&self) -> Operator {
        Operator::new(self.questions.0.clone())
    }

    /// Serves the switches that arrive, until the feed ends.
    pub async fn run(
        mut self,
        arrivals: mpsc::Receiver<SwitchConnection<impl AsyncRead + AsyncWrite + Send + 'static>>,
    ) {
        let (event_sender, mut events) = mpsc::channel(EVENT_QUEUE);
        let packets = switch::Packets::default();
        let context = SessionContext {
            feed: self.feed.clone(),
            events: event_sender,
            packets: packets.clone(),
            drift_grace: self.drift_grace,
            metrics: self.metrics.clone(),
            fail_closed: &self.features.fail_closed,
            sync_limiter: Default::default(),
        };
        let acceptor = tokio::spawn(switch::accept(arrivals, context));
        // Otherwise it would wait on this thread for the first compilation, and the switches would time out.
        tokio::task::yield_now().await;
        let (mut received, mut packet_ins, mut question) = (Vec::new(), Vec::new(), None::<Question>);
        let (mut fork, mut unanswered) = (None, VecDeque::<(Generation, Question)>::new());
        loop {
            received.drain(..).for_each(|event| self.handle_event(event));
            let now = Instant::now();
            let touched = self.program(fork.take(), now);
            let deadline = self.respond(touched, mem::take(&mut packet_ins), now);
            let deadline = deadline.into_iter().chain(self.publish_status(now)).min();
            let deadline = deadline.into_iter().chain(self.scheduler.next_fork(now)).min();
            let deadline = deadline.into_iter().chain(self.bridge_order.next_deadline(now)).min();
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
                _ = events.recv_many(&mut received, EVENT_QUEUE) => {}
                () = packets.take(&mut packet_ins) => {}
                asked = self.questions.1.recv(), if unanswered.len() < QUESTION_QUEUE => question = asked,
                returned = background::returned(&mut self.background) => fork = Some(returned),
                () = sleep_until(deadline.unwrap_or(now)), if deadline.is_some() => {}
            }
        }
        self.finish(&mut events).await;
        acceptor.abort();
    }

    /// Sends the last changes, so that an acknowledged write need not wait for the next server.
    async fn finish(&mut self, events: &mut mpsc::Receiver<Event>) {
        let deadline = Instant::now() + SHUTDOWN_TIMEOUT;
        loop {
            self.scheduler.set_urgent();
            self.program(None, Instant::now());
            let behind =
                self.bridges.identified().filter(|(_, switch)| !switch.holds(Generation::MAX)).count();
            if behind == 0 {
                return;
            }
            match timeout_at(deadline, events.recv()).await {
                Ok(Some(event)) if Instant::now() < deadline => self.handle_event(event),
                _ => {
                    return tracing::warn!("{behind} bridges will get the last changes from the next server");
                }
            }
        }
    }
}
