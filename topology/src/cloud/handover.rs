//! An appliance that leaves a working node runs on two for a while, so that its traffic does not stop.

use serde::{Deserialize, Serialize};

use crate::{Id, Port, PortRange};

/// Both instances have the same addresses, which tenants may name in their rules. So each connects from other
/// ports, and the top bit of a reply's port says whose it is. These begin above IKE's 4500.
pub const LOW_PORTS: PortRange = PortRange { first: 5000, last: 32767 };
/// Linux's default.
pub const HIGH_PORTS: PortRange = PortRange { first: 32768, last: 60999 };

/// An appliance's second instance. Its port has no fixed IPs, and may use those of the first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Handover {
    pub port: Id<Port>,
    pub step: HandoverStep,
    pub progress: HandoverProgress,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HandoverStep {
    /// The second instance is the new one, and takes no new traffic yet.
    Starting,
    /// It is the old one, and keeps the connections that it has.
    Finishing,
}

/// What the second instance's agent says of the current step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HandoverProgress {
    Unreported,
    Busy,
    Done,
    Failed(String),
}

/// What one instance of an appliance is to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InstanceRole {
    #[default]
    Active,
    Starting,
    /// It is still active, and its successor is starting.
    Leaving,
    Finishing,
}

impl InstanceRole {
    pub fn is_active(&self) -> bool {
        *self == Self::Active
    }
}

impl Handover {
    pub fn new(port: Id<Port>, step: HandoverStep) -> Self {
        Self { port, step, progress: HandoverProgress::Unreported }
    }

    pub fn role(&self) -> InstanceRole {
        match self.step {
            HandoverStep::Starting => InstanceRole::Starting,
            HandoverStep::Finishing => InstanceRole::Finishing,
        }
    }
}
