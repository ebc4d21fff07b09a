//! What the property tests share: their runner, and random changes to a cloud.

use std::ops::Range;

use deuteron_ofcontroller::compiler::BridgeId;
use proptest::prelude::*;
use proptest::strategy::{NewTree, ValueTree};
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::cloud::Cloud;

/// Runs `test` on some cases. If one fails, it panics with the smallest failing case that it finds.
/// The cases are the same in each run, unless `PROPTEST_RNG_SEED` is set.
pub fn check<S: Strategy>(cases: u32, strategy: S, test: impl Fn(S::Value)) {
    let mut config = Config { cases, failure_persistence: None, max_shrink_iters: 2000, ..Config::default() };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(0);
    }
    let outcome = TestRunner::new(config).run(&strategy, |case| {
        test(case);
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}

/// A list of exactly `len` steps, which shrinks by losing steps.
pub fn steps<S: Strategy>(step: S, len: usize) -> impl Strategy<Value = Vec<S::Value>> {
    Steps { step, len }
}

/// Proptest's own lists remove one step at a time, which takes too long for hundreds of costly steps.
#[derive(Debug)]
struct Steps<S> {
    step: S,
    len: usize,
}

impl<S: Strategy> Strategy for Steps<S> {
    type Tree = Bisection<S::Tree>;
    type Value = Vec<S::Value>;

    fn new_tree(&self, runner: &mut TestRunner) -> NewTree<Self> {
        let steps = (0..self.len).map(|_| self.step.new_tree(runner)).collect::<Result<_, _>>()?;
        Ok(Bisection { steps, left_out: self.len..self.len, run_len: self.len })
    }
}

/// Tries to leave out runs of steps, from the last to the first, and then runs of half that length.
struct Bisection<T> {
    steps: Vec<T>,
    left_out: Range<usize>,
    run_len: usize,
}

impl<T: ValueTree> ValueTree for Bisection<T> {
    type Value = Vec<T::Value>;

    fn current(&self) -> Self::Value {
        self.steps[..self.left_out.start]
            .iter()
            .chain(&self.steps[self.left_out.end..])
            .map(T::current)
            .collect()
    }

    fn simplify(&mut self) -> bool {
        self.steps.drain(self.left_out.clone());
        self.choose_next_run();
        !self.left_out.is_empty()
    }

    fn complicate(&mut self) -> bool {
        let was_left_out = !self.left_out.is_empty();
        self.choose_next_run();
        was_left_out
    }
}

impl<T> Bisection<T> {
    fn choose_next_run(&mut self) {
        let mut end = self.left_out.start;
        if end == 0 {
            self.run_len /= 2;
            end = if self.run_len == 0 { 0 } else { self.steps.len() };
        }
        self.left_out = end.saturating_sub(self.run_len)..end;
    }
}

/// Any seed is as simple as any other, so it does not shrink.
pub fn seed() -> impl Strategy<Value = u64> {
    any::<u32>().prop_map(u64::from).no_shrink()
}

/// One random change. Each has its own seed, so it stays much the same when others are left out.
#[derive(Clone, Copy, Debug)]
pub enum CloudChange {
    Core(u64),
    Feature(u64),
}

impl CloudChange {
    pub fn any() -> impl Strategy<Value = Self> {
        prop_oneof![3 => seed().prop_map(Self::Core), 1 => Self::of_feature()]
    }

    pub fn of_feature() -> impl Strategy<Value = Self> {
        seed().prop_map(Self::Feature)
    }

    /// Returns the bridge whose ports it changed, if any.
    pub fn apply(self, cloud: &mut Cloud) -> Option<BridgeId> {
        let (Self::Core(seed) | Self::Feature(seed)) = self;
        cloud.reseed(seed);
        match self {
            Self::Core(_) => cloud.change(),
            Self::Feature(_) => {
                cloud.change_feature();
                None
            }
        }
    }
}

#[test]
fn a_failure_shrinks_to_the_steps_that_cause_it() {
    let outcome = TestRunner::deterministic().run(&steps(0..10, 900), |steps| {
        let mut rest = steps.iter();
        prop_assert!(![3, 1, 4].iter().all(|wanted| rest.any(|step| step == wanted)));
        Ok(())
    });
    let Err(proptest::test_runner::TestError::Fail(_, smallest)) = outcome else { panic!("{outcome:?}") };
    assert_eq!(smallest, [3, 1, 4]);
}
