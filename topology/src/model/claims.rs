//! The index of claims, which finds a free number quickly.

use std::ops::RangeInclusive;

use imbl::OrdMap;

use crate::{Claim, RecordRef, Space};

#[derive(Clone, Debug, Default)]
pub(super) struct Claims {
    holders: OrdMap<Claim, RecordRef>,
    /// The first and the last value of each unbroken run of claims. Runs never touch.
    /// Most claims are drawn at random and stand alone, and those are left out.
    runs: OrdMap<Claim, u128>,
}

impl Claims {
    pub fn holder(&self, claim: Claim) -> Option<RecordRef> {
        self.holders.get(&claim).copied()
    }

    pub fn within(&self, space: Space) -> impl Iterator<Item = (u128, RecordRef)> {
        let all = space.claim(u128::MIN)..=space.claim(u128::MAX);
        self.holders.range(all).map(|(claim, &holder)| (claim.value, holder))
    }

    pub fn first_free(&self, space: Space, range: RangeInclusive<u128>) -> Option<u128> {
        let free = match self.run_around(space.claim(*range.start())) {
            Some((_, last)) => last.checked_add(1)?,
            None => *range.start(),
        };
        range.contains(&free).then_some(free)
    }

    pub fn take(&mut self, claim: Claim, holder: RecordRef) {
        if self.holders.insert(claim, holder).is_some() {
            return;
        }
        let Claim { space, value } = claim;
        let below = value.checked_sub(1).and_then(|below| self.run_around(space.claim(below)));
        let above = value.checked_add(1).and_then(|above| self.run_around(space.claim(above)));
        if let Some((first, _)) = above {
            self.runs.remove(&space.claim(first));
        }
        self.note_run(space, below.map_or(value, |(first, _)| first), above.map_or(value, |(_, last)| last));
    }

    pub fn release(&mut self, claim: Claim) {
        self.holders.remove(&claim);
        let Some((first, last)) = self.run_around(claim) else { return };
        let Claim { space, value } = claim;
        self.runs.remove(&space.claim(first));
        self.note_run(space, first, value.saturating_sub(1));
        self.note_run(space, value.saturating_add(1), last);
    }

    fn note_run(&mut self, space: Space, first: u128, last: u128) {
        if first < last {
            self.runs.insert(space.claim(first), last);
        }
    }

    fn run_around(&self, claim: Claim) -> Option<(u128, u128)> {
        match self.runs.get_prev(&claim) {
            Some((first, &last)) if first.space == claim.space && claim.value <= last => {
                Some((first.value, last))
            }
            _ => self.holders.contains_key(&claim).then_some((claim.value, claim.value)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::{Id, Port};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn first_free_agrees_with_a_plain_search(
            base in prop::sample::select(&[0, u128::MAX - 8][..]),
            steps in prop::collection::vec((0..2usize, 0..=8u128, prop::bool::weighted(0.7)), 0..60),
        ) {
            let spaces = [Space::global("a"), Space::global("b")];
            let (mut claims, mut held) = (Claims::default(), BTreeSet::new());
            for (space, value, is_taken) in steps {
                let (space, claim) = (spaces[space], spaces[space].claim(base + value));
                if is_taken {
                    claims.take(claim, Id::<Port>::NIL.into());
                    held.insert(claim);
                } else {
                    claims.release(claim);
                    held.remove(&claim);
                }
                for range in (0..=8).flat_map(|first| [first, 8].map(|last| base + first..=base + last)) {
                    let expected = range.clone().find(|&value| !held.contains(&space.claim(value)));
                    prop_assert_eq!(claims.first_free(space, range), expected);
                }
            }
        }
    }
}
