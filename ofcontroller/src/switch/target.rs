//! What the controller wants a switch to hold.

use std::hash::Hash;

use deuteron_protocol::{Confirmed, ControllerRole};
use deuteron_topology::{Model, RecordRef, Revision};
use tokio::sync::watch;

use super::overrides::Override;
use crate::compiler::Program;
use crate::port_map::BridgeId;

/// Numbers the controller's compilations. Its revisions only rise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Generation {
    count: u64,
    /// The newest revision of which it may have a part.
    pub revision: Revision,
    /// The newest revision of which it has everything. This lags while a large change is compiled.
    pub complete: Revision,
    /// It brings what was deferred.
    has_large_change: bool,
}

impl Generation {
    pub const MAX: Self = Self {
        count: u64::MAX,
        revision: Revision(i64::MAX),
        complete: Revision(i64::MAX),
        has_large_change: true,
    };

    #[must_use]
    pub fn next(self, revision: Revision, complete: Revision, has_large_change: bool) -> Self {
        Self { count: self.count + 1, revision, complete, has_large_change }
    }

    /// What a server has confirmed once its switches hold this.
    pub fn confirmed(self) -> Confirmed {
        Confirmed { all: self.complete, small: self.revision }
    }

    /// What other servers must have confirmed of the changes that it brings.
    pub fn awaited(self) -> Confirmed {
        let all = if self.has_large_change { self.revision } else { Revision::default() };
        Confirmed { all, small: self.revision }
    }
}

#[derive(Clone)]
pub struct Target {
    pub generation: Generation,
    pub role: ControllerRole,
    /// Another bridge of the node goes first. The session takes its role, but writes nothing yet.
    pub must_wait: bool,
    pub program: Program,
    pub overrides: Vec<Override>,
    pub bridge: BridgeId,
    /// The records whose flows the program lacks.
    pub uncompiled: Vec<RecordRef>,
    /// The compiler's model. The very one that gave the program comes with the target's [`Compilation`].
    pub compiled: watch::Receiver<Model>,
}

#[test]
fn only_a_large_change_waits_for_the_one_that_another_server_defers() {
    let deferring = Generation::default().next(Revision(9), Revision(5), false);
    let (holders, others_confirmed) = (Default::default(), Some(deferring.confirmed()));
    let leases = deuteron_protocol::Leases::Shared { holders, others_confirmed, claims_caught_up: 0 };
    let is_through = |(revision, is_large)| {
        let own = Generation::default().next(Revision(revision), Revision(revision), is_large);
        leases.have_others_confirmed(own.awaited())
    };
    assert_eq!([(9, false), (10, false), (9, true), (5, true)].map(is_through), [true, false, false, true]);
}
