//! Delivers one destination's messages from the outbox, at least once. Projects are served round-robin, and
//! each project's messages keep their order.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::backlog::Backlog;
use crate::cloud::Cloud;
use crate::cluster::Cluster;
use deuteron_store::{Destination, ENTRIES_PER_READ, Offset, Store, StoredMessage};

/// After a short batch. It gathers messages into batches, and leaves the database to the writes.
const PAUSE: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(5);
const MAX_ROUND_TIME: Duration = Duration::from_secs(60);
/// How often the outbox is held to its limit while deliveries are slow, and how much one statement drops.
const TRIM_EVERY: Duration = Duration::from_secs(1);
const MAX_DROPPED_PER_STATEMENT: usize = 512;
/// How often a lasting failure is logged again.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub(super) trait Sink: Send {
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

/// Why a destination does not take its messages, if this server is the one that tries.
pub(super) type Refusal = watch::Sender<Option<String>>;

/// One destination's part of the outbox.
struct Outbox {
    store: Store,
    destination: Destination,
    messages: &'static str,
    limit: u64,
    backlog: Mutex<Backlog>,
    refusal: Refusal,
}

impl Outbox {
    fn backlog(&self) -> MutexGuard<'_, Backlog> {
        self.backlog.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn note_refusal(&self, error: &str) {
        self.refusal.send_replace(Some(error.to_owned()));
    }

    async fn catch_up(&self) -> Result<(), String> {
        loop {
            let newest = self.backlog().newest;
            let entries = self.store.entries(self.destination, newest).await?;
            let mut backlog = self.backlog();
            // If the backlog was reset in the meantime, these entries would leave a gap.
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
            let excess = self.backlog().excess(self.limit, MAX_DROPPED_PER_STATEMENT);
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
pub(super) async fn run<R: Sink>(Cloud { store, cluster, .. }: Cloud, sink: R, limit: u64, refusal: Refusal) {
    let outbox = Outbox {
        store,
        destination: R::DESTINATION,
        messages: R::MESSAGES,
        limit,
        backlog: Mutex::default(),
        refusal,
    };
    tokio::select! {
        () = deliver(&outbox, cluster.clone(), sink) => {}
        () = keep_within_limit(&outbox, &cluster) => {}
    }
}

async fn keep_within_limit(outbox: &Outbox, cluster: &Cluster) {
    let mut commits = outbox.store.watch();
    loop {
        sleep(TRIM_EVERY).await;
        let is_follower = cluster.view.borrow().is_follower;
        // The deliveries report a database that fails.
        let is_done = !is_follower && outbox.trim().await.is_ok();
        if is_done && commits.changed().await.is_err() {
            return;
        }
    }
}

async fn deliver<R: Sink>(outbox: &Outbox, mut cluster: Cluster, mut sink: R) {
    let (store, messages) = (&outbox.store, R::MESSAGES);
    let (mut commits, mut pause, mut last_warning) = (store.watch(), PAUSE, None::<Instant>);
    loop {
        if cluster.view.borrow().is_follower {
            *outbox.backlog() = Backlog::default();
            outbox.refusal.send_replace(None);
        }
        if cluster.view.wait_for(|view| !view.is_follower).await.is_err() {
            return;
        }
        commits.mark_unchanged();
        let outcome = round(outbox, &cluster, &mut sink).await;
        match outcome.and(sink.end_round().inspect_err(|error| outbox.note_refusal(error))) {
            Ok(()) => {
                outbox.refusal.send_replace(None);
                if last_warning.take().is_some() {
                    tracing::info!("all {messages} that waited are delivered");
                }
                pause = PAUSE;
                sleep(pause).await;
                if commits.changed().await.is_err() {
                    return;
                }
            }
            Err(error) => {
                if last_warning.is_none_or(|last| last.elapsed() > WARNING_INTERVAL) {
                    tracing::warn!("{messages} wait in the outbox: {error}");
                    last_warning = Some(Instant::now());
                    // After a switchover that lost commits, offsets are reused, and the old backlog would
                    // skip them.
                    *outbox.backlog() = Backlog::default();
                }
                pause = MAX_BACKOFF.min(pause * 2);
                sleep(pause).await;
            }
        }
    }
}

/// Goes through the outbox once, to its end.
async fn round<R: Sink>(outbox: &Outbox, cluster: &Cluster, sink: &mut R) -> Result<(), String> {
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
        let outcome = sink.deliver(&batch, &mut done).await.inspect_err(|error| outbox.note_refusal(error));
        if !done.is_empty() {
            store.delete_messages(R::DESTINATION, done.clone(), false).await?;
        }
        let is_gone = |offset| done.contains(&offset) || batch.iter().all(|it| it.offset != offset);
        entries.iter().filter(|it| is_gone(it.offset)).for_each(|entry| outbox.backlog().remove(entry));
        outcome?;
        if entries.len() < R::BATCH.into() {
            sleep(PAUSE).await;
        }
        // End the round so that skipped messages are retried, even if new ones never stop coming.
        let is_overdue = sink.is_holding_back() && started.elapsed() > MAX_ROUND_TIME;
        if is_overdue || cluster.view.borrow().is_follower {
            return Ok(());
        }
    }
}
