//! Notices what someone else changed on a switch, and repairs it.
//!
//! The switch's flow monitor says when a flow changes, so flows are read only after one has.
//! Meters and groups have no monitor, but are few, and are read on a timer.

use std::collections::BTreeSet;
use std::time::Duration;

use deuteron_openflow::MultipartRequest;
use tokio::time::Instant;

use super::SessionError;
use super::connection::Connection;
use super::dump;
use super::install::Installer;
use crate::compiler::{Edits, ItemKey};
use crate::pipeline;

/// With [`MAX_POLL`], this keeps every repair within 30 seconds.
pub const DEFAULT_GRACE: Duration = Duration::from_secs(15);
const MAX_POLL: Duration = Duration::from_secs(10);
const MIN_POLL: Duration = Duration::from_secs(1);

pub(super) struct DriftDetector {
    /// How long a change is left in place.
    grace: Duration,
    is_monitored: bool,
    /// Whether the step at `due` is a repair, and not a poll.
    pub is_repair_pending: bool,
    pub due: Instant,
    /// What the last repair could not put right, which would otherwise be reported at every poll.
    unrepairable: BTreeSet<ItemKey>,
}

impl DriftDetector {
    /// Call this before the switch's flows are first read, so that no change falls in between.
    pub async fn start(connection: &mut Connection, grace: Duration) -> Result<Self, SessionError> {
        // What the switch learns comes and goes at the pace of guests.
        let tables = (0..u8::MAX - 1).filter(|&table| !pipeline::is_learned_table(table)).collect();
        let is_monitored = match connection.dump(MultipartRequest::FlowMonitor(tables)).await {
            Ok(_) => true,
            Err(SessionError::Refused(code)) => {
                tracing::warn!("the switch has no flow monitor ({code}), so all its flows will be polled");
                false
            }
            Err(error) => return Err(error),
        };
        let mut drift = Self {
            grace,
            is_monitored,
            is_repair_pending: false,
            due: Instant::now(),
            unrepairable: BTreeSet::new(),
        };
        drift.schedule_poll();
        Ok(drift)
    }

    pub fn schedule_poll(&mut self) {
        self.is_repair_pending = false;
        // Scattered, so that switches which connected together are not polled together.
        let share = 0.5 + f64::from(uuid::Uuid::new_v4().as_bytes()[0]) / 512.0;
        self.due = Instant::now() + self.grace.clamp(MIN_POLL, MAX_POLL).mul_f64(share);
    }

    pub fn schedule_repair(&mut self) {
        self.is_repair_pending = true;
        self.due = Instant::now() + self.grace;
    }

    /// Whether something differs that no monitor would have reported.
    pub async fn poll(
        &mut self,
        connection: &mut Connection,
        installer: &Installer,
    ) -> Result<bool, SessionError> {
        let differing = self.differing(connection, installer).await?;
        self.unrepairable.retain(|key| differing.contains(key));
        Ok(differing != self.unrepairable)
    }

    /// Returns the edits that took effect.
    pub async fn repair(
        &mut self,
        connection: &mut Connection,
        installer: &mut Installer,
    ) -> Result<Edits, SessionError> {
        let mut edits = installer.reinstall(connection).await?;
        self.unrepairable = self.differing(connection, installer).await?;
        for items in [&mut edits.add, &mut edits.remove, &mut edits.overwritten] {
            items.retain(|item| !self.unrepairable.contains(&item.key()));
        }
        self.schedule_poll();
        Ok(edits)
    }

    async fn differing(
        &self,
        connection: &mut Connection,
        installer: &Installer,
    ) -> Result<BTreeSet<ItemKey>, SessionError> {
        let Some(program) = installer.installed() else { return Ok(BTreeSet::new()) };
        let edits = match self.is_monitored {
            true => Edits::between(dump::meters_and_groups(connection).await?, installer.meters_and_groups()),
            false => program.edits_from(dump::held(connection).await?),
        };
        let items = edits.add.iter().chain(&edits.remove);
        Ok(items.map(|item| item.key()).collect())
    }
}
