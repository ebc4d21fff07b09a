//! Fair queueing of writes: the author who has used the least of the writer's time goes next.
//!
//! A *long* write is one that outlasts its time slice. It is detached, continues on a thread of its own, and
//! returns here to be committed. An author has one long write at a time, and any others are parked until it
//! ends.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::author::{Author, MAX_WAITING};
use super::task::{Outcome, Task};
use crate::error::WriteError;

/// While the queue is congested, this is the most writes that may wait for one project.
const FEW_WAITING: usize = 16;
/// The most long writes that projects may have running at once.
const MAX_LONG: usize = 4;
/// How much processor time a write gets in the writer.
const SLICE: Duration = Duration::from_millis(5);
const MAX_CONFLICTS: u32 = 6;
/// A commit cannot be interrupted. If a long write and its commit keep other projects waiting for more than
/// this, its author's next long write is delayed by a multiple of the excess.
const QUICK_COMMIT: Duration = Duration::from_millis(10);
const THROTTLE_FACTOR: u32 = 20;
const MAX_THROTTLE: Duration = Duration::from_secs(10);

/// The part of a write that stays with the writer, so that it can answer for a task that never returns.
pub(crate) struct Ticket {
    pub author: Author,
    answer: oneshot::Sender<Result<Outcome, WriteError>>,
    pub is_long: bool,
    conflicts: u32,
    /// Processor time: the total while detached, and the most of any one run.
    detached_time: Duration,
    longest_run: Duration,
    /// The processor time of its last run in the writer.
    pub last_run: Duration,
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
struct AuthorQueue {
    waiting: VecDeque<Write>,
    /// Writes that outlasted their slice when no further long write was allowed.
    parked: VecDeque<Write>,
    /// The long write, when it is not running.
    returned: Option<Write>,
    has_long: bool,
    /// The long write has met a conflict, so the author's other writes wait for it.
    is_retrying: bool,
    throttled_until: Option<Instant>,
    threads: usize,
    /// Those of `threads` that have timed out.
    stuck: usize,
    /// The weighted time that it has used, on the scale of [`Queue::clock`].
    served: Duration,
}

impl AuthorQueue {
    fn length(&self) -> usize {
        self.waiting.len() + self.parked.len()
    }

    fn is_busy(&self) -> bool {
        self.length() > 0 || self.has_long || self.threads > self.stuck
    }

    fn is_throttled(&self, now: Instant) -> bool {
        self.throttled_until.is_some_and(|until| now < until)
    }

    fn may_detach(&self, author: &Author, long: usize, now: Instant) -> bool {
        !self.has_long && !self.is_throttled(now) && (long < MAX_LONG || !author.is_project())
    }

    fn is_ready(&self, author: &Author, long: usize, now: Instant) -> bool {
        let has_work =
            !self.waiting.is_empty() || !self.parked.is_empty() && self.may_detach(author, long, now);
        self.returned.is_some() || has_work && !self.is_retrying && self.threads < author.share().threads
    }
}

#[derive(Default)]
pub(crate) struct Queue {
    authors: BTreeMap<Author, AuthorQueue>,
    /// The virtual time: what the last author to run had been served. An idle author earns no credit beyond
    /// it.
    clock: Duration,
    length: usize,
    /// How many long writes projects have running.
    long: usize,
}

impl Queue {
    pub fn length(&self) -> usize {
        self.length
    }

    pub fn is_busy(&self) -> bool {
        self.authors.values().any(AuthorQueue::is_busy)
    }

    pub fn is_ready(&self, now: Instant) -> bool {
        self.authors.iter().any(|(author, own)| own.is_ready(author, self.long, now))
    }

    pub fn push(
        &mut self,
        author: Author,
        task: Task,
    ) -> Result<oneshot::Receiver<Result<Outcome, WriteError>>, WriteError> {
        let (share, own) = (author.share(), self.authors.entry(author.clone()).or_default());
        let is_congested = author.is_project() && self.length >= MAX_WAITING;
        if own.length() >= if is_congested { FEW_WAITING } else { share.waiting } {
            return Err(WriteError::QueueFull);
        }
        if own.stuck >= share.threads {
            return Err(WriteError::Stuck);
        }
        let ((answer, answered), none) = (oneshot::channel(), Duration::ZERO);
        let ticket = Ticket {
            author,
            answer,
            is_long: false,
            conflicts: 0,
            detached_time: none,
            longest_run: none,
            last_run: none,
        };
        own.waiting.push_back((ticket, task));
        self.length += 1;
        Ok(answered)
    }

    pub fn pop(&mut self, now: Instant) -> Option<Write> {
        let (long, clock) = (self.long, self.clock);
        let ready = self.authors.iter_mut().filter(|(author, own)| own.is_ready(author, long, now));
        let (author, own) = ready.min_by_key(|(_, own)| own.served.max(clock))?;
        own.served = own.served.max(clock);
        self.clock = own.served;
        if own.returned.is_some() {
            return own.returned.take();
        }
        self.length -= 1;
        let parked = if own.may_detach(author, long, now) { own.parked.pop_front() } else { None };
        parked.or_else(|| own.waiting.pop_front())
    }

    fn queue_of(&mut self, author: &Author) -> &mut AuthorQueue {
        self.authors.entry(author.clone()).or_default()
    }

    pub fn charge(&mut self, author: &Author, time: Duration) {
        self.queue_of(author).served += time / author.share().weight;
    }

    /// The write has outlasted its slice. It may go on only if it `is_long` afterwards.
    pub fn detach(&mut self, ticket: &mut Ticket, now: Instant) {
        let (own, author) = (self.authors.entry(ticket.author.clone()).or_default(), &ticket.author);
        own.threads += 1;
        if !ticket.is_long && own.may_detach(author, self.long, now) {
            (own.has_long, ticket.is_long) = (true, true);
            self.long += usize::from(author.is_project());
        }
    }

    /// A detached write's thread has ended. There is no ticket if that had timed out.
    pub fn rejoin(&mut self, author: &Author, ticket: Option<&mut Ticket>, spent: Duration) {
        let own = self.queue_of(author);
        own.threads -= 1;
        match ticket {
            Some(ticket) => {
                ticket.detached_time += spent;
                ticket.longest_run = ticket.longest_run.max(spent);
            }
            None => own.stuck -= 1,
        }
    }

    /// Takes back a write that is not done.
    pub fn resume(&mut self, ticket: Ticket, task: Task) {
        let own = self.queue_of(&ticket.author);
        if ticket.is_long {
            own.returned = Some((ticket, task));
        } else {
            own.parked.push_back((ticket, task));
            self.length += 1;
        }
    }

    pub fn retry(&mut self, mut ticket: Ticket, task: Task) {
        ticket.conflicts += 1;
        if ticket.conflicts < MAX_CONFLICTS {
            // Statuses must not wait.
            self.queue_of(&ticket.author).is_retrying = ticket.author != Author::System;
            return self.resume(ticket, task);
        }
        let refusal =
            if ticket.author == Author::Import { WriteError::ImportContended } else { WriteError::Contended };
        self.answer(ticket, Err(refusal));
    }

    pub fn refuse_as_too_large(&mut self, ticket: Ticket) {
        self.answer(ticket, Err(WriteError::TooCostly));
    }

    /// Answers for a detached write whose thread goes on.
    pub fn time_out(&mut self, ticket: Ticket) {
        let (limit, own) = (ticket.author.share().threads, self.queue_of(&ticket.author));
        own.stuck += 1;
        if own.stuck >= limit {
            let writes: Vec<_> = own.waiting.drain(..).chain(own.parked.drain(..)).collect();
            self.length -= writes.len();
            writes.into_iter().for_each(|(ticket, _)| self.answer(ticket, Err(WriteError::Stuck)));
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
        let mut charged: Vec<_> = tickets.collect();
        let waiting =
            self.authors.iter().filter(|(_, own)| !own.waiting.is_empty()).map(|(author, _)| author);
        let tenants = waiting.chain(charged.iter().map(|it| &it.author)).filter(|&it| *it != Author::System);
        let is_shared = BTreeSet::from_iter(tenants).len() > 1;
        if charged.iter().any(|ticket| ticket.is_long) {
            charged.retain(|ticket| ticket.is_long);
        }
        for ticket in &charged {
            self.charge(&ticket.author, time / charged.len() as u32);
            if ticket.is_long && is_shared && ticket.author != Author::System {
                let delay =
                    MAX_THROTTLE.min((time + ticket.last_run).saturating_sub(QUICK_COMMIT) * THROTTLE_FACTOR);
                self.queue_of(&ticket.author).throttled_until = Some(now + delay);
            }
        }
    }

    pub fn answer(&mut self, ticket: Ticket, outcome: Result<Outcome, WriteError>) {
        if ticket.is_long {
            self.charge(&ticket.author, ticket.detached_time);
            self.long -= usize::from(ticket.author.is_project());
            let own = self.queue_of(&ticket.author);
            (own.has_long, own.is_retrying) = (false, false);
        }
        drop(ticket.answer.send(outcome));
    }

    /// Forgets idle authors who are not ahead of the virtual time. When nothing waits, all debts are
    /// cancelled.
    pub fn prune(&mut self, now: Instant) {
        let (clock, is_busy) = (self.clock, self.is_busy());
        self.authors.retain(|_, own| {
            own.is_busy() || own.stuck > 0 || own.is_throttled(now) || is_busy && own.served > clock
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
        let task = || Task::new(Box::new(|_| Ok(Box::new(()))));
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
        let mut runs = BTreeMap::new();
        for _ in 0..50 {
            let author = queue.pop(now).unwrap().0.author;
            queue.charge(&author, if author == heavy { 4 * MS } else { MS });
            *runs.entry(author).or_insert(0) += 1;
        }
        assert_eq!((runs[&heavy], runs[&light]), (10, 40));
        for newcomer in [project("quiet"), Author::Operator("service".into()), Author::System] {
            push(&mut queue, &newcomer, 1);
            assert_eq!(queue.pop(now).unwrap().0.author, newcomer);
        }
    }

    #[test]
    fn full_shares_leave_room_for_the_others() {
        let mut queue = Queue::default();
        let taken = ["a", "b", "c", "d", "e"].map(|name| push(&mut queue, &project(name), 2000));
        assert_eq!(taken, [1024, 1024, 1024, 1024, FEW_WAITING]);
        assert_eq!(push(&mut queue, &Author::System, 5000), MAX_WAITING);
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
        queue.answer(first, Ok(Ok(Box::new(()))));
        let mut next = |now| queue.pop(now).map(|(ticket, _)| ticket.author);
        assert_eq!([next(now), next(now), next(now)], [Some(project("quiet")), Some(heavy.clone()), None]);
        assert_eq!(next(now + 100 * MS * THROTTLE_FACTOR), Some(heavy));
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
