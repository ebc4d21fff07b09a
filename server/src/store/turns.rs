//! The head's lock on Galera, where a row's lock reaches no other member.
//!
//! Galera would let two writers work at once, and fail the later commit. So a writer first commits a place in
//! a queue, and waits until that is the first. Its commit deletes the place, and so cannot land once the place
//! has been taken away, or taken anew: Galera lets only one of two changes to a row stand.

use std::time::Duration;

use deuteron_topology::LogPosition;
use tokio::time::{Instant, sleep};

use super::Fallible;
use super::connection::{LOCK_WAIT, SILENCE_WITH_HEAD, Statement};
use super::database::Database;
use super::mysql::past_conflicts;

/// A turn lasts a second longer for every this many rows.
const ROWS_PER_SECOND: usize = 1_000;
/// No more than this counts of the time between two looks. A stalled cluster held up the first in line too.
const MAX_COUNTED: Duration = Duration::from_millis(250);
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

pub(super) struct Turn {
    token: i64,
    /// The queue may have a place with this token.
    pub is_queued: bool,
    /// The place that was last seen to be first, and for how long.
    first: (i64, Duration),
}

impl Turn {
    pub fn new() -> Self {
        Self { token: rand::random_range(1..i64::MAX), is_queued: false, first: Default::default() }
    }

    /// What a commit must include.
    pub fn ending(&self) -> Option<Statement<'static>> {
        self.is_queued.then(|| Statement::new("DELETE FROM turns WHERE token = ?").number(self.token))
    }
}

impl Database {
    /// Begins a transaction that holds the head on every member.
    pub(super) async fn lock_in_turn(&mut self) -> Fallible<LogPosition> {
        loop {
            past_conflicts!(self.join_queue().await)?;
            if let Some(head) = past_conflicts!(self.lock_when_first().await)? {
                return Ok(head);
            }
        }
    }

    /// Call it with `head` locked and nothing written, so that the others wait for this many rows.
    pub(super) async fn prolong_turn(&mut self, head: LogPosition, rows: usize) -> Fallible<()> {
        if !self.turn.is_queued || rows < ROWS_PER_SECOND {
            return Ok(());
        }
        self.execute(Statement::new("ROLLBACK")).await?;
        let seconds = SILENCE_WITH_HEAD.as_secs() as i64 + (rows / ROWS_PER_SECOND) as i64;
        let update = Statement::new("UPDATE turns SET seconds = ? WHERE token = ?");
        self.execute(update.number(seconds).number(self.turn.token)).await?;
        match self.lock_when_first().await? {
            Some(now) if now == head => Ok(()),
            _ => Err("it took too long, and another server had its turn".into()),
        }
    }

    /// Call it only outside a transaction. If it fails, a later call makes up for it, or the others do.
    pub(super) async fn leave_queue(&mut self) {
        if let Some(ending) = self.turn.ending() {
            self.turn.is_queued = self.execute(ending).await.is_err();
        }
    }

    /// All who join write one row, so no two get the same place.
    async fn join_queue(&mut self) -> Fallible<()> {
        self.execute(Statement::new("ROLLBACK; BEGIN; UPDATE turns SET place = place + 1 WHERE token = 0"))
            .await?;
        let last = self.fetch(Statement::new("SELECT place FROM turns WHERE token = 0")).await?;
        let [(place,)] = last[..] else {
            return Err("its table turns lacks a row; restore a backup into an empty database".into());
        };
        let join = Statement::new("REPLACE INTO turns (token, place, seconds) VALUES (?, ?, ?)");
        self.execute(join.number(self.turn.token).number(place).number(SILENCE_WITH_HEAD.as_secs() as i64))
            .await?;
        self.turn.is_queued = true;
        self.execute(Statement::new("COMMIT")).await
    }

    /// `None` if the others took this one for dead, and its place is gone.
    async fn lock_when_first(&mut self) -> Fallible<Option<LogPosition>> {
        self.execute(Statement::new("ROLLBACK")).await?;
        self.wait_to_be_first().await?;
        let head = self.lock_head("BEGIN; ", " FOR UPDATE").await?;
        let own =
            Statement::new("SELECT place FROM turns WHERE token = ? FOR UPDATE").number(self.turn.token);
        Ok(self.fetch::<(i64,)>(own).await?.first().map(|_| head))
    }

    /// Returns early if it is not in the queue.
    async fn wait_to_be_first(&mut self) -> Fallible<()> {
        let (own, mut waited, mut looked) = (self.turn.token, Duration::ZERO, Instant::now());
        loop {
            let select =
                Statement::new("SELECT token, place, seconds FROM turns WHERE token <> 0 ORDER BY place");
            let queue: Vec<(i64, i64, i64)> = self.fetch(select).await?;
            let ahead = queue.iter().position(|&(token, ..)| token == own).unwrap_or(0);
            let Some(&(token, place, seconds)) = queue[..ahead].first() else { return Ok(()) };

            let step = std::mem::replace(&mut looked, Instant::now()).elapsed().min(MAX_COUNTED);
            (self.turn.first, waited) = match self.turn.first {
                (same, stood) if same == place => ((place, stood + step), waited + step),
                _ => ((place, Duration::ZERO), Duration::ZERO),
            };
            if self.turn.first.1 > Duration::from_secs(seconds.unsigned_abs()) {
                let delete = Statement::new("DELETE FROM turns WHERE token = ? AND place = ?");
                self.execute(delete.number(token).number(place)).await?;
            } else if waited > LOCK_WAIT {
                return Err(format!("another writer has held the head for {} s", LOCK_WAIT.as_secs()).into());
            } else {
                sleep((waited / 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
            }
        }
    }
}
