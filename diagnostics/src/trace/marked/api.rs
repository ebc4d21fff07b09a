//! The answer of `POST /deuteron/v1/trace/live`.

use serde::{Deserialize, Serialize};

use crate::trace::{Outcome, RecordLink, Trace};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LiveTrace {
    #[serde(flatten)]
    pub computed: Trace,
    pub live: LiveReport,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LiveReport {
    pub comparison: Comparison,
    /// The computed outcome, unless the real packet shows another.
    pub outcome: Outcome,
    /// The headline, in sentences.
    pub summary: String,
    pub request: Vec<LiveStep>,
    pub reply: Vec<LiveStep>,
    /// The request was let go to its receiver, as the caller asked.
    pub released: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Comparison {
    /// The real packet was seen at each point of the computed path.
    Same,
    Differs,
    /// The computed path ends before there is a packet to send, or leads to another project.
    NotSent,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LiveStep {
    pub text: String,
    /// Only operators are told.
    pub node: Option<RecordLink>,
    /// The computed path has this step.
    pub computed: bool,
    /// A switch has reported the real packet there.
    pub seen: bool,
}
