//! Tracks idle connections, which have no authenticated request in progress and so count against no project.
//! At the connection limit, the one that has been idle longest is closed.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::oneshot;

/// A connection that has read this much for one request keeps a large buffer for good.
pub(super) const LARGE_REQUEST: usize = 32 << 10;
const MAX_LARGE: usize = 256;

#[derive(Clone, Default)]
pub(super) struct IdleConnections(Arc<Mutex<Queues>>);

#[derive(Default)]
struct Queues {
    clock: u64,
    connections: HashMap<u64, State>,
    /// The numbers of the idle connections, by when each was last used.
    idle: BTreeMap<u64, u64>,
    idle_and_large: BTreeMap<u64, u64>,
}

struct State {
    used: u64,
    requests: usize,
    is_large: bool,
    /// Dropping it closes the connection.
    _open: oneshot::Sender<()>,
}

#[derive(Clone)]
pub(super) struct Connection {
    all: IdleConnections,
    number: u64,
}

/// Keeps its connection from being closed to make room.
pub(super) struct Busy(Connection);

impl IdleConnections {
    /// The receiver ends when the connection is to be closed.
    pub fn add(&self) -> (Connection, oneshot::Receiver<()>) {
        let ((open, closed), mut queues) = (oneshot::channel(), self.queues());
        let number = queues.clock;
        queues.put(number, State { used: 0, requests: 0, is_large: false, _open: open });
        (Connection { all: self.clone(), number }, closed)
    }

    /// Returns whether there was an idle connection to close.
    pub fn close_oldest(&self) -> bool {
        let mut queues = self.queues();
        queues.idle.pop_first().and_then(|(_, oldest)| queues.take(oldest)).is_some()
    }

    fn queues(&self) -> MutexGuard<'_, Queues> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Queues {
    fn take(&mut self, number: u64) -> Option<State> {
        let state = self.connections.remove(&number)?;
        self.idle.remove(&state.used);
        self.idle_and_large.remove(&state.used);
        Some(state)
    }

    fn put(&mut self, number: u64, state: State) {
        let used = self.clock;
        self.clock += 1;
        if state.requests == 0 {
            self.idle.insert(used, number);
            self.idle_and_large.extend(state.is_large.then_some((used, number)));
        }
        self.connections.insert(number, State { used, ..state });
        if self.idle_and_large.len() > MAX_LARGE
            && let Some((_, oldest)) = self.idle_and_large.pop_first()
        {
            self.take(oldest);
        }
    }
}

impl Connection {
    pub fn mark_used(&self) {
        self.change(|_| {});
    }

    pub fn mark_large(&self) {
        self.change(|state| state.is_large = true);
    }

    pub fn busy(&self) -> Busy {
        self.change(|state| state.requests += 1);
        Busy(self.clone())
    }

    /// It has ended, or has become a WebSocket.
    pub fn forget(&self) {
        self.all.queues().take(self.number);
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut queues = self.all.queues();
        if let Some(mut state) = queues.take(self.number) {
            change(&mut state);
            queues.put(self.number, state);
        }
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.change(|state| state.requests -= 1);
    }
}
