//! The most flows that a record can put on one node, and how many of those count against its project.
//!
//! Both follow from the record alone. So they hold wherever its ports are bound, and no other
//! project can raise them. A test in the controller holds them to what is really compiled.

use crate::{Kind, Stored};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flows {
    /// The quota on records of its kind bounds these.
    pub free: usize,
    /// These count against the project's `flow` quota.
    pub counted: usize,
    /// Those of both sorts that are for what the record lists, such as addresses or ports.
    pub listed: usize,
}

impl Flows {
    /// What a record of any kind may cause for being there.
    pub const ANY_RECORD: usize = 32;

    /// The `extra` flows are free, and so are the first `allowance` of the `listed` ones.
    pub fn new(extra: usize, listed: usize, allowance: usize) -> Self {
        Self {
            free: Self::ANY_RECORD + extra + listed.min(allowance),
            counted: listed.saturating_sub(allowance),
            listed,
        }
    }

    /// For a record whose flows are all free.
    pub fn extra(extra: usize) -> Self {
        Self::new(extra, 0, 0)
    }

    pub fn all(self) -> usize {
        self.free + self.counted
    }

    /// The project that the record is charged to, its kind, and the number of flows.
    pub(crate) fn charge(record: &Stored) -> Option<(&str, Kind, usize)> {
        let kind = record.reference().kind;
        kind.counted_flows?;
        let (project, flows) = (&record.any_meta()?.project_id, record.any_flows().counted);
        // What has no project is the server's own.
        (flows > 0 && !project.is_empty()).then_some((project.as_str(), kind, flows))
    }
}
