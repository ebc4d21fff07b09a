//! Readies a switch for a large change, in steps so short that other changes hardly wait.

use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Instant, sleep_until};

use super::SessionError;
use super::connection::Connection;
use super::staging::{self, FlowEdit};
use crate::compiler::{Dormant, FLOWS_IN_A_STEP, Item, Program};

/// For a change that does not come after all. A switch itself drops a bundle that is idle for 10 seconds.
const TIMEOUT: Duration = Duration::from_secs(7);

/// A change may concern a thousand switches, and the other cores are for small ones.
static COMPARING: Semaphore = Semaphore::const_new(1);

/// A change that is about to become part of the target.
pub struct Preparation {
    pub before: Program,
    pub after: Program,
    /// Is dropped when the switch is ready, and closed when nobody waits for that any more.
    pub ready: mpsc::Sender<Infallible>,
}

#[derive(Default)]
pub(super) struct Preparer {
    pub dormant: Dormant,
    comparison: Option<JoinHandle<Vec<FlowEdit>>>,
    /// The last is sent first.
    unsent: Vec<FlowEdit>,
    ready: Option<mpsc::Sender<Infallible>>,
    expires: Option<Instant>,
}

impl Preparer {
    pub async fn begin(
        &mut self,
        connection: &mut Connection,
        next: Preparation,
    ) -> Result<(), SessionError> {
        let Preparation { before, after, ready } = next;
        self.dormant.expect(&after);
        (self.unsent, self.expires) = (Vec::new(), None);
        let awaited = self.ready.insert(ready).downgrade();
        self.comparison = Some(tokio::spawn(async move {
            let _turn = COMPARING.acquire().await;
            if awaited.upgrade().is_none_or(|ready| ready.is_closed()) {
                return Vec::new();
            }
            spawn_blocking(move || live_edits(&before, &after)).await.unwrap_or_default()
        }));
        staging::discard(connection).await
    }

    /// Waits until there is a step to take. Safe to cancel.
    pub async fn due(&mut self) {
        if self.ready.as_ref().is_some_and(mpsc::Sender::is_closed) {
            (self.comparison, self.unsent) = (None, Vec::new());
        }
        if !self.unsent.is_empty() || self.dormant.has_work() {
            return;
        }
        if let Some(comparison) = &mut self.comparison {
            self.unsent = comparison.await.unwrap_or_default();
            self.comparison = None;
            if !self.unsent.is_empty() {
                return;
            }
        }
        if self.ready.take().is_some() {
            self.expires = Some(Instant::now() + TIMEOUT);
        }
        match self.expires {
            Some(expires) => sleep_until(expires).await,
            None => std::future::pending().await,
        }
    }

    /// Says whether the dormant flows have changed.
    pub async fn step(&mut self, connection: &mut Connection) -> Result<bool, SessionError> {
        if !self.unsent.is_empty() {
            let mut edits = self.unsent.split_off(self.unsent.len().saturating_sub(FLOWS_IN_A_STEP));
            edits.reverse();
            if !staging::add(connection, &edits).await? {
                self.unsent = Vec::new();
            }
            self.expires = Some(Instant::now() + TIMEOUT);
            return Ok(false);
        }
        if self.expires.take_if(|expires| *expires <= Instant::now()).is_some() {
            self.dormant.give_up();
            staging::discard(connection).await?;
        }
        let has_work = self.dormant.has_work();
        self.dormant.step();
        Ok(has_work)
    }
}

/// The edits that must take effect at once, last first.
fn live_edits(before: &Program, after: &Program) -> Vec<FlowEdit> {
    let edits =
        after.without_lists_missing_from(before).edits_since(&before.without_lists_missing_from(after));
    let flow = |item| if let Item::Flow(flow) = item { Some(flow) } else { None };
    let added = edits.add.into_iter().filter_map(flow).map(FlowEdit::Add);
    let edits = Vec::from_iter(added.chain(edits.remove.into_iter().filter_map(flow).map(FlowEdit::Remove)));
    if edits.len() > FLOWS_IN_A_STEP { edits } else { Vec::new() }
}
