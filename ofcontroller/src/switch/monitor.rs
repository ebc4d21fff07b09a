//! Watches what a switch sends unasked: the reports of its flow monitor, port changes and packet-ins.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use deuteron_openflow::{FlowChange, FlowUpdate, Message, MultipartReply, PacketIn, PortDesc, PortReason};
use tokio::sync::{broadcast, watch};

use crate::compiler::{Edits, Item};

/// A listener that is further behind misses the oldest batches.
const EVENT_QUEUE: usize = 128;

/// Something that happened on a switch.
#[derive(Debug)]
pub enum MonitorEvent {
    Change { change: FlowChange, item: Item, is_ours: bool },
    Port(PortReason, PortDesc),
    Packet(PacketIn),
}

pub type MonitorEvents = broadcast::Receiver<Arc<[MonitorEvent]>>;

/// Sees every message from one switch.
pub(super) struct FlowMonitor {
    message_count: AtomicU64,
    /// Changes whenever someone else changes a flow.
    pub foreign_change: watch::Sender<()>,
    events: broadcast::Sender<Arc<[MonitorEvent]>>,
}

impl FlowMonitor {
    pub fn new() -> Arc<Self> {
        let events = broadcast::Sender::new(EVENT_QUEUE);
        Arc::new(Self { message_count: AtomicU64::new(0), foreign_change: watch::Sender::new(()), events })
    }

    /// Counts the switch's messages, so that a busy switch can be told from a silent one.
    pub fn message_count(&self) -> u64 {
        self.message_count.load(Ordering::Relaxed)
    }

    pub fn subscribe(&self) -> MonitorEvents {
        self.events.subscribe()
    }

    /// Keeps the reports of the flow monitor, and gives back all else.
    pub fn observe(&self, message: Message) -> Option<Message> {
        self.message_count.fetch_add(1, Ordering::Relaxed);
        match &message {
            // An empty one answers the request to monitor.
            Message::MultipartReply { body: MultipartReply::FlowUpdates(updates), .. }
                if !updates.is_empty() =>
            {
                let event = |update: &FlowUpdate| {
                    let FlowUpdate::Other(change, flow) = update else { return None };
                    Some(MonitorEvent::Change {
                        change: *change,
                        item: Item::Flow(flow.clone()),
                        is_ours: false,
                    })
                };
                if updates.iter().any(|update| matches!(update, FlowUpdate::Other(..))) {
                    self.foreign_change.send_replace(());
                    self.publish(|| updates.iter().filter_map(event).collect());
                }
                return None;
            }
            Message::PortStatus { reason, port } => {
                self.publish(|| [MonitorEvent::Port(*reason, port.clone())].into())
            }
            Message::PacketIn(packet) => self.publish(|| [MonitorEvent::Packet(packet.clone())].into()),
            _ => {}
        }
        Some(message)
    }

    /// The switch does not repeat the controller's own edits.
    pub fn observe_own(&self, edits: &Edits) {
        let ours = |change, item: &Item| MonitorEvent::Change { change, item: item.clone(), is_ours: true };
        let deleted = edits.remove.iter().map(|item| ours(FlowChange::Deleted, item));
        if !edits.is_empty() {
            self.publish(|| {
                deleted.chain(edits.add.iter().map(|item| ours(FlowChange::Added, item))).collect()
            });
        }
    }

    fn publish(&self, events: impl FnOnce() -> Arc<[MonitorEvent]>) {
        if self.events.receiver_count() > 0 {
            drop(self.events.send(events()));
        }
    }
}
