//! Each project's share of what requests use: connections, memory and threads.
//!
//! Admins and services work for every project, so they are refused nothing here.

use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};

use axum::body::{Body, Bytes, HttpBody};
use axum::response::Response;
use hyper::body::{Frame, SizeHint};
use tokio::sync::Semaphore;

use super::idle::{Busy, Connection};
use super::pool::Pool;
use crate::access::Caller;
use crate::config::HttpLimits;
use crate::error::{ApiError, Result};
use crate::weak_map::WeakMap;

const MEMORY: usize = 512 << 20;
const GUARANTEED_MEMORY: usize = 1 << 20;
/// A request that holds no more than this counts only as a request.
const SMALL: usize = 32 << 10;
const GUARANTEED_REQUESTS: usize = 4;
/// How many of a project's requests start in one round of the runtime's tasks.
const STARTS_AT_ONCE: usize = 4;

pub(crate) struct Shares {
    requests: Mutex<Pool>,
    memory: Mutex<Pool>,
    projects: WeakMap<String, Project>,
    cores: usize,
    threads_of_projects: Arc<Semaphore>,
    threads_of_admins: Arc<Semaphore>,
}

struct Project {
    id: String,
    starts: Semaphore,
    threads: Arc<Semaphore>,
    outside: Semaphore,
}

/// How long a piece of work may keep its thread.
#[derive(Clone, Copy)]
pub(super) enum Effort {
    /// It waits only for its own project.
    Brief,
    /// It also takes turns with other projects' long work.
    Long,
}

/// What one request holds, until the last byte of its answer has gone to the socket.
#[derive(Clone)]
pub(super) struct Account(Arc<Held>);

struct Held {
    shares: Arc<Shares>,
    project: Option<Arc<Project>>,
    bytes: Mutex<usize>,
    _connection: Busy,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Shares {
    pub fn new(limits: &HttpLimits) -> Arc<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Arc::new(Self {
            requests: Pool::new(limits.connections, GUARANTEED_REQUESTS).into(),
            memory: Pool::new(MEMORY, GUARANTEED_MEMORY).into(),
            projects: WeakMap::default(),
            cores,
            threads_of_projects: Semaphore::new(cores).into(),
            threads_of_admins: Semaphore::new(cores).into(),
        })
    }

    pub(super) async fn admit(self: &Arc<Self>, caller: &Caller, connection: &Connection) -> Result<Account> {
        let open = |project| {
            Account(Arc::new(Held {
                shares: self.clone(),
                project,
                bytes: 0.into(),
                _connection: connection.busy(),
            }))
        };
        if caller.reaches_every_project() {
            return Ok(open(None));
        }
        let id = caller.project_id();
        if !lock(&self.requests).resize(id, 0, 1) {
            return Err(ApiError::unavailable(
                "Your project has too many requests in progress. Send fewer at once, and try again.",
            ));
        }
        let project = self.projects.get_or(id.into(), || Project {
            id: id.into(),
            starts: Semaphore::new(STARTS_AT_ONCE),
            threads: Semaphore::new(self.cores.div_ceil(2)).into(),
            outside: Semaphore::new(1),
        });
        let account = open(Some(project.clone()));
        // A project's many connections then wait here, and not in the runtime's queue ahead of others.
        let _start = project.starts.acquire().await;
        tokio::task::yield_now().await;
        Ok(account)
    }
}

impl Account {
    pub fn is_limited(&self) -> bool {
        self.0.project.is_some()
    }

    pub fn bytes(&self) -> usize {
        *lock(&self.0.bytes)
    }

    pub fn add(&self, bytes: usize) -> Result<()> {
        self.set(self.bytes() + bytes)
    }

    /// Says how much memory the request holds now. Less than before is never refused.
    pub fn set(&self, bytes: usize) -> Result<()> {
        self.0.resize(bytes).then_some(()).ok_or_else(|| {
            ApiError::unavailable(
                "Your project's large requests and unread answers have used its share of memory. \
                 Send fewer at once, and try again.",
            )
        })
    }

    /// Runs `work` off the runtime's threads, in its turn. It never starts if the client leaves first.
    pub async fn run<T: Send + 'static>(
        &self,
        effort: Effort,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let Held { shares, project, .. } = &*self.0;
        let all = if project.is_some() { &shares.threads_of_projects } else { &shares.threads_of_admins };
        let needed = [project.as_ref().map(|it| &it.threads), matches!(effort, Effort::Long).then_some(all)];
        let mut turns = Vec::new();
        for threads in needed.into_iter().flatten() {
            turns.push(threads.clone().acquire_owned().await);
        }
        // A client that hangs up frees nothing while its work runs.
        let held = (turns, self.clone());
        let work = move || {
            let _held = held;
            work()
        };
        tokio::task::spawn_blocking(work).await.map_err(ApiError::internal)?
    }

    /// A project has one read at a time in the queue for anything outside the server.
    pub async fn wait_for<T>(&self, read: impl Future<Output = T>) -> T {
        let Some(project) = &self.0.project else { return read.await };
        let _turn = project.outside.acquire().await;
        read.await
    }

    pub fn keep_until_sent(self, response: Response) -> Response {
        response.map(|body| Body::new(Accounted(body, self)))
    }
}

impl Held {
    fn resize(&self, to: usize) -> bool {
        let Some(project) = &self.project else { return true };
        let mut bytes = lock(&self.bytes);
        let [old, new] = [*bytes, to].map(|bytes| if bytes > SMALL { bytes } else { 0 });
        let fits = old == new || lock(&self.shares.memory).resize(&project.id, old, new);
        if fits {
            *bytes = to;
        }
        fits
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.resize(0);
        if let Some(project) = &self.project {
            lock(&self.shares.requests).resize(&project.id, 1, 0);
        }
    }
}

/// A body, or bytes of one that wait in the connection's buffer.
struct Accounted<T>(T, Account);

impl AsRef<[u8]> for Accounted<Bytes> {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl HttpBody for Accounted<Body> {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = Pin::new(&mut self.0).poll_frame(cx);
        frame.map_ok(|frame| frame.map_data(|bytes| Bytes::from_owner(Accounted(bytes, self.1.clone()))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}
