//! The controller's end of a session.

use std::sync::Arc;

use deuteron_openflow::Message;
use deuteron_protocol::Credential;
use tokio::sync::{mpsc, watch};

use super::cause::{Causes, Compilation};
use super::connection::MessageSender;
use super::inspect::{Inspection, Inspector};
use super::monitor::FlowMonitor;
use super::preparation::Preparation;
use super::target::Target;

/// The session ends when this is dropped.
pub struct SessionHandle {
    pub serial: u64,
    pub credential: Credential,
    target: watch::Sender<Option<Target>>,
    causes: Causes,
    preparations: mpsc::Sender<Preparation>,
    outgoing: MessageSender,
    inspector: Inspector,
}

/// The session's end of a [`SessionHandle`].
pub(super) struct Requests {
    pub target: watch::Receiver<Option<Target>>,
    pub preparations: mpsc::Receiver<Preparation>,
    pub inspections: mpsc::Receiver<Inspection>,
}

impl SessionHandle {
    pub(super) fn new(
        serial: u64,
        credential: Credential,
        causes: Causes,
        outgoing: MessageSender,
        monitor: Arc<FlowMonitor>,
    ) -> (Self, Requests) {
        let ((target, targets), (preparations, to_prepare)) = (watch::channel(None), mpsc::channel(1));
        let (inspector, inspections) = Inspector::new(monitor);
        let handle = Self { serial, credential, target, causes, preparations, outgoing, inspector };
        (handle, Requests { target: targets, preparations: to_prepare, inspections })
    }

    pub fn set_target(&self, target: Target, cause: &Arc<Compilation>) {
        self.target.send_modify(|newest| {
            self.causes.add(cause);
            *newest = Some(target);
        });
    }

    /// A switch that is not keeping up gets the change unprepared.
    pub fn prepare(&self, preparation: Preparation) {
        drop(self.preparations.try_send(preparation));
    }

    /// The switch keeps the flows that it has.
    pub fn clear_target(&self) {
        self.target.send_replace(None);
    }

    /// Drops the messages if the switch is not keeping up, and then returns false.
    pub fn send(&self, messages: &[Message]) -> bool {
        self.outgoing.send(messages)
    }

    pub fn inspector(&self) -> Inspector {
        self.inspector.clone()
    }
}
