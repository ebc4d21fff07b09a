//! The evidence that the checks look at.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::OnceLock;

use deuteron_ofcontroller::compiler::BridgeId;
use deuteron_ofcontroller::operator::{Difference, Probe, SwitchHealth, UnansweredUpstream};
use deuteron_protocol::NodeReport;
use deuteron_protocol::health::NodeHealth;
use deuteron_server::{AgentState, Neighbours};
use deuteron_topology::{Appliance, Id, Label, Model, Node, Port, Record, RecordRef};

use super::listed;

/// What the server and the controller knew at one moment.
#[derive(Default)]
pub struct CloudState {
    pub model: Model,
    /// The database's records, read after all else here. `None` if other servers may have written what this one
    /// cannot read.
    pub latest: Option<Model>,
    pub reports: Model,
    /// Only those that are connected.
    pub agents: BTreeMap<Id<Node>, AgentState>,
    /// Only those that are connected, and have not failed to answer.
    pub switches: HashMap<BridgeId, SwitchHealth>,
    /// The records of which some flows could not be made.
    pub uncompiled: BTreeSet<RecordRef>,
    pub upstreams: Vec<UnansweredUpstream>,
    pub neighbours: Neighbours,
    /// `None` unless the switches have been read and probes sent.
    pub measured: Option<Measured>,
    /// The records that share their kind and name with another. It is filled when first needed.
    pub namesakes: OnceLock<HashSet<RecordRef>>,
}

#[derive(Default)]
pub struct Measured {
    pub differences: Vec<Difference>,
    pub lost_small: Vec<Probe>,
    /// Of those that arrived when they were small.
    pub lost_large: Vec<Probe>,
}

impl CloudState {
    pub fn report(&self, node: Id<Node>) -> Option<&NodeReport> {
        self.reports.get(NodeReport::id_of(node))
    }

    /// Whether `part` of the record, or its absence, is as the database has it. Whatever a remedy removes or moves
    /// must pass this.
    pub fn is_confirmed<'a, R: Record, T: PartialEq>(&'a self, id: Id<R>, part: impl Fn(&'a R) -> T) -> bool {
        self.latest.as_ref().is_some_and(|latest| latest.get(id).map(&part) == self.model.get(id).map(&part))
    }

    pub fn has_agent(&self, node: Id<Node>) -> bool {
        self.agents.get(&node).is_some_and(|agent| !agent.is_silent)
    }

    pub fn health(&self, node: Id<Node>) -> Option<&NodeHealth> {
        self.agents.get(&node).filter(|agent| !agent.is_silent)?.health.as_deref()
    }

    /// A report outlives what it tells of, once its agent is away or cannot see the switch.
    pub fn current_report(&self, node: Id<Node>) -> Option<&NodeReport> {
        let is_current = self.has_agent(node) && !self.health(node).is_some_and(NodeHealth::lacks_switch);
        self.report(node).filter(|_| is_current)
    }

    /// The guests' ports that are bound to a node.
    pub fn guests_on(&self, node: Id<Node>) -> impl Iterator<Item = &Port> {
        self.model.referrers::<Port>(node).filter(move |port| port.node() == Some(node) && is_guest(port))
    }

    pub fn host(&self, node: Id<Node>) -> &str {
        self.model.get(node).map_or("", Node::host)
    }

    /// With the start of its id, if its name does not identify it.
    pub fn label(&self, record: impl Into<RecordRef>) -> String {
        let record = record.into();
        let Some(label) = self.model.stored(record).map(Label::of) else { return record.to_string() };
        if self.namesakes.get_or_init(|| namesakes(&self.model)).contains(&record) {
            format!("{label} ({:.8})", record.uuid.to_string())
        } else {
            label.to_string()
        }
    }

    /// In the order of the names.
    pub fn labels(&self, records: impl IntoIterator<Item: Into<RecordRef>>) -> String {
        let mut labels = Vec::from_iter(records.into_iter().map(|record| self.label(record)));
        labels.sort();
        listed(labels)
    }
}

fn namesakes(model: &Model) -> HashSet<RecordRef> {
    let (mut first, mut namesakes) = (HashMap::new(), HashSet::new());
    for stored in model.iter() {
        let (record, name) = (stored.reference(), stored.any_meta().map_or("", |meta| &meta.name));
        if !name.is_empty()
            && let Some(other) = first.insert((record.kind.code, name), record)
        {
            namesakes.extend([other, record]);
        }
    }
    namesakes
}

pub fn is_guest(port: &Port) -> bool {
    port.node().is_some() && port.attached.get::<Appliance>().is_none()
}
