//! The writes that wait, and whose turn it is: that of the author who has had the least of the writer's time.
//!
//! A *long* write is one that outlasts its slice of that time. It goes on beside the writer, and returns
//! here to be committed. An author has one long write at a time, and the others are parked meanwhile.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use tokio::sync::oneshot;

use super::task::{Task, Value};
use crate::error::{ApiError, Result};

/// Once this many writes wait in all, a project can add to them only while it has few.
const MAX_WAITING: usize = 4096;
const FEW_WAITING: usize = 16;
/// Projects' long writes at one time.
const MAX_LONG: usize = 4;
/// How much processor time a write gets in the writer.
const SLICE: Duration = Duration::from_millis(5);
const MAX_CONFLICTS: u32 = 6;
/// A commit cannot be interrupted. So if a long write and its commit kept other projects waiting for more than this, its author's
/// next long write waits for a multiple of the excess.
const QUICK_COMMIT: Duration = Duration::from_millis(10);
const REST_FACTOR: u32 = 20;
const MAX_REST: Duration = Duration::from_secs(10);

/// Whose share a write counts against. Among equals, the first goes first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Author {
    /// The server itself, for the controller and the agents.
    Cloud,
    /// An admin or a service, such as Nova, of this project.
    Operator(Arc<str>),
    Project(Arc<str>),
    Import,
}

pub(super) struct Share {
    /// In steps of the [`StepCounter`](deuteron_topology::StepCounter).
    pub budget: u64,
    /// For a write that takes no steps.
    pub timeout: Duration,
    waiting: usize,
    /// The writer's time counts this many times less.
    weight: u32,
    /// After two conflicts, and after four. The database limits how long the head is held.
    longer_slices: [Duration; 2],
    /// Threads that its writes may hold beside the writer.
    threads: usize,
}

impl Author {
    pub(super) fn share(&self) -> Share {
        let operator = Share {
            budget: 50_000_000,
            timeout: Duration::from_secs(120),
            waiting: MAX_WAITING,
            weight: 16,
            longer_slices: [Duration::from_millis(25), Duration::from_secs(2)],
            threads: 16,
        };
        match self {
            Self::Cloud | Self::Operator(_) => operator,
            Self::Import => Share { budget: 1_000_000_000, timeout: Duration::from_secs(900), ..operator },
            Self::Project(_) => Share {
                budget: 5_000_000,
                timeout: Duration::from_secs(60),
                waiting: 1024,
                weight: 1,
                longer_slices: [Duration::from_millis(25), Duration::from_millis(250)],
                threads: 2,
            },
        }
    }

    fn is_project(&self) -> bool {
        matches!(self, Self::Project(_))
    }
}

/// The part of a write that stays with the writer, so that it can answer for a task that never returns.
pub(super) struct Ticket {
    pub author: Author,
    answer: oneshot::Sender<Result<Value>>,
    pub is_long: bool,
    conflicts: u32,
    /// Processor time: in all beside the writer, and the most of any one run.
    spent_beside: Duration,
    longest_run: Duration,
    /// What it last took in the writer.
    pub last_turn: Duration,
}

impl Ticket {
    pub fn slice(&self) -> Duration {
        let slices = self.author.share().longer_slices;
        let longer = match self.conflicts {
            0..2 => SLICE,
            2..4 => slices[0],
            _ => slices[1],
        };
        if self.longest_run < longer { longer } else { SLICE }
    }
}

type Write = (Ticket, Task);

#[derive(Default)]
struct Lane {
    waiting: VecDeque<Write>,
    /// They were found to be long while they could not go on.
    parked: VecDeque<Write>,
    /// The long write, when it is not running.
    returned: Option<Write>,
    has_long: bool,
    /// The long write has met a conflict, so the author's other writes wait for it.
    is_retrying: bool,
    rests_until: Option<Instant>,
    threads: usize,
    /// Those of `threads` that have timed out.
    stuck: usize,
    /// The weighted time that it has had, on the scale of [`Queue::clock`].
    served: Duration,
}

impl Lane {
    fn length(&self) -> usize {
        self.waiting.len() + self.parked.len()
    }

    fn is_busy(&self) -> bool {
        self.length() > 0 || self.has_long || self.threads > self.stuck
    }

    fn is_resting(&self, now: Instant) -> bool {
        self.rests_until.is_some_and(|until| now < until)
    }

    fn may_go_long(&self, author: &Author, long: usize, now: Instant) -> bool {
        !self.has_long && !self.is_resting(now) && (long < MAX_LONG || !author.is_project())
    }

    fn is_ready(&self, author: &Author, long: usize, now: Instant) -> bool {
        let has_work =
            !self.waiting.is_empty() || !self.parked.is_empty() && self.may_go_long(author, long, now);
        self.returned.is_some() || has_work && !self.is_retrying && self.threads < author.share().threads
    }
}

#[derive(Default)]
pub(super) struct Queue {
    lanes: BTreeMap<Author, Lane>,
    /// What the last lane to have a turn had been served. An idle author saves up nothing beyond it.
    clock: Duration,
    length: usize,
    /// Projects' long writes.
    long: usize,
}

fn stuck() -> ApiError {
    ApiError::unavailable("Earlier writes of this project never ended. An operator must restart the server.")
}

impl Queue {
    pub fn length(&self) -> usize {
        self.length
    }

    pub fn is_busy(&self) -> bool {
        self.lanes.values().any(Lane::is_busy)
    }

    pub fn is_ready(&self, now: Instant) -> bool {
        self.lanes.iter().any(|(author, lane)| lane.is_ready(author, self.long, now))
    }

    pub fn push(&mut self, author: Author, task: Task) -> Result<oneshot::Receiver<Result<Value>>> {
        let (share, lane) = (author.share(), self.lanes.entry(author.clone()).or_default());
        let is_crowded = author.is_project() && self.length >= MAX_WAITING;
        if lane.length() >= if is_crowded { FEW_WAITING } else { share.waiting } {
            return Err(ApiError::unavailable("Too many writes of this project are waiting. Try again."));
        }
        if lane.stuck >= share.threads {
            return Err(stuck());
        }
        let ((answer, answered), none) = (oneshot::channel(), Duration::ZERO);
        let ticket = Ticket {
            author,
            answer,
            is_long: false,
            conflicts: 0,
            spent_beside: none,
            longest_run: none,
            last_turn: none,
        };
        lane.waiting.push_back((ticket, task));
        self.length += 1;
        Ok(answered)
    }

    pub fn pop(&mut self, now: Instant) -> Option<Write> {
        let (long, clock) = (self.long, self.clock);
        let ready = self.lanes.iter_mut().filter(|(author, lane)| lane.is_ready(author, long, now));
        let (author, lane) = ready.min_by_key(|(_, lane)| lane.served.max(clock))?;
        lane.served = lane.served.max(clock);
        self.clock = lane.served;
        if lane.returned.is_some() {
            return lane.returned.take();
        }
        self.length -= 1;
        let parked = if lane.may_go_long(author, long, now) { lane.parked.pop_front() } else { None };
        parked.or_else(|| lane.waiting.pop_front())
    }

    fn lane(&mut self, author: &Author) -> &mut Lane {
        self.lanes.entry(author.clone()).or_default()
    }

    pub fn charge(&mut self, author: &Author, time: Duration) {
        self.lane(author).served += time / author.share().weight;
    }

    /// The write has outlasted its slice. It may go on only if it `is_long` afterwards.
    pub fn detach(&mut self, ticket: &mut Ticket, now: Instant) {
        let (lane, author) = (self.lanes.entry(ticket.author.clone()).or_default(), &ticket.author);
        lane.threads += 1;
        if !ticket.is_long && lane.may_go_long(author, self.long, now) {
            (lane.has_long, ticket.is_long) = (true, true);
            self.long += usize::from(author.is_project());
        }
    }

    /// A detached write's thread has ended. There is no ticket if that had timed out.
    pub fn rejoin(&mut self, author: &Author, ticket: Option<&mut Ticket>, spent: Duration) {
        let lane = self.lane(author);
        lane.threads -= 1;
        match ticket {
            Some(ticket) => {
                ticket.spent_beside += spent;
                ticket.longest_run = ticket.longest_run.max(spent);
            }
            None => lane.stuck -= 1,
        }
    }

    /// Takes back a write that is not done.
    pub fn resume(&mut self, ticket: Ticket, task: Task) {
        let lane = self.lane(&ticket.author);
        if ticket.is_long {
            lane.returned = Some((ticket, task));
        } else {
            lane.parked.push_back((ticket, task));
            self.length += 1;
        }
    }

    pub fn retry(&mut self, mut ticket: Ticket, task: Task) {
        ticket.conflicts += 1;
        if ticket.conflicts < MAX_CONFLICTS {
            // Statuses must not wait.
            self.lane(&ticket.author).is_retrying = ticket.author != Author::Cloud;
            return self.resume(ticket, task);
        }
        let refusal = if ticket.author == Author::Import {
            let message =
                "Other writes kept changing this server, so nothing was imported. Stop them, and try again.";
            ApiError::conflict("ImportOvertaken", message)
        } else {
            ApiError::unavailable(
                "Other writes kept changing what this request needs, so nothing was changed. Try again, or \
                 send it in smaller parts.",
            )
        };
        self.answer(ticket, Err(refusal));
    }

    pub fn refuse_as_too_large(&mut self, ticket: Ticket) {
        let message = "The request needs too much work, so nothing was changed. Send it in smaller parts.";
        self.answer(ticket, Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "RequestTooCostly", message)));
    }

    /// Answers for a detached write whose thread goes on.
    pub fn time_out(&mut self, ticket: Ticket) {
        let (limit, lane) = (ticket.author.share().threads, self.lane(&ticket.author));
        lane.stuck += 1;
        if lane.stuck >= limit {
            let writes: Vec<_> = lane.waiting.drain(..).chain(lane.parked.drain(..)).collect();
            self.length -= writes.len();
            writes.into_iter().for_each(|(ticket, _)| self.answer(ticket, Err(stuck())));
        }
        self.refuse_as_too_large(ticket);
    }

    /// Charges the time that a commit took to its long writes, or to all if it had none.
    pub fn charge_commit<'a>(
        &mut self,
        tickets: impl Iterator<Item = &'a Ticket>,
        time: Duration,
        now: Instant,
    ) {
        let mut payers: Vec<_> = tickets.collect();
        let waiting =
            self.lanes.iter().filter(|(_, lane)| !lane.waiting.is_empty()).map(|(author, _)| author);
        let tenants = waiting.chain(payers.iter().map(|it| &it.author)).filter(|&it| *it != Author::Cloud);
        let is_shared = BTreeSet::from_iter(tenants).len() > 1;
        if payers.iter().any(|ticket| ticket.is_long) {
            payers.retain(|ticket| ticket.is_long);
        }
        for ticket in &payers {
            self.charge(&ticket.author, time / payers.len() as u32);
            if ticket.is_long && is_shared && ticket.author != Author::Cloud {
                let rest = MAX_REST.min((time + ticket.last_turn).saturating_sub(QUICK_COMMIT) * REST_FACTOR);
                self.lane(&ticket.author).rests_until = Some(now + rest);
            }
        }
    }

    pub fn answer(&mut self, ticket: Ticket, outcome: Result<Value>) {
        if ticket.is_long {
            self.charge(&ticket.author, ticket.spent_beside);
            self.long -= usize::from(ticket.author.is_project());
            let lane = self.lane(&ticket.author);
            (lane.has_long, lane.is_retrying) = (false, false);
        }
        drop(ticket.answer.send(outcome));
    }

    /// Forgets the idle authors who owe nothing. While nobody waits, none does.
    pub fn tidy(&mut self, now: Instant) {
        let (clock, is_busy) = (self.clock, self.is_busy());
        self.lanes.retain(|_, lane| {
            lane.is_busy() || lane.stuck > 0 || lane.is_resting(now) || is_busy && lane.served > clock
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    fn project(name: &str) -> Author {
        Author::Project(name.into())
    }

    fn push(queue: &mut Queue, author: &Author, count: usize) -> usize {
        let task = || Task::new(Box::new(|_| Ok(Box::new(()) as Value)));
        (0..count).filter(|_| queue.push(author.clone(), task()).is_ok()).count()
    }

    fn go_long(queue: &mut Queue, now: Instant) -> Write {
        let (mut ticket, task) = queue.pop(now).unwrap();
        queue.detach(&mut ticket, now);
        queue.rejoin(&ticket.author.clone(), Some(&mut ticket), 10 * MS);
        (ticket, task)
    }

    #[test]
    fn turns_follow_the_time_taken_and_not_the_count() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        let (heavy, light) = (project("heavy"), project("light"));
        push(&mut queue, &heavy, 100);
        push(&mut queue, &light, 100);
        let mut turns = BTreeMap::new();
        for _ in 0..50 {
            let author = queue.pop(now).unwrap().0.author;
            queue.charge(&author, if author == heavy { 4 * MS } else { MS });
            *turns.entry(author).or_insert(0) += 1;
        }
        assert_eq!((turns[&heavy], turns[&light]), (10, 40));
        for newcomer in [project("quiet"), Author::Operator("service".into()), Author::Cloud] {
            push(&mut queue, &newcomer, 1);
            assert_eq!(queue.pop(now).unwrap().0.author, newcomer);
        }
    }

    #[test]
    fn full_shares_leave_room_for_the_others() {
        let mut queue = Queue::default();
        let taken = ["a", "b", "c", "d", "e"].map(|name| push(&mut queue, &project(name), 2000));
        assert_eq!(taken, [1024, 1024, 1024, 1024, FEW_WAITING]);
        assert_eq!(push(&mut queue, &Author::Cloud, 5000), MAX_WAITING);
    }

    #[test]
    fn a_slow_commit_delays_its_authors_next_long_write_and_nothing_else() {
        let (mut queue, now, heavy) = (Queue::default(), Instant::now(), project("heavy"));
        push(&mut queue, &heavy, 3);
        let [(first, _), (second, task)] = [(); 2].map(|()| go_long(&mut queue, now));
        assert!(first.is_long && !second.is_long);
        queue.resume(second, task);
        push(&mut queue, &project("quiet"), 1);
        queue.charge_commit([&first].into_iter(), QUICK_COMMIT + 100 * MS, now);
        queue.answer(first, Ok(Box::new(())));
        let mut next = |now| queue.pop(now).map(|(ticket, _)| ticket.author);
        assert_eq!([next(now), next(now), next(now)], [Some(project("quiet")), Some(heavy.clone()), None]);
        assert_eq!(next(now + 100 * MS * REST_FACTOR), Some(heavy));
    }

    #[test]
    fn writes_that_never_end_cost_only_their_own_project() {
        let (mut queue, now, faulty) = (Queue::default(), Instant::now(), project("faulty"));
        push(&mut queue, &faulty, 3);
        for _ in 0..2 {
            let (mut ticket, _) = queue.pop(now).unwrap();
            queue.detach(&mut ticket, now);
            queue.time_out(ticket);
        }
        assert!(!queue.is_busy() && queue.length() == 0 && queue.long == 0);
        assert_eq!((push(&mut queue, &faulty, 1), push(&mut queue, &project("quiet"), 1)), (0, 1));
        queue.rejoin(&faulty, None, MS);
        assert_eq!(push(&mut queue, &faulty, 1), 1);
    }
}
