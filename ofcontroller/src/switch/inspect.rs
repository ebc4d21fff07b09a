//! Asks a session what its switch holds.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use deuteron_openflow::{FlowFilter, FlowStats, MultipartReply, MultipartRequest};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::connection::Connection;
use super::error::SessionError;
use super::monitor::{FlowMonitor, MonitorEvents};
use crate::compiler::{Cookie, Edits};

/// An inspection fails when the switch has said nothing at all for this long.
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(8);
/// It waits this many times as long for a switch that is busy answering.
const MAX_WAITS: u32 = 8;
pub(super) type Answer<T> = oneshot::Sender<Result<T, SessionError>>;

pub(super) enum Inspection {
    Dump(MultipartRequest, Answer<Vec<MultipartReply>>),
    Drift(Answer<Edits>),
    Resync(Answer<Edits>),
    Refusals(Answer<BTreeMap<Cookie, String>>),
}

/// Reads what a switch really holds, once it has been sent its newest target.
#[derive(Clone)]
pub struct Inspector {
    inspections: mpsc::Sender<Inspection>,
    monitor: Arc<FlowMonitor>,
}

impl Inspector {
    pub(super) fn new(monitor: Arc<FlowMonitor>) -> (Self, mpsc::Receiver<Inspection>) {
        let (inspections, receiver) = mpsc::channel(4);
        (Self { inspections, monitor }, receiver)
    }

    pub async fn dump(&self, request: MultipartRequest) -> Result<Vec<MultipartReply>, SessionError> {
        self.ask(|answer| Inspection::Dump(request, answer)).await
    }

    pub async fn flows(&self, filter: FlowFilter) -> Result<Vec<FlowStats>, SessionError> {
        Ok(listed!(self.dump(MultipartRequest::Flow(filter)).await?, Flow))
    }

    /// The edits that would make the switch hold its target.
    pub async fn drift(&self) -> Result<Edits, SessionError> {
        self.ask(Inspection::Drift).await
    }

    /// Makes those edits now, and returns the ones that took effect.
    pub async fn resync(&self) -> Result<Edits, SessionError> {
        self.ask(Inspection::Resync).await
    }

    /// The switch's reason for each cookie of which it refused a flow.
    pub async fn refusals(&self) -> Result<BTreeMap<Cookie, String>, SessionError> {
        self.ask(Inspection::Refusals).await
    }

    pub fn monitor(&self) -> MonitorEvents {
        self.monitor.subscribe()
    }

    /// Returns when the connection has ended.
    pub async fn closed(&self) {
        self.inspections.closed().await;
    }

    async fn ask<T>(&self, inspection: impl FnOnce(Answer<T>) -> Inspection) -> Result<T, SessionError> {
        let (sender, answer) = oneshot::channel();
        let mut exchange = pin!(async {
            self.inspections.send(inspection(sender)).await.ok()?;
            answer.await.ok()
        });
        for _ in 0..MAX_WAITS {
            let message_count = self.monitor.message_count();
            match timeout(IDLE_TIMEOUT, &mut exchange).await {
                Ok(answer) => return answer.unwrap_or(Err(SessionError::Closed)),
                Err(_) if self.monitor.message_count() == message_count => break,
                Err(_) => {}
            }
        }
        Err(SessionError::Silent)
    }
}

/// A request that the switch refuses fails the asker, and not the session.
pub(super) async fn answer_dump(
    connection: &mut Connection,
    request: MultipartRequest,
    answer: Answer<Vec<MultipartReply>>,
) -> Result<(), SessionError> {
    if !answer.is_closed() {
        match connection.dump(request).await {
            outcome @ (Ok(_) | Err(SessionError::Refused(_) | SessionError::Encode(_))) => {
                drop(answer.send(outcome))
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
