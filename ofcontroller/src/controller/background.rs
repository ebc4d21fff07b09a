//! Runs the compiler's forks on another thread, and readies the switches for what they bring.

use std::panic::resume_unwind;
use std::time::Duration;

use deuteron_topology::Model;
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Instant, timeout};

use super::Controller;
use crate::compiler::{Compiled, FLOWS_IN_A_STEP, Fork, Merge};
use crate::switch::{Generation, Preparation};

/// How long a large change waits for slow switches to be ready: this much, and more for each flow.
const MIN_WAIT: Duration = Duration::from_secs(1);
const WAIT_PER_FLOW: Duration = Duration::from_micros(50);
const MAX_WAIT: Duration = Duration::from_secs(7);

/// A compilation, with all that was known when it began.
#[derive(Clone, Default)]
pub(super) struct Milestone {
    pub generation: Generation,
    pub model: Model,
}

pub(super) struct Background {
    task: JoinHandle<Box<Fork>>,
    /// What is complete once the fork has been merged.
    brings: Milestone,
    has_prepared: bool,
}

/// Waits for the fork to come back. Safe to cancel.
pub(super) async fn returned(background: &mut Option<Background>) -> Box<Fork> {
    let Some(background) = background else { return std::future::pending().await };
    match (&mut background.task).await.map_err(|error| error.try_into_panic()) {
        Ok(fork) => fork,
        Err(Ok(panic)) => resume_unwind(panic),
        // The process is ending.
        Err(Err(_)) => std::future::pending().await,
    }
}

fn run(mut fork: Box<Fork>) -> JoinHandle<Box<Fork>> {
    spawn_blocking(move || {
        fork.run();
        fork
    })
}

/// Freeing many flows takes a while.
fn drop_elsewhere(large: impl Send + 'static) {
    spawn_blocking(move || drop(large));
}

impl Controller {
    /// Call this after each of the scheduler's steps.
    pub(super) fn start_background(&mut self, now: Instant) {
        if !self.scheduler.has_fork() {
            self.background = None;
        }
        let reached = Milestone { generation: self.generation, model: self.scheduler.newest().clone() };
        if self.scheduler.is_complete() {
            self.complete = reached;
        } else if let Some(fork) = self.scheduler.fork(&self.compiler, now) {
            self.background = Some(Background { task: run(fork), brings: reached, has_prepared: false });
        }
    }

    /// Returns what the fork did, if it is the compiler now.
    pub(super) fn merge_fork(&mut self, fork: Box<Fork>, now: Instant) -> Option<Compiled> {
        let mut background = self.background.take()?;
        if !std::mem::replace(&mut background.has_prepared, true) && fork.edits() > FLOWS_IN_A_STEP {
            self.background = Some(Background { task: self.prepare(fork, now), ..background });
            return None;
        }
        match self.scheduler.merge(&mut self.compiler, fork, now) {
            Merge::Done { compiled, former } => {
                drop_elsewhere(former);
                self.complete = background.brings;
                return Some(compiled);
            }
            Merge::Behind(fork) => self.background = Some(Background { task: run(fork), ..background }),
            Merge::Refused(fork) => drop_elsewhere(fork),
        }
        None
    }

    /// Gives the fork back when the switches are ready.
    fn prepare(&self, fork: Box<Fork>, now: Instant) -> JoinHandle<Box<Fork>> {
        let (ready, mut all_ready) = mpsc::channel(1);
        for (bridge, before, after) in fork.changes() {
            if let Some(switch) = self.bridges.own(bridge).filter(|switch| !switch.has_stalled(now)) {
                switch.session.prepare(Preparation { before, after, ready: ready.clone() });
            }
        }
        let flows = u32::try_from(fork.edits()).unwrap_or(u32::MAX);
        tokio::spawn(async move {
            _ = timeout(MAX_WAIT.min(MIN_WAIT + WAIT_PER_FLOW * flows), all_ready.recv()).await;
            fork
        })
    }
}
