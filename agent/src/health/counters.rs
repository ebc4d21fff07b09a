//! Turns a link's counters into a verdict. No I/O.

use std::time::Duration;

use deuteron_protocol::health::LinkState;
use tokio::time::Instant;

/// Losses are summed for this long, and reported for as long again, so that an operator finds them.
const WINDOW: Duration = Duration::from_secs(60);
/// Fewer than these in a window are no fault.
const MIN_LOSSES: u64 = 20;
/// Nor are fewer than one frame in so many.
const DROPS_AMONG: u64 = 100;
const ERRORS_AMONG: u64 = 1000;

/// As the node counts: what it sends, a guest receives.
#[derive(Clone, Copy, Default)]
pub struct Counters {
    pub sent: u64,
    pub received: u64,
    pub dropped: u64,
    pub errors: u64,
}

pub struct History {
    last: Counters,
    window: (Instant, Counters),
    /// How many readings have shown new drops since a frame was last taken.
    stalls: u32,
    lossy: Option<(Instant, LinkState)>,
}

impl History {
    pub fn starting_at(counters: Counters, now: Instant) -> Self {
        Self { last: counters, window: (now, counters), stalls: 0, lossy: None }
    }

    pub fn read(&mut self, counters: Counters, now: Instant) -> LinkState {
        let last = std::mem::replace(&mut self.last, counters);
        if counters.sent == last.sent {
            self.stalls = self.stalls.saturating_add((counters.dropped > last.dropped).into());
        } else if std::mem::take(&mut self.stalls) > 1 {
            // Those drops are explained, and over.
            *self = Self::starting_at(counters, now);
        }
        if self.stalls > 1 {
            return LinkState::Unread;
        }
        let (start, first) = self.window;
        let new = |count: fn(Counters) -> u64| count(counters).saturating_sub(count(first));
        let are_many = |losses: u64, among: u64, frames: u64| losses >= MIN_LOSSES.max(frames / among);
        let loss =
            if are_many(new(|it| it.errors), ERRORS_AMONG, new(|it| it.sent.saturating_add(it.received))) {
                Some(LinkState::Errors)
            } else {
                let is_dropping =
                    self.stalls == 0 && are_many(new(|it| it.dropped), DROPS_AMONG, new(|it| it.sent));
                is_dropping.then_some(LinkState::Dropping)
            };
        if loss.is_some() || now >= start + WINDOW {
            self.window = (now, counters);
        }
        self.lossy = loss.map(|state| (now, state)).or(self.lossy.filter(|&(at, _)| now < at + WINDOW));
        self.lossy.map_or(LinkState::Up, |(_, state)| state)
    }
}

#[cfg(test)]
mod tests {
    use super::LinkState::*;
    use super::*;

    /// Each reading is its second, and the frames sent, dropped and damaged by then.
    fn verdicts<const N: usize>(readings: [(u64, u64, u64, u64); N]) -> [LinkState; N] {
        let start = Instant::now();
        let mut history = History::starting_at(Counters::default(), start);
        readings.map(|(second, sent, dropped, errors)| {
            history.read(Counters { sent, received: 0, dropped, errors }, start + Duration::from_secs(second))
        })
    }

    #[test]
    fn a_link_is_unread_until_it_takes_a_frame() {
        let readings = [(1, 0, 50, 0), (2, 0, 90, 0), (500, 0, 90, 0), (501, 1, 95, 0), (502, 2, 95, 0)];
        assert_eq!(verdicts(readings), [Up, Unread, Unread, Up, Up]);
    }

    #[test]
    fn losses_count_only_as_a_share_and_for_a_minute() {
        let drops = [(1, 10_000, 50, 0), (2, 11_000, 200, 0), (61, 12_000, 200, 0), (63, 13_000, 200, 0)];
        assert_eq!(verdicts(drops), [Up, Dropping, Dropping, Up]);
        assert_eq!(verdicts([(1, 100, 0, 19), (2, 200, 0, 20), (70, 300, 0, 21)]), [Up, Errors, Up]);
    }
}
