//! Connections to switches. Each has its own tasks, so that a slow switch delays no other.

mod admission;
mod cause;
mod connection;
pub mod direct;
mod drift;
mod flushes;
mod inspect;
mod install;
mod mastery;
mod origin;
mod packets;
mod preparation;
mod session;
mod staging;
mod turnstile;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use deuteron_openflow::{ErrorCode, FramingError};
use deuteron_protocol::{Arrival, ControllerRole, DatapathId, Epoch, Feed};
use deuteron_topology::{Model, RecordRef};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::JoinSet;

use crate::compiler::{BridgeId, Edits, Override, Program};
use crate::controller::Generation;
use crate::metrics::Metrics;
use crate::pipeline::closed::Shortfall;
use crate::wiring::SeenPorts;
pub use cause::Step;
pub use drift::DEFAULT_GRACE;
pub use inspect::{Inspector, Sighting, Sightings};
pub use packets::Packets;
pub use preparation::Preparation;
pub use session::SessionHandle;
use turnstile::Turnstile;

/// Further connections wait at the node port.
const MAX_CONNECTIONS: usize = 65_536;

#[derive(Clone)]
pub struct Target {
    pub generation: Generation,
    pub mandate: ControllerRole,
    pub program: Program,
    pub overrides: Vec<Override>,
    pub bridge: BridgeId,
    /// The records whose flows the program lacks.
    pub uncompiled: Vec<RecordRef>,
    /// The compiler's model. The very one that gave the program comes with the target's [`Step`].
    pub compiled: watch::Receiver<Model>,
}

/// What a session tells the controller.
pub struct Event {
    pub datapath: DatapathId,
    /// Tells apart two sessions of one switch.
    pub serial: u64,
    pub news: News,
}

pub enum News {
    Connected(SessionHandle, SeenPorts),
    Ports(SeenPorts),
    Confirmed {
        generation: Generation,
        shortfall: Shortfall,
    },
    /// Someone else has changed the switch.
    Drifted,
    /// The switch was read, and these edits, if any, put it right.
    Repaired(Edits),
    /// The switch has another master, with this epoch.
    Outranked(Epoch),
    /// No master before this epoch can change the switch any more.
    Claimed(Epoch),
    Closed,
}

#[derive(Debug, thiserror::Error)]
pub enum SessionError {
    #[error("the connection closed")]
    Closed,
    #[error("the switch was silent for too long; check that ovs-vswitchd runs")]
    Silent,
    #[error("the switch refused a request: {0}")]
    Refused(ErrorCode),
    #[error("{0}")]
    Protocol(&'static str),
    #[error("it is refused: {0}")]
    Unwelcome(String),
    #[error(transparent)]
    Framing(#[from] FramingError),
    #[error(transparent)]
    Encode(#[from] deuteron_openflow::EncodeError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// What all sessions share.
pub struct Commons {
    pub feed: Feed,
    pub events: mpsc::Sender<Event>,
    pub packets: Packets,
    pub drift_grace: Duration,
    pub metrics: Arc<Metrics>,
    pub turnstile: Turnstile,
}

/// Runs a session for each connection, until dropped.
pub async fn accept(
    mut arrivals: mpsc::Receiver<Arrival<impl AsyncRead + AsyncWrite + Send + 'static>>,
    commons: Commons,
) {
    let commons = Arc::new(commons);
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let mut sessions = JoinSet::new();
    for serial in 0.. {
        let Ok(place) = places.clone().acquire_owned().await else { return };
        // The sessions outlast the node port, to finish their work as the server stops.
        let Some(arrival) = arrivals.recv().await else {
            return std::future::pending().await;
        };
        let (peer, commons) = (arrival.peer, commons.clone());
        sessions.spawn(async move {
            let Err(error) = session::run(arrival, serial, &commons).await;
            tracing::info!(%peer, "an OpenFlow connection ended: {error}");
            drop(place);
        });
        while sessions.try_join_next().is_some() {}
    }
}
