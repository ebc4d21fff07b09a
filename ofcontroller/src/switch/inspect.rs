//! Asking a session about its switch, and listening to what the switch says unasked.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use deuteron_openflow::{
    FlowChange, FlowFilter, FlowStats, FlowUpdate, Message, MultipartReply, MultipartRequest, PacketIn,
    PortDesc, PortReason,
};
use tokio::sync::{broadcast, mpsc, oneshot, watch};
use tokio::time::timeout;

use super::SessionError;
use super::connection::Connection;
use crate::compiler::{Cookie, Edits, Item};

/// An inspection fails when the switch has said nothing at all for this long.
pub(super) const SILENCE: Duration = Duration::from_secs(8);
/// It waits this many times as long for a switch that is busy answering.
const MAX_WAITS: u32 = 8;
/// A listener that is further behind misses the oldest batches.
const SIGHTING_QUEUE: usize = 128;

pub(super) type Answer<T> = oneshot::Sender<Result<T, SessionError>>;

pub(super) enum Inspection {
    Dump(MultipartRequest, Answer<Vec<MultipartReply>>),
    Drift(Answer<Edits>),
    Resync(Answer<Edits>),
    Refusals(Answer<BTreeMap<Cookie, String>>),
}

/// Something that happened on a switch.
#[derive(Debug)]
pub enum Sighting {
    Change { change: FlowChange, item: Item, is_ours: bool },
    Port(PortReason, PortDesc),
    Packet(PacketIn),
}

pub type Sightings = broadcast::Receiver<Arc<[Sighting]>>;

/// Hears every message from one switch.
pub(super) struct Ear {
    heard: AtomicU64,
    /// Changes whenever someone else changes a flow.
    pub disturbed: watch::Sender<()>,
    sightings: broadcast::Sender<Arc<[Sighting]>>,
}

impl Ear {
    pub fn new() -> Arc<Self> {
        let sightings = broadcast::Sender::new(SIGHTING_QUEUE);
        Arc::new(Self { heard: AtomicU64::new(0), disturbed: watch::Sender::new(()), sightings })
    }

    /// Keeps the reports of the flow monitor, and gives back all else.
    pub fn hear(&self, message: Message) -> Option<Message> {
        self.heard.fetch_add(1, Ordering::Relaxed);
        match &message {
            // An empty one answers the request to monitor.
            Message::MultipartReply { body: MultipartReply::FlowUpdates(updates), .. }
                if !updates.is_empty() =>
            {
                let sighting = |update: &FlowUpdate| {
                    let FlowUpdate::Other(change, flow) = update else { return None };
                    Some(Sighting::Change { change: *change, item: Item::Flow(flow.clone()), is_ours: false })
                };
                if updates.iter().any(|update| matches!(update, FlowUpdate::Other(..))) {
                    self.disturbed.send_replace(());
                    self.pass_on(|| updates.iter().filter_map(sighting).collect());
                }
                return None;
            }
            Message::PortStatus { reason, port } => {
                self.pass_on(|| [Sighting::Port(*reason, port.clone())].into())
            }
            Message::PacketIn(packet) => self.pass_on(|| [Sighting::Packet(packet.clone())].into()),
            _ => {}
        }
        Some(message)
    }

    /// The switch does not repeat the controller's own edits.
    pub fn hear_own(&self, edits: &Edits) {
        let ours = |change, item: &Item| Sighting::Change { change, item: item.clone(), is_ours: true };
        let deleted = edits.remove.iter().map(|item| ours(FlowChange::Deleted, item));
        if !edits.is_empty() {
            self.pass_on(|| {
                deleted.chain(edits.add.iter().map(|item| ours(FlowChange::Added, item))).collect()
            });
        }
    }

    fn pass_on(&self, sightings: impl FnOnce() -> Arc<[Sighting]>) {
        if self.sightings.receiver_count() > 0 {
            drop(self.sightings.send(sightings()));
        }
    }
}

/// Reads what a switch really holds, once it has been sent its newest target.
#[derive(Clone)]
pub struct Inspector {
    inspections: mpsc::Sender<Inspection>,
    ear: Arc<Ear>,
}

impl Inspector {
    pub(super) fn new(ear: Arc<Ear>) -> (Self, mpsc::Receiver<Inspection>) {
        let (inspections, receiver) = mpsc::channel(4);
        (Self { inspections, ear }, receiver)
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

    pub fn sightings(&self) -> Sightings {
        self.ear.sightings.subscribe()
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
            let heard = self.ear.heard.load(Ordering::Relaxed);
            match timeout(SILENCE, &mut exchange).await {
                Ok(answer) => return answer.unwrap_or(Err(SessionError::Closed)),
                Err(_) if self.ear.heard.load(Ordering::Relaxed) == heard => break,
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
