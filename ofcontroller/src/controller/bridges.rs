//! The connected switches, and which bridge of which node each one is.

use std::sync::Arc;
use std::time::Duration;

use deuteron_protocol::{Confirmed, ControllerRole, DatapathId, NodeReport};
use deuteron_topology::{FastMap, FastSet, Model, Revision};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::compiler::BridgeId;
use crate::pipeline::closed::Shortfall;
use crate::switch::{SessionHandle, Step, Target};
use crate::wiring::SeenPorts;

/// After this long, a switch that has not confirmed holds up no port on other servers' nodes.
const STALLED_AFTER: Duration = Duration::from_secs(1);

/// One of the controller's compilations. Its revisions only rise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Generation {
    count: u64,
    /// The newest of which it may have a part.
    pub revision: Revision,
    /// The newest of which it has all. This lags while a large change is compiled.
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

pub struct Switch {
    pub session: SessionHandle,
    pub ports: SeenPorts,
    /// `None` until an agent reports the datapath id. Such a switch is left untouched.
    pub bridge: Option<BridgeId>,
    /// When its program last changed.
    pub wanted: Generation,
    pub mandate: ControllerRole,
    /// Since when it has owed a confirmation, or else when it last gave one.
    pub owing_since: Instant,
    pub confirmed: Option<Generation>,
    pub shortfall: Shortfall,
    /// Someone else has changed it since its last repair.
    pub has_drifted: bool,
}

impl Switch {
    pub fn new(session: SessionHandle, ports: SeenPorts) -> Self {
        Self {
            session,
            ports,
            bridge: None,
            wanted: Generation::MAX,
            mandate: ControllerRole::Watch,
            owing_since: Instant::now(),
            confirmed: None,
            shortfall: Shortfall::default(),
            has_drifted: false,
        }
    }

    /// Whether the switch has confirmed all that was wanted of it up to `generation`.
    pub fn holds(&self, generation: Generation) -> bool {
        self.confirmed >= Some(generation.min(self.wanted))
    }

    pub fn has_stalled(&self, now: Instant) -> bool {
        !self.holds(Generation::MAX) && self.owing_since + STALLED_AFTER <= now
    }
}

#[derive(Default)]
pub struct Bridges {
    switches: FastMap<DatapathId, Switch>,
    datapaths: FastMap<BridgeId, DatapathId>,
    /// The switches that owed a confirmation at the last [`Self::take_stirred`].
    owing: FastSet<DatapathId>,
    /// The bridges that may have changed in any way since [`Self::take_stirred`].
    stirred: Vec<BridgeId>,
    /// Counts the bridges that have come and gone.
    comings_and_goings: u64,
    /// The model that their programs come from.
    pub compiled: watch::Sender<Model>,
}

impl Bridges {
    pub fn get(&self, bridge: &BridgeId) -> Option<&Switch> {
        self.switch(*self.datapaths.get(bridge)?)
    }

    /// Only a switch that this server programs.
    pub fn own(&self, bridge: &BridgeId) -> Option<&Switch> {
        self.get(bridge).filter(|switch| switch.mandate != ControllerRole::Watch)
    }

    /// Whether this server programs the switch, and it has yet to confirm `generation`.
    pub fn is_late(&self, datapath: DatapathId, generation: Generation) -> bool {
        self.switch(datapath)
            .is_some_and(|switch| switch.mandate != ControllerRole::Watch && !switch.holds(generation))
    }

    /// Its own switches that have not confirmed their newest program.
    pub fn behind(&self) -> impl Iterator<Item = (DatapathId, &Switch)> {
        let late = self.owing.iter().filter(|&&datapath| self.is_late(datapath, Generation::MAX));
        late.filter_map(|&datapath| Some((datapath, self.switch(datapath)?)))
    }

    pub fn take_stirred(&mut self) -> Vec<BridgeId> {
        let stirred = std::mem::take(&mut self.stirred);
        for datapath in stirred.iter().filter_map(|bridge| self.datapaths.get(bridge)) {
            match self.is_late(*datapath, Generation::MAX) {
                true => self.owing.insert(*datapath),
                false => self.owing.remove(datapath),
            };
        }
        stirred
    }

    pub fn comings_and_goings(&self) -> u64 {
        self.comings_and_goings
    }

    /// For each of its own switches that is behind and has not stalled: what it holds, and when it will have stalled.
    pub fn arrears(&self, now: Instant) -> impl Iterator<Item = (Generation, Instant)> {
        let arrears =
            self.behind().map(|(_, it)| (it.confirmed.unwrap_or_default(), it.owing_since + STALLED_AFTER));
        arrears.filter(move |&(_, stalled)| now < stalled)
    }

    pub fn switch(&self, datapath: DatapathId) -> Option<&Switch> {
        self.switches.get(&datapath)
    }

    pub fn identified(&self) -> impl Iterator<Item = (&BridgeId, &Switch)> {
        self.switches.values().filter_map(|switch| Some((switch.bridge.as_ref()?, switch)))
    }

    /// The switch of this very session, and not of one that has replaced it.
    pub fn of_session(&mut self, datapath: DatapathId, serial: u64) -> Option<&mut Switch> {
        let switch = self.switches.get_mut(&datapath).filter(|switch| switch.session.serial == serial)?;
        self.stirred.extend(switch.bridge.clone());
        Some(switch)
    }

    /// Ends any earlier session of the same datapath.
    pub fn connect(&mut self, datapath: DatapathId, switch: Switch) {
        self.disconnect(datapath);
        self.switches.insert(datapath, switch);
    }

    pub fn disconnect(&mut self, datapath: DatapathId) {
        self.identify(datapath, None);
        self.switches.remove(&datapath);
    }

    /// Ends a session whose credential no longer holds, or whose datapath id another node now reports.
    pub fn vet(&mut self, datapath: DatapathId, model: &Model, reports: &Model) {
        let Some(credential) = self.switch(datapath).map(|switch| &switch.session.credential) else { return };
        let verdict = match reports.referrers::<NodeReport>(datapath).next() {
            Some(report) => credential.check_for(&report.host, model),
            None => credential.check(model),
        };
        if let Err(reason) = verdict {
            tracing::warn!(%datapath, "disconnected a switch: {reason}");
            self.disconnect(datapath);
        }
    }

    pub fn vet_all(&mut self, model: &Model, reports: &Model) {
        for datapath in Vec::from_iter(self.switches.keys().copied()) {
            self.vet(datapath, model, reports);
        }
    }

    /// Says whether this is news.
    pub fn identify(&mut self, datapath: DatapathId, bridge: Option<BridgeId>) -> bool {
        let Some(switch) = self.switches.get_mut(&datapath).filter(|switch| switch.bridge != bridge) else {
            return false;
        };
        self.stirred.extend(switch.bridge.iter().chain(&bridge).cloned());
        self.owing.remove(&datapath);
        self.comings_and_goings += 1;
        if let Some(old) = switch.bridge.take().filter(|old| self.datapaths.get(old) == Some(&datapath)) {
            self.datapaths.remove(&old);
        }
        self.datapaths.extend(bridge.clone().map(|bridge| (bridge, datapath)));
        switch.session.clear_target();
        (switch.bridge, switch.mandate) = (bridge, ControllerRole::Watch);
        true
    }

    pub fn want(&mut self, bridge: &BridgeId, target: Target, cause: &Arc<Step>) {
        if let Some(switch) = self.datapaths.get(bridge).and_then(|datapath| self.switches.get_mut(datapath))
        {
            if switch.mandate != target.mandate || switch.holds(Generation::MAX) {
                switch.owing_since = Instant::now();
            }
            if target.mandate == ControllerRole::Watch {
                (switch.confirmed, switch.has_drifted) = (None, false);
                switch.shortfall = Shortfall::default();
            }
            (switch.wanted, switch.mandate) = (target.generation, target.mandate);
            switch.session.set_target(target, cause);
            self.stirred.push(bridge.clone());
        }
    }
}

#[test]
fn only_a_large_change_waits_for_the_one_that_another_server_defers() {
    let deferring = Generation::default().next(Revision(9), Revision(5), false);
    let (holders, others_confirmed) = (Default::default(), Some(deferring.confirmed()));
    let duties = deuteron_protocol::Leases::Shared { holders, others_confirmed, claims_caught_up: 0 };
    let is_through = |(revision, is_large)| {
        let own = Generation::default().next(Revision(revision), Revision(revision), is_large);
        duties.have_others_confirmed(own.awaited())
    };
    assert_eq!([(9, false), (10, false), (9, true), (5, true)].map(is_through), [true, false, false, true]);
}
