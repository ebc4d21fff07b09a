//! The connected switches, and which bridge of which node each one is.

use std::sync::Arc;
use std::time::Duration;

use deuteron_protocol::{ControllerRole, DatapathId, NodeReport};
use deuteron_topology::{FastMap, FastSet, Model};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::pipeline::fail_closed::Shortfall;
use crate::port_map::{BridgeId, PortStates};
use crate::switch::{Compilation, Generation, SessionHandle, Target};

/// After this long, a switch that has not confirmed holds up no port on other servers' nodes.
const STALLED_AFTER: Duration = Duration::from_secs(1);

pub struct Switch {
    pub session: SessionHandle,
    pub ports: PortStates,
    /// `None` until an agent reports the datapath id. Such a switch is left untouched.
    pub bridge: Option<BridgeId>,
    /// The generation in which its program last changed.
    pub wanted: Generation,
    pub role: ControllerRole,
    /// Since when a confirmation has been outstanding, or else when it last gave one.
    pub unconfirmed_since: Instant,
    pub confirmed: Option<Generation>,
    pub shortfall: Shortfall,
    /// Someone else has changed it since its last repair.
    pub has_drifted: bool,
}

impl Switch {
    pub fn new(session: SessionHandle, ports: PortStates) -> Self {
        Self {
            session,
            ports,
            bridge: None,
            wanted: Generation::MAX,
            role: ControllerRole::Watch,
            unconfirmed_since: Instant::now(),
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
        !self.holds(Generation::MAX) && self.unconfirmed_since + STALLED_AFTER <= now
    }
}

#[derive(Default)]
pub struct Bridges {
    switches: FastMap<DatapathId, Switch>,
    datapaths: FastMap<BridgeId, DatapathId>,
    /// The switches that had a confirmation outstanding at the last [`Self::take_changed`].
    unconfirmed: FastSet<DatapathId>,
    /// The bridges that may have changed in any way since [`Self::take_changed`].
    changed: Vec<BridgeId>,
    /// Rises whenever a bridge comes or goes.
    membership_version: u64,
    /// The model that their programs come from.
    pub compiled: watch::Sender<Model>,
}

impl Bridges {
    pub fn get(&self, bridge: &BridgeId) -> Option<&Switch> {
        self.switch(*self.datapaths.get(bridge)?)
    }

    /// Only a switch that this server programs.
    pub fn own(&self, bridge: &BridgeId) -> Option<&Switch> {
        self.get(bridge).filter(|switch| switch.role != ControllerRole::Watch)
    }

    /// Whether this server programs the switch, and it has yet to confirm `generation`.
    pub fn is_late(&self, datapath: DatapathId, generation: Generation) -> bool {
        self.switch(datapath)
            .is_some_and(|switch| switch.role != ControllerRole::Watch && !switch.holds(generation))
    }

    /// Its own switches that have not confirmed their newest program.
    pub fn behind(&self) -> impl Iterator<Item = (DatapathId, &Switch)> {
        let late = self.unconfirmed.iter().filter(|&&datapath| self.is_late(datapath, Generation::MAX));
        late.filter_map(|&datapath| Some((datapath, self.switch(datapath)?)))
    }

    pub fn take_changed(&mut self) -> Vec<BridgeId> {
        let changed = std::mem::take(&mut self.changed);
        for datapath in changed.iter().filter_map(|bridge| self.datapaths.get(bridge)) {
            match self.is_late(*datapath, Generation::MAX) {
                true => self.unconfirmed.insert(*datapath),
                false => self.unconfirmed.remove(datapath),
            };
        }
        changed
    }

    pub fn membership_version(&self) -> u64 {
        self.membership_version
    }

    /// For each of its own switches that is behind and has not stalled: what it holds, and when it will have stalled.
    pub fn lagging(&self, now: Instant) -> impl Iterator<Item = (Generation, Instant)> {
        let lagging = self
            .behind()
            .map(|(_, it)| (it.confirmed.unwrap_or_default(), it.unconfirmed_since + STALLED_AFTER));
        lagging.filter(move |&(_, stalled)| now < stalled)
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
        self.changed.extend(switch.bridge.clone());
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
    pub fn authorize(&mut self, datapath: DatapathId, model: &Model, reports: &Model) {
        let Some(credential) = self.switch(datapath).map(|switch| &switch.session.credential) else { return };
        let outcome = match reports.referrers::<NodeReport>(datapath).next() {
            Some(report) => credential.check_for(&report.host, model),
            None => credential.check(model),
        };
        if let Err(reason) = outcome {
            tracing::warn!(%datapath, "disconnected a switch: {reason}");
            self.disconnect(datapath);
        }
    }

    pub fn authorize_all(&mut self, model: &Model, reports: &Model) {
        for datapath in Vec::from_iter(self.switches.keys().copied()) {
            self.authorize(datapath, model, reports);
        }
    }

    /// Records which bridge a switch is, and says whether that has changed.
    pub fn identify(&mut self, datapath: DatapathId, bridge: Option<BridgeId>) -> bool {
        let Some(switch) = self.switches.get_mut(&datapath).filter(|switch| switch.bridge != bridge) else {
            return false;
        };
        self.changed.extend(switch.bridge.iter().chain(&bridge).cloned());
        self.unconfirmed.remove(&datapath);
        self.membership_version += 1;
        if let Some(old) = switch.bridge.take().filter(|old| self.datapaths.get(old) == Some(&datapath)) {
            self.datapaths.remove(&old);
        }
        self.datapaths.extend(bridge.clone().map(|bridge| (bridge, datapath)));
        switch.session.clear_target();
        (switch.bridge, switch.role) = (bridge, ControllerRole::Watch);
        true
    }

    pub fn set_target(&mut self, bridge: &BridgeId, target: Target, cause: &Arc<Compilation>) {
        if let Some(switch) = self.datapaths.get(bridge).and_then(|datapath| self.switches.get_mut(datapath))
        {
            if switch.role != target.role || switch.holds(Generation::MAX) {
                switch.unconfirmed_since = Instant::now();
            }
            if target.role == ControllerRole::Watch {
                (switch.confirmed, switch.has_drifted) = (None, false);
                switch.shortfall = Shortfall::default();
            }
            (switch.wanted, switch.role) = (target.generation, target.role);
            switch.session.set_target(target, cause);
            self.changed.push(bridge.clone());
        }
    }
}
