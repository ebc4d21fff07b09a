//! Locks the head on Galera, where a row lock does not reach the other members.
//!
//! Galera would let two writers work at once, and then fail the later commit. So writers use a ticket lock in
//! the table `turns`: each commits a ticket, and waits until that is the oldest. Its commit deletes the
//! ticket. Galera accepts only one of two concurrent changes to a row, so the commit fails if the ticket has
//! been revoked or replaced.

use std::time::Duration;

use deuteron_topology::LogPosition;
use tokio::time::{Instant, sleep};

use super::Database;
use crate::error::Fallible;
use crate::sql::mysql::retry_on_conflict;
use crate::sql::statement::Statement;
use crate::sql::timeouts::{IDLE_TRANSACTION_TIMEOUT, LOCK_TIMEOUT};

/// The lock is held one second longer for each this many rows.
const ROWS_PER_SECOND: usize = 1_000;
/// At most this much of the time between two polls counts as waiting, because a stalled cluster also stalled
/// the holder.
const MAX_POLL_GAP: Duration = Duration::from_millis(250);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(1);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(50);

pub(crate) struct TicketLock {
    token: i64,
    /// The table may have a ticket with this token.
    pub is_queued: bool,
    /// The ticket that was last seen to be the oldest, and for how long it has been.
    first: (i64, Duration),
}

impl TicketLock {
    pub fn new() -> Self {
        Self { token: rand::random_range(1..i64::MAX), is_queued: false, first: Default::default() }
    }

    /// The statement that releases the lock. A commit must include it.
    pub fn unlock_statement(&self) -> Option<Statement<'static>> {
        self.is_queued.then(|| Statement::new("DELETE FROM turns WHERE token = ?").number(self.token))
    }
}

impl Database {
    /// Begins a transaction that holds the head on every member.
    pub(crate) async fn lock_with_ticket(&mut self) -> Fallible<LogPosition> {
        loop {
            retry_on_conflict!(self.join_queue().await)?;
            if let Some(head) = retry_on_conflict!(self.lock_when_first().await)? {
                return Ok(head);
            }
        }
    }

    /// Makes other writers wait long enough for this many rows. Call it with `head` locked and nothing
    /// written.
    pub(crate) async fn extend_lock(&mut self, head: LogPosition, rows: usize) -> Fallible<()> {
        if !self.ticket_lock.is_queued || rows < ROWS_PER_SECOND {
            return Ok(());
        }
        self.execute(Statement::new("ROLLBACK")).await?;
        let seconds = IDLE_TRANSACTION_TIMEOUT.as_secs() as i64 + (rows / ROWS_PER_SECOND) as i64;
        let update = Statement::new("UPDATE turns SET seconds = ? WHERE token = ?");
        self.execute(update.number(seconds).number(self.ticket_lock.token)).await?;
        match self.lock_when_first().await? {
            Some(now) if now == head => Ok(()),
            _ => Err("it took too long, and another server took the lock".into()),
        }
    }

    /// Call it only outside a transaction. If it fails, a later call makes up for it, or the others do.
    pub(crate) async fn leave_queue(&mut self) {
        if let Some(unlock_statement) = self.ticket_lock.unlock_statement() {
            self.ticket_lock.is_queued = self.execute(unlock_statement).await.is_err();
        }
    }

    /// Every writer updates the same counter row, so no two get the same ticket.
    async fn join_queue(&mut self) -> Fallible<()> {
        self.execute(Statement::new("ROLLBACK; BEGIN; UPDATE turns SET place = place + 1 WHERE token = 0"))
            .await?;
        let last = self.fetch(Statement::new("SELECT place FROM turns WHERE token = 0")).await?;
        let [(ticket,)] = last[..] else {
            return Err("its table turns lacks a row; restore a backup into an empty database".into());
        };
        let join = Statement::new("REPLACE INTO turns (token, place, seconds) VALUES (?, ?, ?)");
        self.execute(
            join.number(self.ticket_lock.token)
                .number(ticket)
                .number(IDLE_TRANSACTION_TIMEOUT.as_secs() as i64),
        )
        .await?;
        self.ticket_lock.is_queued = true;
        self.execute(Statement::new("COMMIT")).await
    }

    /// Returns `None` if another writer took this one for dead, and revoked its ticket.
    async fn lock_when_first(&mut self) -> Fallible<Option<LogPosition>> {
        self.execute(Statement::new("ROLLBACK")).await?;
        self.wait_to_be_first().await?;
        let head = self.lock_head("BEGIN; ", " FOR UPDATE").await?;
        let own = Statement::new("SELECT place FROM turns WHERE token = ? FOR UPDATE")
            .number(self.ticket_lock.token);
        Ok(self.fetch::<(i64,)>(own).await?.first().map(|_| head))
    }

    /// Returns early if it is not in the queue.
    async fn wait_to_be_first(&mut self) -> Fallible<()> {
        let (own, mut waited, mut polled) = (self.ticket_lock.token, Duration::ZERO, Instant::now());
        loop {
            let select =
                Statement::new("SELECT token, place, seconds FROM turns WHERE token <> 0 ORDER BY place");
            let queue: Vec<(i64, i64, i64)> = self.fetch(select).await?;
            let ahead = queue.iter().position(|&(token, ..)| token == own).unwrap_or(0);
            let Some(&(token, ticket, seconds)) = queue[..ahead].first() else { return Ok(()) };

            let step = std::mem::replace(&mut polled, Instant::now()).elapsed().min(MAX_POLL_GAP);
            (self.ticket_lock.first, waited) = match self.ticket_lock.first {
                (same, held) if same == ticket => ((ticket, held + step), waited + step),
                _ => ((ticket, Duration::ZERO), Duration::ZERO),
            };
            if self.ticket_lock.first.1 > Duration::from_secs(seconds.unsigned_abs()) {
                let delete = Statement::new("DELETE FROM turns WHERE token = ? AND place = ?");
                self.execute(delete.number(token).number(ticket)).await?;
            } else if waited > LOCK_TIMEOUT {
                return Err(
                    format!("another writer has held the head for {} s", LOCK_TIMEOUT.as_secs()).into()
                );
            } else {
                sleep((waited / 8).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL)).await;
            }
        }
    }
}
