//! Counts connections, in all and for each address.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::Router;
use axum::http::header;

use super::idle::IdleConnections;
use crate::error::ApiError;

/// Past this many that are being told of a limit, connections are closed without a word.
const MOST_REFUSALS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HttpLimits {
    pub connections: usize,
    pub connections_per_address: usize,
    /// For a request's head, for its body, and for a client that takes none of its answer.
    pub patience: Duration,
}

impl Default for HttpLimits {
    fn default() -> Self {
        Self { connections: 10_000, connections_per_address: 2_500, patience: Duration::from_secs(30) }
    }
}

#[derive(Default)]
struct Counts {
    admitted: usize,
    refused: usize,
    by_address: HashMap<IpAddr, usize>,
}

#[derive(Clone, Default)]
pub(super) struct Door(Arc<Mutex<Counts>>);

/// Counts a connection for as long as it is held.
pub(super) struct Ticket {
    door: Door,
    address: IpAddr,
    refusal: Option<String>,
}

impl Door {
    pub fn admit(&self, limits: &HttpLimits, address: IpAddr, idle: &IdleConnections) -> Option<Ticket> {
        let mut counts = self.counts();
        let HttpLimits { connections: most, connections_per_address: each, .. } = *limits;
        let refusal = if each < most && counts.by_address.get(&address).is_some_and(|&count| count >= each) {
            Some(format!("{address} has {each} connections, its max_connections_per_address. Close some."))
        } else if counts.admitted >= most && !idle.close_oldest() {
            Some(format!("The server has {most} connections, its max_connections. Try again."))
        } else {
            None
        };
        match refusal {
            Some(_) if counts.refused >= MOST_REFUSALS => return None,
            Some(_) => counts.refused += 1,
            None => {
                counts.admitted += 1;
                *counts.by_address.entry(address).or_default() += 1;
            }
        }
        Some(Ticket { door: self.clone(), address, refusal })
    }

    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Ticket {
    /// What answers in place of the API, if the connection is one too many.
    pub fn refusal(&self) -> Option<Router> {
        let answer = ([(header::CONNECTION, "close")], ApiError::unavailable(self.refusal.as_ref()?));
        Some(Router::new().fallback(move || std::future::ready(answer.clone())))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut counts = self.door.counts();
        if self.refusal.is_some() {
            counts.refused -= 1;
            return;
        }
        counts.admitted -= 1;
        if let Some(count @ 2..) = counts.by_address.remove(&self.address) {
            counts.by_address.insert(self.address, count - 1);
        }
    }
}
