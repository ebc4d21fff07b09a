//! Reports nodes' capacities to Placement, so that Nova's scheduler can honour ports' minimum rates.
//!
//! The leading server reports one hypervisor at a time. It stores nothing, and reads Placement's state at
//! each sync.

mod client;
pub(crate) mod names;
mod providers;

use std::collections::BTreeMap;
use std::time::Duration;

use deuteron_topology::Model;
use tokio::time::{Instant, sleep, sleep_until};

use crate::cloud::Cloud;
use crate::config::PlacementConfig;
use client::{Client, PlacementError};
use providers::Capacity;

/// Between rounds, so that a stream of commits costs little.
const PAUSE: Duration = Duration::from_millis(500);
const SYNCS_PER_ROUND: usize = 20;
const MAX_PAUSE: Duration = Duration::from_secs(30);
const MAX_RETRY: Duration = Duration::from_secs(120);
/// Nova deletes our providers with a hypervisor's, and tells nobody.
const RESYNC_INTERVAL: Duration = Duration::from_secs(1800);

pub(crate) struct Reporter {
    client: Client,
    /// By hypervisor. An empty capacity is kept until it has been reported.
    hypervisors: BTreeMap<String, SyncState>,
}

struct SyncState {
    capacity: Capacity,
    due: Instant,
    retry: Duration,
}

impl SyncState {
    fn now(capacity: Capacity) -> Self {
        Self { capacity, due: Instant::now(), retry: PAUSE }
    }
}

impl Reporter {
    pub fn new(config: PlacementConfig) -> Result<Self, String> {
        Ok(Self { client: Client::new(config)?, hypervisors: BTreeMap::new() })
    }

    /// Safe to drop at any moment.
    pub async fn run(mut self, Cloud { store, mut cluster, .. }: Cloud) {
        let (mut commits, mut pause) = (store.watch(), PAUSE);
        while cluster.view.wait_for(|view| !view.is_follower).await.is_ok() {
            commits.mark_unchanged();
            self.collect_capacities(&store.snapshot());
            pause = match self.sync_due().await {
                Ok(()) => PAUSE,
                Err(error) => {
                    if pause < MAX_PAUSE {
                        tracing::warn!("nodes' capacities wait for Placement: {error}");
                    }
                    MAX_PAUSE.min(pause * 2)
                }
            };
            sleep(pause).await;
            let due = self.hypervisors.values().map(|state| state.due).min();
            tokio::select! {
                changed = commits.changed() => if changed.is_err() { return },
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
            }
        }
    }

    fn collect_capacities(&mut self, model: &Model) {
        let mut capacities = Capacity::all(model);
        for (hypervisor, state) in &mut self.hypervisors {
            let capacity = capacities.remove(hypervisor).unwrap_or_default();
            if capacity != state.capacity {
                *state = SyncState::now(capacity);
            }
        }
        self.hypervisors.extend(
            capacities.into_iter().map(|(hypervisor, capacity)| (hypervisor, SyncState::now(capacity))),
        );
    }

    /// Syncs the hypervisors that have waited longest. It stops if Placement is unavailable.
    async fn sync_due(&mut self) -> Result<(), String> {
        let now = Instant::now();
        for _ in 0..SYNCS_PER_ROUND {
            let due = self.hypervisors.iter_mut().filter(|(_, state)| state.due <= now);
            let Some((hypervisor, state)) = due.min_by_key(|(_, state)| state.due) else { break };
            match state.capacity.publish(&mut self.client, hypervisor).await {
                Ok(()) if state.capacity.is_empty() => {
                    let hypervisor = hypervisor.clone();
                    self.hypervisors.remove(&hypervisor);
                }
                Ok(()) => (state.due, state.retry) = (Instant::now() + RESYNC_INTERVAL, PAUSE),
                Err(PlacementError::Refused(why)) => {
                    if state.retry == PAUSE {
                        tracing::warn!(hypervisor, "cannot yet report a capacity to Placement: {why}");
                    }
                    state.due = Instant::now() + state.retry;
                    state.retry = MAX_RETRY.min(state.retry * 2);
                }
                Err(PlacementError::Unavailable(why)) => {
                    state.due = Instant::now();
                    return Err(why);
                }
            }
        }
        Ok(())
    }
}
