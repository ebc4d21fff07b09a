//! Waiting until the switches hold all that has been written.

use std::time::Duration;

use deuteron_protocol::{Confirmed, DatapathId, NodeReport};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::{Error, Operator};
use crate::controller::Controller;
use crate::switch::Generation;

const MAX_WAIT: Duration = Duration::from_secs(600);
/// Further callers get the current state at once, without waiting.
const MAX_WAITERS: usize = 1024;

#[derive(Debug, Serialize, Deserialize)]
pub struct Synchronised {
    pub confirmed: bool,
    /// This server's bridges that have not confirmed, as `NODE BRIDGE`.
    pub late: Vec<String>,
}

pub(in crate::controller) struct Waiter {
    generation: Generation,
    late: Vec<DatapathId>,
    deadline: Instant,
    answer: oneshot::Sender<Synchronised>,
}

impl Operator {
    /// Returns once every connected bridge has confirmed what was written before the call.
    pub async fn synchronise(&self, timeout: Duration) -> Result<Synchronised, Error> {
        let (answer, answered) = oneshot::channel();
        self.change(move |controller| {
            let has_room = controller.waiters.len() < MAX_WAITERS;
            let deadline = Instant::now() + if has_room { timeout.min(MAX_WAIT) } else { Duration::ZERO };
            let late = controller.bridges.behind().map(|(datapath, _)| datapath).collect();
            controller.waiters.push(Waiter { generation: controller.generation, late, deadline, answer });
            Ok(())
        })
        .await?;
        answered.await.map_err(|_| Error::Stopped)
    }
}

impl Controller {
    /// Returns when the next of the others gives up.
    pub(in crate::controller) fn answer_waiters(&mut self, now: Instant) -> Option<Instant> {
        for mut waiter in std::mem::take(&mut self.waiters) {
            let generation = waiter.generation;
            let is_late = |datapath: &DatapathId| self.bridges.is_late(*datapath, generation);
            while waiter.late.pop_if(|datapath| !is_late(datapath)).is_some() {}
            let confirmed = waiter.late.is_empty()
                && self.leases.have_others_confirmed(Confirmed::at(generation.revision));
            if confirmed || waiter.deadline <= now {
                let late = waiter.late.into_iter().filter(is_late);
                let mut late: Vec<_> = late.filter_map(|datapath| self.name_of(datapath)).collect();
                late.sort();
                drop(waiter.answer.send(Synchronised { confirmed, late }));
            } else if !waiter.answer.is_closed() {
                self.waiters.push(waiter);
            }
        }
        self.waiters.iter().map(|waiter| waiter.deadline).min()
    }

    fn name_of(&self, datapath: DatapathId) -> Option<String> {
        let report = self.reports.referrers::<NodeReport>(datapath).next()?;
        let bridge = report.bridges.iter().find(|bridge| bridge.datapath_id == datapath)?;
        Some(format!("{} {}", report.host, bridge.name))
    }
}
