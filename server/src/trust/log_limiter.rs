//! Logs a refused connection once a minute for each peer and reason, so that retries cannot flood the log.

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_secs(60);
const MAX_IN_A_PERIOD: usize = 1024;

#[derive(Default)]
pub(super) struct LogLimiter(Mutex<Period>);

#[derive(Default)]
struct Period {
    ends: Option<Instant>,
    logged: HashSet<(IpAddr, String)>,
}

impl LogLimiter {
    pub fn should_log(&self, peer: IpAddr, reason: String) -> bool {
        let (mut period, now) = (self.0.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
        if period.ends.is_none_or(|ends| ends <= now) {
            *period = Period { ends: Some(now + PERIOD), logged: HashSet::new() };
        }
        period.logged.len() < MAX_IN_A_PERIOD && period.logged.insert((peer, reason))
    }
}

#[test]
fn a_refusal_is_logged_once_for_each_peer_and_reason() {
    let log_limiter = LogLimiter::default();
    let tries = [(1, "revoked"), (1, "revoked"), (2, "revoked"), (1, "expired")];
    let logged = tries.map(|(host, reason)| log_limiter.should_log([10, 0, 0, host].into(), reason.into()));
    assert_eq!(logged, [true, false, true, true]);
}
