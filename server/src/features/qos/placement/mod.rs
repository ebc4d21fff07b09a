//! Keeps nodes' capacities in Placement, where Nova's scheduler finds room for ports' guarantees.
//!
//! One server reports, for one hypervisor at a time. It stores nothing: each visit reads what Placement has.

mod client;
pub(crate) mod names;
mod providers;

use std::collections::BTreeMap;
use std::time::Duration;

use deuteron_topology::Model;
use tokio::time::{Instant, sleep, sleep_until};

use crate::cloud::Cloud;
use crate::config::PlacementConfig;
use client::{Client, Trouble};
use providers::Offer;

/// Between rounds, so that a stream of commits costs little.
const PAUSE: Duration = Duration::from_millis(500);
const VISITS_A_ROUND: usize = 20;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const LONGEST_RETRY: Duration = Duration::from_secs(120);
/// Nova deletes our providers with a hypervisor's, and tells nobody.
const REVISIT: Duration = Duration::from_secs(1800);

pub(crate) struct Reporter {
    client: Client,
    /// By hypervisor. An empty offer stays until Placement has heard of it.
    visits: BTreeMap<String, Visit>,
}

struct Visit {
    offer: Offer,
    due: Instant,
    retry: Duration,
}

impl Visit {
    fn now(offer: Offer) -> Self {
        Self { offer, due: Instant::now(), retry: PAUSE }
    }
}

impl Reporter {
    pub fn new(config: PlacementConfig) -> Result<Self, String> {
        Ok(Self { client: Client::new(config)?, visits: BTreeMap::new() })
    }

    /// Safe to drop at any moment.
    pub async fn run(mut self, Cloud { store, mut cluster, .. }: Cloud) {
        let (mut commits, mut pause) = (store.watch(), PAUSE);
        while cluster.view.wait_for(|view| !view.is_follower).await.is_ok() {
            commits.mark_unchanged();
            self.survey(&store.snapshot());
            pause = match self.round().await {
                Ok(()) => PAUSE,
                Err(trouble) => {
                    if pause < LONGEST_PAUSE {
                        tracing::warn!("nodes' capacities wait for Placement: {trouble}");
                    }
                    LONGEST_PAUSE.min(pause * 2)
                }
            };
            sleep(pause).await;
            let due = self.visits.values().map(|visit| visit.due).min();
            tokio::select! {
                changed = commits.changed() => if changed.is_err() { return },
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
            }
        }
    }

    fn survey(&mut self, model: &Model) {
        let mut offers = Offer::all(model);
        for (hypervisor, visit) in &mut self.visits {
            let offer = offers.remove(hypervisor).unwrap_or_default();
            if offer != visit.offer {
                *visit = Visit::now(offer);
            }
        }
        self.visits.extend(offers.into_iter().map(|(hypervisor, offer)| (hypervisor, Visit::now(offer))));
    }

    /// Visits those that have waited longest. It ends at the first trouble that all would have.
    async fn round(&mut self) -> Result<(), String> {
        let now = Instant::now();
        for _ in 0..VISITS_A_ROUND {
            let due = self.visits.iter_mut().filter(|(_, visit)| visit.due <= now);
            let Some((hypervisor, visit)) = due.min_by_key(|(_, visit)| visit.due) else { break };
            match visit.offer.publish(&mut self.client, hypervisor).await {
                Ok(()) if visit.offer.is_empty() => {
                    let hypervisor = hypervisor.clone();
                    self.visits.remove(&hypervisor);
                }
                Ok(()) => (visit.due, visit.retry) = (Instant::now() + REVISIT, PAUSE),
                Err(Trouble::Refused(why)) => {
                    if visit.retry == PAUSE {
                        tracing::warn!(hypervisor, "cannot yet report a capacity to Placement: {why}");
                    }
                    visit.due = Instant::now() + visit.retry;
                    visit.retry = LONGEST_RETRY.min(visit.retry * 2);
                }
                Err(Trouble::Away(why)) => {
                    visit.due = Instant::now();
                    return Err(why);
                }
            }
        }
        Ok(())
    }
}
