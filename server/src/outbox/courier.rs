//! Carries one destination's messages from the outbox, at least once. Projects take turns, and each
//! one's messages keep their order.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::backlog::Backlog;
use crate::cloud::Cloud;
use crate::cluster::Cluster;
use deuteron_store::{Destination, ENTRIES_PER_READ, Offset, Store, StoredMessage};

/// After a short batch. It gathers messages into batches, and leaves the database to the writes.
const PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_ROUND: Duration = Duration::from_secs(60);
/// How often the outbox is held to its limit while deliveries are slow, and how much one statement drops.
const TRIM_EVERY: Duration = Duration::from_secs(1);
const DROPPED_AT_ONCE: usize = 512;
/// How often the log is reminded of a trouble that goes on.
const REMINDER: Duration = Duration::from_secs(60);

pub(super) trait Recipient: Send {
    const DESTINATION: Destination;
    /// What the log calls its messages.
    const MESSAGES: &str;
    const BATCH: u16;

    /// Adds to `done` what need not be sent again. An error ends the round.
    fn deliver(
        &mut self,
        batch: &[StoredMessage],
        done: &mut Vec<Offset>,
    ) -> impl Future<Output = Result<(), String>> + Send;

    fn is_holding_back(&self) -> bool {
        false
    }

    /// Fails if the round has passed over any message. The next starts again from the oldest.
    fn end_round(&mut self) -> Result<(), String> {
        Ok(())
    }
}

/// One destination's part of the outbox.
struct Outbox {
    store: Store,
    destination: Destination,
    messages: &'static str,
    limit: u64,
    backlog: Mutex<Backlog>,
}

impl Outbox {
    fn backlog(&self) -> MutexGuard<'_, Backlog> {
        self.backlog.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn catch_up(&self) -> Result<(), String> {
        loop {
            let newest = self.backlog().newest;
            let entries = self.store.entries(self.destination, newest).await?;
            let mut backlog = self.backlog();
            // If it was begun anew meanwhile, these would leave a gap.
            if backlog.newest >= newest {
                backlog.add(&entries);
                if entries.len() < ENTRIES_PER_READ {
                    return Ok(());
                }
            }
        }
    }

    async fn trim(&self) -> Result<(), String> {
        self.catch_up().await?;
        let mut dropped = 0;
        loop {
            let excess = self.backlog().excess(self.limit, DROPPED_AT_ONCE);
            if excess.is_empty() {
                break;
            }
            self.store
                .delete_messages(self.destination, excess.iter().map(|it| it.offset).collect(), true)
                .await?;
            excess.iter().for_each(|entry| self.backlog().remove(entry));
            dropped += excess.len();
        }
        if dropped > 0 {
            tracing::error!(
                "the oldest {dropped} undelivered {} of the projects with most are lost, as the outbox is full; \
                 restore delivery, or raise [deuteron] outbox_size_mib",
                self.messages
            );
        }
        Ok(())
    }
}

/// `limit` is in bytes.
pub(super) async fn run<R: Recipient>(Cloud { store, cluster, .. }: Cloud, recipient: R, limit: u64) {
    let outbox = Outbox {
        store,
        destination: R::DESTINATION,
        messages: R::MESSAGES,
        limit,
        backlog: Mutex::default(),
    };
    tokio::select! {
        () = deliver(&outbox, cluster.clone(), recipient) => {}
        () = keep_within_limit(&outbox, &cluster) => {}
    }
}

async fn keep_within_limit(outbox: &Outbox, cluster: &Cluster) {
    let mut commits = outbox.store.watch();
    loop {
        sleep(TRIM_EVERY).await;
        let is_follower = cluster.company.borrow().is_follower;
        // The deliveries report a database that fails.
        let is_done = !is_follower && outbox.trim().await.is_ok();
        if is_done && commits.changed().await.is_err() {
            return;
        }
    }
}

async fn deliver<R: Recipient>(outbox: &Outbox, mut cluster: Cluster, mut recipient: R) {
    let (store, messages) = (&outbox.store, R::MESSAGES);
    let (mut commits, mut pause, mut complained) = (store.watch(), PAUSE, None::<Instant>);
    loop {
        if cluster.company.borrow().is_follower {
            *outbox.backlog() = Backlog::default();
        }
        if cluster.company.wait_for(|company| !company.is_follower).await.is_err() {
            return;
        }
        commits.mark_unchanged();
        let outcome = round(outbox, &cluster, &mut recipient).await;
        match outcome.and(recipient.end_round()) {
            Ok(()) => {
                if complained.take().is_some() {
                    tracing::info!("all {messages} that waited are delivered");
                }
                pause = PAUSE;
                sleep(pause).await;
                if commits.changed().await.is_err() {
                    return;
                }
            }
            Err(trouble) => {
                if complained.is_none_or(|last| last.elapsed() > REMINDER) {
                    tracing::warn!("{messages} wait in the outbox: {trouble}");
                    complained = Some(Instant::now());
                    // A switchover that lost commits gives places out again, which a kept backlog would miss.
                    *outbox.backlog() = Backlog::default();
                }
                pause = LONGEST_PAUSE.min(pause * 2);
                sleep(pause).await;
            }
        }
    }
}

/// Goes through the outbox once, to its end.
async fn round<R: Recipient>(outbox: &Outbox, cluster: &Cluster, recipient: &mut R) -> Result<(), String> {
    let (store, started) = (&outbox.store, Instant::now());
    outbox.backlog().start_round();
    loop {
        outbox.catch_up().await?;
        let entries = outbox.backlog().next_batch(R::BATCH.into());
        if entries.is_empty() {
            return Ok(());
        }
        let batch = store.messages(R::DESTINATION, entries.iter().map(|it| it.offset).collect()).await?;
        let mut done = Vec::new();
        let outcome = recipient.deliver(&batch, &mut done).await;
        if !done.is_empty() {
            store.delete_messages(R::DESTINATION, done.clone(), false).await?;
        }
        let is_gone = |offset| done.contains(&offset) || batch.iter().all(|it| it.offset != offset);
        entries.iter().filter(|it| is_gone(it.offset)).for_each(|entry| outbox.backlog().remove(entry));
        outcome?;
        if entries.len() < R::BATCH.into() {
            sleep(PAUSE).await;
        }
        // What was passed over must have its turn again, even if new messages never cease.
        let is_overdue = recipient.is_holding_back() && started.elapsed() > LONGEST_ROUND;
        if is_overdue || cluster.company.borrow().is_follower {
            return Ok(());
        }
    }
}
