//! How the switches differ from what is wanted, and what has been repaired.

use std::collections::{HashMap, VecDeque};

use deuteron_protocol::{DatapathId, NodeReport};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{BridgeFilter, Error, Operator, read_all};
use crate::compiler::{Edits, Item};
use crate::controller::Controller;

const MAX_REPAIRS: usize = 256;
/// Of each sign, in one repair.
const MAX_LINES: usize = 10;

/// How one bridge differs from what is wanted. Flows, meters and groups are in the syntax of `ovs-ofctl`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Difference {
    pub node: String,
    pub bridge: String,
    /// Why the bridge could not be compared.
    pub problem: Option<String>,
    pub missing: Vec<String>,
    pub unwanted: Vec<String>,
}

impl Difference {
    fn new(node: String, bridge: String, edits: &Edits, most_lines: usize) -> Self {
        let unwanted = edits.remove.iter().chain(&edits.overwritten);
        Self {
            node,
            bridge,
            problem: None,
            missing: edits.add.iter().take(most_lines).map(Item::to_string).collect(),
            unwanted: unwanted.take(most_lines).map(Item::to_string).collect(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Repair {
    pub at: Timestamp,
    pub restored: usize,
    pub removed: usize,
    /// The first few of them.
    #[serde(flatten)]
    pub found: Difference,
}

/// Since the server started.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Repairs {
    pub total: u64,
    /// The newest, oldest first.
    pub repairs: VecDeque<Repair>,
}

#[derive(Default)]
pub(in crate::controller) struct RepairLog {
    recent: Repairs,
    counts: HashMap<DatapathId, u64>,
}

impl RepairLog {
    pub(super) fn count(&self, datapath: DatapathId) -> u64 {
        self.counts.get(&datapath).copied().unwrap_or(0)
    }
}

impl Controller {
    pub(in crate::controller) fn note_repair(&mut self, datapath: DatapathId, edits: &Edits) {
        let names = self.reports.referrers::<NodeReport>(datapath).find_map(|report| {
            let bridge = report.bridges.iter().find(|bridge| bridge.datapath_id == datapath)?;
            Some((report.host.clone(), bridge.name.clone()))
        });
        let Some((node, bridge)) = names.filter(|_| !edits.is_empty()) else { return };
        let (restored, removed) = (edits.add.len(), edits.remove.len() + edits.overwritten.len());
        tracing::warn!(node, bridge, restored, removed, "repaired drift; see `deuteron ofctl repairs`");
        let found = Difference::new(node, bridge, edits, MAX_LINES);
        let RepairLog { recent, counts } = &mut self.repairs;
        if recent.repairs.len() == MAX_REPAIRS {
            recent.repairs.pop_front();
        }
        recent.repairs.push_back(Repair { at: Timestamp::now(), restored, removed, found });
        recent.total += 1;
        *counts.entry(datapath).or_default() += 1;
    }
}

impl Operator {
    /// The bridges that differ from what is wanted, or that cannot be compared.
    pub async fn diff(&self, place: BridgeFilter) -> Result<Vec<Difference>, Error> {
        let located = self.ask(move |controller| controller.locate(&place)).await?;
        Ok(differences(read_all(located, |view| async move { Ok(view.inspector.drift().await?) }).await))
    }

    /// Repairs now, and tries refused flows again. Returns what was put right, or could not be read.
    pub async fn resync(&self, place: BridgeFilter) -> Result<Vec<Difference>, Error> {
        let located = self.ask(move |controller| controller.locate(&place)).await?;
        Ok(differences(read_all(located, |view| async move { Ok(view.inspector.resync().await?) }).await))
    }

    pub async fn repairs(&self) -> Result<Repairs, Error> {
        self.ask_now(|controller| Ok(controller.repairs.recent.clone())).await
    }
}

fn differences(outcomes: Vec<(String, String, Result<Edits, Error>)>) -> Vec<Difference> {
    let difference = |(node, bridge, outcome): (_, _, Result<Edits, Error>)| match outcome {
        Ok(edits) => (!edits.is_empty()).then(|| Difference::new(node, bridge, &edits, usize::MAX)),
        Err(error) => {
            Some(Difference { node, bridge, problem: Some(error.to_string()), ..Difference::default() })
        }
    };
    outcomes.into_iter().filter_map(difference).collect()
}
