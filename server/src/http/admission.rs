//! Limits connections, in total and for each client address, and starts new ones fairly among the addresses.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::Router;
use axum::http::header;
use tokio::sync::Semaphore;

use super::idle::IdleConnections;
use crate::config::HttpLimits;
use crate::error::ApiError;

/// Connections over a limit get a 503. When this many are waiting for theirs, more are simply closed.
const MAX_REFUSALS: usize = 256;
/// How many new connections start in one pass of the scheduler. A flood of them therefore cannot delay open
/// connections, the controller or other addresses.
const MAX_STARTING: usize = 4;
/// An address with more connections pauses before each new one, so that a flood leaves the processors free.
const MANY_CONNECTIONS: usize = 64;
const PAUSE: Duration = Duration::from_millis(1);

#[derive(Default)]
struct Counts {
    admitted: usize,
    refused: usize,
    starting: StartSlots,
    by_address: HashMap<IpAddr, Address>,
}

#[derive(Default)]
struct Address {
    connections: usize,
    starting: StartSlots,
}

#[derive(Clone)]
struct StartSlots(Arc<Semaphore>);

impl Default for StartSlots {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_STARTING)))
    }
}

#[derive(Clone, Default)]
pub(super) struct ConnectionLimiter(Arc<Mutex<Counts>>);

/// Counts a connection for as long as it is held.
pub(super) struct ConnectionPermit {
    limiter: ConnectionLimiter,
    address: IpAddr,
    /// One address may hold every connection, so it may be a proxy for all clients.
    is_proxy: bool,
    refusal: Option<String>,
}

impl ConnectionLimiter {
    pub fn admit(
        &self,
        limits: &HttpLimits,
        address: IpAddr,
        idle: &IdleConnections,
    ) -> Option<ConnectionPermit> {
        let mut counts = self.counts();
        let HttpLimits { connections: most, connections_per_address: each, .. } = *limits;
        let refusal = if each < most
            && counts.by_address.get(&address).is_some_and(|it| it.connections >= each)
        {
            Some(format!("{address} has {each} connections, its max_connections_per_address. Close some."))
        } else if counts.admitted >= most && !idle.close_oldest() {
            Some(format!("The server has {most} connections, its max_connections. Try again."))
        } else {
            None
        };
        match refusal {
            Some(_) if counts.refused >= MAX_REFUSALS => return None,
            Some(_) => counts.refused += 1,
            None => {
                counts.admitted += 1;
                counts.by_address.entry(address).or_default().connections += 1;
            }
        }
        Some(ConnectionPermit { limiter: self.clone(), address, is_proxy: each >= most, refusal })
    }

    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ConnectionPermit {
    /// Waits until the connection may start. Each address has only a few places in the shared queue.
    pub fn wait_to_start(&self) -> impl Future<Output = ()> + use<> {
        let counts = self.limiter.counts();
        let own = counts.by_address.get(&self.address).filter(|_| self.refusal.is_none());
        let has_many = !self.is_proxy && own.is_some_and(|it| it.connections > MANY_CONNECTIONS);
        let (own, shared) = (own.map(|it| it.starting.clone()).unwrap_or_default(), counts.starting.clone());
        async move {
            let _own = own.0.acquire().await;
            if has_many && own.0.available_permits() == 0 {
                tokio::time::sleep(PAUSE).await;
            }
            let _shared = shared.0.acquire().await;
            tokio::task::yield_now().await;
        }
    }

    /// The routes that answer instead of the API if the connection is over a limit.
    pub fn refusal(&self) -> Option<Router> {
        let answer = ([(header::CONNECTION, "close")], ApiError::unavailable(self.refusal.as_ref()?));
        Some(Router::new().fallback(move || std::future::ready(answer.clone())))
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        let mut counts = self.limiter.counts();
        if self.refusal.is_some() {
            counts.refused -= 1;
            return;
        }
        counts.admitted -= 1;
        if let Some(Address { connections: count @ 2.., starting }) = counts.by_address.remove(&self.address)
        {
            counts.by_address.insert(self.address, Address { connections: count - 1, starting });
        }
    }
}

#[tokio::test]
async fn a_new_connection_passes_another_addresses_flood() {
    let (limiter, idle, started) =
        (ConnectionLimiter::default(), IdleConnections::default(), Arc::new(Mutex::new(Vec::new())));
    let mut connections = tokio::task::JoinSet::new();
    for host in [1; 1000].into_iter().chain([2]) {
        let (permit, started) =
            (limiter.admit(&HttpLimits::default(), [10, 0, 0, host].into(), &idle).unwrap(), started.clone());
        connections.spawn(async move {
            permit.wait_to_start().await;
            started.lock().unwrap().push(host);
        });
    }
    connections.join_all().await;
    assert!(started.lock().unwrap().iter().position(|&host| host == 2).unwrap() < 200);
}
