//! Keeps those who are turned away, and try again and again, from flooding the log.

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_secs(60);
const MAX_IN_A_PERIOD: usize = 1024;

#[derive(Default)]
pub(super) struct Refusals(Mutex<Period>);

#[derive(Default)]
struct Period {
    ends: Option<Instant>,
    logged: HashSet<(IpAddr, String)>,
}

impl Refusals {
    pub fn is_news(&self, peer: IpAddr, reason: String) -> bool {
        let (mut period, now) = (self.0.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
        if period.ends.is_none_or(|ends| ends <= now) {
            *period = Period { ends: Some(now + PERIOD), logged: HashSet::new() };
        }
        period.logged.len() < MAX_IN_A_PERIOD && period.logged.insert((peer, reason))
    }
}

#[test]
fn a_refusal_is_news_once_for_each_peer_and_reason() {
    let refusals = Refusals::default();
    let tries = [(1, "revoked"), (1, "revoked"), (2, "revoked"), (1, "expired")];
    let news = tries.map(|(host, reason)| refusals.is_news([10, 0, 0, host].into(), reason.into()));
    assert_eq!(news, [true, false, true, true]);
}
