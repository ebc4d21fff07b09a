//! Limits how often each project may do something.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

/// A token bucket for each project, kept as the time at which it will be full again.
#[derive(Default)]
pub struct TokenBuckets(HashMap<String, Instant>);

impl TokenBuckets {
    pub fn allows(&mut self, project_id: &str, now: Instant, interval: Duration, burst: u32) -> bool {
        let full = self.0.entry(project_id.into()).or_insert(now);
        let next = now.max(*full) + interval;
        let is_allowed = next <= now + interval * burst;
        if is_allowed {
            *full = next;
        }
        is_allowed
    }

    pub fn forget_full(&mut self, now: Instant) {
        self.0.retain(|_, full| *full > now);
    }
}
