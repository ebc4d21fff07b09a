//! Finds what is wrong with a cloud, and says what to do. The checks are pure, and `live` gathers
//! what they look at.

mod appliances;
#[cfg(test)]
pub(crate) mod fixtures;
pub mod live;
mod nodes;
mod records;
mod tunnels;

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};

use deuteron_ofcontroller::compiler::BridgeId;
use deuteron_ofcontroller::operator::SwitchHealth;
use deuteron_protocol::NodeReport;
use deuteron_topology::{Id, Label, Model, Node, RecordRef};
use serde::{Deserialize, Serialize};
use strum::Display;

use crate::Features;

/// The body of `GET /deuteron/v1/doctor`. Causes come before their effects.
#[derive(Debug, Serialize, Deserialize)]
pub struct DoctorReport {
    pub findings: Vec<Finding>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Finding {
    pub check: Check,
    pub severity: Severity,
    pub node: Option<String>,
    pub record: Option<uuid::Uuid>,
    pub problem: String,
    pub remedy: String,
}

/// In the order in which findings are listed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Check {
    StaleDatabase,
    Revoked,
    Draining,
    DeadAgent,
    DisconnectedBridge,
    BrokenTunnel,
    UnderlayMtu,
    MissingMapping,
    MissingUplink,
    NoGateway,
    RefusedFlows,
    Drift,
    Repaired,
    FailedBinding,
    PluggedTwice,
    Unplugged,
    FullSubnet,
    NoAppliance,
    Throttled,
    FullConntrack,
    #[serde(untagged)]
    Feature(Cow<'static, str>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Severity {
    /// Packets are being lost, or requests cannot take effect.
    Error,
    /// It may be meant, or it does no harm yet.
    Warning,
}

impl Check {
    /// A feature's own check, by its name in the route's JSON.
    pub const fn feature(name: &'static str) -> Self {
        Self::Feature(Cow::Borrowed(name))
    }

    pub fn error(self, problem: String, remedy: impl Into<String>) -> Finding {
        let remedy = remedy.into();
        Finding { check: self, severity: Severity::Error, node: None, record: None, problem, remedy }
    }

    pub fn warning(self, problem: String, remedy: impl Into<String>) -> Finding {
        Finding { severity: Severity::Warning, ..self.error(problem, remedy) }
    }
}

impl Finding {
    pub fn on(self, host: &str) -> Self {
        Self { node: Some(host.to_owned()), ..self }
    }

    pub fn about(self, record: impl Into<RecordRef>) -> Self {
        Self { record: Some(record.into().uuid), ..self }
    }
}

/// What the server and the controller knew at one moment.
#[derive(Default)]
pub struct CloudState {
    pub model: Model,
    pub reports: Model,
    pub connected_agents: BTreeSet<Id<Node>>,
    /// Only those that are connected.
    pub switches: HashMap<BridgeId, SwitchHealth>,
    /// The records of which some flows could not be made.
    pub uncompiled: BTreeSet<RecordRef>,
}

impl CloudState {
    fn findings(&self, features: Features) -> Vec<Finding> {
        let live = records::live_nodes(self);
        [nodes::check(self), records::check(self, &live), appliances::check(self, &live)]
            .into_iter()
            .chain(features.iter().map(|feature| feature.check(self)))
            .flatten()
            .collect()
    }

    pub fn report(&self, node: Id<Node>) -> Option<&NodeReport> {
        self.reports.get(NodeReport::id_of(node))
    }

    pub fn label(&self, record: impl Into<RecordRef>) -> String {
        let record = record.into();
        self.model.stored(record).map_or_else(|| record.to_string(), |stored| Label::of(stored).to_string())
    }
}

impl DoctorReport {
    /// The server then turns the agents away, so every other check would blame the nodes.
    pub fn of_stale_database() -> Self {
        let problem = "The nodes have seen more than the database holds, so it is an older copy or another one. \
                       Writes are refused, and the switches keep their flows.";
        let remedy = "Bring back the right database, or run `deuteron db restore`, or `deuteron db accept` to go on \
                      with this one.";
        vec![Check::StaleDatabase.error(problem.into(), remedy)].into()
    }
}

impl From<Vec<Finding>> for DoctorReport {
    fn from(mut findings: Vec<Finding>) -> Self {
        findings.sort_by(|a, b| (&a.check, &a.node, &a.problem).cmp(&(&b.check, &b.node, &b.problem)));
        Self { findings }
    }
}

/// Reads as `a, b and c`, or `a, b, c, d, e and 7 more`.
pub fn listed<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> String {
    const MOST: usize = 5;
    let mut names: Vec<_> = names.into_iter().map(|name| name.as_ref().to_owned()).collect();
    if names.len() > MOST + 1 {
        let more = names.split_off(MOST).len();
        names.push(format!("{more} more"));
    }
    match names.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => names.concat(),
    }
}
