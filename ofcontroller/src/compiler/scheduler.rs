//! Keeps one project's large change from delaying another's small one. No I/O and no threads.
//!
//! Small changes are compiled at once. A project with a large one is deferred: the compiler goes on
//! with that project's records as they were, while a [`Fork`] of it compiles everything. The fork then
//! repeats the small changes that it missed, and takes the compiler's place. So every program is the
//! exact result of some model, in which each project stands at one of its own commits.

use std::mem;
use std::time::Duration;

use deuteron_protocol::Bridge;
use deuteron_topology::{Change, FastMap, FastSet, Model, Node, RecordRef};
use tokio::time::Instant;

use super::owners::{Backlog, Owner, Plug, patched};
use super::weight::first_guess;
use super::{BridgeId, Compiled, Compiler, Program};
use crate::wiring::Wiring;

/// In flows. More would keep the controller, or a switch, busy for tens of milliseconds.
const LARGE: usize = 2048;
/// An owner's small changes within this time count as one, or a stream of them could fill a switch's time.
const WINDOW: Duration = Duration::from_millis(100);
/// After this many tries to catch up, a fork is waited for.
const MAX_ROUNDS: u8 = 4;
/// A switch serves nobody while it commits a bundle, for about 4 µs a flow. After a large one, its owner's
/// next waits sixty times as long, up to a limit.
const REST_PER_FLOW: Duration = Duration::from_micros(250);
const MAX_REST: Duration = Duration::from_secs(5);

pub struct Scheduler {
    large: usize,
    newest: Model,
    /// The newest of each bridge whose wiring a compiler may lack.
    wirings: FastMap<BridgeId, Wiring>,
    has_news: bool,
    is_urgent: bool,
    /// Their changes wait for a fork.
    deferred: FastSet<Owner>,
    /// Until then, no fork is started for them.
    resting: FastMap<Owner, Instant>,
    spent: FastMap<Owner, usize>,
    window_ends: Option<Instant>,
    /// `Some` while a fork is wanted back.
    missed: Option<Missed>,
    rounds: u8,
}

/// What the compiler has done since the fork last caught up.
struct Missed {
    since: Model,
    plugs: Vec<Plug>,
    relinked: FastSet<BridgeId>,
    changed: FastSet<BridgeId>,
}

/// A copy of the compiler with work to do, which any thread may [`run`](Self::run).
pub struct Fork {
    compiler: Compiler,
    work: Option<(Model, Vec<Plug>)>,
    /// `None` until it has run.
    compiled: Option<Compiled>,
    /// The programs that it started from.
    programs: FastMap<BridgeId, Program>,
    /// Those for whom it was started, each with the weight of its own changes.
    owners: Vec<(Owner, usize)>,
    /// The most flows that a switch must commit at once for them.
    live_edits: usize,
}

pub enum Merge {
    /// The fork is the compiler now. Dropping the former one frees all the flows that have gone.
    Done { compiled: Compiled, former: Box<Compiler> },
    /// The fork must run again.
    Behind(Box<Fork>),
    /// The fork is of no use.
    Refused(Box<Fork>),
}

impl Fork {
    pub fn run(&mut self) {
        if let Some((model, plugs)) = self.work.take() {
            let older = self.compiler.model.clone();
            self.compiler.set_model(model);
            plugs.iter().for_each(|plug| drop(self.compiler.set_plug(plug)));
            let is_first = self.compiled.is_none();
            if is_first {
                let weights = self.compiler.pending_by_owner(&older);
                self.owners
                    .iter_mut()
                    .for_each(|(owner, weight)| *weight = weights.get(owner).copied().unwrap_or(0));
            }
            self.compile();
            if is_first {
                self.live_edits = self.count_live_edits();
            }
        }
    }

    fn count_live_edits(&self) -> usize {
        let mut counted = FastMap::<&Bridge, _>::default();
        let counts = self.changes().map(|((_, bridge), before, after)| {
            after.live_edits_since(&before, counted.entry(bridge).or_default())
        });
        counts.max().unwrap_or(0)
    }

    fn compile(&mut self) {
        let compiled = self.compiler.compile();
        match &mut self.compiled {
            // The small changes were reported when they were first compiled.
            Some(first) => {
                first.changed.extend(compiled.changed);
                first.refaulted.extend(compiled.refaulted);
            }
            None => self.compiled = Some(compiled),
        }
    }

    /// About how many flows it changes on one bridge, at most.
    pub fn edits(&self) -> usize {
        self.compiled.as_ref().map_or(0, |compiled| compiled.edits)
    }

    /// Each bridge that it changes, with its program before and after.
    pub fn changes(&self) -> impl Iterator<Item = (&BridgeId, Program, Program)> {
        let changed = self.compiled.iter().flat_map(|compiled| &compiled.changed);
        changed.map(|id| (id, self.programs.get(id).cloned().unwrap_or_default(), self.compiler.program(id)))
    }
}

impl Default for Scheduler {
    fn default() -> Self {
        Self::new(LARGE)
    }
}

impl Scheduler {
    /// A change of more than `large` flows is deferred.
    pub fn new(large: usize) -> Self {
        Self {
            large,
            newest: Model::default(),
            wirings: FastMap::default(),
            has_news: false,
            // At the start there is nobody to serve first.
            is_urgent: true,
            deferred: FastSet::default(),
            resting: FastMap::default(),
            spent: FastMap::default(),
            window_ends: None,
            missed: None,
            rounds: 0,
        }
    }

    pub fn newest(&self) -> &Model {
        &self.newest
    }

    /// Whether the last [`step`](Self::step) left nothing out.
    pub fn is_complete(&self) -> bool {
        self.deferred.is_empty()
    }

    pub fn has_fork(&self) -> bool {
        self.missed.is_some()
    }

    /// Has the next step compile everything, however long that takes.
    pub fn hurry(&mut self) {
        self.is_urgent = true;
    }

    pub fn set_model(&mut self, model: Model) {
        for Change { record, after, .. } in model.changes_since(&self.newest) {
            self.has_news = true;
            if let (Some(node), None) = (record.id::<Node>(), after) {
                // Its ports go with it, whoever owns them.
                self.is_urgent = true;
                self.wirings.retain(|bridge, _| bridge.0 != node);
            }
        }
        self.has_news |= model.revision() != self.newest.revision();
        self.newest = model;
    }

    pub fn set_wiring(&mut self, compiler: &Compiler, bridge: BridgeId, wiring: Wiring) {
        self.has_news = true;
        self.is_urgent |= !compiler.wirings.can_change_in_parts(&bridge, &wiring);
        self.wirings.insert(bridge, wiring);
    }

    /// Compiles the small changes, and defers the others.
    pub fn step(&mut self, compiler: &mut Compiler, now: Instant) -> Compiled {
        let has_news = mem::take(&mut self.has_news);
        if mem::take(&mut self.is_urgent) {
            return self.take_all(compiler);
        }
        if !has_news {
            return Compiled::default();
        }
        if self.window_ends.is_none_or(|ends| ends <= now) {
            self.window_ends = Some(now + WINDOW);
            self.spent.clear();
        }
        let (before, newest) = (compiler.model.clone(), self.newest.clone());
        let mut backlog = Backlog::between(&before, &newest, self.plugs(compiler));
        let mut compiled = self.take_links(compiler);
        for owner in Vec::from_iter(backlog.by_owner.keys().cloned()) {
            if backlog.by_owner.contains_key(&owner) && !self.deferred.contains(&owner) {
                match self.take(compiler, &mut backlog, &owner) {
                    Some(more) => compiled.absorb(more),
                    None if owner == Owner::Nodes => {
                        compiled.absorb(self.take_all(compiler));
                        return compiled;
                    }
                    None => drop(self.deferred.insert(owner)),
                }
            }
        }
        match &mut self.missed {
            Some(missed) => missed.changed.extend(compiled.changed.iter().cloned()),
            None if self.deferred.is_empty() => {
                self.wirings.clear();
                // The two have the same records by now. Sharing them keeps the next comparison short.
                compiler.model = newest.clone();
            }
            None => self.wirings.retain(|bridge, it| !compiler.wirings.replugged(bridge, it).is_empty()),
        }
        compiled
    }

    fn take_all(&mut self, compiler: &mut Compiler) -> Compiled {
        compiler.set_model(self.newest.clone());
        self.wirings.drain().for_each(|(bridge, wiring)| compiler.set_wiring(bridge, wiring));
        (self.missed, self.rounds) = (None, 0);
        self.deferred.clear();
        compiler.compile()
    }

    /// A bridge's own ports belong to no project, and never wait.
    fn take_links(&mut self, compiler: &mut Compiler) -> Compiled {
        for (bridge, wiring) in &self.wirings {
            if !compiler.wirings.has_links_of(bridge, wiring)
                && let Some(relinked) = compiler.wirings.relinked(bridge, wiring)
            {
                compiler.set_wiring(bridge.clone(), relinked);
                self.missed.iter_mut().for_each(|missed| _ = missed.relinked.insert(bridge.clone()));
            }
        }
        compiler.compile()
    }

    fn plugs(&self, compiler: &Compiler) -> Vec<Plug> {
        let mut plugs = Vec::new();
        for (bridge, wiring) in &self.wirings {
            let moved = compiler.wirings.replugged(bridge, wiring).into_iter();
            plugs.extend(moved.map(|(port, guest)| Plug { bridge: bridge.clone(), port, guest }));
        }
        plugs
    }

    /// Compiles the changes of `owner` and those that they need, if all that is small.
    fn take(&mut self, compiler: &mut Compiler, backlog: &mut Backlog, owner: &Owner) -> Option<Compiled> {
        (self.rounds < MAX_ROUNDS).then_some(())?;
        let mut room = match owner {
            Owner::Nodes => usize::MAX,
            _ => self.large.checked_sub(self.spent.get(owner).copied().unwrap_or(0))?,
        };
        let (mut owners, mut records, mut plugs) = (vec![owner.clone()], Vec::new(), Vec::new());
        let is_alone = backlog.by_owner.len() == 1 && self.deferred.is_empty();
        let (allowed, mut next) = (room, 0);
        while let Some(changes) = owners.get(next).and_then(|owner| backlog.by_owner.get(owner)) {
            next += 1;
            for &change in &changes.records {
                room = room.checked_sub(first_guess(change))?;
                for other in if is_alone { FastSet::default() } else { backlog.awaited_by(change) } {
                    (!self.deferred.contains(&other)).then_some(())?;
                    if backlog.by_owner.contains_key(&other) && !owners.contains(&other) {
                        owners.push(other);
                    }
                }
            }
            records.extend_from_slice(&changes.records);
            plugs.extend_from_slice(&changes.plugs);
        }
        let mut model = match owners.len() == backlog.by_owner.len() {
            true => self.newest.clone(),
            false => patched(&compiler.model, &records)?,
        };
        model.edition = self.newest.edition.clone();
        compiler.take_if_small(model, &plugs, allowed).then_some(())?;

        let compiled = compiler.compile();
        *self.spent.entry(owner.clone()).or_default() += compiled.edits;
        owners.iter().for_each(|owner| drop(backlog.by_owner.remove(owner)));
        if let Some(missed) = &mut self.missed {
            missed.plugs.append(&mut plugs);
        }
        Some(compiled)
    }

    /// When the next fork can start. There is one at a time, and only while something is deferred.
    pub fn next_fork(&self, now: Instant) -> Option<Instant> {
        let waiting = self.deferred.iter().filter(|_| !self.has_fork());
        waiting.map(|owner| self.resting.get(owner).copied().unwrap_or(now)).min()
    }

    /// Call this after a step.
    pub fn fork(&mut self, compiler: &Compiler, now: Instant) -> Option<Box<Fork>> {
        self.next_fork(now).filter(|&due| due <= now)?;
        let (plugs, relinked, changed) = Default::default();
        self.missed = Some(Missed { since: compiler.model.clone(), plugs, relinked, changed });
        let work = Some((self.newest.clone(), self.plugs(compiler)));
        Some(Box::new(Fork {
            compiler: compiler.fork(),
            work,
            compiled: None,
            programs: compiler.programs.clone(),
            owners: self.deferred.iter().map(|owner| (owner.clone(), 0)).collect(),
            live_edits: 0,
        }))
    }

    /// Takes back the newest fork, once it has run. A step must follow.
    pub fn merge(&mut self, compiler: &mut Compiler, mut fork: Box<Fork>, now: Instant) -> Merge {
        let Some(mut missed) = self.missed.take() else { return Merge::Refused(fork) };
        self.rounds = self.rounds.saturating_add(1);
        let (since, plugs) =
            (mem::replace(&mut missed.since, compiler.model.clone()), mem::take(&mut missed.plugs));
        let changes = Vec::from_iter(compiler.model.changes_since(&since));
        let has_room =
            |plug: &Plug| fork.compiler.wirings.has_room(&plug.bridge, plug.port, plug.guest.ofport);
        let model = patched(&fork.compiler.model, &changes)
            .filter(|model| plugs.iter().all(has_room) && is_as_sound(model, &compiler.model, &changes));
        let Some(model) = model else { return Merge::Refused(fork) };

        for bridge in mem::take(&mut missed.relinked) {
            let links = compiler.wirings.bridge(bridge.0, &bridge.1);
            let Some(relinked) = links.and_then(|it| fork.compiler.wirings.relinked(&bridge, it)) else {
                return Merge::Refused(fork);
            };
            fork.compiler.set_wiring(bridge, relinked);
        }
        fork.compile();

        let guess: usize = changes.iter().copied().map(first_guess).sum();
        if guess > self.large || !fork.compiler.take_if_small(model.clone(), &plugs, self.large) {
            (fork.work, self.missed) = (Some((model, plugs)), Some(missed));
            return Merge::Behind(fork);
        }
        fork.compile();
        let Fork { compiler: forked, compiled, mut owners, live_edits, .. } = *fork;
        self.resting.retain(|_, until| now < *until);
        if live_edits > self.large {
            // The others only had to wait. If none weighs much, a small change brought or took whole scopes.
            if owners.iter().any(|&(_, weight)| weight > self.large) {
                owners.retain(|&(_, weight)| weight > self.large);
            }
            let rest = MAX_REST.min(REST_PER_FLOW * u32::try_from(live_edits).unwrap_or(u32::MAX));
            self.resting.extend(owners.into_iter().map(|(owner, _)| (owner, now + rest)));
        }
        let mut compiled = compiled.unwrap_or_default();
        compiled.changed.extend(missed.changed);
        (self.has_news, self.rounds) = (true, 0);
        self.deferred.clear();
        Merge::Done { compiled, former: Box::new(mem::replace(compiler, forked)) }
    }
}

/// Whether `changes` break no reference in `model` that holds in `other`. A deferred project may have
/// named a record for a while, and only the fork has seen that.
fn is_as_sound(model: &Model, other: &Model, changes: &[Change]) -> bool {
    let is_lost = |record: RecordRef| model.stored(record).is_none() && other.stored(record).is_some();
    changes.iter().all(|change| match change.after {
        Some(after) => !after.any_references().into_iter().any(is_lost),
        None => model.any_referrers(change.record.into()).all(|it| other.stored(it.reference()) == Some(it)),
    })
}
