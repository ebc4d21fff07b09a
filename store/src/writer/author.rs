//! Who makes a write, and how much of the writer each kind of author may use.

use std::sync::Arc;
use std::time::Duration;

/// The most writes that may wait for an operator. Once this many wait in all, the queue is congested.
pub(super) const MAX_WAITING: usize = 4096;

/// Whose share of the writer a write counts against. A tie goes to the earlier variant.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Author {
    /// The server itself, for the controller and the agents.
    System,
    /// An admin or a service, such as Nova, of this project.
    Operator(Arc<str>),
    Project(Arc<str>),
    Import,
}

pub(crate) struct Share {
    /// In steps of the [`StepCounter`](deuteron_topology::StepCounter).
    pub budget: u64,
    /// Ends a write that hangs without using its budget.
    pub timeout: Duration,
    pub waiting: usize,
    /// Time in the writer is divided by this before it is charged.
    pub weight: u32,
    /// The time slices after two conflicts and after four. The database limits how long the head can stay
    /// locked.
    pub longer_slices: [Duration; 2],
    /// How many threads its detached writes may hold.
    pub threads: usize,
}

impl Author {
    pub(crate) fn share(&self) -> Share {
        let operator = Share {
            budget: 50_000_000,
            timeout: Duration::from_secs(120),
            waiting: MAX_WAITING,
            weight: 16,
            longer_slices: [Duration::from_millis(25), Duration::from_secs(2)],
            threads: 16,
        };
        match self {
            Self::System | Self::Operator(_) => operator,
            Self::Import => Share { budget: 1_000_000_000, timeout: Duration::from_secs(900), ..operator },
            Self::Project(_) => Share {
                budget: 5_000_000,
                timeout: Duration::from_secs(60),
                waiting: 1024,
                weight: 1,
                longer_slices: [Duration::from_millis(25), Duration::from_millis(250)],
                threads: 2,
            },
        }
    }

    pub(super) fn is_project(&self) -> bool {
        matches!(self, Self::Project(_))
    }
}
