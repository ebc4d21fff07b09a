//! Runs writes on a thread that the writer can detach.
//!
//! No caller's code runs in the writer's own task. When a write outlasts its time slice, the writer commits
//! the batch so far and starts a new thread. The old thread finishes the write on the model that it had, and
//! returns it to the queue.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};

use deuteron_topology::{Aborted, Model};
use nix::time::ClockId;
use rustix::process::{Pid, setpriority_process};
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::timeout;

use super::author::Author;
use super::queue::{Queue, Ticket};
use super::task::{Computed, Interruption, Outcome, Task};
use crate::draft::Draft;
use crate::error::WriteError;

/// A batch takes no more writes once it reaches either limit, which keeps its commit short.
const BATCH_LENGTH: usize = 512;
const BATCH_TIME: Duration = Duration::from_millis(5);
/// The limit on one author's time in a batch that has another author's writes.
const SHARED_BATCH_TIME: Duration = Duration::from_millis(1);
const POLL_INTERVAL: Duration = Duration::from_millis(1);
/// A slice is measured in processor time, so that a busy machine does not make a write long. A write that
/// blocks is detached after this many slices of wall-clock time, or after `MAX_BLOCKED`.
const BLOCKED_FACTOR: u32 = 6;
const MAX_BLOCKED: Duration = Duration::from_secs(3);
const LOWEST_PRIORITY: i32 = 19;

/// The writes that share a commit. A write that failed also waits for the commit, because its error may
/// depend on an earlier write of the batch.
pub(crate) struct Batch {
    pub draft: Draft,
    pub outcomes: Vec<(Ticket, Outcome)>,
    started: Instant,
}

impl Batch {
    fn is_full(&self, now: Instant) -> bool {
        let tickets = || self.outcomes.iter().map(|(ticket, _)| ticket);
        let Some(last) = tickets().next_back() else { return false };
        let own = || tickets().filter(|it| it.author == last.author).map(|it| it.last_run).sum::<Duration>();
        now > self.started + BATCH_TIME
            || self.outcomes.len() >= BATCH_LENGTH
            || tickets().any(|it| it.author != last.author) && own() > SHARED_BATCH_TIME
    }
}

#[derive(Clone)]
struct Thread {
    id: Pid,
    is_cancelled: Arc<AtomicBool>,
}

impl Thread {
    fn processor_time(&self) -> Duration {
        // How Linux names a thread's clock, as in `pthread_getcpuclockid`.
        let clock = ClockId::from_raw((!self.id.as_raw_nonzero().get() << 3) | 6);
        clock.now().map(Duration::from).unwrap_or_default()
    }
}

struct Run {
    ticket: Ticket,
    thread: Thread,
    started: Instant,
    time_at_start: Duration,
}

impl Run {
    fn spent(&self) -> Duration {
        self.thread.processor_time().saturating_sub(self.time_at_start)
    }
}

#[derive(Default)]
struct State {
    queue: Queue,
    is_closed: bool,
    batch: Option<Batch>,
    running: Option<Run>,
    detached: Vec<Run>,
}

impl State {
    fn start_next(&mut self, thread: &Thread) -> Option<(Author, Task, Model)> {
        let (batch, now) = (self.batch.as_ref()?, Instant::now());
        if batch.is_full(now) {
            return None;
        }
        let (ticket, task) = self.queue.pop(now)?;
        let author = ticket.author.clone();
        let (thread, time_at_start) = (thread.clone(), thread.processor_time());
        self.running = Some(Run { ticket, thread, started: now, time_at_start });
        Some((author, task, batch.draft.model.clone()))
    }

    /// Returns whether the running write was detached.
    fn detach_if_overdue(&mut self, now: Instant) -> bool {
        let is_overdue = |run: &mut Run| {
            let slice = run.ticket.slice();
            run.spent() > slice || now > run.started + MAX_BLOCKED.min(slice * BLOCKED_FACTOR)
        };
        let Some(mut run) = self.running.take_if(is_overdue) else { return false };
        self.queue.charge(&run.ticket.author, now.saturating_duration_since(run.started));
        self.queue.detach(&mut run.ticket, now);
        run.thread.is_cancelled.store(!run.ticket.is_long, Ordering::Relaxed);
        self.detached.push(run);
        true
    }

    fn time_out(&mut self, now: Instant) {
        let is_overdue = |run: &mut Run| now > run.started + run.ticket.author.share().timeout;
        for Run { ticket, thread, .. } in self.detached.extract_if(.., is_overdue) {
            tracing::error!(author = ?ticket.author, "a write does not end, and was refused; please report this");
            thread.is_cancelled.store(true, Ordering::Relaxed);
            // A thread that counts no steps cannot be stopped, but it need not compete with the others.
            if let Err(error) = setpriority_process(Some(thread.id), LOWEST_PRIORITY) {
                tracing::warn!("cannot lower the priority of that write's thread: {error}");
            }
            self.queue.time_out(ticket);
        }
    }

    fn handle_interruption(&mut self, ticket: Ticket, task: Task, interruption: Interruption) {
        match interruption {
            Interruption::Conflict => self.queue.retry(ticket, task),
            Interruption::Aborted(Aborted::Cancelled) => self.queue.resume(ticket, task),
            Interruption::Aborted(Aborted::OverBudget) => self.queue.refuse_as_too_large(ticket),
            Interruption::Aborted(Aborted::Panicked) => {
                self.queue.answer(ticket, Err(WriteError::Panicked));
            }
        }
    }
}

/// What the store, the writer and the threads share.
#[derive(Default)]
pub(crate) struct Writes {
    state: Mutex<State>,
    /// Signalled when a write is queued, or a detached one returns.
    pub wakeup: Notify,
}

impl Writes {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn push(
        &self,
        author: Author,
        task: Task,
    ) -> Result<oneshot::Receiver<Result<Outcome, WriteError>>, WriteError> {
        let mut state = self.state();
        if state.is_closed {
            return Err(WriteError::Stopping);
        }
        let answered = state.queue.push(author, task);
        drop(state);
        self.wakeup.notify_one();
        answered
    }

    pub fn close(&self) {
        self.state().is_closed = true;
    }

    pub fn length(&self) -> usize {
        self.state().queue.length()
    }

    /// Whether any write has yet to be answered. Ask between batches.
    pub fn is_busy(&self) -> bool {
        self.state().queue.is_busy()
    }

    /// Whether a batch would have something to run. Ask between batches.
    pub fn is_ready(&self) -> bool {
        let (mut state, now) = (self.state(), Instant::now());
        state.time_out(now);
        state.queue.prune(now);
        state.queue.is_ready(now)
    }

    pub fn refuse_waiting(&self, refusal: WriteError) {
        let mut state = self.state();
        while let Some((ticket, _)) = state.queue.pop(Instant::now()) {
            state.queue.answer(ticket, Err(refusal));
        }
    }

    pub fn answer(
        &self,
        outcomes: Vec<(Ticket, Outcome)>,
        commit: Result<(), WriteError>,
        commit_time: Duration,
    ) {
        let queue = &mut self.state().queue;
        queue.charge_commit(outcomes.iter().map(|(ticket, _)| ticket), commit_time, Instant::now());
        for (ticket, outcome) in outcomes {
            queue.answer(ticket, commit.map(|()| outcome));
        }
    }

    /// Adds writes to the batch until it is full. Says whether this thread is still the writer's.
    fn fill_batch(&self, thread: &Thread, published: &watch::Receiver<Model>) -> bool {
        loop {
            let Some((author, mut task, head)) = self.state().start_next(thread) else { return true };
            let progress = task.advance(head, author.share().budget, &thread.is_cancelled);
            let mut state = self.state();
            let Some(mut run) = state.running.take_if(|run| run.thread.id == thread.id) else {
                drop(state);
                self.finish_detached(thread, &author, (task, progress), published);
                return false;
            };
            run.ticket.last_run = run.spent();
            state.queue.charge(&author, run.ticket.last_run);
            match (progress, task.computed.take(), &mut state.batch) {
                (Ok(()), Some(Computed { mut draft, outcome, .. }), Some(batch)) => {
                    if outcome.is_ok() {
                        batch.draft.model = draft.model;
                        batch.draft.bodies.extend(draft.bodies);
                        batch.draft.messages.append(&mut draft.messages);
                        batch.draft.after_commit.append(&mut draft.after_commit);
                    }
                    batch.outcomes.push((run.ticket, outcome));
                }
                (progress, ..) => {
                    state.handle_interruption(
                        run.ticket,
                        task,
                        progress.err().unwrap_or(Interruption::Conflict),
                    );
                    // It may have taken all of the batch's time.
                    return true;
                }
            }
        }
    }

    fn finish_detached(
        &self,
        thread: &Thread,
        author: &Author,
        (mut task, mut progress): (Task, Result<(), Interruption>),
        published: &watch::Receiver<Model>,
    ) {
        if progress.is_ok() && thread.is_cancelled.load(Ordering::Relaxed) {
            (task.computed, progress) = (None, Err(Interruption::Aborted(Aborted::Cancelled)));
        }
        task.encode_records();
        // Rebase here first, so that the writer has less to do. Each pass has less to catch up with.
        for _ in 0..2 {
            let head = published.borrow().clone();
            // Until its own batch is committed, the published model lacks writes that this one has seen.
            if progress.is_ok() && task.is_behind(&head) {
                progress = task.advance(head, 0, &thread.is_cancelled);
            }
        }
        let mut state = self.state();
        let index = state.detached.iter().position(|run| run.thread.id == thread.id);
        match index.map(|index| state.detached.swap_remove(index)) {
            Some(mut run) => {
                let spent = run.spent();
                state.queue.rejoin(author, Some(&mut run.ticket), spent);
                match progress {
                    Ok(()) => state.queue.resume(run.ticket, task),
                    Err(interruption) => state.handle_interruption(run.ticket, task, interruption),
                }
            }
            None => state.queue.rejoin(author, None, Duration::ZERO),
        }
        drop(state);
        self.wakeup.notify_one();
    }
}

/// The thread that runs writes. For each batch it is sent a channel on which to report that the batch is
/// full.
pub(crate) struct Runner(mpsc::Sender<oneshot::Sender<()>>);

impl Runner {
    pub fn start(writes: Arc<Writes>, published: watch::Receiver<Model>) -> io::Result<Self> {
        let (batches, pending) = mpsc::channel::<oneshot::Sender<()>>();
        std::thread::Builder::new().name("writer".into()).spawn(move || {
            let thread = Thread { id: rustix::thread::gettid(), is_cancelled: Arc::default() };
            while let Ok(filled) = pending.recv()
                && writes.fill_batch(&thread, &published)
            {
                _ = filled.send(());
            }
        })?;
        Ok(Self(batches))
    }

    /// Runs waiting writes on `head`. The runner is returned, unless it was detached with a long write.
    pub async fn run(self, writes: &Writes, head: Model) -> (Batch, Option<Self>) {
        let empty =
            || Batch { draft: Draft::of(head.clone()), outcomes: Vec::new(), started: Instant::now() };
        writes.state().batch = Some(empty());
        let (filled, mut is_filled) = oneshot::channel();
        drop(self.0.send(filled));
        let mut wait = BATCH_TIME;
        loop {
            let ended = timeout(wait, &mut is_filled).await;
            let mut state = writes.state();
            if ended.is_ok() || state.detach_if_overdue(Instant::now()) {
                return (
                    state.batch.take().unwrap_or_else(empty),
                    matches!(ended, Ok(Ok(()))).then_some(self),
                );
            }
            wait = POLL_INTERVAL;
        }
    }
}
