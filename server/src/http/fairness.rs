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

use super::fair_pool::FairPool;
use super::idle::{Busy, Connection};
use crate::access::Caller;
use crate::config::HttpLimits;
use crate::error::{ApiError, Result};
use crate::weak_map::WeakMap;

const MEMORY: usize = 512 << 20;
const GUARANTEED_MEMORY: usize = 1 << 20;
/// A request that holds no more than this counts only as a request.
const SMALL: usize = 32 << 10;
const GUARANTEED_REQUESTS: usize = 4;
/// How many of a project's requests start in one pass of the scheduler.
const MAX_CONCURRENT_STARTS: usize = 4;

pub(crate) struct ProjectShares {
    requests: Mutex<FairPool>,
    memory: Mutex<FairPool>,
    projects: WeakMap<String, Project>,
    cores: usize,
    project_threads: Arc<Semaphore>,
    admin_threads: Arc<Semaphore>,
}

struct Project {
    id: String,
    starts: Semaphore,
    threads: Arc<Semaphore>,
    outside: Semaphore,
}

/// How long a piece of work may keep its thread.
#[derive(Clone, Copy)]
pub(super) enum WorkSize {
    /// It waits only for its own project.
    Short,
    /// It also queues with other projects' long work.
    Long,
}

/// What one request holds, until the last byte of its answer has gone to the socket.
#[derive(Clone)]
pub(super) struct Reservation(Arc<ReservationState>);

struct ReservationState {
    shares: Arc<ProjectShares>,
    project: Option<Arc<Project>>,
    bytes: Mutex<usize>,
    _connection: Busy,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl ProjectShares {
    pub fn new(limits: &HttpLimits) -> Arc<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Arc::new(Self {
            requests: FairPool::new(limits.connections, GUARANTEED_REQUESTS).into(),
            memory: FairPool::new(MEMORY, GUARANTEED_MEMORY).into(),
            projects: WeakMap::default(),
            cores,
            project_threads: Semaphore::new(cores).into(),
            admin_threads: Semaphore::new(cores).into(),
        })
    }

    pub(super) async fn admit(
        self: &Arc<Self>,
        caller: &Caller,
        connection: &Connection,
    ) -> Result<Reservation> {
        let open = |project| {
            Reservation(Arc::new(ReservationState {
                shares: self.clone(),
                project,
                bytes: 0.into(),
                _connection: connection.busy(),
            }))
        };
        if caller.can_access_all_projects() {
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
            starts: Semaphore::new(MAX_CONCURRENT_STARTS),
            threads: Semaphore::new(self.cores.div_ceil(2)).into(),
            outside: Semaphore::new(1),
        });
        let reservation = open(Some(project.clone()));
        // A project's many connections then wait here, and not in the runtime's queue ahead of others.
        let _start = project.starts.acquire().await;
        tokio::task::yield_now().await;
        Ok(reservation)
    }
}

impl Reservation {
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

    /// Runs `work` on a blocking thread once one is free. It does not start if the client disconnects first.
    pub async fn run<T: Send + 'static>(
        &self,
        size: WorkSize,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let ReservationState { shares, project, .. } = &*self.0;
        let all = if project.is_some() { &shares.project_threads } else { &shares.admin_threads };
        let needed = [project.as_ref().map(|it| &it.threads), matches!(size, WorkSize::Long).then_some(all)];
        let mut permits = Vec::new();
        for threads in needed.into_iter().flatten() {
            permits.push(threads.clone().acquire_owned().await);
        }
        // A client that hangs up frees nothing while its work runs.
        let held = (permits, self.clone());
        let work = move || {
            let _held = held;
            work()
        };
        tokio::task::spawn_blocking(work).await.map_err(ApiError::internal)?
    }

    /// Allows each project one read at a time from anything outside the server, such as the switches.
    pub async fn wait_for<T>(&self, read: impl Future<Output = T>) -> T {
        let Some(project) = &self.0.project else { return read.await };
        let _permit = project.outside.acquire().await;
        read.await
    }

    pub fn keep_until_sent(self, response: Response) -> Response {
        response.map(|body| Body::new(Reserved(body, self)))
    }
}

impl ReservationState {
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

impl Drop for ReservationState {
    fn drop(&mut self) {
        self.resize(0);
        if let Some(project) = &self.project {
            lock(&self.shares.requests).resize(&project.id, 1, 0);
        }
    }
}

/// A body, or bytes of one that wait in the connection's buffer.
struct Reserved<T>(T, Reservation);

impl AsRef<[u8]> for Reserved<Bytes> {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl HttpBody for Reserved<Body> {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = Pin::new(&mut self.0).poll_frame(cx);
        frame.map_ok(|frame| frame.map_data(|bytes| Bytes::from_owner(Reserved(bytes, self.1.clone()))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}
