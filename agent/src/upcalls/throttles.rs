//! Which throttles hold. A throttle widens if it is not enough, and ends by itself.

use std::collections::BTreeMap;
use std::time::Duration;

use deuteron_protocol::{Throttle, ThrottleKind};
use deuteron_topology::{Id, Port};
use tokio::time::Instant;

use super::accounting::{Allowance, Excess};
use super::owners::Owner;

const THROTTLE_TIME: Duration = Duration::from_secs(60);
/// Until the server's flows have shown whether they are enough.
const TRIAL_TIME: Duration = Duration::from_secs(2);
/// A packet causes an upcall in each pass of the datapath.
const UPCALLS_PER_PACKET: u32 = 4;

/// With since when each holds.
#[derive(Default)]
pub struct Throttles(BTreeMap<(Id<Port>, ThrottleKind), (Instant, Owner)>);

impl Throttles {
    pub fn add(&mut self, Excess { port, metered, is_severe }: Excess, owner: Owner, now: Instant) {
        let has_failed = self.0.get(&(port, metered)).is_some_and(|&(since, _)| now - since >= TRIAL_TIME);
        let metered = match metered {
            ThrottleKind::UnmatchedReceived if has_failed => ThrottleKind::NewReceived,
            ThrottleKind::NewSent if has_failed && is_severe => ThrottleKind::AllSent,
            other => other,
        };
        let overlaps =
            |&(other, it): &(_, ThrottleKind)| other == port && it.direction() == metered.direction();
        if self.0.keys().any(|key| overlaps(key) && key.1 >= metered) {
            return;
        }
        if metered == ThrottleKind::Suspended {
            tracing::warn!(%port, "the guest sends too many ethertypes; its link is down for a minute");
        } else {
            tracing::warn!(%port, "too many upcalls; for a minute, rate-limiting {}", metered.packets(owner.is_gateway));
        }
        self.0.retain(|key, _| !overlaps(key));
        self.0.insert((port, metered), (now, owner));
    }

    pub fn expire(&mut self, now: Instant) {
        for ((port, _), _) in self.0.extract_if(.., |_, (since, _)| now - *since >= THROTTLE_TIME) {
            tracing::info!(%port, "a throttle has ended");
        }
    }

    /// A project's throttles together stay within its allowance.
    pub fn list(&self, limit: u32) -> Vec<Throttle> {
        let mut counts = BTreeMap::<_, u32>::new();
        for ((_, metered), (_, owner)) in &self.0 {
            // The project does not cause floods, so they do not count against it.
            *counts.entry(&owner.project).or_default() += u32::from(*metered != ThrottleKind::Floods);
        }
        let throttle = |(&(port, metered), (_, owner)): (&_, &(_, Owner))| {
            let part = Allowance::of_project(limit).upcalls.div_ceil(counts[&owner.project].max(1));
            let rate = Allowance::of(owner, limit).upcalls.min(part).div_ceil(UPCALLS_PER_PACKET);
            Throttle { port, metered, rate }
        };
        self.0.iter().map(throttle).collect()
    }
}

#[cfg(test)]
mod tests {
    use ThrottleKind::*;

    use super::*;

    #[test]
    fn a_throttle_widens_if_it_is_not_enough_and_ends_by_itself() {
        let (mut throttles, port, start) = (Throttles::default(), Id::random(), Instant::now());
        let mut after = |seconds, metered, is_severe| {
            let now = start + Duration::from_secs(seconds);
            throttles.expire(now);
            throttles.add(Excess { port, metered, is_severe }, Owner::default(), now);
            Vec::from_iter(throttles.list(2000).iter().map(|it| it.metered))
        };
        assert_eq!(after(0, UnmatchedReceived, false), [UnmatchedReceived]);
        assert_eq!(after(1, UnmatchedReceived, false), [UnmatchedReceived]);
        assert_eq!(after(3, UnmatchedReceived, false), [NewReceived]);
        assert_eq!(after(10, AllSent, false), [AllSent, NewReceived]);
        assert_eq!(after(11, NewSent, false), [AllSent, NewReceived]);
        assert_eq!(after(70, NewSent, true), [NewSent]);
        assert_eq!(after(73, NewSent, false), [NewSent]);
        assert_eq!(after(74, NewSent, true), [AllSent]);
    }

    #[test]
    fn a_projects_throttles_divide_its_allowance() {
        let mut throttles = Throttles::default();
        for (project, is_gateway, count) in [("many", false, 10), ("one", false, 1), ("router", true, 1)] {
            for _ in 0..count {
                let excess = Excess { port: Id::random(), metered: NewReceived, is_severe: false };
                throttles.add(excess, Owner { project: project.into(), is_gateway }, Instant::now());
            }
        }
        let mut rates = Vec::from_iter(throttles.list(2000).iter().map(|it| it.rate));
        rates.sort();
        assert_eq!(rates, [&[250; 10][..], &[500, 2500]].concat());
    }
}
