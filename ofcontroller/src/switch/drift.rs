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
use super::install::{self, Installer};
use crate::compiler::{Edits, ItemKey};
use crate::pipeline;

/// With [`LONGEST_POLL`], this keeps every repair within 30 seconds.
pub const DEFAULT_GRACE: Duration = Duration::from_secs(15);
const LONGEST_POLL: Duration = Duration::from_secs(10);
const SHORTEST_POLL: Duration = Duration::from_secs(1);

pub(super) struct Guard {
    /// How long a change is left in place.
    grace: Duration,
    is_monitored: bool,
    /// Whether the step at `due` is a repair, and not a poll.
    pub has_suspicion: bool,
    pub due: Instant,
    /// What the last repair could not put right, which would otherwise be news at every poll.
    lasting: BTreeSet<ItemKey>,
}

impl Guard {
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
        let mut guard =
            Self { grace, is_monitored, has_suspicion: false, due: Instant::now(), lasting: BTreeSet::new() };
        guard.rest();
        Ok(guard)
    }

    /// Waits for the next poll.
    pub fn rest(&mut self) {
        self.has_suspicion = false;
        // Scattered, so that switches which connected together are not polled together.
        let share = 0.5 + f64::from(uuid::Uuid::new_v4().as_bytes()[0]) / 512.0;
        self.due = Instant::now() + self.grace.clamp(SHORTEST_POLL, LONGEST_POLL).mul_f64(share);
    }

    pub fn suspect(&mut self) {
        self.has_suspicion = true;
        self.due = Instant::now() + self.grace;
    }

    /// Whether something differs that no monitor would have told of.
    pub async fn poll(
        &mut self,
        connection: &mut Connection,
        installer: &Installer,
    ) -> Result<bool, SessionError> {
        let differing = self.differing(connection, installer).await?;
        self.lasting.retain(|key| differing.contains(key));
        Ok(differing != self.lasting)
    }

    /// Returns the edits that took effect.
    pub async fn repair(
        &mut self,
        connection: &mut Connection,
        installer: &mut Installer,
    ) -> Result<Edits, SessionError> {
        let mut edits = installer.reinstall(connection).await?;
        self.lasting = self.differing(connection, installer).await?;
        for items in [&mut edits.add, &mut edits.remove, &mut edits.overwritten] {
            items.retain(|item| !self.lasting.contains(&item.key()));
        }
        self.rest();
        Ok(edits)
    }

    async fn differing(
        &self,
        connection: &mut Connection,
        installer: &Installer,
    ) -> Result<BTreeSet<ItemKey>, SessionError> {
        let Some(program) = installer.installed() else { return Ok(BTreeSet::new()) };
        let edits = match self.is_monitored {
            true => {
                Edits::between(install::meters_and_groups(connection).await?, installer.meters_and_groups())
            }
            false => program.edits_from(install::held(connection).await?),
        };
        let items = edits.add.iter().chain(&edits.remove);
        Ok(items.map(|item| item.key()).collect())
    }
}
