//! A place in a database's history.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Revision;

/// A stretch of one database's commits, named by the microsecond at which it began. Each server's first
/// commit begins one, so a copy that goes its own way soon has a timeline that the original lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timeline(pub i64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogPosition {
    #[serde(rename = "era")]
    pub timeline: Timeline,
    pub revision: Revision,
}

impl fmt::Display for LogPosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.timeline.0, self.revision.0)
    }
}

impl FromStr for LogPosition {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (timeline, revision) = text.split_once('/').unwrap_or((text, ""));
        Ok(Self { timeline: Timeline(timeline.parse()?), revision: Revision(revision.parse()?) })
    }
}
