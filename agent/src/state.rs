//! What the agent's loops share. Each channel but the outbox holds only the newest value.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use deuteron_protocol::health::NodeHealth;
use deuteron_protocol::{AgentMessage, NodePlan, NodeReport, Throttle};
use deuteron_topology::LogPosition;
use tokio::sync::{Mutex, mpsc, watch};

use crate::appliances::ApplianceChannels;
use crate::directory::Directory;
use crate::wiring::Wiring;

/// `None` until a server has sent one.
pub type Plans = watch::Receiver<Option<NodePlan>>;
/// `None` whenever the agent does not have a complete view of the switch.
pub type Reports = watch::Receiver<Option<Arc<NodeReport>>>;

const CONFIRM_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Shared {
    /// The slots that have lately had a full conntrack zone.
    pub full_slots: watch::Sender<BTreeSet<u16>>,
    pub throttles: watch::Sender<BTreeSet<Throttle>>,
    pub directory: watch::Sender<Directory>,
    /// The number of the last barrier requested. The server answers once it has sent every earlier change.
    pub barrier_requested: watch::Sender<u64>,
    /// The number of the last barrier answered. `None` while no server is connected.
    pub barrier_confirmed: watch::Sender<Option<u64>>,
    /// The last that the server sent.
    pub log_position: watch::Sender<Option<LogPosition>>,
    pub appliances: ApplianceChannels,
    pub wiring: watch::Sender<Wiring>,
    pub health: watch::Sender<NodeHealth>,
    pub outbox: Outbox,
}

/// Messages for the server that the agent follows. A sender waits until that is ready for more.
pub struct Outbox(mpsc::Sender<AgentMessage>, Mutex<mpsc::Receiver<AgentMessage>>);

impl Default for Outbox {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel(1);
        Self(sender, Mutex::new(receiver))
    }
}

impl Outbox {
    pub async fn send(&self, message: AgentMessage) {
        // The receiver lives as long as the sender.
        drop(self.0.send(message).await);
    }

    pub async fn next(&self) -> Option<AgentMessage> {
        self.1.lock().await.recv().await
    }
}

impl Shared {
    pub fn set_health(&self, change: impl FnOnce(&mut NodeHealth)) {
        self.health.send_if_modified(|known| {
            let mut new = known.clone();
            change(&mut new);
            std::mem::replace(known, new.bounded()) != *known
        });
    }

    /// Replaces the throttles of one kind.
    pub fn set_throttles(&self, is_of_kind: impl Fn(&Throttle) -> bool, new: Vec<Throttle>) {
        self.throttles.send_if_modified(|all| {
            let new = all.iter().copied().filter(|it| !is_of_kind(it)).chain(new).collect();
            std::mem::replace(all, new) != *all
        });
    }

    /// Returns once the directory has every change that the server has now, or at once if there is no server.
    pub async fn catch_up(&self) {
        self.barrier_requested.send_modify(|barrier_requested| *barrier_requested += 1);
        let (barrier, mut confirmed) = (*self.barrier_requested.borrow(), self.barrier_confirmed.subscribe());
        let answer = confirmed.wait_for(|confirmed| confirmed.is_none_or(|granted| granted >= barrier));
        drop(tokio::time::timeout(CONFIRM_TIMEOUT, answer).await);
    }
}
