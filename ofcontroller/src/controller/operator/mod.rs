//! The controller's interface for operators: snapshots of its state, reads of switches, and commands.

mod connections;
mod drift;
mod live_traces;
mod metrics;
mod overrides;
mod probes;
mod snapshots;
mod sync;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use deuteron_openflow::ParseError;
use deuteron_protocol::{Bridge, BridgeReport, Confirmed, NodeReport};
use deuteron_topology::{Id, LookupError, Model, Node, RecordRef, Scope};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, mpsc, oneshot};

use super::Controller;
use super::bridges::Switch;
use crate::compiler::{BridgeId, Cookie};
pub use crate::responder::UnansweredUpstream;
use crate::switch::Generation;
use crate::switch::{Inspector, SessionError};
pub(super) use drift::RepairLog;
pub use drift::{Difference, Repair, Repairs};
pub(super) use live_traces::LiveTraces;
pub use live_traces::{Entry, Sighting};
pub(super) use overrides::Overrides;
pub use overrides::{OverrideChange, OverrideCommand, OverrideEntry};
pub use probes::{Probe, ProbePath};
pub use snapshots::{BridgeDump, Contact, Health, Snapshot, SwitchHealth};
pub use sync::Synchronised;
pub(super) use sync::Waiter;

/// How many bridges one question reads at a time.
const MAX_CONCURRENT_READS: usize = 64;

pub(super) struct Question {
    /// Whether it waits until every write that was acknowledged before it has been compiled.
    pub needs_all_writes: bool,
    pub answer: Box<dyn FnOnce(&mut Controller) + Send>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no node is named '{name}'; the nodes are: {}", known.join(", "))]
    UnknownNode { name: String, known: Vec<String> },
    #[error("the node has no bridge named '{name}'; its bridges are: {}", known.join(", "))]
    UnknownBridge { name: String, known: Vec<String> },
    #[error(transparent)]
    Lookup(#[from] LookupError),
    #[error(transparent)]
    Syntax(#[from] ParseError),
    #[error("{0}")]
    BadOverride(String),
    #[error("there is no override {0}; list them with `deuteron ofctl overrides`")]
    UnknownOverride(u32),
    #[error("the node's agent has not reported since this server started; start the agent")]
    NoReport,
    #[error("the bridge is not connected; check that ovs-vswitchd runs and can reach this server")]
    NotConnected,
    #[error("cannot read the switch: {0}")]
    Switch(SessionError),
    #[error("the controller is stopping")]
    Stopped,
}

// With `#[from]`, an error's chain would state the cause twice.
impl From<SessionError> for Error {
    fn from(error: SessionError) -> Self {
        Self::Switch(error)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SwitchSummary {
    pub node: String,
    pub bridge: String,
    pub datapath_id: String,
    pub connected: bool,
    /// The switch has confirmed its newest program.
    pub in_sync: bool,
    /// The URL of the server that programs it, if that is not the one which answers.
    pub server: Option<String>,
    /// How many flows are wanted.
    pub flows: usize,
    /// One line for each record of which the switch refused a flow.
    pub refused: Vec<String>,
    /// Someone else has changed the switch, and the repair is still to come.
    pub drifted: bool,
    /// Since the server started.
    pub repairs: u64,
    pub overrides: usize,
}

/// Every bridge, those of one node, or one bridge of one node.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BridgeFilter {
    pub node: Option<String>,
    pub bridge: Option<String>,
}

/// A connected bridge, with the records that its flows were compiled from.
pub struct ConnectedBridge {
    pub node: Id<Node>,
    pub report: BridgeReport,
    pub model: Model,
    pub inspector: Inspector,
}

/// The name of a node, the name of its bridge, and the result for that bridge.
pub type Located<T> = (String, String, Result<T, Error>);

#[derive(Clone)]
pub struct Operator {
    questions: mpsc::Sender<Question>,
    /// By node.
    metered: Arc<Mutex<HashMap<String, metrics::Metered>>>,
}

impl Operator {
    pub(super) fn new(questions: mpsc::Sender<Question>) -> Self {
        Self { questions, metered: Arc::default() }
    }

    pub async fn switches(&self) -> Result<Vec<SwitchSummary>, Error> {
        self.ask_now(|controller| {
            let nodes = controller.nodes(None)?.into_iter();
            let bridges = nodes
                .flat_map(|node| controller.bridges_of(node).into_iter().flatten().map(move |b| (node, b)));
            Ok(bridges.map(|(node, bridge)| controller.summary(node, bridge)).collect())
        })
        .await
    }

    pub async fn bridge(&self, node: String, name: String) -> Result<ConnectedBridge, Error> {
        self.ask(move |controller| {
            let node = controller.node(&node)?;
            controller.view(node, controller.bridge_of(node, &name)?)
        })
        .await
    }

    /// The bridges in `place`. If that names no node, the bridges that should have flows of `record`.
    pub async fn bridges_with(
        &self,
        record: RecordRef,
        place: BridgeFilter,
    ) -> Result<Vec<Located<ConnectedBridge>>, Error> {
        self.ask(move |controller| match place.node {
            Some(_) => controller.locate(&place),
            None => Ok(controller.locate_ids(controller.compiler.bridges_with(record))),
        })
        .await
    }

    /// The integration bridges of the nodes that hold any of these scopes. Does not wait for large changes.
    pub async fn integration_bridges(
        &self,
        scopes: Vec<Scope>,
    ) -> Result<Vec<Located<ConnectedBridge>>, Error> {
        self.ask_now(move |controller| {
            let graph = controller.compiler.graph();
            let nodes: BTreeSet<_> = scopes.into_iter().flat_map(|scope| graph.holders(scope)).collect();
            Ok(controller.locate_ids(nodes.into_iter().map(|node| (node, Bridge::Integration))))
        })
        .await
    }

    async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&Controller) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.change(|controller| question(controller)).await
    }

    async fn change<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Controller) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.send(true, change).await
    }

    /// Does not wait for large changes.
    async fn ask_now<T: Send + 'static>(
        &self,
        question: impl FnOnce(&Controller) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.send(false, |controller| question(controller)).await
    }

    async fn send<T: Send + 'static>(
        &self,
        needs_all_writes: bool,
        work: impl FnOnce(&mut Controller) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (sender, answered) = oneshot::channel();
        let answer = Box::new(|controller: &mut Controller| drop(sender.send(work(controller))));
        self.questions.send(Question { needs_all_writes, answer }).await.map_err(|_| Error::Stopped)?;
        answered.await.map_err(|_| Error::Stopped)?
    }
}

/// Several at a time, so that a switch that hangs does not hold up the rest. Sorted by name.
pub async fn read_all<T, F: Future<Output = Result<T, Error>>>(
    bridges: Vec<Located<ConnectedBridge>>,
    read_one: impl Fn(ConnectedBridge) -> F,
) -> Vec<Located<T>> {
    let mut reads = Vec::new();
    for (node, bridge, view) in bridges {
        let read_one = view.map(&read_one);
        reads.push(async move { (node, bridge, async { read_one?.await }.await) });
    }
    let mut results: Vec<_> = stream::iter(reads).buffer_unordered(MAX_CONCURRENT_READS).collect().await;
    results.sort_by(|a, b| (&a.0, &a.1).cmp(&(&b.0, &b.1)));
    results
}

impl Controller {
    /// One node, or all by name.
    fn nodes(&self, name: Option<&str>) -> Result<Vec<&Node>, Error> {
        if let Some(name) = name {
            return Ok(vec![self.node(name)?]);
        }
        let mut nodes: Vec<&Node> = self.compiler.model().all().collect();
        nodes.sort_by_key(|node| node.host());
        Ok(nodes)
    }

    fn node(&self, name: &str) -> Result<&Node, Error> {
        let model = self.compiler.model();
        model.get(Node::id_of(name)).or_else(|| model.get(name.parse().ok()?)).ok_or_else(|| {
            let known = self.nodes(None).into_iter().flatten().map(|node| node.host().to_owned()).collect();
            Error::UnknownNode { name: name.to_owned(), known }
        })
    }

    fn bridges_of(&self, node: &Node) -> Result<&[BridgeReport], Error> {
        Ok(&self.reports.get(NodeReport::id_of(node.id)).ok_or(Error::NoReport)?.bridges)
    }

    fn bridge_of(&self, node: &Node, name: &str) -> Result<&BridgeReport, Error> {
        let bridges = self.bridges_of(node)?;
        bridges.iter().find(|bridge| bridge.name == name).ok_or_else(|| Error::UnknownBridge {
            name: name.to_owned(),
            known: bridges.iter().map(|bridge| bridge.name.clone()).collect(),
        })
    }

    fn inspector(&self, bridge: &BridgeReport) -> Result<Inspector, Error> {
        Ok(self.bridges.switch(bridge.datapath_id).ok_or(Error::NotConnected)?.session.inspector())
    }

    fn view(&self, node: &Node, bridge: &BridgeReport) -> Result<ConnectedBridge, Error> {
        let (model, inspector) = (self.compiler.model().clone(), self.inspector(bridge)?);
        Ok(ConnectedBridge { node: node.id, report: bridge.clone(), model, inspector })
    }

    fn locate(&self, place: &BridgeFilter) -> Result<Vec<Located<ConnectedBridge>>, Error> {
        let mut located = Vec::new();
        for node in self.nodes(place.node.as_deref())? {
            let name = place.bridge.as_deref();
            let only = name.map(|name| self.bridge_of(node, name)).transpose()?;
            located.extend(self.locate_on(node, |bridge| only.is_none_or(|only| only.name == bridge.name)));
        }
        Ok(located)
    }

    fn locate_ids(&self, ids: impl IntoIterator<Item = BridgeId>) -> Vec<Located<ConnectedBridge>> {
        let known = ids.into_iter().filter_map(|(node, role)| Some((self.compiler.model().get(node)?, role)));
        let mut located: Vec<_> =
            known.flat_map(|(node, role)| self.locate_on(node, |bridge| bridge.role == role)).collect();
        located.dedup_by(|a, b| (&a.0, &a.1) == (&b.0, &b.1));
        located
    }

    /// A node that has not reported stands under the name of its integration bridge.
    fn locate_on(
        &self,
        node: &Node,
        is_chosen: impl Fn(&BridgeReport) -> bool,
    ) -> Vec<Located<ConnectedBridge>> {
        let host = || node.host().to_owned();
        match self.bridges_of(node) {
            Ok(bridges) => (bridges.iter().filter(|bridge| is_chosen(bridge)))
                .map(|bridge| (host(), bridge.name.clone(), self.view(node, bridge)))
                .collect(),
            Err(error) => vec![(host(), node.facts.integration_bridge.clone(), Err(error))],
        }
    }

    fn summary(&self, node: &Node, bridge: &BridgeReport) -> SwitchSummary {
        let (switch, id) = (self.bridges.switch(bridge.datapath_id), (node.id, bridge.role.clone()));
        let refusal = |(&cookie, reason): (&Cookie, &String)| match cookie.record(self.compiler.model()) {
            Some(record) => format!("{record}: {reason}"),
            None => reason.clone(),
        };
        let server = self.leases.other_holder(node.id);
        SwitchSummary {
            node: node.host().to_owned(),
            bridge: bridge.name.clone(),
            datapath_id: bridge.datapath_id.to_string(),
            connected: switch.is_some(),
            in_sync: switch.is_some_and(|switch: &Switch| match server {
                Some(_) => self.leases.have_others_confirmed(Confirmed::at(switch.wanted.revision)),
                None => switch.holds(Generation::MAX),
            }),
            server: server.map(Into::into),
            flows: self.compiler.program(&id).flow_count(),
            refused: switch.into_iter().flat_map(|switch| &switch.shortfall.refused).map(refusal).collect(),
            drifted: switch.is_some_and(|switch| switch.has_drifted),
            repairs: self.repairs.count(bridge.datapath_id),
            overrides: self.overrides.on(&id).len(),
        }
    }
}
