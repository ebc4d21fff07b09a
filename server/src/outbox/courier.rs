//! Carries one destination's messages from the outbox, oldest first and at least once.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::cloud::Cloud;
use crate::cluster::Cluster;
use crate::store::{Destination, Place, Store, Waiting};

/// After a short batch. It gathers messages into batches, and leaves the database to the writes.
const PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_ROUND: Duration = Duration::from_secs(60);
/// How often the log is reminded of a trouble that goes on.
const REMINDER: Duration = Duration::from_secs(60);

pub(super) trait Recipient: Send {
    const DESTINATION: Destination;
    const BATCH: u16;

    /// Adds to `done` what need not be sent again. An error ends the round.
    fn deliver(
        &mut self,
        batch: &[Waiting],
        done: &mut Vec<Place>,
    ) -> impl Future<Output = Result<(), String>> + Send;

    fn is_holding_back(&self) -> bool {
        false
    }

    /// Fails if the round has passed over any message. The next starts again from the oldest.
    fn end_round(&mut self) -> Result<(), String> {
        Ok(())
    }
}

pub(super) async fn run<R: Recipient>(Cloud { store, mut cluster, .. }: Cloud, mut recipient: R) {
    let messages = R::DESTINATION.messages();
    let (mut commits, mut pause, mut complained) = (store.watch(), PAUSE, None::<Instant>);
    loop {
        if cluster.company.wait_for(|company| !company.is_follower).await.is_err() {
            return;
        }
        commits.mark_unchanged();
        let outcome = round(&store, &cluster, &mut recipient).await;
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
                }
                pause = LONGEST_PAUSE.min(pause * 2);
                sleep(pause).await;
            }
        }
    }
}

/// Goes through the outbox once, to its end.
async fn round<R: Recipient>(store: &Store, cluster: &Cluster, recipient: &mut R) -> Result<(), String> {
    let (mut after, started) = (None, Instant::now());
    loop {
        let batch = store.waiting(R::DESTINATION, after, R::BATCH).await?;
        let Some(last) = batch.last() else { return Ok(()) };
        after = Some(last.place);
        let mut done = Vec::new();
        let outcome = recipient.deliver(&batch, &mut done).await;
        if !done.is_empty() {
            store.forget(R::DESTINATION, done).await?;
        }
        outcome?;
        if batch.len() < R::BATCH.into() {
            sleep(PAUSE).await;
        }
        // What was passed over must have its turn again, even if new messages never cease.
        let is_overdue = recipient.is_holding_back() && started.elapsed() > LONGEST_ROUND;
        if is_overdue || cluster.company.borrow().is_follower {
            return Ok(());
        }
    }
}
