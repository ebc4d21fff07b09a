//! What sessions tell the controller, and what they share with it.

use std::sync::Arc;
use std::time::Duration;

use deuteron_protocol::{DatapathId, Epoch, Feed};
use tokio::sync::mpsc;

use super::handle::SessionHandle;
use super::packets::Packets;
use super::sync_limiter::SyncLimiter;
use super::target::Generation;
use crate::compiler::Edits;
use crate::metrics::Metrics;
use crate::pipeline::fail_closed::{FailClosed, Shortfall};
use crate::port_map::PortStates;

pub struct Event {
    pub datapath: DatapathId,
    /// Tells apart two sessions of one switch.
    pub serial: u64,
    pub kind: EventKind,
}

pub enum EventKind {
    Connected(SessionHandle, PortStates),
    Ports(PortStates),
    Confirmed {
        generation: Generation,
        shortfall: Shortfall,
    },
    /// Someone else has changed the switch.
    Drifted,
    /// The switch was read, and these edits, if any, put it right.
    Repaired(Edits),
    /// The switch has another master, with this epoch.
    StaleEpoch(Epoch),
    /// No master before this epoch can change the switch any more.
    Claimed(Epoch),
    Closed,
}

/// What all sessions share.
pub struct SessionContext {
    pub feed: Feed,
    pub events: mpsc::Sender<Event>,
    pub packets: Packets,
    pub drift_grace: Duration,
    pub metrics: Arc<Metrics>,
    pub fail_closed: &'static FailClosed,
    pub sync_limiter: SyncLimiter,
}
