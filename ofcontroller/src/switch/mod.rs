//! Connections to switches. Each has its own tasks, so that a slow switch delays no other.

mod admission;
mod bundle;
mod cause;
mod connection;
pub mod direct;
mod drift;
mod dump;
mod error;
mod event;
mod flushes;
mod handle;
mod handshake;
mod inspect;
mod install;
mod monitor;
mod overrides;
mod packets;
mod preparation;
mod role;
mod session;
mod source_model;
mod staging;
mod sync_limiter;
mod target;

use std::sync::Arc;

pub use cause::Compilation;
use deuteron_protocol::SwitchConnection;
pub use drift::DEFAULT_GRACE;
pub use error::SessionError;
pub use event::{Event, EventKind, SessionContext};
pub use handle::SessionHandle;
pub use inspect::Inspector;
pub use monitor::{MonitorEvent, MonitorEvents};
pub use overrides::Override;
pub use packets::Packets;
pub use preparation::Preparation;
pub use target::{Generation, Target};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;

/// Further connections wait at the node port.
const MAX_CONNECTIONS: usize = 65_536;

/// Runs a session for each connection, until dropped.
pub async fn accept(
    mut arrivals: mpsc::Receiver<SwitchConnection<impl AsyncRead + AsyncWrite + Send + 'static>>,
    context: SessionContext,
) {
    let context = Arc::new(context);
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let mut sessions = JoinSet::new();
    for serial in 0.. {
        let Ok(permit) = permits.clone().acquire_owned().await else { return };
        // The sessions outlast the node port, to finish their work as the server stops.
        let Some(arrival) = arrivals.recv().await else {
            return std::future::pending().await;
        };
        let (peer, context) = (arrival.peer, context.clone());
        sessions.spawn(async move {
            let Err(error) = handshake::run(arrival, serial, &context).await;
            tracing::info!(%peer, "an OpenFlow connection ended: {error}");
            drop(permit);
        });
        while sessions.try_join_next().is_some() {}
    }
}
