//! Unsolicited router advertisements: a few after each change, and then at intervals.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use deuteron_packet::router_advertisement::{Advertisements, INTERVAL, advertisements, withdrawal};
use deuteron_protocol::LocalPort;
use deuteron_topology::Mac;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep_until};

use super::callers::Callers;
use super::responder::Responder;
use crate::directory::Directory;
use crate::state::Shared;

/// The pause before each of the rounds that follow a change.
const ROUNDS: [Duration; 3] =
    [Duration::from_millis(100), Duration::from_millis(500), Duration::from_secs(2)];
/// Changes that come closer together than this are looked at together.
const PAUSE: Duration = Duration::from_millis(50);

#[derive(Default)]
struct Schedule(BTreeMap<u16, Guest>);

struct Guest {
    port: Arc<LocalPort>,
    ofport: u32,
    advertisements: Advertisements,
    /// The routers that it may still have a default route through.
    gone: BTreeSet<Mac>,
    round: usize,
    /// The pause after the next round that finds no flows for the port, as when it is down.
    backoff: Duration,
    /// `None` while a round is under way, or if there is nothing to send.
    due: Option<Instant>,
}

impl Schedule {
    fn follow(&mut self, directory: &Directory, now: Instant) {
        let mut before = std::mem::take(&mut self.0);
        for (&slot, port) in &directory.local_ports {
            let Some(&ofport) = directory.ofports.get(&port.port) else { continue };
            let guest = match before.remove(&slot).filter(|old| old.port.port == port.port) {
                Some(old) if Arc::ptr_eq(&old.port, port) && old.ofport == ofport => old,
                old => Guest::after(old, port.clone(), ofport, now),
            };
            self.0.insert(slot, guest);
        }
    }

    fn next_due(&self) -> Option<Instant> {
        self.0.values().filter_map(|guest| guest.due).min()
    }

    fn take_due(&mut self, now: Instant) -> Vec<u16> {
        let due = self
            .0
            .iter_mut()
            .filter_map(|(&slot, guest)| guest.due.take_if(|due| *due <= now).and(Some(slot)));
        due.collect()
    }

    /// The frames of a slot's round, now that `holder` is known to have the slot.
    fn finish_round(&mut self, slot: u16, holder: Option<&LocalPort>, now: Instant) -> Vec<Vec<u8>> {
        let Some(guest) = self.0.get_mut(&slot) else { return Vec::new() };
        if holder.is_none_or(|holder| holder.identity != guest.port.identity) {
            guest.due = Some(now + guest.backoff);
            guest.backoff = INTERVAL.min(guest.backoff * 2);
            return Vec::new();
        }
        let withdrawals = guest.gone.iter().copied().filter_map(withdrawal);
        let frames = guest.advertisements.values().cloned().chain(withdrawals).collect();
        guest.round += 1;
        if guest.round >= ROUNDS.len() {
            guest.gone.clear();
        }
        let pause = ROUNDS.get(guest.round).copied().unwrap_or(INTERVAL);
        guest.due = guest.has_frames().then_some(now + pause);
        frames
    }
}

impl Guest {
    fn after(old: Option<Self>, port: Arc<LocalPort>, ofport: u32, now: Instant) -> Self {
        let advertisements = port.dhcp.as_deref().map(advertisements).unwrap_or_default();
        let (mut gone, mut due) = (BTreeSet::new(), now + ROUNDS[0]);
        if let Some(old) = old {
            if (&old.advertisements, old.ofport) == (&advertisements, ofport) {
                return Self { port, ..old };
            }
            gone = old.advertisements.into_keys().flatten().chain(old.gone).collect();
            gone.retain(|&router| !advertisements.contains_key(&Some(router)));
            // A stream of changes must not put the first round off for ever.
            due = due.min(old.due.unwrap_or(due));
        }
        let guest = Self { port, ofport, advertisements, gone, round: 0, backoff: PAUSE, due: None };
        Self { due: guest.has_frames().then_some(due), ..guest }
    }

    fn has_frames(&self) -> bool {
        !(self.advertisements.is_empty() && self.gone.is_empty())
    }
}

pub async fn run(responder: Arc<Responder>, callers: Arc<Callers>, shared: Arc<Shared>) -> Infallible {
    let (mut schedule, mut directory) = (Schedule::default(), shared.directory.subscribe());
    let (mut checks, mut next_look) = (FuturesUnordered::new(), Some(Instant::now()));
    let check = async |slot| (slot, callers.holder(slot).await);
    loop {
        let now = Instant::now();
        if next_look.take_if(|at| *at <= now).is_some() {
            schedule.follow(&directory.borrow_and_update(), now);
        }
        checks.extend(schedule.take_due(now).into_iter().map(check));
        let wake = schedule.next_due().into_iter().chain(next_look).min();
        tokio::select! {
            Ok(()) = directory.changed(), if next_look.is_none() => next_look = Some(Instant::now() + PAUSE),
            Some((slot, holder)) = checks.next() => {
                for frame in schedule.finish_round(slot, holder.as_deref(), Instant::now()) {
                    responder.send(slot, &frame).await;
                }
            }
            () = sleep_until(wake.unwrap_or(now)), if wake.is_some() => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::services::sample::{SLOT, directory};

    /// The second of each frame that is sent in `period`, and the router lifetime in it.
    fn sent(schedule: &mut Schedule, directory: &Directory, start: Instant, period: u64) -> Vec<(u64, u16)> {
        let mut sent = Vec::new();
        schedule.follow(directory, start);
        while let Some(now) = schedule.next_due().filter(|&due| due < start + Duration::from_secs(period)) {
            assert_eq!(schedule.take_due(now), [SLOT]);
            let frames = schedule.finish_round(SLOT, Some(&directory.local_ports[&SLOT]), now);
            let lifetime = |frame: &Vec<u8>| u16::from_be_bytes([frame[60], frame[61]]);
            sent.extend(frames.iter().map(|frame| ((now - start).as_secs(), lifetime(frame))));
        }
        sent
    }

    #[test]
    fn a_router_is_advertised_for_ever_and_withdrawn_three_times() {
        let (mut schedule, mut directory, start) = (Schedule::default(), directory(), Instant::now());
        assert_eq!(sent(&mut schedule, &directory, start, 500), [0, 0, 2, 202, 402].map(|at| (at, u16::MAX)));
        Arc::make_mut(directory.local_ports.get_mut(&SLOT).unwrap()).dhcp = None;
        let later = start + Duration::from_secs(500);
        assert_eq!(sent(&mut schedule, &directory, later, 500), [(0, 0), (0, 0), (2, 0)]);
    }

    #[test]
    fn nothing_is_sent_to_a_slot_that_the_flows_give_to_another() {
        let (mut schedule, now) = (Schedule::default(), Instant::now());
        schedule.follow(&directory(), now);
        assert!(schedule.finish_round(SLOT, None, now).is_empty());
        assert_eq!(schedule.next_due(), Some(now + PAUSE));
    }
}
