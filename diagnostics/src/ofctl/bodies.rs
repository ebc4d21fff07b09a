//! The queries and bodies of the routes that `deuteron ofctl` calls.

use std::time::Duration;

use deuteron_ofcontroller::operator::{BridgeFilter, Difference, OverrideEntry, SwitchSummary};
use serde::{Deserialize, Serialize};

use super::{Entry, FlowLine, MonitorEntry};

/// A quiet monitor sends an empty line this often, so that each end notices the loss of the other.
pub const HEARTBEAT: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub struct Switches {
    pub switches: Vec<SwitchSummary>,
}

#[derive(Serialize, Deserialize)]
pub struct Flows {
    pub flows: Vec<FlowLine>,
}

#[derive(Serialize, Deserialize)]
pub struct Entries {
    pub entries: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
pub struct Differences {
    pub differences: Vec<Difference>,
}

#[derive(Serialize, Deserialize)]
pub struct Overrides {
    pub overrides: Vec<OverrideEntry>,
}

/// One line of a monitor's answer.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum MonitorLine {
    MonitorEntry(Box<MonitorEntry>),
    End { error: String },
}

#[derive(Serialize, Deserialize)]
pub struct OverrideFilter {
    #[serde(flatten)]
    pub place: BridgeFilter,
    pub id: Option<u32>,
}

#[derive(Serialize, Deserialize)]
pub struct WaitQuery {
    #[serde(default = "WaitQuery::default_seconds")]
    pub seconds: u64,
}

impl WaitQuery {
    pub fn default_seconds() -> u64 {
        30
    }
}
